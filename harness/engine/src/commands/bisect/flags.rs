//! Bisects compiler flags.

use std::sync::Arc;

use itertools::Itertools;
use perfbisect_core::model::{Artifact, BuildFailure, Culprit, Family, Finding, Flags, Variant};
use perfbisect_core::search::{FlagChanges, SubsetSearch, diff_level_settings};
use perfbisect_system::process::Command;
use perfbisect_system::{Context, Result};

use super::BisectionContext;
use super::settings::SettingCandidates;
use crate::search::{CandidateSpace, format_subset_label};

/// One variant with every combination of two sets of flags.
pub(crate) struct FlagCandidates {
    base: Variant,
    changes: FlagChanges,
    /// The labels of the good and the bad endpoint.
    endpoint_labels: [String; 2],
}

pub(super) fn bisect_flags(bisection: &BisectionContext) -> Result<Finding> {
    let good = bisection.request.good.as_str();
    let bad = bisection.require_bad_endpoint()?;
    let matrix = bisection.target.suite.get_matrix(&bisection.cell.workload);
    let base = bisection.get_cell_variant(&bisection.cell)?;
    if let Some(settings) = SettingCandidates::from_names(&base, matrix, [good, bad]) {
        return run_search(bisection, &settings);
    }
    let flags = [
        matrix.resolve_flags(good).bad_input()?,
        matrix.resolve_flags(bad).bad_input()?,
    ];
    run_search(bisection, &FlagCandidates::new(base, flags.each_ref()))
}

fn run_search(bisection: &BisectionContext, candidates: &impl CandidateSpace) -> Result<Finding> {
    let mut session = bisection.start_session(
        &bisection.request.good,
        Some(bisection.require_bad_endpoint()?),
    )?;
    let result = bisection
        .bisect_candidates(&mut session, candidates)
        .map(drop);
    session.finish(result)
}

impl FlagCandidates {
    pub(crate) fn new(base: Variant, [good, bad]: [&Flags; 2]) -> FlagCandidates {
        FlagCandidates {
            base,
            changes: FlagChanges::from_flags(good, bad),
            endpoint_labels: ["good flags".into(), "bad flags".into()],
        }
    }
}

impl CandidateSpace for FlagCandidates {
    type Search = SubsetSearch;

    fn create_strategy(&self) -> SubsetSearch {
        SubsetSearch::new(self.changes.change_count())
    }

    fn format_label(&self, changes: &Vec<usize>) -> String {
        format_subset_label(
            changes,
            self.changes.change_count(),
            &self.endpoint_labels,
            |change| self.changes.to_culprit(change).name,
        )
    }

    fn resolve_variant(&self, changes: &Vec<usize>) -> Result<Result<Variant, BuildFailure>> {
        let mut variant = self.base.clone();
        variant.recipe.flags = self.changes.apply_changes(changes);
        Ok(Ok(variant))
    }

    fn describe_change(&self, change: usize) -> Result<Culprit> {
        Ok(self.changes.to_culprit(change))
    }

    /// Expands a gcc `-O` level into its settings. A level is more than its listed settings, so
    /// they are searched on top of each of the two levels.
    fn expand_change(
        &self,
        change: usize,
        sides: Option<&[Arc<Artifact>; 2]>,
    ) -> Result<Vec<FlagCandidates>> {
        let Some(sides) = sides.filter(|_| self.changes.sets_level(change)) else {
            return Ok(Vec::new());
        };
        let old = OptimizationLevel::from_artifact(&sides[0])?;
        let new = OptimizationLevel::from_artifact(&sides[1])?;
        let (Some(old), Some(new)) = (old, new) else {
            return Ok(Vec::new());
        };
        let settings = diff_level_settings([&old.listing, &new.listing]);
        if settings.is_empty() {
            return Ok(Vec::new());
        }
        let expand_level = |(side, level): (&Arc<Artifact>, &OptimizationLevel)| {
            let [good, bad] = [0, 1].map(|endpoint| {
                let mut flags = side.variant.recipe.flags.clone();
                flags
                    .by_family
                    .entry(level.family)
                    .or_default()
                    .extend(settings.iter().map(|setting| setting[endpoint].clone()));
                flags
            });
            let endpoint_labels = [&old, &new]
                .map(|other| format!("{} with the parts of {}", level.flag, other.flag));
            FlagCandidates {
                endpoint_labels,
                ..FlagCandidates::new(side.variant.clone(), [&good, &bad])
            }
        };
        Ok(sides.iter().zip([&old, &new]).map(expand_level).collect())
    }
}

struct OptimizationLevel {
    family: Family,
    flag: String,
    /// gcc's listing of the settings in effect.
    listing: String,
}

impl OptimizationLevel {
    /// `None` for other compilers, and for `-O0`, at which gcc runs no passes regardless of other
    /// flags.
    fn from_artifact(artifact: &Artifact) -> Result<Option<OptimizationLevel>> {
        let slowest = artifact
            .compiles
            .iter()
            .filter(|compile| !compile.sources.is_empty())
            .max_by(|a, b| a.seconds.total_cmp(&b.seconds));
        let toolchain = &artifact.variant.recipe.toolchain;
        let (Some(compile), Some(compiler)) =
            (slowest, toolchain.cc.as_ref().or(toolchain.cxx.as_ref()))
        else {
            return Ok(None);
        };
        let args = compile.flags.iter().flatten().filter(|arg| {
            ["-O", "-f", "--param="]
                .iter()
                .any(|prefix| arg.starts_with(prefix))
        });
        let args = args.collect_vec();
        let level = args
            .iter()
            .rfind(|arg| arg.starts_with("-O"))
            .filter(|level| **level != "-O0");
        let (Some(flag), Some(query)) = (level, compile.family.get_driver().get_level_query())
        else {
            return Ok(None);
        };
        let mut command = Command::new(&compiler.path).args(query).args(&args);
        command.image = toolchain.image.clone();
        let output = command.envs(&toolchain.env).env("LC_ALL", "C").run()?;
        Ok(output.is_success().then(|| OptimizationLevel {
            family: compile.family,
            flag: flag.to_string(),
            listing: output.stdout,
        }))
    }
}
