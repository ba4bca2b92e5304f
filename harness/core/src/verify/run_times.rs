//! Recognises a printed timing by comparing it with the measured times.
//!
//! A GPU's clock cannot be disturbed, so a coarse GPU timing looks as steady as a result.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::number::PrintedNumber;
use super::tokens::compile_ascii;

/// The maximum excess of a printed timing's log ratio over the measured log ratio.
const MAX_LOG_NOISE: f64 = 0.25;
/// A timing with more significant digits varies between runs without any disturbance.
const MAX_COARSE_DIGITS: usize = 4;

const TIME_UNIT: &str = "([nuµμm]?s|[num]?secs?|(nano|micro|milli)?seconds?)";
static UNIT_AFTER: LazyLock<Regex> = LazyLock::new(|| {
    compile_ascii(&format!(
        r"^ *[(\[]?((\w* ?/ ?)?{TIME_UNIT}|[kmgtp]?flops?)\b"
    ))
});
static UNIT_BEFORE: LazyLock<Regex> = LazyLock::new(|| {
    compile_ascii(&format!(
        r#"((^|[^a-z]){TIME_UNIT}|flops?)([)\]]\s*[=:]?|"?\s*[=:])\s*$"#
    ))
});

/// The shortest times over one side's runs, in seconds.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RunTimes {
    pub program: Option<f64>,
    /// By symbol.
    pub kernels: BTreeMap<String, f64>,
}

impl RunTimes {
    pub fn add_run<'a>(
        &mut self,
        seconds: f64,
        kernels: impl IntoIterator<Item = (&'a String, f64)>,
    ) {
        self.program = Some(
            self.program
                .map_or(seconds, |shortest| shortest.min(seconds)),
        );
        for (symbol, seconds) in kernels {
            let shortest = self.kernels.entry(symbol.clone()).or_insert(seconds);
            *shortest = shortest.min(seconds);
        }
    }
}

pub(super) struct TimeChange {
    program: Option<[f64; 2]>,
    /// The logarithms of the ratios of the times that come from clocks that cannot be disturbed.
    undisturbed_log_ratios: Vec<f64>,
}

impl TimeChange {
    /// `is_disturbable` is false if no disturbed run of the baseline finished.
    pub(super) fn new([baseline, candidate]: [&RunTimes; 2], is_disturbable: bool) -> TimeChange {
        let program = baseline
            .program
            .zip(candidate.program)
            .map(<[f64; 2]>::from);
        let kernels = baseline
            .kernels
            .iter()
            .filter_map(|(symbol, &old)| Some([old, *candidate.kernels.get(symbol)?]));
        let totals = [baseline, candidate].map(|times| times.kernels.values().sum());
        let pairs = kernels
            .chain([totals])
            .chain(program.filter(|_| !is_disturbable));
        let log_ratios = pairs
            .map(|[old, new]| (new / old).ln().abs())
            .filter(|log_ratio| log_ratio.is_finite());
        TimeChange {
            program,
            undisturbed_log_ratios: log_ratios.collect(),
        }
    }

    pub(crate) fn has_undisturbed_clock(&self) -> bool {
        !self.undisturbed_log_ratios.is_empty()
    }

    /// Whether the change from `expected`, a slice of `line`, to `found` is that of a measured
    /// time.
    pub(crate) fn explains_change(
        &self,
        line: &str,
        expected: &PrintedNumber,
        actual: &PrintedNumber,
    ) -> bool {
        self.matches_program_time(expected, actual)
            || self.matches_undisturbed_time(line, expected, actual)
    }

    /// Both are durations that fit in their runs, and their difference is a large part of the runs'
    /// difference.
    fn matches_program_time(&self, expected: &PrintedNumber, actual: &PrintedNumber) -> bool {
        let (Some([old_run, new_run]), Some(old), Some(new)) =
            (self.program, to_seconds(expected), to_seconds(actual))
        else {
            return false;
        };
        let fits_in_run =
            |seconds: f64, run_seconds: f64| (0.0..=1.2 * run_seconds).contains(&seconds);
        fits_in_run(old, old_run)
            && fits_in_run(new, new_run)
            && (new - old).abs() >= 0.2 * (new_run - old_run).abs().max(old)
    }

    fn matches_undisturbed_time(
        &self,
        line: &str,
        expected: &PrintedNumber,
        actual: &PrintedNumber,
    ) -> bool {
        let Some(range) = line.substr_range(expected.text) else {
            return false;
        };
        let has_time_unit =
            UNIT_AFTER.is_match(&line[range.end..]) || UNIT_BEFORE.is_match(&line[..range.start]);
        let [old, new] =
            [expected, actual].map(|number| to_seconds(number).unwrap_or(number.value));
        let log_ratio = (new / old).ln().abs();
        let is_coarse =
            expected.is_float() && expected.count_significant_digits() <= MAX_COARSE_DIGITS;
        self.undisturbed_log_ratios
            .iter()
            .any(|&measured| match has_time_unit {
                true => {
                    log_ratio <= measured + MAX_LOG_NOISE
                        || (expected.count_significant_digits() <= 1 && new.is_finite())
                }
                false => is_coarse && (log_ratio - measured).abs() <= MAX_LOG_NOISE * measured,
            })
    }
}

fn to_seconds(number: &PrintedNumber) -> Option<f64> {
    let seconds_per_unit = match number.unit {
        "s" | "sec" | "secs" | "seconds" => 1.0,
        "ms" | "msec" | "milliseconds" => 1e-3,
        "us" | "µs" | "μs" | "usec" | "microseconds" => 1e-6,
        "ns" | "nsec" | "nanoseconds" => 1e-9,
        _ => return None,
    };
    Some(number.value * seconds_per_unit)
}
