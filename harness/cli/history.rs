//! `perfbisect history`.

use itertools::Itertools;
use perfbisect_core::history::{ChangeCause, Series, SeriesChange, SeriesFilter, SeriesSummary};
use perfbisect_core::model::{CommandExit, Comparison, RunId, SeriesId};
use perfbisect_engine::{Engine, service};
use perfbisect_system::{Error, Result};
use serde_json::json;

use crate::options::GlobalOptions;
use crate::output;

const DEFAULT_LIMIT: u32 = 50;
/// The number of change points shown for each series in a list.
const MAX_LISTED_CHANGES: usize = 3;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct HistoryArgs {
    #[command(subcommand)]
    command: Option<HistoryCommand>,
    /// List only the series whose suite, workload, cell, scope or machine contain all of these
    /// keywords
    keywords: Vec<String>,
    /// List only the series that have a change point
    #[arg(long)]
    changed: bool,
    /// The maximum number of series to list [default: 50; with --json, all]
    #[arg(long)]
    limit: Option<u32>,
}

#[derive(clap::Subcommand)]
enum HistoryCommand {
    /// List the points of one series
    Show { series: SeriesId },
    /// Accept a run's builds as the new anchors of the series in which they differed
    Accept {
        run: RunId,
        /// Only this workload
        #[arg(long)]
        workload: Option<String>,
        /// Only this kernel or benchmark, or `program`
        #[arg(long)]
        scope: Option<String>,
    },
}

pub(crate) fn run(args: HistoryArgs, globals: &GlobalOptions) -> Result<CommandExit> {
    let engine = globals.create_engine()?;
    engine.get_store()?.update_series_summaries()?;
    match args.command {
        Some(HistoryCommand::Accept {
            run,
            workload,
            scope,
        }) => {
            accept_run(&engine, run, workload.as_deref(), scope.as_deref(), globals)?;
        }
        Some(HistoryCommand::Show { series }) => show_series(&engine, series, globals)?,
        None => list_series(&engine, &args, globals)?,
    }
    Ok(CommandExit::Success)
}

fn accept_run(
    engine: &Engine,
    id: RunId,
    workload: Option<&str>,
    scope: Option<&str>,
    globals: &GlobalOptions,
) -> Result<()> {
    let run = engine.get_store()?.get_run_with_samples(id)?.into_summary();
    let selected = run.comparisons.iter().filter(|comparison| {
        workload.is_none_or(|name| name == comparison.workload)
            && scope.is_none_or(|name| name == comparison.quantity.scope)
    });
    let accepted = service::accept_comparisons(engine, &run, selected)?;
    if accepted.is_empty() {
        let hint = "only a difference between a cell and its anchor can be accepted, and only once";
        return Err(Error::input(format!("run {id} has nothing to accept")).hint(hint));
    }
    if globals.json {
        return output::print_json(&json!({"accepted": accepted}));
    }
    for Comparison {
        workload,
        quantity,
        candidate,
        ..
    } in accepted
    {
        let line = format!("{workload} {quantity} ({candidate}) is now compared with run {id}.");
        output::print_text(output::strip_control_characters(&line));
    }
    Ok(())
}

fn show_series(engine: &Engine, id: SeriesId, globals: &GlobalOptions) -> Result<()> {
    let Some(series) = engine.get_store()?.get_series(id)? else {
        let error = Error::input(format!("the store has no series {id}"));
        return Err(error.hint("`perfbisect history` lists them"));
    };
    if globals.json {
        return output::print_json(&json!(series));
    }
    output::print_text(format_points(&series));
    Ok(())
}

fn list_series(engine: &Engine, args: &HistoryArgs, globals: &GlobalOptions) -> Result<()> {
    let default_limit = if globals.json {
        u32::MAX
    } else {
        DEFAULT_LIMIT
    };
    let filter = SeriesFilter {
        search_text: args.keywords.join(" "),
        changed: args.changed,
        limit: args.limit.unwrap_or(default_limit),
        ..SeriesFilter::default()
    };
    let (series, count) = engine.get_store()?.list_series(&filter)?;
    if globals.json {
        return output::print_json(&json!({"series": series, "count": count}));
    }
    output::print_text(format_series_list(&series, count));
    Ok(())
}

fn format_change(change: &SeriesChange) -> String {
    let cause = match change.cause {
        ChangeCause::Build => "build",
        ChangeCause::Machine => "machine",
        ChangeCause::Unpaired => "unpaired",
    };
    format!("{:.3}x at run {} ({cause})", change.ratio, change.run)
}

fn format_series_list(summaries: &[SeriesSummary], total_count: u32) -> String {
    if total_count == 0 {
        return "No series. `perfbisect run` and `perfbisect import` add points to series.".into();
    }
    let has_one_machine = summaries
        .iter()
        .map(|series| &series.name.machine)
        .all_equal();
    let rows = summaries.iter().map(|series| {
        let name = &series.name;
        let trend = &series.summary;
        let cell = if has_one_machine {
            name.label.clone()
        } else {
            format!("{} on {}", name.label, name.machine)
        };
        let latest = trend
            .recent
            .last()
            .map(|&value| name.quantity.metric.format_value(value));
        let changes = trend.changes.iter().rev().take(MAX_LISTED_CHANGES);
        [
            series.series.to_string(),
            name.workload.clone(),
            name.quantity.to_string(),
            cell,
            trend.count.to_string(),
            latest.unwrap_or_default(),
            changes.map(format_change).join(", "),
        ]
    });
    let header = [
        ">series",
        "workload",
        "scope",
        "cell",
        ">points",
        ">latest",
        "changes, newest first",
    ];
    format!(
        "{}\n\n{} of {total_count} series. `perfbisect history show SERIES` lists the points of a \
         series.",
        output::format_table(&header, rows),
        summaries.len()
    )
}

fn format_points(series: &Series) -> String {
    let name = &series.head.name;
    let format_value = |value: f64| name.quantity.metric.format_value(value);
    let rows = series.points.iter().enumerate().map(|(index, point)| {
        [
            point.run.to_string(),
            point.time.strftime("%Y-%m-%d %H:%M").to_string(),
            format_value(point.value),
            point.level.map(format_value).unwrap_or_default(),
            point
                .verdict
                .map(|verdict| verdict.to_string())
                .unwrap_or_default(),
            list_point_events(series, index).join("; "),
        ]
    });
    let title = format!(
        "{} {}, {} on {}",
        name.workload, name.quantity, name.label, name.machine
    );
    let header = [
        ">run",
        "time (UTC)",
        ">measured",
        ">level",
        "compared with anchor",
        "",
    ];
    format!(
        "{}\n{}",
        output::strip_control_characters(&title),
        output::format_table(&header, rows)
    )
}

/// Describes the change points at point `index`, and the settings that differ from the previous
/// point's.
fn list_point_events(series: &Series, index: usize) -> Vec<String> {
    let point = &series.points[index];
    let current = &series.settings[&point.setting];
    let previous = &series.settings[&series.points[index.saturating_sub(1)].setting];
    let changes = series.head.summary.changes.iter();
    let mut events = changes
        .filter(|change| change.index == index)
        .map(format_change)
        .collect_vec();
    if point.restart {
        events.push("restarted".into());
    }
    if series.head.anchor == Some(point.run) {
        events.push("anchor".into());
    }
    if current.toolchain != previous.toolchain {
        events.push(current.toolchain.clone());
    }
    if current.machine != previous.machine {
        events.push(current.machine.clone());
    }
    if current.commit != previous.commit
        && let Some(commit) = &current.commit
    {
        events.push(commit.chars().take(10).collect());
    }
    events
}
