//! The list of regressions, and one regression with its culprits, evidence and remedy.

use askama::Template;
use axum::http::StatusCode;
use itertools::Itertools;
use perfbisect_core::model::{Comparison, ComparisonId, SeriesId};
use perfbisect_core::nightly::{Regression, RegressionState, TriageRequest};
use perfbisect_engine::store::Store;
use serde::Deserialize;
use serde_json::json;

use super::searches::FindingDetails;
use crate::display::{
    DisplayComparison, DisplayEstimate, DisplayFinding, DisplayNumber, DisplayTime, DisplayVerdict,
};
use crate::request::{HandlerResult, HtmlPage, HttpError, PAGE_SIZE, Pager, RequestContext};

struct StateTab {
    /// `None` for the tab of all states.
    state: Option<RegressionState>,
    count: u32,
    is_current: bool,
}

#[derive(Template)]
#[template(path = "regression_list.html")]
struct RegressionListPage<'a> {
    tabs: Vec<StateTab>,
    regressions: &'a [Regression],
    pager: Pager,
}

impl HtmlPage for RegressionListPage<'_> {
    fn format_title(&self) -> String {
        "Regressions".into()
    }
}

#[derive(Deserialize)]
struct RegressionFilter {
    state: Option<RegressionState>,
}

pub(crate) fn list_regressions(request: &RequestContext, store: &Store) -> HandlerResult {
    let selected_state = request.parse_query::<RegressionFilter>()?.state;
    let offset = request.parse_offset()?;
    let mut tabs = vec![StateTab {
        state: None,
        count: 0,
        is_current: selected_state.is_none(),
    }];
    let mut regressions = Vec::new();
    let mut total = 0;
    for state in RegressionState::ALL {
        let count = store.count_regressions(state)?;
        let is_current = selected_state == Some(state);
        tabs[0].count += count;
        tabs.push(StateTab {
            state: Some(state),
            count,
            is_current,
        });
        if is_current || selected_state.is_none() {
            let limit = PAGE_SIZE - regressions.len() as u32;
            regressions.extend(store.list_regressions(
                state,
                offset.saturating_sub(total),
                limit,
            )?);
            total += count;
        }
    }
    request.respond_with(&json!({"regressions": regressions, "total": total}), || {
        Ok(RegressionListPage {
            tabs,
            regressions: &regressions,
            pager: request.create_offset_pager(offset, total),
        })
    })
}

#[derive(Template)]
#[template(path = "regression.html")]
struct RegressionPage<'a> {
    request: &'a RequestContext,
    regression: &'a Regression,
    worst: &'a Comparison,
    /// The page of its worst case.
    evidence_url: Option<String>,
    /// The stored comparison from which a search can start.
    searchable: Option<ComparisonId>,
    search_blocker: Option<&'static str>,
    series: Option<SeriesId>,
    /// The searches of its worst case.
    findings: Vec<FindingDetails>,
    cases: Vec<Comparison>,
    pager: Pager,
}

impl HtmlPage for RegressionPage<'_> {
    fn format_title(&self) -> String {
        self.regression.format_title()
    }
}

pub(crate) fn get_regression(request: &RequestContext, store: &Store) -> HandlerResult {
    let regression: Regression =
        request.load_resource("regression", |id| store.get_regression(id))?;
    request.respond_with(&regression, || {
        let case = &regression.cases[0];
        let offset = request.parse_offset()?;
        let stored_findings = regression
            .get_case_findings(case)
            .map(|finding| store.get_search(finding.search))
            .flatten_ok();
        // `gc` removes the builds of the first run, and may remove that run, while later runs still
        // reproduce the regression.
        let ids = [case.comparison.id, case.latest].into_iter().flatten();
        let stored: Vec<_> = ids
            .map(|id| store.get_comparison(id))
            .flatten_ok()
            .try_collect()?;
        let blockers: Vec<_> = stored
            .iter()
            .map(|(_, comparison)| request.service().find_search_blocker(comparison))
            .try_collect()?;
        let searchable = blockers
            .iter()
            .position(Option::is_none)
            .and_then(|index| stored[index].1.id);
        let series = stored.first().map(|(run, comparison)| {
            super::series::find_comparison_series(store, *run, comparison)
        });
        let is_first_run_stored = store.get_run_summary(regression.run)?.is_some();
        let cases = regression
            .cases
            .iter()
            .skip(offset as usize)
            .take(PAGE_SIZE as usize)
            .map(|case| Comparison {
                id: if is_first_run_stored {
                    case.comparison.id
                } else {
                    case.latest
                },
                ..case.comparison.clone()
            });
        Ok::<_, HttpError>(RegressionPage {
            request,
            regression: &regression,
            worst: &case.comparison,
            evidence_url: stored.first().map(|(_, comparison)| comparison.get_url()),
            searchable,
            search_blocker: blockers
                .last()
                .copied()
                .flatten()
                .filter(|_| searchable.is_none()),
            series: series.transpose()?.flatten(),
            findings: stored_findings
                .map_ok(|finding| FindingDetails::new(request, finding))
                .try_collect()?,
            cases: cases.collect(),
            pager: request.create_offset_pager(offset, regression.count as u32),
        })
    })
}

pub(crate) fn triage_regression(
    request: &RequestContext,
    store: &Store,
    triage: TriageRequest,
) -> HandlerResult {
    let id = request
        .load_resource("regression", |id| store.get_regression(id))?
        .regression;
    request.respond_to_write(
        StatusCode::OK,
        &request.service().triage_regression(id, &triage)?,
        format!("/regressions/{id}"),
    )
}
