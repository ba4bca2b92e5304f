//! A series: one quantity of one cell over time.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::SeriesTrend;
use crate::model::{ComparisonId, MetricDirection, Quantity, RunId, SeriesId, Verdict};

/// What a series measures, with the names of its newest run.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SeriesDescriptor {
    pub suite: String,
    pub workload: String,
    pub label: String,
    #[serde(flatten)]
    pub quantity: Quantity,
    /// The hardware.
    pub machine: String,
    pub better: MetricDirection,
    /// A smaller relative step is not a change point.
    pub threshold: f64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct SeriesPoint {
    pub time: Timestamp,
    /// `gc` may have removed it.
    pub run: RunId,
    /// The measured value, which includes the machine's drift.
    pub value: f64,
    /// The anchor's level times the ratio to the anchor, which excludes the machine's drift. `None`
    /// if unpaired.
    pub level: Option<f64>,
    /// The confidence interval of `level`.
    pub interval: Option<[f64; 2]>,
    /// The verdict of the comparison with the anchor.
    pub verdict: Option<Verdict>,
    pub comparison: Option<ComparisonId>,
    /// The command or the anchor was replaced here, so earlier points are not comparable.
    pub restart: bool,
    /// A key of [`Series::settings`].
    pub setting: i64,
}

impl SeriesPoint {
    /// `level`, or else `value`.
    pub fn plotted_value(&self) -> f64 {
        self.level.unwrap_or(self.value)
    }
}

/// What a point was built from and measured on.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PointSetting {
    pub toolchain: String,
    pub commit: Option<String>,
    /// Includes the host name and the driver.
    pub machine: String,
}

/// A row of a list of series.
#[derive(Debug, Clone, Serialize)]
pub struct SeriesSummary {
    pub series: SeriesId,
    #[serde(flatten)]
    pub name: SeriesDescriptor,
    /// The run whose build is the anchor.
    pub anchor: Option<RunId>,
    #[serde(flatten)]
    pub summary: SeriesTrend,
}

#[derive(Debug, Clone, Serialize)]
pub struct Series {
    #[serde(flatten)]
    pub head: SeriesSummary,
    /// Oldest first.
    pub points: Vec<SeriesPoint>,
    pub settings: BTreeMap<i64, PointSetting>,
}

#[derive(Debug, Clone)]
pub struct SeriesFilter {
    pub suite: Option<String>,
    pub workload: Option<String>,
    /// Whitespace-separated terms. Each must occur in some name of the series, ignoring case.
    pub search_text: String,
    /// Selects only series that have a change point.
    pub changed: bool,
    pub offset: u32,
    pub limit: u32,
}

impl Default for SeriesFilter {
    fn default() -> SeriesFilter {
        SeriesFilter {
            suite: None,
            workload: None,
            search_text: String::new(),
            changed: false,
            offset: 0,
            limit: 100,
        }
    }
}
