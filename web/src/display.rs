//! Formats values for the templates.

use jiff::Timestamp;
use perfbisect_core::model::{
    Comparison, Estimate, Finding, Metric, SearchKind, SearchState, Verdict,
};
use perfbisect_core::text;

/// A longer diff is truncated.
const MAX_DIFF_LINES: usize = 1500;

pub(crate) fn encode_url_component(text: &str) -> String {
    askama::filters::urlencode_strict(text)
        .map(|encoded| encoded.0.to_string())
        .unwrap_or_default()
}

pub(crate) fn format_cell_url(run: impl std::fmt::Display, workload: &str, label: &str) -> String {
    format!(
        "/runs/{run}/cell?workload={}&label={}",
        encode_url_component(workload),
        encode_url_component(label)
    )
}

/// Such as `1.43×`, with as many digits as a small change needs.
pub(crate) fn format_ratio(ratio: f64) -> String {
    match ratio {
        100.0.. => format!("{ratio:.0}×"),
        10.0.. => format!("{ratio:.1}×"),
        0.95..1.05 | ..0.1 => format!("{ratio:.3}×"),
        _ => format!("{ratio:.2}×"),
    }
}

/// Formats a ratio for an axis tick, whose value is round.
pub(crate) fn format_tick_ratio(ratio: f64) -> String {
    format!("{}×", (ratio * 1000.0).round() / 1000.0)
}

/// Abbreviates `name` if it is a commit hash.
fn abbreviate_hash(name: &str) -> &str {
    if name.len() == 40 && name.chars().all(|c| c.is_ascii_hexdigit()) {
        &name[..10]
    } else {
        name
    }
}

/// The spans of `note`, each with whether it is between backticks.
pub(crate) fn split_code_spans(note: &str) -> Vec<(bool, &str)> {
    if note.matches('`').count() % 2 == 1 {
        return vec![(false, note)];
    }
    note.split('`')
        .enumerate()
        .map(|(index, part)| (index % 2 == 1, abbreviate_hash(part)))
        .collect()
}

/// Each verdict has a symbol, so that colour is never the only indication.
pub(crate) fn get_verdict_symbol(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Regressed => "▲",
        Verdict::WrongOutput => "≠",
        Verdict::Failed => "✕",
        Verdict::Inconclusive => "?",
        Verdict::Improved => "▼",
        Verdict::Unchanged => "≈",
        Verdict::Identical => "=",
        Verdict::New => "+",
        Verdict::Removed => "−",
    }
}

/// The lines of a unified diff, each with its CSS class.
pub(crate) fn classify_diff_lines(diff: &str) -> impl Iterator<Item = (&'static str, &str)> {
    let get_class = |line: &str| match line.as_bytes() {
        [b'@', b'@', ..] | [b'+', b'+', b'+', b' ', ..] | [b'-', b'-', b'-', b' ', ..] => "hunk",
        [b'+', ..] => "added",
        [b'-', ..] => "removed",
        _ => "context",
    };
    let truncation_line = diff
        .lines()
        .nth(MAX_DIFF_LINES)
        .map(|_| ("hunk", "Truncated. This page's JSON has the full diff."));
    diff.lines()
        .take(MAX_DIFF_LINES)
        .map(move |line| (get_class(line), line))
        .chain(truncation_line)
}

/// One figure of the baseline and the candidate.
pub(crate) struct FigureChange {
    pub name: String,
    pub values: [String; 2],
    /// Empty if the value did not change.
    pub change: String,
    /// From 0 to 1.
    pub relative_change: f64,
}

impl FigureChange {
    pub(crate) fn new(name: &str, [before, after]: [f64; 2]) -> FigureChange {
        let relative_change =
            (after - before).abs() / after.abs().max(before.abs()).max(f64::MIN_POSITIVE);
        let change = match (relative_change, before) {
            (..0.0005, _) => String::new(),
            (_, 0.0) => "from zero".into(),
            _ if after == 0.0 => "to zero".into(),
            _ => format_ratio(after / before),
        };
        FigureChange {
            name: name.into(),
            values: [before, after].map(|value| Metric::from_name(name).format_value(value)),
            change,
            relative_change,
        }
    }
}

