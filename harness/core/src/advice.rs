//! Follow-up advice for a comparison: how its two cells differ, and the commands that find the
//! cause.

use crate::model::{Axis, CellResult, Comparison, Metric, Run, ScopeKind, Verdict};
use crate::text;

/// The baseline and candidate cells of `comparison`. `None` if one is not in `run`, as for an
/// anchor.
pub fn find_cells<'a>(run: &'a Run, comparison: &Comparison) -> Option<[&'a CellResult; 2]> {
    Some([
        run.find_cell(&comparison.workload, &comparison.baseline)?,
        run.find_cell(&comparison.workload, &comparison.candidate)?,
    ])
}

/// The effective flags that only the baseline has, and those that only the candidate has.
pub fn diff_flags([baseline, candidate]: [&CellResult; 2]) -> [Vec<String>; 2] {
    let list_exclusive_flags = |cell: &CellResult, other: &CellResult| {
        cell.flags
            .iter()
            .filter(|flag| !other.flags.contains(flag))
            .cloned()
            .collect()
    };
    [
        list_exclusive_flags(baseline, candidate),
        list_exclusive_flags(candidate, baseline),
    ]
}

/// The reason for an `inconclusive`, `new` or `removed` verdict, unless `comparison.notes` already
/// gives it.
pub fn explain_verdict(comparison: &Comparison) -> Option<String> {
    match comparison.verdict {
        Verdict::New if comparison.notes.is_empty() => Some("only the candidate has it".into()),
        Verdict::Removed if comparison.notes.is_empty() => Some("only the baseline has it".into()),
        Verdict::Inconclusive => explain_inconclusive(comparison),
        _ => None,
    }
}

fn explain_inconclusive(comparison: &Comparison) -> Option<String> {
    if comparison.timing != Verdict::Inconclusive || comparison.advisory {
        return None;
    }
    let [low, high] = comparison.estimate?.interval;
    let limit = 1.0 + comparison.threshold;
    let reason = if low > 1.0 / limit && high < limit {
        "the sample is too small to rule out a slowdown in some of the runs".to_owned()
    } else if low > limit || high < 1.0 / limit {
        "the 95% interval shows a change, but a verdict needs 99% over all of the run's comparisons"
            .to_owned()
    } else {
        format!(
            "the interval includes changes on both sides of the {:.1}% threshold",
            100.0 * comparison.threshold
        )
    };
    let unit = if comparison.unpaired {
        "unpaired samples"
    } else {
        "pairs"
    };
    Some(format!(
        "not settled after {} {unit}: {reason}",
        comparison.pairs
    ))
}

/// The shell commands that bisect and explain `comparison`. `target` is the suite argument as the
/// user wrote it.
pub fn suggest_commands(run: &Run, comparison: &Comparison, target: &str) -> Vec<String> {
    let Some([good, bad]) = find_cells(run, comparison) else {
        return Vec::new();
    };
    let mut commands = Vec::new();
    if let Some(search) = select_search(run, comparison.axis, good, bad) {
        let mut args = ["perfbisect", "bisect", search.subcommand, target]
            .map(String::from)
            .to_vec();
        args.extend(search.args);
        args.extend(format_selector_args(run, comparison));
        commands.push(text::join_shell_args(&args));
    }
    if let Some(id) = comparison.id
        && matches!(comparison.axis, Axis::Toolchain | Axis::Flags)
    {
        commands.push(format!("perfbisect explain --comparison {id}"));
    }
    commands
}

/// A subcommand of `bisect`, with the arguments that select its endpoints.
struct SuggestedSearch {
    subcommand: &'static str,
    args: Vec<String>,
}

