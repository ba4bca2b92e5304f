//! A program to measure: its source location, and how it is built, run and verified.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Env, MetricDirection};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Workload {
    pub name: String,
    pub origin: Origin,
    pub build: BuildSteps,
    /// A shell command, run in the root of the built copy. `sources` are linked into `./NAME`.
    pub run: String,
    pub verify: Verify,
    pub metrics: Vec<CustomMetric>,
    /// For one run, in seconds.
    pub timeout: f64,
    /// The exit codes of a successful run.
    pub exit_codes: Vec<i32>,
    /// Set for the build and the run.
    pub env: Env,
    /// conda-forge packages that the build needs, such as `libcublas-dev` or `eigen`.
    pub packages: Vec<String>,
    pub thresholds: Thresholds,
    /// The run that trains a profile-guided pipeline; by default `run`.
    pub train: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    /// An absolute path: the workload's `dir`, or else the suite's directory.
    #[serde(rename = "folder")]
    Directory(PathBuf),
    /// Only the named sources and the files that the compiler reads belong to the workload, not the
    /// rest of this directory.
    Loose(PathBuf),
    /// A repository's URL or absolute path; without `rev`, its default branch.
    Git { url: String, rev: Option<String> },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BuildSteps {
    /// Files relative to the origin, compiled and linked by perfbisect.
    Sources(Vec<PathBuf>),
    /// The project's own build, as a shell command.
    Command(String),
}

/// The method that verifies a run's output.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verify {
    /// The deterministic parts of the baseline's streams and written files must equal the
    /// candidate's. Floats may differ by the relative error `tolerance`.
    Steady {
        tolerance: f64,
    },
    /// Like `Steady`, but only for the written files that match the `.gitignore` patterns in
    /// `files`.
    Files {
        files: Vec<String>,
        tolerance: f64,
    },
    /// The captures of `pattern` must agree within the relative error `tolerance`.
    Pattern {
        pattern: String,
        tolerance: f64,
    },
    /// A shell command that runs after the program, with its output on standard input, must exit 0.
    Command(String),
    Off,
}

impl Verify {
    pub(crate) const DEFAULT_TOLERANCE: f64 = 1e-4;
}

impl Default for Verify {
    fn default() -> Verify {
        Verify::Steady {
            tolerance: Verify::DEFAULT_TOLERANCE,
        }
    }
}

/// A number that the program prints.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CustomMetric {
    pub name: String,
    pub pattern: String,
    pub better: MetricDirection,
}

/// The smallest reported change, as a fraction: 0.02 is 2%.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Thresholds {
    /// For programs, benchmarks and custom metrics.
    pub program: f64,
    pub kernel: f64,
}

impl Default for Thresholds {
    fn default() -> Thresholds {
        Thresholds {
            program: 0.02,
            kernel: 0.01,
        }
    }
}
