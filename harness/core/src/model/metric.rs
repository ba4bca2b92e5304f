//! Metrics: what a measured value means, and where it comes from.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text;

/// A named kind of measured value. It is stored as its name, from which the other fields follow.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Metric {
    name: Cow<'static, str>,
    unit: Unit,
    direction: MetricDirection,
    source: MetricSource,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Unit {
    Seconds,
    Bytes,
    Percent,
    /// A count, or a number whose unit is unknown.
    Count,
}

#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum MetricDirection {
    #[default]
    Lower,
    Higher,
}

/// How a metric's values are obtained.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum MetricSource {
    /// A clock of the host or the GPU, in every run.
    Timer,
    /// The operating system's accounting, in every run.
    ResourceUsage,
    /// The artifact's binaries. It needs no run, and is exact.
    Binary,
    /// The compiler processes of a build.
    Compiler,
    /// A simulated run under Callgrind.
    Callgrind,
    /// Looked up by name: a profiler's counter, a workload's custom metric or an imported one.
    Named,
}

macro_rules! define_built_in_metrics {
    ($($(#[$doc:meta])* $constant:ident = ($name:literal, $unit:ident, $source:ident);)*) => {
        impl Metric {
            $(
                $(#[$doc])*
                pub const $constant: Metric = Metric {
                    name: Cow::Borrowed($name),
                    unit: Unit::$unit,
                    direction: MetricDirection::Lower,
                    source: MetricSource::$source,
                };
            )*

            fn find_built_in(name: &str) -> Option<Metric> {
                match name {
                    $($name => Some(Metric::$constant),)*
                    _ => None,
                }
            }
        }
    };
}

define_built_in_metrics! {
    /// A program's wall time, or the time of a kernel, a benchmark or the device.
    TIME = ("time", Seconds, Timer);
    /// The sum over all of a program's kernels.
    KERNEL_TIME = ("kernel_time", Seconds, Timer);
    CPU_TIME = ("cpu_time", Seconds, ResourceUsage);
    PEAK_MEMORY = ("peak_memory", Bytes, ResourceUsage);
    COMPILE_TIME = ("compile_time", Seconds, Compiler);
    CODE_SIZE = ("code_size", Bytes, Binary);
    REGISTERS = ("registers", Count, Binary);
    SPILL_BYTES = ("spill_bytes", Bytes, Binary);
    STACK_BYTES = ("stack_bytes", Bytes, Binary);
    SHARED_BYTES = ("shared_bytes", Bytes, Binary);
    CALLGRIND_INSTRUCTIONS = ("callgrind_instructions", Count, Callgrind);
}

impl Metric {
    /// The built-in metric called `name`. Any other name's suffix determines its unit and
    /// direction.
    pub fn from_name(name: &str) -> Metric {
        if let Some(metric) = Metric::find_built_in(name) {
            return metric;
        }
        let has_suffix = |suffixes: &[&str]| suffixes.iter().any(|suffix| name.ends_with(suffix));
        let unit = if has_suffix(&["_time"]) {
            Unit::Seconds
        } else if has_suffix(&["_bytes", "_memory", "_size"]) {
            Unit::Bytes
        } else if has_suffix(&["_efficiency", "_hit_rate"]) || name == "achieved_occupancy" {
            Unit::Percent
        } else {
            Unit::Count
        };
        let direction = if has_suffix(&["_efficiency", "_hit_rate", "_occupancy"]) {
            MetricDirection::Higher
        } else {
            MetricDirection::Lower
        };
        Metric {
            name: Cow::Owned(name.to_owned()),
            unit,
            direction,
            source: MetricSource::Named,
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn unit(&self) -> Unit {
        self.unit
    }

    /// The direction of an improvement, unless a workload declares another in
    /// [`super::CustomMetric::better`].
    pub fn direction(&self) -> MetricDirection {
        self.direction
    }

    pub fn source(&self) -> MetricSource {
        self.source
    }

    /// Formats `value` in the metric's unit, such as `152 µs` or `1.50 MiB`.
    pub fn format_value(&self, value: f64) -> String {
        match self.unit {
            Unit::Seconds => text::format_seconds(value),
            Unit::Bytes => text::format_bytes(value),
            Unit::Percent => format!("{value:.1}%"),
            Unit::Count => text::format_number(value),
        }
    }
}

impl From<String> for Metric {
    fn from(name: String) -> Metric {
        Metric::from_name(&name)
    }
}

impl From<Metric> for String {
    fn from(metric: Metric) -> String {
        metric.name.into_owned()
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_formatted_in_metric_unit() {
        let format_value = |name, value| Metric::from_name(name).format_value(value);
        assert_eq!(format_value("time", 152.48e-6), "152 µs");
        assert_eq!(format_value("setup_time", 2.0), "2 s");
        assert_eq!(format_value("peak_memory", 1.5 * 1048576.0), "1.50 MiB");
        assert_eq!(format_value("warp_execution_efficiency", 46.04), "46.0%");
        assert_eq!(format_value("inst_executed", 52_400_000.0), "52.4M");
        assert_eq!(format_value("registers", 0.0), "0");
    }

    #[test]
    fn efficiency_counters_improve_upward() {
        for name in ["gld_efficiency", "local_hit_rate", "achieved_occupancy"] {
            assert_eq!(
                Metric::from_name(name).direction(),
                MetricDirection::Higher,
                "{name}"
            );
        }
        assert_eq!(
            Metric::from_name("instructions").direction(),
            MetricDirection::Lower
        );
    }

    #[test]
    fn json_form_is_the_name() {
        for (metric, json) in [
            (Metric::CPU_TIME, r#""cpu_time""#),
            (Metric::from_name("GFLOP/s"), r#""GFLOP/s""#),
        ] {
            assert_eq!(serde_json::to_string(&metric).unwrap(), json);
            assert_eq!(serde_json::from_str::<Metric>(json).unwrap(), metric);
        }
    }
}
