//! The comparison of one quantity between two variants, and its verdict.

use serde::{Deserialize, Serialize};

use super::{ArtifactId, ComparisonId, Metric, MetricDirection};

/// The scope of a whole process.
pub const PROGRAM: &str = "program";
/// The scope of the time during which the GPU was busy.
pub const DEVICE: &str = "device";

/// What is measured: a metric of the program, a kernel or a benchmark.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Quantity {
    pub scope: String,
    pub scope_kind: ScopeKind,
    pub metric: Metric,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ScopeKind {
    Program,
    Kernel,
    Benchmark,
    Device,
}

impl ScopeKind {
    /// True if the scope's time comes from GPU timestamps and uses the workload's kernel threshold.
    pub fn is_on_gpu(self) -> bool {
        matches!(self, ScopeKind::Kernel | ScopeKind::Device)
    }
}

impl Quantity {
    /// The wall time of the whole program.
    pub fn program_time() -> Quantity {
        Quantity::from_program_metric(Metric::TIME)
    }

    pub fn from_program_metric(metric: Metric) -> Quantity {
        Quantity {
            scope: PROGRAM.into(),
            scope_kind: ScopeKind::Program,
            metric,
        }
    }

    pub fn from_scope_time(scope_kind: ScopeKind, scope: &str) -> Quantity {
        Quantity {
            scope: scope.into(),
            scope_kind,
            metric: Metric::TIME,
        }
    }
}

impl std::fmt::Display for Quantity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.metric == Metric::TIME {
            f.write_str(&self.scope)
        } else {
            write!(f, "{} {}", self.scope, self.metric)
        }
    }
}

/// Ordered by decreasing severity. The history tables store the discriminants, so they must never
/// change.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Verdict {
    Regressed = 0,
    WrongOutput = 1,
    Failed = 2,
    Inconclusive = 3,
    Improved = 4,
    Unchanged = 5,
    Identical = 6,
    /// Only the candidate has the workload or cell.
    New = 7,
    /// Only the baseline has the workload or cell.
    Removed = 8,
}

impl Verdict {
    pub const ALL: [Verdict; 9] = {
        use Verdict::*;
        [
            Regressed,
            WrongOutput,
            Failed,
            Inconclusive,
            Improved,
            Unchanged,
            Identical,
            New,
            Removed,
        ]
    };

    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// True if the two sides were shown to differ.
    pub fn is_changed(self) -> bool {
        matches!(self, Verdict::Regressed | Verdict::Improved)
    }

    /// True if the two sides were shown to be equivalent.
    pub fn is_unchanged(self) -> bool {
        matches!(self, Verdict::Unchanged | Verdict::Identical)
    }
}

/// Candidate over baseline, with its interval.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    pub ratio: f64,
    pub interval: [f64; 2],
}

impl Estimate {
    pub const ONE: Estimate = Estimate {
        ratio: 1.0,
        interval: [1.0, 1.0],
    };
}

impl std::fmt::Display for Estimate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{:.3}x [{:.3}, {:.3}]",
            self.ratio, self.interval[0], self.interval[1]
        )
    }
}

/// One sample of each side, measured consecutively in random order: `[baseline, candidate]`.
pub type Pair = [f64; 2];

