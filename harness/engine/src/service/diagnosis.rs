//! Finds the cause of one case: bisects what differs between its endpoints, then runs `explain`.

use std::path::PathBuf;
use std::time::Instant;

use itertools::Itertools;
use perfbisect_core::config::Cell;
use perfbisect_core::model::{
    Artifact, Axis, CellResult, ComparisonId, Finding, Metric, Run, ScopeKind, SearchOutcome,
    SearchState, Symptom, Toolchain, Variant,
};
use perfbisect_core::nightly::{BuildEndpoint, RegressionCase};
use perfbisect_system::{Error, Result};

use super::endpoints::{EndpointCache, find_search_blocker};
use super::job_context::JobContext;
use crate::commands::bisect::{BisectKind, SearchOptions};
use crate::commands::{bisect, explain};
use crate::target::Target;
use crate::{Engine, build};

pub(super) const BUDGET_EXHAUSTED: &str =
    "the `search_budget` was exhausted before the search finished";

const MAX_LISTED_SUSPECTS: usize = 10;

pub(super) struct Diagnosis {
    pub case: RegressionCase,
    target: PathBuf,
    /// The candidate's cell.
    cell: CellResult,
    /// The baseline's flags, if the two cells differ only in their flags.
    good_flags: Option<String>,
}

/// A bisection to try.
#[derive(PartialEq)]
struct BisectionAttempt {
    kind: BisectKind,
    good: String,
    bad: String,
}

struct BisectionResult {
    /// The reason that no culprit was found.
    error: Option<String>,
    /// The last good and the first bad release, if the culprit is a version.
    releases: Option<[String; 2]>,
}

impl BisectionResult {
    fn from_finding(finding: &Finding, description: &str) -> BisectionResult {
        let error = match finding.outcome {
            SearchOutcome::Found => None,
            SearchOutcome::Range => {
                let suspects = finding.culprits.iter().take(MAX_LISTED_SUSPECTS);
                let names = suspects.map(|culprit| culprit.short_name()).join(", ");
                Some(format!(
                    "untestable candidates leave these suspects: {names}"
                ))
            }
            outcome => Some(format!("{description} ended with `{}`", outcome.as_str())),
        };
        let culprit = finding.culprits.first().filter(|_| error.is_none());
        let releases =
            culprit.and_then(|culprit| Some([culprit.previous.clone()?, culprit.name.clone()]));
        BisectionResult { error, releases }
    }
}

impl Diagnosis {
    pub(super) fn new(run: &Run, case: RegressionCase) -> Diagnosis {
        let row = &case.comparison;
        let cell = run
            .find_cell(&row.workload, &row.candidate)
            .cloned()
            .unwrap_or_default();
        let baseline = run
            .find_cell(&row.workload, &row.baseline)
            .filter(|_| row.axis == Axis::Flags);
        let good_flags = baseline.map(|cell| cell.asked_flags.clone());
        Diagnosis {
            target: run.target.clone().into(),
            cell,
            good_flags,
            case,
        }
    }

    /// Loads the stored comparison `id` as a case, with its run.
    pub(crate) fn load_case(engine: &Engine, id: ComparisonId) -> Result<(Run, RegressionCase)> {
        let store = engine.get_store()?;
        let not_found_error = || Error::input(format!("the store has no comparison {id}"));
        let (run, comparison) = store.get_comparison(id)?.ok_or_else(not_found_error)?;
        if let Some(blocker) = find_search_blocker(engine, &comparison) {
            return Err(Error::input(format!(
                "comparison {id} cannot be searched: {blocker}"
            )));
        }
        let case = RegressionCase::new(
            &comparison,
            EndpointCache::new(engine).get_endpoint_pair(&comparison),
            None,
        );
        Ok((store.get_run(run)?.ok_or_else(not_found_error)?, case))
    }

    /// Passes each finding to `on_finding`. If no culprit was found, returns the reason.
    pub(crate) fn run_searches(
        &self,
        context: &JobContext,
        deadline: Option<Instant>,
        mut on_finding: impl FnMut(&Finding) -> Result<()>,
    ) -> Result<Option<String>> {
        let engine = context.service.create_engine()?;
        let row = &self.case.comparison;
        let symptom = self.case.get_symptom();
        context.append_log(format_args!(
            "Searching {} {}: {} compared with {}.",
            row.workload, row.quantity, row.candidate, row.baseline
        ))?;
        if symptom != Symptom::RunFailure
            && let Some(blocker) = find_search_blocker(&engine, row)
        {
            return Ok(Some(blocker.into()));
        }
        let attempts = self.list_attempts(&engine, deadline.is_some())?;
        let Some(result) = self.run_bisections(context, deadline, &attempts, &mut on_finding)?
        else {
            return Ok(Some(BUDGET_EXHAUSTED.into()));
        };
        if symptom == Symptom::Speed
            && let Some(finding) = self.run_explanation(context, deadline, result.releases)?
        {
            on_finding(&finding)?;
            // A finding of `explain` between two commits does not identify the commit.
            let [good, bad] = &self.case.endpoints;
            if good.commit == bad.commit && finding.outcome == SearchOutcome::Found {
                return Ok(None);
            }
        }
        Ok(result.error)
    }

