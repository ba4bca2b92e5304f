//! Bisections and explanations: their probes in progress, and their findings.

use askama::Template;
use axum::http::header;
use axum::response::IntoResponse;
use perfbisect_core::model::{CounterChange, Finding, SearchId, SearchState};
use perfbisect_engine::store::Store;
use perfbisect_system::Result;
use serde_json::json;

use crate::display;
use crate::display::{DisplayEstimate, DisplayFinding, DisplayNumber, DisplayTime, FigureChange};
use crate::request::{HandlerResult, HtmlPage, PAGE_SIZE, Pager, RequestContext};

#[derive(Template)]
#[template(path = "search_list.html")]
struct SearchListPage<'a> {
    searches: &'a [Finding],
    pager: Pager,
}

impl HtmlPage for SearchListPage<'_> {
    fn format_title(&self) -> String {
        "Searches".into()
    }

    fn is_live(&self) -> bool {
        self.searches
            .iter()
            .any(|finding| finding.state == SearchState::Running)
    }
}

/// Omits each finding's `explanation`.
pub(crate) fn load_newest_searches(
    store: &Store,
    before: Option<SearchId>,
    limit: u32,
) -> Result<Vec<Finding>> {
    Ok(store
        .list_searches(before, limit as usize)?
        .into_iter()
        .map(|finding| Finding {
            explanation: None,
            ..finding
        })
        .collect())
}

pub(crate) fn list_searches(request: &RequestContext, store: &Store) -> HandlerResult {
    let searches = load_newest_searches(store, request.parse_cursor()?, PAGE_SIZE)?;
    let pager = request.create_cursor_pager(searches.iter().map(|finding| finding.search));
    request.respond_with(&json!({"searches": searches}), || {
        Ok(SearchListPage {
            searches: &searches,
            pager,
        })
    })
}

/// A finding's culprits, remedies and evidence.
#[derive(Template)]
#[template(path = "finding.html")]
pub(crate) struct FindingDetails {
    pub finding: Finding,
    has_report: bool,
}

impl askama::filters::HtmlSafe for FindingDetails {}

impl FindingDetails {
    pub(crate) fn new(request: &RequestContext, finding: Finding) -> FindingDetails {
        FindingDetails {
            has_report: request.service().find_bug_report(finding.search).is_some(),
            finding,
        }
    }

    fn compare_counters(&self, counters: &[CounterChange]) -> Vec<FigureChange> {
        counters
            .iter()
            .map(|counter| FigureChange::new(&counter.name, [counter.good, counter.bad]))
            .collect()
    }
}

#[derive(Template)]
#[template(path = "search.html")]
struct SearchPage<'a> {
    finding: &'a Finding,
    details: FindingDetails,
}

impl HtmlPage for SearchPage<'_> {
    fn format_title(&self) -> String {
        format!("{}: {}", self.finding.format_kind(), self.finding.workload)
    }

    fn is_live(&self) -> bool {
        self.finding.state == SearchState::Running
    }
}

pub(crate) fn get_search(request: &RequestContext, store: &Store) -> HandlerResult {
    let finding: Finding = request.load_resource("search", |id| store.get_search(id))?;
    request.respond_with(&finding, || {
        Ok(SearchPage {
            finding: &finding,
            details: FindingDetails::new(request, finding.clone()),
        })
    })
}

pub(crate) fn download_report(request: &RequestContext, _: &Store) -> HandlerResult {
    let (id, archive) = request.load_resource("bug report", |id| {
        Ok(request
            .service()
            .pack_bug_report(id)?
            .map(|archive| (id, archive)))
    })?;
    let name = format!("attachment; filename=\"report-{id}.tar.zst\"");
    Ok((
        [
            (header::CONTENT_TYPE, "application/zstd"),
            (header::CONTENT_DISPOSITION, &name),
        ],
        archive,
    )
        .into_response())
}
