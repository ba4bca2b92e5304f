//! The results of one run of a matrix.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    ArtifactId, BuildFailure, Comparison, Digest, Family, Figures, Machine, Quantity, RunId,
    Verdict,
};

/// The output of `run --json` and of `/api/runs/N`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub run: RunId,
    pub suite: String,
    /// The suite file, source file or bundle, as an absolute path; for imported results, their
    /// file.
    pub target: String,
    /// The command line that produced it.
    pub command: String,
    pub started: Timestamp,
    /// False while it is in progress, and permanently if it was interrupted.
    pub finished: bool,
    pub machine: Machine,
    /// Sorted by decreasing severity.
    pub comparisons: Vec<Comparison>,
    pub cells: Vec<CellResult>,
    pub notes: Vec<String>,
    pub cost: Cost,
}

/// One variant of one workload in a run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct CellResult {
    pub workload: String,
    pub label: String,
    /// Its name on each axis: `toolchain`, `flags`, `pipeline`, `args`, `env`, and the suite's
    /// numeric axes.
    pub axes: indexmap::IndexMap<String, String>,
    /// The description of the resolved toolchain.
    pub toolchain: String,
    pub toolchain_identity: Option<Digest>,
    pub family: Option<Family>,
    /// The machine on which it ran, if different from the run's, as on a cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine: Option<Machine>,
    pub commit: Option<String>,
    pub artifact: Option<ArtifactId>,
    /// A hash of everything that can affect its speed. Absent if that cannot be determined.
    pub fingerprint: Option<Digest>,
    /// The requested flags, in the syntax of `--flags`.
    pub asked_flags: String,
    /// The effective options of its compiler invocations.
    pub flags: Vec<String>,
    /// The exact compiler commands. Omitted from a run's JSON, but present in exports and on the
    /// cell's page.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<String>,
    pub run_command: String,
    /// `compile_time`, `code_size`, `cpu_time`, `peak_memory` and CPU counters.
    pub figures: Figures,
    /// Each kernel's resources and counters.
    pub kernels: indexmap::IndexMap<String, Figures>,
    /// With `--counters all`, the self time and counters of the hottest functions.
    #[serde(default, skip_serializing_if = "indexmap::IndexMap::is_empty")]
    pub functions: indexmap::IndexMap<String, Figures>,
    pub readings: Vec<Measurement>,
    /// The workload's thresholds. Absent in imported results and in runs of earlier releases.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub thresholds: Option<super::Thresholds>,
    /// The reason that its build or run failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<BuildFailure>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// One quantity of one cell.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Measurement {
    #[serde(flatten)]
    pub quantity: Quantity,
    pub better: super::MetricDirection,
    /// The median of the samples.
    pub value: f64,
    /// In measurement order. Omitted from a run's JSON.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub samples: Vec<f64>,
    /// The standard deviation and sample count, if an imported file has only those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spread: Option<(f64, usize)>,
}

/// The work that a command performed, excluding cache hits and reused comparisons.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    /// Source files compiled.
    pub compiles: u64,
    /// Variants built, from source or from the cache.
    pub builds: u64,
    pub executions: u64,
    pub seconds: f64,
}

/// The exit code of a command.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CommandExit {
    Success = 0,
    Regression = 1,
    BadInput = 2,
    Unfinished = 3,
}

impl CommandExit {
    /// A regression or wrong output takes precedence over unfinished work.
    fn from_verdicts(verdicts: impl IntoIterator<Item = Verdict>) -> CommandExit {
        match verdicts.into_iter().min() {
            Some(Verdict::Regressed | Verdict::WrongOutput) => CommandExit::Regression,
            Some(Verdict::Failed | Verdict::Inconclusive) => CommandExit::Unfinished,
            _ => CommandExit::Success,
        }
    }
}

impl Run {
    pub fn get_exit_code(&self) -> CommandExit {
        let failed = self
            .cells
            .iter()
            .filter(|cell| cell.failure.is_some())
            .map(|_| Verdict::Failed);
        let comparisons = self
            .comparisons
            .iter()
            .filter(|comparison| comparison.affects_exit_code());
        CommandExit::from_verdicts(
            comparisons
                .map(|comparison| comparison.verdict)
                .chain(failed),
        )
    }

    pub fn find_cell(&self, workload: &str, label: &str) -> Option<&CellResult> {
        self.cells
            .iter()
            .find(|cell| cell.workload == workload && cell.label == label)
    }

    /// Drops the samples and compiler commands, which only exports and detail pages need.
    pub fn into_summary(mut self) -> Run {
        for comparison in &mut self.comparisons {
            comparison.samples = Vec::new();
        }
        for cell in &mut self.cells {
            cell.commands = Vec::new();
            for measurement in &mut cell.readings {
                measurement.samples = Vec::new();
            }
        }
        self
    }
}
