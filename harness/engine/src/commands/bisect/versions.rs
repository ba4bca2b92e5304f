//! Bisects compiler releases.

use itertools::Itertools;
use perfbisect_core::config::Cell;
use perfbisect_core::model::{BuildFailure, Culprit, CulpritKind, Finding, NewestRelease, Variant};
use perfbisect_core::search::{RangeSearch, StepHistory};
use perfbisect_system::{Error, ErrorKind, Result};

use super::{BisectKind, BisectionContext};
use crate::search::{BuildComparison, CandidateSpace, SearchSession};

struct VersionCandidates<'a> {
    bisection: &'a BisectionContext<'a>,
    /// The toolchains, from the good endpoint to the bad one.
    names: Vec<String>,
    /// The last toolchain of `--among`, which counts as the newest release.
    last_listed: Option<String>,
}

/// `among` lists the toolchains to search. If it is empty, they are the releases between the
/// endpoints.
pub(super) fn bisect_versions(bisection: &BisectionContext, among: &[String]) -> Result<Finding> {
    let good = bisection.request.good.as_str();
    let bad = bisection.require_bad_endpoint()?;
    let versions = VersionCandidates::new(bisection, among, [good, bad])?;
    let mut session = bisection.start_session(good, Some(bad))?;
    let result = versions.run_search(&mut session);
    session.finish(result)
}

/// `among` without duplicates, in the direction from `good` to `bad`. An endpoint that it omits is
/// added at its end of the list.
fn order_toolchains<'n>(among: &'n [String], good: &'n str, bad: &'n str) -> Vec<&'n str> {
    let mut names = among.iter().map(String::as_str).unique().collect_vec();
    if !names.contains(&good) {
        names.insert(0, good);
    }
    if !names.contains(&bad) {
        names.push(bad);
    }
    let find_index = |endpoint| names.iter().position(|name| *name == endpoint);
    if find_index(good) > find_index(bad) {
        names.reverse();
    }
    names
}