pub(crate) trait DisplayTime {
    fn format_date_time(&self) -> String;
    fn format_time(&self) -> String;
}

impl DisplayTime for Timestamp {
    fn format_date_time(&self) -> String {
        self.strftime("%F %R UTC").to_string()
    }

    fn format_time(&self) -> String {
        self.strftime("%T").to_string()
    }
}

pub(crate) trait DisplayNumber {
    fn format_seconds(&self) -> String;
    fn format_ratio(&self) -> String;
    fn format_percent(&self) -> String;
    fn format_metric(&self, metric: &str) -> String;
}

impl DisplayNumber for f64 {
    fn format_seconds(&self) -> String {
        text::format_seconds(*self)
    }

    fn format_ratio(&self) -> String {
        format_ratio(*self)
    }

    fn format_percent(&self) -> String {
        format!("{}%", (self * 1000.0).round() / 10.0)
    }

    fn format_metric(&self, metric: &str) -> String {
        Metric::from_name(metric).format_value(*self)
    }
}

pub(crate) trait DisplayEstimate {
    fn format_interval(&self) -> String;
    /// The positions of the interval's bounds and of the ratio in a row's inline plot, in percent.
    /// A ratio of 1 is at 50%.
    fn get_plot_positions(&self) -> [String; 3];
}

impl DisplayEstimate for Estimate {
    fn format_interval(&self) -> String {
        format!("{:.3} to {:.3}", self.interval[0], self.interval[1])
    }

    fn get_plot_positions(&self) -> [String; 3] {
        // Linear for a few percent, then logarithmic up to tenfold.
        let compress = |ratio: f64| (ratio.max(1e-9).ln() / 0.05).asinh();
        let to_position = |ratio: f64| {
            format!(
                "{:.1}%",
                50.0 + 46.0 * (compress(ratio) / compress(10.0)).clamp(-1.0, 1.0)
            )
        };
        [self.interval[0], self.interval[1], self.ratio].map(to_position)
    }
}

pub(crate) trait DisplayVerdict {
    fn get_symbol(&self) -> &'static str;
}

impl DisplayVerdict for Verdict {
    fn get_symbol(&self) -> &'static str {
        get_verdict_symbol(*self)
    }
}

pub(crate) trait DisplayComparison {
    fn format_value(&self, side: usize) -> String;
    /// `None` if baseline and candidate were not timed.
    fn get_timed_estimate(&self) -> Option<Estimate>;
    /// Empty if it is not stored.
    fn get_url(&self) -> String;
}

impl DisplayComparison for Comparison {
    fn format_value(&self, side: usize) -> String {
        self.values
            .map(|values| self.quantity.metric.format_value(values[side]))
            .unwrap_or_default()
    }

    fn get_timed_estimate(&self) -> Option<Estimate> {
        self.estimate.filter(|_| self.verdict != Verdict::Identical)
    }

    fn get_url(&self) -> String {
        self.id
            .map(|id| format!("/comparisons/{id}"))
            .unwrap_or_default()
    }
}

pub(crate) trait DisplayFinding {
    /// The outcome, or the state if the search has not finished.
    fn get_status(&self) -> &'static str;
    fn format_kind(&self) -> String;
    /// The good and the bad endpoint, with abbreviated hashes.
    fn format_endpoints(&self) -> String;
}

impl DisplayFinding for Finding {
    fn get_status(&self) -> &'static str {
        match self.state {
            SearchState::Running => "running",
            SearchState::Interrupted => "interrupted",
            SearchState::Failed => "failed",
            SearchState::Finished => self.outcome.as_str(),
        }
    }

    fn format_kind(&self) -> String {
        match self.kind {
            SearchKind::Explain => "Explanation".into(),
            SearchKind::Annotate => "Annotations".into(),
            kind => format!("Bisection of {kind}"),
        }
    }

    fn format_endpoints(&self) -> String {
        format!(
            "{} → {}",
            abbreviate_hash(&self.good),
            abbreviate_hash(&self.bad)
        )
    }
}
