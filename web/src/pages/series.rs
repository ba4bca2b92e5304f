//! The list of series, and one over time.

use askama::Template;
use itertools::Itertools;
use jiff::Timestamp;
use perfbisect_core::history::{Series, SeriesFilter, SeriesPoint, SeriesSummary};
use perfbisect_core::model::{CellResult, Comparison, Quantity, Run, RunId, SeriesId};
use perfbisect_engine::commands::history;
use perfbisect_engine::store::Store;
use serde::Deserialize;
use serde_json::json;

use super::series_chart::{self, create_series_chart};
use crate::chart::{self, Chart};
use crate::display::{DisplayNumber, DisplayTime, DisplayVerdict};
use crate::request::{HandlerResult, HtmlPage, HttpError, PAGE_SIZE, Pager, RequestContext};

/// Only this many of the newest points are drawn; zooming reaches the others.
const MAX_POINTS: usize = 1500;
const MAX_SEARCH_TERMS: usize = 8;

pub(crate) fn find_cell_series(
    store: &Store,
    run: &Run,
    cell: &CellResult,
    quantity: &Quantity,
) -> perfbisect_system::Result<Option<SeriesId>> {
    store.find_series(&history::get_cell_key(run, cell), quantity)
}

/// The series of the candidate of `comparison`.
pub(crate) fn find_comparison_series(
    store: &Store,
    run: RunId,
    comparison: &Comparison,
) -> perfbisect_system::Result<Option<SeriesId>> {
    let summary = store.get_run_summary(run)?;
    let cell = store.get_cell(run, &comparison.workload, &comparison.candidate)?;
    match summary.zip(cell) {
        Some((summary, cell)) => {
            find_cell_series(store, &summary.head, &cell, &comparison.quantity)
        }
        None => Ok(None),
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SeriesQuery {
    q: String,
    changed: bool,
}

#[derive(Template)]
#[template(path = "series_list.html")]
struct SeriesListPage<'a> {
    filter: SeriesQuery,
    series: &'a [SeriesSummary],
    pager: Pager,
}

impl HtmlPage for SeriesListPage<'_> {
    fn format_title(&self) -> String {
        "History".into()
    }
}

pub(crate) fn list_series(request: &RequestContext, store: &Store) -> HandlerResult {
    let filter: SeriesQuery = request.parse_query()?;
    let offset = request.parse_offset()?;
    let search_text = filter.q.split_whitespace().take(MAX_SEARCH_TERMS).join(" ");
    let (series, total) = store.list_series(&SeriesFilter {
        search_text,
        changed: filter.changed,
        offset,
        limit: PAGE_SIZE,
        ..Default::default()
    })?;
    request.respond_with(&json!({"series": series, "total": total}), || {
        Ok(SeriesListPage {
            filter,
            series: &series,
            pager: request.create_offset_pager(offset, total),
        })
    })
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ZoomRange {
    from: String,
    to: String,
}

#[derive(Template)]
#[template(path = "series.html")]
struct SeriesPage<'a> {
    series: &'a Series,
    zoom: ZoomRange,
    /// Each preset's name and URL.
    presets: Vec<(&'static str, String)>,
    chart: Chart,
    points: Vec<&'a SeriesPoint>,
    pager: Pager,
}

impl HtmlPage for SeriesPage<'_> {
    fn format_title(&self) -> String {
        let name = &self.series.head.name;
        format!("{} {} with {}", name.workload, name.quantity, name.label)
    }
}

pub(crate) fn get_series(request: &RequestContext, store: &Store) -> HandlerResult {
    let series: Series = request.load_resource("series", |id| store.get_series(id))?;
    request.respond_with(&series, || {
        let zoom: ZoomRange = request.parse_query()?;
        let offset = request.parse_offset()?;
        let from = parse_time_bound(&zoom.from, "00:00:00")?;
        let to = parse_time_bound(&zoom.to, "23:59:59.999999999")?;
        let end = series
            .points
            .partition_point(|point| to.is_none_or(|to| point.time <= to));
        let start = series.points[..end]
            .partition_point(|point| from.is_some_and(|from| point.time < from));
        Ok(SeriesPage {
            series: &series,
            zoom,
            presets: list_zoom_presets(request, series.head.summary.time),
            chart: create_series_chart(&series, start.max(end.saturating_sub(MAX_POINTS))..end),
            points: series.points[start..end]
                .iter()
                .rev()
                .skip(offset as usize)
                .take(PAGE_SIZE as usize)
                .collect(),
            pager: request.create_offset_pager(offset, (end - start) as u32),
        })
    })
}

/// The name and URL of each time range that ends at `newest_time`.
fn list_zoom_presets(
    request: &RequestContext,
    newest_time: Timestamp,
) -> Vec<(&'static str, String)> {
    let get_url = |from: &str| request.get_url_with(&[("from", from), ("to", "")]);
    let mut presets = Vec::new();
    for (name, day_count) in [("week", 7), ("month", 30), ("quarter", 91)] {
        let from =
            Timestamp::from_second(newest_time.as_second() - day_count * 86400).unwrap_or_default();
        presets.push((name, get_url(&from.strftime("%F").to_string())));
    }
    presets.push(("all", get_url("")));
    presets
}

/// Parses a timestamp, or a date at `time_of_day`.
fn parse_time_bound(text: &str, time_of_day: &str) -> Result<Option<Timestamp>, HttpError> {
    if text.is_empty() {
        return Ok(None);
    }
    let time = if text.contains('T') {
        text.parse()
    } else {
        format!("{text}T{time_of_day}Z").parse()
    };
    time.map(Some).map_err(|_| {
        HttpError::bad_request("`from` and `to` must be dates such as 2027-01-31, or timestamps")
    })
}
