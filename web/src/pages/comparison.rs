//! The page of one comparison.

use askama::Template;
use perfbisect_core::model::{Comparison, Run, RunId, SeriesId, Verdict};
use perfbisect_engine::store::Store;
use serde::Serialize;

use super::evidence::ComparisonEvidence;
use crate::display::{self, DisplayVerdict};
use crate::request::{HandlerResult, HtmlPage, RequestContext};

#[derive(Serialize)]
struct ComparisonResponse {
    run: RunId,
    series: Option<SeriesId>,
    #[serde(flatten)]
    comparison: Comparison,
}

#[derive(Template)]
#[template(path = "comparison.html")]
struct ComparisonPage<'a> {
    request: &'a RequestContext,
    run: &'a Run,
    comparison: &'a Comparison,
    series: Option<SeriesId>,
    evidence: ComparisonEvidence<'a>,
    search_blocker: Option<&'static str>,
}

impl HtmlPage for ComparisonPage<'_> {
    fn format_title(&self) -> String {
        format!(
            "{} {}: {}",
            self.comparison.workload, self.comparison.quantity, self.comparison.verdict
        )
    }
}

pub(crate) fn get_comparison(request: &RequestContext, store: &Store) -> HandlerResult {
    let (id, comparison): (RunId, Comparison) =
        request.load_resource("comparison", |id| store.get_comparison(id))?;
    let mut run = request
        .load_resource("comparison", |_: i64| store.get_run_summary(id))?
        .head;
    for label in [&comparison.baseline, &comparison.candidate] {
        run.cells
            .extend(store.get_cell(id, &comparison.workload, label)?);
    }
    let series = super::series::find_comparison_series(store, id, &comparison)?;
    let response = ComparisonResponse {
        run: id,
        series,
        comparison,
    };
    let comparison = &response.comparison;
    request.respond_with(&response, || {
        let evidence = ComparisonEvidence::new(&run, comparison);
        let search_blocker = request.service().find_search_blocker(comparison)?;
        Ok(ComparisonPage {
            request,
            run: &run,
            comparison,
            series,
            evidence,
            search_blocker,
        })
    })
}