    /// Runs `attempts` until one finds a difference. `None` if `deadline` interrupted one.
    fn run_bisections(
        &self,
        context: &JobContext,
        deadline: Option<Instant>,
        attempts: &[BisectionAttempt],
        mut on_finding: impl FnMut(&Finding) -> Result<()>,
    ) -> Result<Option<BisectionResult>> {
        let mut result = BisectionResult {
            error: Some("baseline and candidate differ in nothing that can be bisected".into()),
            releases: None,
        };
        for attempt in attempts {
            let run_bisection = |engine: &Engine| {
                bisect::run_bisection(engine, &self.create_request(engine, attempt)?).map(Some)
            };
            let description = format!(
                "the bisection of {} from {:.10}",
                attempt.kind.name(),
                attempt.good
            );
            let finding = match context.run_search(deadline, run_bisection) {
                Ok(Some(finding)) => finding,
                Ok(None) => return Ok(None),
                Err(error) if context.must_stop() => return Err(error),
                Err(error) => {
                    let message = format!("{description} failed: {}", error.format_with_hint());
                    context.append_log(&message)?;
                    result.error = Some(message);
                    continue;
                }
            };
            on_finding(&finding)?;
            if finding.state != SearchState::Finished {
                return Ok(None);
            }
            result = BisectionResult::from_finding(&finding, &description);
            if finding.outcome != SearchOutcome::NoDifference {
                break;
            }
        }
        Ok(Some(result))
    }

    /// `None` if `explain` cannot run or fails. A failure is logged.
    fn run_explanation(
        &self,
        context: &JobContext,
        deadline: Option<Instant>,
        releases: Option<[String; 2]>,
    ) -> Result<Option<Finding>> {
        let result = context.run_search(deadline, |engine| {
            let Some(endpoints) = self.select_explain_endpoints(engine, releases)? else {
                return Ok(None);
            };
            let request = explain::ExplainRequest {
                endpoints,
                options: self.get_options(),
                report: None,
            };
            explain::run(engine, &request).map(Some)
        });
        match result {
            Err(error) if !context.must_stop() => {
                context.append_log(format_args!(
                    "The explanation failed: {}",
                    error.format_with_hint()
                ))?;
                Ok(None)
            }
            result => result,
        }
    }

    /// Starts from the last good run, then from the anchor, from which accumulated small slowdowns
    /// are detectable.
    fn list_attempts(&self, engine: &Engine, skip_newest: bool) -> Result<Vec<BisectionAttempt>> {
        let [last_good, bad] = &self.case.endpoints;
        let [anchor, _] = EndpointCache::new(engine).get_endpoint_pair(&self.case.comparison);
        let anchor = Some(&anchor)
            .filter(|anchor| self.case.prior_ratio.is_none() && anchor.artifact.is_some());
        let get_family = |endpoint| {
            Ok::<_, Error>(
                load_artifact(engine, endpoint)?
                    .map(|artifact| artifact.variant.recipe.toolchain.family),
            )
        };
        let mut attempts = Vec::new();
        for good in [last_good].into_iter().chain(anchor) {
            let commits = good.commit.clone().zip(bad.commit.clone());
            let commits = commits.map(|(good, bad)| BisectionAttempt {
                kind: BisectKind::Commits { compiler: false },
                good,
                bad,
            });
            // Installing the newest release could exhaust the budget after the culprit is already
            // known.
            let kind = BisectKind::Versions {
                among: Vec::new(),
                skip_newest,
            };
            let is_same_family = get_family(good)?
                .zip(self.cell.family)
                .is_none_or(|(good, bad)| good == bad);
            let versions = is_same_family.then(|| BisectionAttempt {
                kind,
                good: good.toolchain.clone(),
                bad: bad.toolchain.clone(),
            });
            for attempt in commits.into_iter().chain(versions) {
                if attempt.good != attempt.bad && !attempts.contains(&attempt) {
                    attempts.push(attempt);
                }
            }
        }
        // For a slowdown, `explain` searches the flags.
        let good_flags = self
            .good_flags
            .clone()
            .filter(|_| self.case.get_symptom() != Symptom::Speed);
        attempts.extend(good_flags.map(|good| BisectionAttempt {
            kind: BisectKind::Flags,
            good,
            bad: self.cell.asked_flags.clone(),
        }));
        Ok(attempts)
    }