impl<'a> VersionCandidates<'a> {
    fn new(
        bisection: &'a BisectionContext<'a>,
        among: &[String],
        [good, bad]: [&str; 2],
    ) -> Result<VersionCandidates<'a>> {
        let mut versions = VersionCandidates {
            bisection,
            names: Vec::new(),
            last_listed: None,
        };
        for name in among.iter().map(String::as_str).chain([good, bad]) {
            versions.check_toolchain(name)?;
        }
        let range = if among.is_empty() {
            let [first, last] = [good, bad].map(|name| versions.resolve_alias(name));
            bisection
                .target
                .list_releases_between(first, last, &bisection.cell.workload)?
        } else {
            let names = order_toolchains(among, good, bad);
            versions.last_listed = names.last().map(ToString::to_string);
            let from_good = names.into_iter().skip_while(|name| *name != good);
            from_good
                .take_while_inclusive(|name| *name != bad)
                .map(String::from)
                .collect()
        };
        // The endpoints keep the names that the user gave them.
        versions.names.push(good.into());
        versions
            .names
            .extend(range.into_iter().skip(1).dropping_back(1));
        versions.names.push(bad.into());
        Ok(versions)
    }

    fn run_search(&self, session: &mut SearchSession) -> Result<()> {
        let result = self.bisection.bisect_candidates(session, self)?;
        let Some(endpoints) = result.and_then(|result| result.endpoints) else {
            return Ok(());
        };
        let probes = &session.finding().probes;
        let is_skipped = |name: &&String| probes.iter().all(|probe| probe.candidate != **name);
        let skipped = self.names[1..].iter().filter(is_skipped).join(", ");
        if !skipped.is_empty() {
            session.add_note(format_args!("Not measured: {skipped}."));
        }
        let skips_newest = matches!(
            self.bisection.request.kind,
            BisectKind::Versions {
                skip_newest: true,
                ..
            }
        );
        if skips_newest || endpoints.comparison.slowdown_ratio() < 1.0 {
            return Ok(());
        }
        match self.test_newest_release(session, &endpoints) {
            Err(error) if error.kind != ErrorKind::Cancelled => {
                session.add_note(format_args!("The newest release was not tried: {error}"));
                Ok(())
            }
            result => result,
        }
    }

    /// The suite may define `name` as a path relative to itself.
    fn resolve_alias<'n>(&'n self, name: &'n str) -> &'n str {
        self.bisection
            .target
            .suite
            .matrix
            .toolchains
            .get(name)
            .map_or(name, String::as_str)
    }

    fn check_toolchain(&self, name: &str) -> Result<()> {
        let BisectionContext { target, cell, .. } = self.bisection;
        target.check_toolchain(self.resolve_alias(name), &cell.workload)
    }

    fn get_toolchain_variant(&self, name: &str) -> Result<Variant> {
        let cell = &self.bisection.cell;
        self.bisection.get_cell_variant(&Cell {
            toolchain: self.resolve_alias(name).into(),
            label: name.into(),
            ..cell.clone()
        })
    }

    /// The newest release of the bad endpoint's compiler, or the newest in the bundle.
    fn find_newest_release(&self) -> Result<Option<String>> {
        let BisectionContext { target, cell, .. } = self.bisection;
        let bad = self.resolve_alias(self.bisection.require_bad_endpoint()?);
        target.find_newest_toolchain(bad, &cell.workload)
    }

    fn test_newest_release(
        &self,
        session: &mut SearchSession,
        endpoints: &BuildComparison,
    ) -> Result<()> {
        let name = match &self.last_listed {
            Some(name) => Some(name.clone()),
            None => self.find_newest_release()?,
        };
        let Some(name) = name.filter(|name| !self.names.contains(name)) else {
            return Ok(());
        };
        let good = self.get_toolchain_variant(&self.names[0])?;
        let newest = self.get_toolchain_variant(&name)?;
        // The slowdown counts as fixed if less than a fifth of it remains.
        let min_effect =
            (endpoints.comparison.slowdown_ratio().ln() / 5.0).max(session.get_log_threshold());
        let compared = session.compare_builds([&good, &newest], Some(min_effect))?;
        let compared =
            compared.map_err(|untestable| Error::unfinished(untestable.failure.reason))?;
        let verdict = compared.comparison.timing;
        if !verdict.is_changed() && !verdict.is_unchanged() {
            return Err(Error::unfinished(format!(
                "{name} is too noisy for a verdict"
            )));
        }
        let fixed = verdict.is_unchanged() || compared.comparison.slowdown_ratio() < 1.0;
        session.finding_mut().newest = Some(NewestRelease {
            name,
            fixed,
            estimate: compared.get_estimate(),
        });
        Ok(())
    }
}

impl CandidateSpace for VersionCandidates<'_> {
    type Search = RangeSearch;

    fn create_strategy(&self) -> RangeSearch {
        RangeSearch::new(self.names.len() - 1)
    }

    fn format_label(&self, choice: &usize) -> String {
        self.names[*choice].clone()
    }

    fn resolve_variant(&self, choice: &usize) -> Result<Result<Variant, BuildFailure>> {
        let is_inner = (1..self.names.len() - 1).contains(choice);
        match self.get_toolchain_variant(&self.names[*choice]) {
            Err(error) if is_inner && error.kind != ErrorKind::Cancelled => {
                Ok(Err(BuildFailure::from_reason(error.message)))
            }
            variant => variant.map(Ok),
        }
    }

    /// Any later release may have fixed the step, and another may have brought the slowdown back.
    fn trace_step(&self, &[_, after]: &[usize; 2]) -> Result<StepHistory<usize>> {
        Ok(StepHistory {
            checkpoints: (after + 1..self.names.len() - 1).collect(),
            ..StepHistory::default()
        })
    }

    fn are_releases(&self) -> bool {
        true
    }

    fn describe_change(&self, change: usize) -> Result<Culprit> {
        let previous = &self.names[change];
        let culprit = Culprit::new(CulpritKind::Version, &self.names[change + 1])
            .with_detail(format!("after {previous}"));
        Ok(Culprit {
            previous: Some(previous.clone()),
            ..culprit
        })
    }
}