/// The dimension in which the two sides of a comparison differ.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Axis {
    #[default]
    Toolchain,
    Flags,
    Pipeline,
    Env,
    /// Two revisions of the source.
    Revision,
    /// A cell against an older build of itself.
    History,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    /// Assigned when the comparison is stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<ComparisonId>,
    pub workload: String,
    #[serde(flatten)]
    pub quantity: Quantity,
    /// The labels of the two variants.
    pub baseline: String,
    pub candidate: String,
    pub axis: Axis,
    pub verdict: Verdict,
    /// The verdict of the samples alone. It differs from `verdict` only when that is
    /// `wrong-output`.
    pub timing: Verdict,
    /// `ratio` and `interval`; absent when a side gave no sample.
    #[serde(flatten)]
    pub estimate: Option<Estimate>,
    pub better: MetricDirection,
    pub threshold: f64,
    /// Typical values of the two sides, in seconds for a time.
    pub values: Option<Pair>,
    pub pairs: usize,
    /// True if it was copied from a stored comparison of the same two fingerprints on this machine.
    pub reused: bool,
    /// The verdict that a shortcut claimed (`identical`, or a stored one), where timing
    /// contradicted it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disproved: Option<Verdict>,
    /// True if the sides were not interleaved, so that machine drift may be part of the ratio.
    pub unpaired: bool,
    /// The ratio that a replay of the kernel gave.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replayed: Option<f64>,
    /// For a kernel: its share of the `device` time, on the side where that is larger.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight: Option<f64>,
    /// True if sampling ended without waiting for this verdict, for a reason in `notes`.
    /// `inconclusive` then does not affect the exit code.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub advisory: bool,
    /// For `inconclusive`: the estimated additional sampling time needed for a verdict.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub more_seconds: Option<f64>,
    /// Counters and resources of both sides.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub counters: Vec<CounterPair>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// The artifacts that were compared, by id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub artifacts: Option<[ArtifactId; 2]>,
    /// In measurement order. Omitted from a run's JSON, but present in that of a single comparison.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub samples: Vec<Pair>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CounterPair {
    pub name: String,
    pub baseline: f64,
    pub candidate: f64,
}

impl Comparison {
    /// A comparison with a verdict but no samples yet.
    pub fn new(
        workload: &str,
        quantity: Quantity,
        labels: [&str; 2],
        verdict: Verdict,
    ) -> Comparison {
        Comparison {
            id: None,
            workload: workload.into(),
            quantity,
            baseline: labels[0].into(),
            candidate: labels[1].into(),
            axis: Axis::default(),
            verdict,
            timing: verdict,
            estimate: (verdict == Verdict::Identical).then_some(Estimate::ONE),
            better: MetricDirection::Lower,
            threshold: 0.0,
            values: None,
            pairs: 0,
            reused: false,
            disproved: None,
            unpaired: false,
            replayed: None,
            weight: None,
            advisory: false,
            more_seconds: None,
            counters: Vec::new(),
            notes: Vec::new(),
            artifacts: None,
            samples: Vec::new(),
        }
    }

    /// Sets the candidate's value to the baseline's times the estimated ratio. With noise, the
    /// ratio of the sides' medians differs from the median of the pairs' ratios, which is the
    /// better estimate.
    pub fn align_values_with_ratio(&mut self) {
        const ROUNDING_TOLERANCE: f64 = 0.002;
        if let (Some([baseline, candidate]), Some(Estimate { ratio, .. })) =
            (&mut self.values, self.estimate)
            && self.samples.iter().flatten().all(|value| *value > 0.0)
            && (*candidate / (*baseline * ratio) - 1.0).abs() > ROUNDING_TOLERANCE
            && (1e-5..1e5).contains(&ratio)
        {
            *candidate = *baseline * ratio;
        }
    }

    /// Whether the verdict counts towards the exit code.
    pub fn affects_exit_code(&self) -> bool {
        !(self.advisory && self.verdict == Verdict::Inconclusive)
    }

    /// The factor by which the candidate is worse: the ratio, inverted if higher values are better.
    pub fn slowdown_ratio(&self) -> f64 {
        let ratio = self.estimate.map_or(1.0, |estimate| estimate.ratio);
        if self.better == MetricDirection::Higher {
            1.0 / ratio
        } else {
            ratio
        }
    }
}

/// Sorts by verdict, then by decreasing slowdown ratio.
pub fn sort_by_severity(comparisons: &mut [Comparison]) {
    comparisons.sort_by(|a, b| {
        a.verdict
            .cmp(&b.verdict)
            .then(b.slowdown_ratio().total_cmp(&a.slowdown_ratio()))
    });
}
