//! A run as one HTML file that needs no server, script or network.

use askama::Template;
use perfbisect_core::model::Run;
use perfbisect_system::Result;

use crate::display::DisplayVerdict;
use crate::pages::evidence::ComparisonEvidence;
use crate::pages::run::RunPage;
use crate::routes::STYLE;

/// At most this many comparisons get a section with samples and counters. All get a table row.
const MAX_DETAILED_COMPARISONS: usize = 30;

#[derive(Template)]
#[template(path = "report.html")]
struct StandaloneReport<'a> {
    style: &'static str,
    page: RunPage<'a>,
    details: Vec<ComparisonEvidence<'a>>,
}

pub fn render_report(run: &Run) -> Result<String> {
    let detailed = run
        .comparisons
        .iter()
        .filter(|comparison| !comparison.verdict.is_unchanged())
        .take(MAX_DETAILED_COMPARISONS);
    let details: Vec<_> = detailed
        .map(|comparison| ComparisonEvidence::new(run, comparison))
        .collect();
    let page = RunPage::for_report(
        run,
        details.iter().map(|evidence| evidence.comparison).collect(),
    );
    Ok(StandaloneReport {
        style: STYLE,
        page,
        details,
    }
    .render()?)
}