    fn get_options(&self) -> SearchOptions {
        if self.case.get_symptom() != Symptom::Speed {
            return SearchOptions::default();
        }
        let quantity = &self.case.comparison.quantity;
        let metric = (quantity.metric != Metric::TIME).then(|| quantity.metric.to_string());
        // For a GPU program, let the search select the slow kernel.
        let is_any_scope = quantity.scope_kind == ScopeKind::Program
            && metric.is_none()
            && !self.cell.kernels.is_empty();
        SearchOptions {
            scope: (!is_any_scope).then(|| quantity.scope.clone()),
            metric,
            ..SearchOptions::default()
        }
    }

    /// Opens the suite at the commit of the bad endpoint.
    fn open_target<'a>(&self, engine: &'a Engine) -> Result<Target<'a>> {
        match &self.case.endpoints[1].commit {
            Some(commit) => Target::open_at(engine, &self.target, commit),
            None => Target::open(engine, &self.target),
        }
    }

    /// The suite's definition of the bad cell. `None` if the run's command line replaced the
    /// toolchains or flags.
    fn find_suite_cell(&self, target: &Target) -> Option<Cell> {
        let cells = target.suite.expand_cells().ok()?;
        cells
            .into_iter()
            .find(|cell| cell.workload.name == self.cell.workload && cell.label == self.cell.label)
    }

    fn create_request(
        &self,
        engine: &Engine,
        attempt: &BisectionAttempt,
    ) -> Result<bisect::BisectRequest> {
        let cell = self
            .find_suite_cell(&self.open_target(engine)?)
            .map(|cell| cell.label);
        let is_commits = matches!(attempt.kind, BisectKind::Commits { .. });
        let varies_toolchain = matches!(attempt.kind, BisectKind::Versions { .. });
        Ok(bisect::BisectRequest {
            kind: attempt.kind.clone(),
            target: self.target.clone(),
            workload: Some(self.cell.workload.clone()),
            good: attempt.good.clone(),
            bad: Some(attempt.bad.clone()),
            toolchain: self
                .cell
                .axes
                .get("toolchain")
                .cloned()
                .filter(|_| cell.is_none() && !varies_toolchain),
            flags: Some(self.cell.asked_flags.clone()).filter(|flags| {
                cell.is_none() && !flags.is_empty() && attempt.kind != BisectKind::Flags
            }),
            revision: self.case.endpoints[1]
                .commit
                .clone()
                .filter(|_| !is_commits),
            symptom: Some(self.case.get_symptom()).filter(|symptom| *symptom != Symptom::Speed),
            options: self.get_options(),
            cell,
            ..bisect::BisectRequest::default()
        })
    }

    /// The bad cell built with the last good and the first bad of `releases`, or else the two
    /// builds of the comparison.
    fn select_explain_endpoints(
        &self,
        engine: &Engine,
        releases: Option<[String; 2]>,
    ) -> Result<Option<explain::ExplainEndpoints>> {
        let Some(mut bad) = load_artifact(engine, &self.case.endpoints[1])?
            .map(|artifact| artifact.to_pinned_variant())
        else {
            return Ok(None);
        };
        let target = self.open_target(engine)?;
        if let Some(cell) = self.find_suite_cell(&target) {
            bad.args = cell.args;
            bad.env = cell.env;
        }
        let variants = match releases {
            Some(names) => {
                let [good, bad] = names.map(|name| {
                    let mut variant = bad.clone();
                    variant.recipe.toolchain = target.resolve_toolchain(&name, &bad.workload)?;
                    Ok::<_, Error>(Variant {
                        label: name,
                        ..variant
                    })
                });
                [good?, bad?]
            }
            None => {
                let Some(good) = load_artifact(engine, &self.case.endpoints[0])? else {
                    return Ok(None);
                };
                if is_upgraded_at_same_path(&good.variant.recipe.toolchain, &bad.recipe.toolchain) {
                    return Ok(None);
                }
                let row = &self.case.comparison;
                if row
                    .artifacts
                    .as_ref()
                    .is_some_and(|[baseline, _]| *baseline == good.id)
                {
                    return Ok(row.id.map(explain::ExplainEndpoints::Comparison));
                }
                let label = format!("{} of the last good run", bad.label);
                [
                    Variant {
                        label,
                        args: bad.args.clone(),
                        env: bad.env.clone(),
                        ..good.to_pinned_variant()
                    },
                    bad,
                ]
            }
        };
        Ok(Some(explain::ExplainEndpoints::Variants {
            target: self.target.clone(),
            variants: Box::new(variants),
        }))
    }
}

/// True if `bad` replaced `good` at the same paths, so that the good endpoint cannot be rebuilt.
fn is_upgraded_at_same_path(good: &Toolchain, bad: &Toolchain) -> bool {
    good.identity != bad.identity
        && good.cc == bad.cc
        && good.cxx == bad.cxx
        && good.cuda == bad.cuda
        && good.image == bad.image
}

fn load_artifact(engine: &Engine, endpoint: &BuildEndpoint) -> Result<Option<Artifact>> {
    Ok(endpoint
        .artifact
        .as_ref()
        .map(|id| build::load_artifact(engine, id))
        .transpose()?
        .flatten())
}