/// `None` if no bisection covers the difference between `good` and `bad` on `axis`.
fn select_search(
    run: &Run,
    axis: Axis,
    good: &CellResult,
    bad: &CellResult,
) -> Option<SuggestedSearch> {
    let good_toolchain = good.axes.get("toolchain").map_or("", String::as_str);
    let bad_toolchain = bad.axes.get("toolchain").map_or("", String::as_str);
    let good_flags = format!("--good={}", good.asked_flags);
    let bad_flags = format!("--bad={}", bad.asked_flags);
    let (subcommand, args) = match (axis, good.commit.as_deref(), bad.commit.as_deref()) {
        (Axis::Toolchain, ..) if good.family == bad.family => (
            "versions",
            vec!["--good", good_toolchain, "--bad", bad_toolchain],
        ),
        (Axis::Flags, ..) => (
            "flags",
            vec!["--toolchain", bad_toolchain, &good_flags, &bad_flags],
        ),
        (Axis::Env, ..) => {
            let good_env = good.axes.get("env")?;
            let bad_env = bad.axes.get("env").filter(|env| *env != good_env)?;
            (
                "flags",
                vec!["--good", good_env, "--bad", bad_env, "--cell", &bad.label],
            )
        }
        (Axis::Revision, Some(from), Some(to)) => (
            "commits",
            vec!["--good", from, "--bad", to, "--toolchain", bad_toolchain],
        ),
        (Axis::Revision, Some(from), None) => {
            ("edits", vec!["--good", from, "--toolchain", bad_toolchain])
        }
        _ => return None,
    };
    let mut args: Vec<_> = args.into_iter().map(String::from).collect();
    let has_requested_flags = run.cells.iter().any(|cell| !cell.asked_flags.is_empty());
    if has_requested_flags && matches!(axis, Axis::Toolchain | Axis::Revision) {
        args.push(format!("--flags={}", bad.asked_flags));
    }
    Some(SuggestedSearch { subcommand, args })
}

/// The options that select the workload and quantity of `comparison`, unless they are the defaults.
fn format_selector_args(run: &Run, comparison: &Comparison) -> Vec<String> {
    let quantity = &comparison.quantity;
    let mut args = Vec::new();
    if run.command.contains("--workload")
        || run
            .cells
            .iter()
            .any(|cell| cell.workload != comparison.workload)
    {
        args.extend(["--workload", &comparison.workload]);
    }
    if quantity.scope_kind != ScopeKind::Program {
        args.extend(["--scope", &quantity.scope]);
    }
    if quantity.metric != Metric::TIME {
        args.extend(["--metric", quantity.metric.name()]);
    }
    args.into_iter().map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Estimate, Quantity};

    fn create_comparison(verdict: Verdict, ratio: f64, interval: [f64; 2]) -> Comparison {
        let base_comparison =
            Comparison::new("app", Quantity::program_time(), ["old", "new"], verdict);
        Comparison {
            estimate: Some(Estimate { ratio, interval }),
            threshold: 0.02,
            pairs: 14,
            ..base_comparison
        }
    }

    #[test]
    fn inconclusive_new_and_removed_verdicts_have_reasons() {
        let explain = |verdict, ratio, interval| {
            explain_verdict(&create_comparison(verdict, ratio, interval)).unwrap()
        };
        assert!(
            explain(Verdict::Inconclusive, 0.881, [0.773, 0.945]).contains("a verdict needs 99%")
        );
        assert!(
            explain(Verdict::Inconclusive, 1.01, [0.9, 1.1])
                .contains("both sides of the 2.0% threshold")
        );
        assert!(explain(Verdict::Inconclusive, 1.0, [0.99, 1.01]).contains("in some of the runs"));
        assert_eq!(
            explain(Verdict::New, 1.0, [1.0; 2]),
            "only the candidate has it"
        );
        assert_eq!(
            explain(Verdict::Removed, 1.0, [1.0; 2]),
            "only the baseline has it"
        );
    }

    #[test]
    fn aligned_values_match_ratio() {
        let mut comparison = create_comparison(Verdict::Improved, 0.961, [0.95, 0.97]);
        comparison.values = Some([0.0671; 2]);
        comparison.align_values_with_ratio();
        assert_eq!(
            comparison.values.unwrap().map(text::format_seconds),
            ["67.1 ms", "64.5 ms"]
        );
    }
}
