//! The events that the runtime sends to the terminal, the dashboard and the logs.

use std::sync::Arc;

use perfbisect_core::model::{Probe, RunId, SearchId};
use serde::Serialize;

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Event {
    /// The current activity. It replaces the previous progress event.
    Progress {
        #[serde(rename = "doing")]
        activity: String,
        /// The completed and the total step count, if known.
        steps: Option<(u64, u64)>,
        seconds_left: Option<f64>,
        /// True if `seconds_left` is for a whole search, and false if only for `activity`.
        #[serde(skip)]
        is_search_estimate: bool,
    },
    /// A completed step that is printed as a permanent line.
    Note(String),
    Warning(String),
    RunStarted(RunId),
    SearchStarted(SearchId),
    Probe(Probe),
}

pub type EventListener = Arc<dyn Fn(&Event) + Send + Sync>;
