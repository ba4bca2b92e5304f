//! Prints the finding of `bisect`, `explain` or `annotate`.

use console::style;
use itertools::Itertools;
use perfbisect_core::model::{
    CommandExit, Culprit, CulpritKind, Finding, SearchKind, SearchOutcome, Symptom,
};
use perfbisect_core::text;
use perfbisect_system::Result;

use crate::options::GlobalOptions;
use crate::output::{self, format_table, strip_control_characters};

/// A longer range of commits or versions is abbreviated to its first and last entries.
const MAX_LISTED: usize = 12;
/// A longer flags endpoint is shown as its number of flags.
const MAX_FLAGS_BYTES: usize = 40;
/// Shares of the effect are shown only if one is below this value, which rounds to 100%.
const FULL_SHARE: f64 = 0.995;

/// Prints `finding`, with `details` after its culprits, and returns the command's exit code.
pub(crate) fn print_finding(
    finding: &Finding,
    globals: &GlobalOptions,
    details: &str,
) -> Result<CommandExit> {
    if globals.json {
        output::print_json(finding)?;
    } else {
        output::print_text(format_finding(finding, details));
    }
    Ok(finding.outcome.to_exit_code())
}

fn format_finding(finding: &Finding, details: &str) -> String {
    let mut shares = finding.culprits.iter().filter_map(|culprit| culprit.share);
    let has_partial_culprits = shares.any(|share| share < FULL_SHARE);
    let is_same_step = |a: &Culprit, b: &Culprit| a.step.is_some() && a.step == b.step;

    let mut sections = vec![format_headline(finding)];
    for culprits in finding.culprits.chunk_by(is_same_step) {
        let share = culprits[0].share.filter(|_| has_partial_culprits);
        sections.push(format_step(culprits, share));
    }
    sections.extend([
        details.to_owned(),
        format_remedies(finding),
        format_newest_release(finding),
        format_probes(finding),
        format_footer(finding),
    ]);
    output::join_sections(sections)
}

fn format_headline(finding: &Finding) -> String {
    let outcome = match finding.outcome {
        SearchOutcome::Found => style("Found").green(),
        SearchOutcome::Range => style("Narrowed to a range").yellow(),
        SearchOutcome::NoDifference => style("No difference").cyan(),
        SearchOutcome::Inconclusive => style("Inconclusive").red(),
    };
    let mut text = finding.workload.clone();
    match (finding.symptom, &finding.quantity) {
        (Symptom::Speed, Some(quantity)) => text += &format!(", {quantity}"),
        (Symptom::Speed, None) => {}
        (symptom, _) => text += &format!(", {symptom}"),
    }
    let good = format_endpoint(finding, &finding.good);
    let bad = format_endpoint(finding, &finding.bad);
    text += &format!(", from {good} to {bad}");
    if let Some(effect) = finding.effect {
        text += &format!(": {effect}");
    }
    format!("{}. {}", outcome.bold(), strip_control_characters(&text))
}

fn format_endpoint(finding: &Finding, endpoint: &str) -> String {
    let is_flags = finding.kind == SearchKind::Flags;
    if is_flags && endpoint.is_empty() {
        "no flags".into()
    } else if is_flags && endpoint.len() > MAX_FLAGS_BYTES {
        format!("{} flags", endpoint.split_whitespace().count())
    } else {
        abbreviate_commit(endpoint).to_owned()
    }
}

/// Shortens `name` if it is a full commit hash.
fn abbreviate_commit(name: &str) -> &str {
    if name.len() >= 40 && name.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        &name[..10]
    } else {
        name
    }
}

/// Formats one step: culprits that only have an effect together, or a range that could not be
/// narrowed. `share` is the step's fraction of the total effect, if it is to be shown.
fn format_step(culprits: &[Culprit], share: Option<f64>) -> String {
    let first_culprit = &culprits[0];
    let count = culprits.len();
    let mut lines = Vec::new();
    if count > 1 && first_culprit.hidden {
        lines.push(format!(
            "One of these {count}; untestable builds prevent narrowing the range:"
        ));
    } else if count > 1 {
        lines.push(format!("These {count} together:"));
    }
    for (index, culprit) in culprits.iter().enumerate() {
        let distance_to_end = index.min(count - 1 - index);
        if distance_to_end < MAX_LISTED / 2 || culprit.kind == CulpritKind::Edit {
            lines.push(format_culprit(culprit));
        } else if index == MAX_LISTED / 2 {
            lines.push(format!("... and {} more", count - MAX_LISTED));
        }
    }

    let mut attributes = Vec::new();
    if let Some(estimate) = first_culprit.estimate {
        attributes.push(estimate.to_string());
    }
    if let Some(share) = share {
        attributes.push(format!("{:.0}% of the effect", 100.0 * share));
    }
    if let Some(parent) = &first_culprit.within {
        let parent = strip_control_characters(abbreviate_commit(parent));
        attributes.push(format!("introduced by {parent}"));
    }
    if !attributes.is_empty() {
        lines.push(format!("  {}", attributes.join(", ")));
    }

    let patch: String = culprits
        .iter()
        .filter_map(|culprit| culprit.patch.as_deref())
        .collect();
    output::join_sections([lines.join("\n"), strip_control_characters(&patch)])
}

fn format_culprit(culprit: &Culprit) -> String {
    let name = style(strip_control_characters(&culprit.name)).bold();
    let mut line = format!("{} {name}", culprit.kind);
    if let Some(detail) = &culprit.detail {
        line += &format!("  {}", strip_control_characters(detail));
    }
    line
}

fn format_remedies(finding: &Finding) -> String {
    if finding.remedies.is_empty() {
        return String::new();
    }
    let rows = finding.remedies.iter().map(|remedy| {
        [
            remedy.flags.clone(),
            remedy.estimate.to_string(),
            remedy.notes.join("; "),
        ]
    });
    format_table(&["Remedy", "Compared with good", ""], rows)
}

fn format_newest_release(finding: &Finding) -> String {
    let Some(newest) = &finding.newest else {
        return String::new();
    };
    let status = if newest.fixed {
        "fixes"
    } else {
        "does not fix"
    };
    strip_control_characters(&format!(
        "The newest release, {}, {status} the regression: {} compared with {}.",
        newest.name, newest.estimate, finding.good
    ))
}

fn format_probes(finding: &Finding) -> String {
    if finding.probes.is_empty() {
        return String::new();
    }
    let rows = finding.probes.iter().map(|probe| {
        let reference = probe
            .against
            .as_ref()
            .map(|name| format!("compared with {name}"));
        let ratio = probe
            .estimate
            .map(|estimate| format!("{:.3}x", estimate.ratio));
        [
            probe.candidate.clone(),
            probe.method.to_string(),
            finding.describe_answer(probe).to_string(),
            ratio.unwrap_or_default(),
            reference.iter().chain(&probe.detail).join("; "),
        ]
    });
    format_table(&["Probe", "Method", "Answer", ">Ratio", ""], rows)
}

fn format_footer(finding: &Finding) -> String {
    let cost = finding.cost;
    let mut lines = finding.notes.clone();
    lines.push(format!(
        "Search {} took {}: {} builds, {} compiles, {} runs. To repeat it:",
        finding.search,
        text::format_seconds(cost.seconds),
        cost.builds,
        cost.compiles,
        cost.executions
    ));
    lines.push(format!("  {}", finding.command));
    strip_control_characters(&lines.join("\n"))
}
