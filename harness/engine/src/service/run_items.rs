//! The notification items of a run besides regressions: failed cells, contradicted verdicts and
//! restarted series.

use std::collections::HashMap;

use itertools::Itertools;
use perfbisect_core::history::SeriesRestart;
use perfbisect_core::model::{CellResult, Run, Verdict};
use perfbisect_core::nightly::{NotificationEvent, NotificationItem};
use perfbisect_system::Result;

use crate::commands::history;
use crate::store::Store;

/// An item lists at most this many cells or comparisons.
const MAX_DETAILS: usize = 5;

pub(super) fn describe_failures(run: &Run) -> Option<NotificationItem> {
    let describe_cell = |cell: &CellResult| {
        Some(format!(
            "{} {}: {}",
            cell.workload,
            cell.label,
            cell.failure.as_ref()?.reason
        ))
    };
    let mut failures = run.cells.iter().filter_map(describe_cell).collect_vec();
    if failures.is_empty() {
        let failed_rows = run
            .comparisons
            .iter()
            .filter(|row| row.verdict == Verdict::Failed);
        failures.extend(failed_rows.map(|row| {
            format!(
                "{} {} {}: {}",
                row.workload,
                row.quantity,
                row.candidate,
                row.notes.join("; ")
            )
        }));
    }
    create_item(
        run,
        NotificationEvent::Failed,
        ["cell failed", "cells failed"],
        failures,
    )
}

pub(super) fn describe_mismatches(run: &Run) -> Option<NotificationItem> {
    let mismatches = run.comparisons.iter().filter_map(|row| {
        let pair = format!(
            "{} {}, {} compared with {}",
            row.workload, row.quantity, row.candidate, row.baseline
        );
        Some(format!(
            "{pair}: expected {}, measured {}",
            row.disproved?, row.verdict
        ))
    });
    let titles = [
        "reused verdict was contradicted by a recheck",
        "reused verdicts were contradicted by a recheck",
    ];
    create_item(
        run,
        NotificationEvent::Mismatch,
        titles,
        mismatches.collect(),
    )
}

pub(super) fn describe_restarts(store: &Store, run: &Run) -> Result<Option<NotificationItem>> {
    let restarts = load_restarts(store, run)?
        .into_iter()
        .filter(|(_, restart)| restart.may_hide_slowdown);
    let details = restarts
        .map(|((workload, label), restart)| format!("{workload} {label}: {}", restart.reason));
    let titles = [
        "cell could not be checked for a slowdown",
        "cells could not be checked for a slowdown",
    ];
    Ok(create_item(
        run,
        NotificationEvent::Restarted,
        titles,
        details.sorted().collect(),
    ))
}

/// The restarts in `run`, by workload and label.
pub(super) fn load_restarts<'a>(
    store: &Store,
    run: &'a Run,
) -> Result<HashMap<(&'a str, &'a str), SeriesRestart>> {
    let mut restarts = HashMap::new();
    for cell in &run.cells {
        let anchors = store
            .get_anchors(&history::get_cell_key(run, cell))?
            .into_values();
        let in_run = anchors
            .filter_map(|anchor| anchor.restart)
            .filter(|restart| restart.run == run.run);
        let most_severe = in_run.max_by_key(|restart| restart.may_hide_slowdown);
        restarts.extend(most_severe.map(|restart| ((&*cell.workload, &*cell.label), restart)));
    }
    Ok(restarts)
}

/// `None` without `details`. The title is their count, with `singular` or `plural`.
fn create_item(
    run: &Run,
    event: NotificationEvent,
    [singular, plural]: [&str; 2],
    mut details: Vec<String>,
) -> Option<NotificationItem> {
    let title = match details.len() {
        0 => return None,
        1 => format!("1 {singular}"),
        count => format!("{count} {plural}"),
    };
    details.truncate(MAX_DETAILS);
    Some(NotificationItem::new(
        event,
        title,
        details,
        format!("/runs/{}", run.run),
    ))
}
