//! Accepts and reopens regressions, and moves their anchors accordingly.

use itertools::Itertools;
use jiff::Timestamp;
use perfbisect_core::history::Acceptance;
use perfbisect_core::model::{Comparison, RegressionId, Run, RunId, Symptom};
use perfbisect_core::nightly::{Regression, RegressionCase, RegressionState, TriageRequest};
use perfbisect_system::{Context, Error, Result};

use super::Service;
use crate::commands::history;
use crate::{Engine, build};

impl Service {
    /// Accepting a regression makes its builds the anchors. Reopening one makes the builds before
    /// it the anchors again.
    pub fn triage_regression(
        &self,
        id: RegressionId,
        request: &TriageRequest,
    ) -> Result<Regression> {
        let mut old_state = RegressionState::New;
        let regression = self.store.update_regression(id, |regression| {
            old_state = regression.state;
            regression
                .apply_triage(request, Timestamp::now())
                .map_err(Error::input)?;
            Ok(Vec::new())
        })?;
        if regression.state == RegressionState::Accepted && old_state != RegressionState::Accepted {
            self.accept_anchors(&self.create_engine()?, &regression)
                .context("cannot move the anchors")?;
        } else if regression.state.is_open() && !old_state.is_open() {
            self.restore_anchors(&self.create_engine()?, &regression)
                .context("cannot restore the anchors")?;
        }
        Ok(regression)
    }

    fn accept_anchors(&self, engine: &Engine, regression: &Regression) -> Result<()> {
        let mut rows = Vec::new();
        // Accept outputs first, because accepting a slowdown moves the anchor that the output's row
        // refers to.
        for case in regression.cases.iter().rev() {
            let acceptance = if case.get_symptom() == Symptom::Speed {
                Acceptance::TimingAndOutput
            } else {
                Acceptance::OutputOnly
            };
            if let Some((run, row)) = self.load_row(engine, case)? {
                rows.push(((run, acceptance), row));
            }
        }
        for ((run, acceptance), group) in &rows.iter().chunk_by(|(key, _)| *key) {
            if let Some(run) = self.store.get_run(run)? {
                history::advance_anchors(engine, &run, group.map(|(_, row)| row), acceptance)?;
            }
        }
        Ok(())
    }

    fn restore_anchors(&self, engine: &Engine, regression: &Regression) -> Result<()> {
        let mut rows = Vec::new();
        for case in &regression.cases {
            let verdict = case.comparison.verdict;
            rows.extend(
                self.load_row(engine, case)?
                    .map(|(run, row)| (run, Comparison { verdict, ..row })),
            );
        }
        for (run, rows) in rows.into_iter().into_group_map() {
            let Some(run) = self.store.get_run(run)? else {
                continue;
            };
            for row in &rows {
                history::restore_anchor(engine, &run, row)?;
            }
        }
        Ok(())
    }

    /// The row that first reproduced `case`, so that no later change is accepted with it. If `gc`
    /// has removed that row or its build, the latest row.
    fn load_row(
        &self,
        engine: &Engine,
        case: &RegressionCase,
    ) -> Result<Option<(RunId, Comparison)>> {
        let first_build = case.endpoints[1]
            .artifact
            .as_ref()
            .map(|id| build::load_artifact(engine, id))
            .transpose()?
            .flatten();
        let ids = case
            .comparison
            .id
            .filter(|_| first_build.is_some())
            .into_iter()
            .chain(case.latest);
        ids.map(|id| self.store.get_comparison(id))
            .flatten_ok()
            .next()
            .transpose()
    }
}

/// `perfbisect history accept`: moves the anchors of `comparisons`, and accepts the regressions
/// that they show. Returns the comparisons whose anchor moved.
pub fn accept_comparisons<'a>(
    engine: &Engine,
    run: &Run,
    comparisons: impl IntoIterator<Item = &'a Comparison>,
) -> Result<Vec<&'a Comparison>> {
    let accepted = history::advance_anchors(engine, run, comparisons, Acceptance::TimingAndOutput)?;
    engine
        .get_store()?
        .update_live_regressions(&run.suite, |regressions| {
            for regression in regressions
                .iter_mut()
                .filter(|regression| regression.run.0 <= run.run.0)
            {
                regression.accept_comparisons(&accepted, Timestamp::now());
            }
        })?;
    Ok(accepted)
}
