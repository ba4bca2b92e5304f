//! The jobs in the service's queue.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{ComparisonId, JobId, RunId, SearchId};

/// Everything that an HTTP request can specify. It contains no command, flag or path.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum JobTask {
    /// Runs a configured suite, searches for the causes of its new regressions, and sends a
    /// notification.
    Suite(String),
    /// Bisects and explains a stored comparison.
    Comparison(ComparisonId),
}

impl std::fmt::Display for JobTask {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            JobTask::Suite(name) => write!(f, "Run {name}"),
            JobTask::Comparison(id) => write!(f, "Find the cause of comparison {id}"),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum JobState {
    Queued,
    Running,
    Done,
    Failed,
    Cancelled,
}

impl JobState {
    pub fn is_finished(self) -> bool {
        !matches!(self, JobState::Queued | JobState::Running)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub job: JobId,
    #[serde(flatten)]
    pub task: JobTask,
    /// The trigger: the schedule, a commit or a request.
    pub reason: String,
    pub state: JobState,
    pub queued: Timestamp,
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    /// How many times the service crashed while running this job.
    #[serde(rename = "deaths")]
    pub crash_count: u32,
    /// Cancellation was requested.
    pub cancelling: bool,
    pub progress: Option<String>,
    pub run: Option<RunId>,
    /// The regressions of `run` are stored, so a resumed job continues with their searches.
    pub tracked: bool,
    pub searches: Vec<SearchId>,
    pub error: Option<String>,
}

impl Job {
    pub fn new(task: JobTask, reason: impl ToString, queued: Timestamp) -> Job {
        Job {
            job: JobId::default(),
            task,
            reason: reason.to_string(),
            state: JobState::Queued,
            queued,
            started: None,
            ended: None,
            crash_count: 0,
            cancelling: false,
            progress: None,
            run: None,
            tracked: false,
            searches: Vec::new(),
            error: None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JobLogLine {
    pub time: Timestamp,
    pub warning: bool,
    pub text: String,
}
