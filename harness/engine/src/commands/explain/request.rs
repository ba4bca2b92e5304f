//! The request for an explanation, from the command line or the service.

use std::path::{Path, PathBuf};

use perfbisect_core::config::Overrides;
use perfbisect_core::model::{ComparisonId, Endpoint, Metric, ScopeKind, Variant};
use perfbisect_core::text;
use perfbisect_system::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::search::SearchOptions;
use crate::target::Target;
use crate::{Engine, build};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ExplainRequest {
    #[serde(rename = "ends")]
    pub endpoints: ExplainEndpoints,
    #[serde(default)]
    pub options: SearchOptions,
    /// A new or empty directory that receives a copy of the bug report.
    #[serde(default)]
    pub report: Option<PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ExplainEndpoints {
    Named(NamedEndpoints),
    /// The two sides of a stored comparison.
    Comparison(ComparisonId),
    /// Any two variants of one workload, which came from `target`.
    Variants {
        target: PathBuf,
        variants: Box<[Variant; 2]>,
    },
}

/// Two toolchains, or two sets of flags.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NamedEndpoints {
    pub target: PathBuf,
    pub workload: Option<String>,
    pub good: String,
    pub bad: String,
    /// If it is set, `good` and `bad` are flags.
    pub toolchain: Option<String>,
    /// The flags of both endpoints, if `good` and `bad` are toolchains.
    pub flags: Option<String>,
    pub arch: Option<String>,
}

/// A request whose endpoints are resolved to variants.
pub(super) struct ResolvedRequest<'a> {
    /// `None` if the target is gone or no longer valid.
    pub target: Option<Target<'a>>,
    pub path: PathBuf,
    pub variants: [Variant; 2],
    pub options: SearchOptions,
    /// The arguments of the equivalent `explain` command.
    args: Vec<String>,
}

impl ExplainRequest {
    pub(super) fn resolve_endpoints<'a>(&self, engine: &'a Engine) -> Result<ResolvedRequest<'a>> {
        let options = self.options.clone();
        let mut resolved = match &self.endpoints {
            ExplainEndpoints::Named(named) => named.resolve_names(engine, options)?,
            ExplainEndpoints::Comparison(id) => resolve_stored_comparison(engine, *id, options)?,
            ExplainEndpoints::Variants { target, variants } => ResolvedRequest {
                target: Target::open(engine, target).ok(),
                path: target.clone(),
                variants: (**variants).clone(),
                options,
                args: list_variant_args(target, variants),
            },
        };
        if let Some(target) = &resolved.target {
            resolved.options.budget = resolved.options.budget.or(target.suite.budget);
        }
        if let Some(metric) = &resolved.options.metric {
            check_metric(metric, &resolved.variants[Endpoint::Good])?;
        }
        resolved
            .args
            .extend(format_option("scope", self.options.scope.as_ref()));
        resolved
            .args
            .extend(format_option("metric", self.options.metric.as_ref()));
        Ok(resolved)
    }
}

impl ResolvedRequest<'_> {
    /// The command that repeats the explanation.
    pub(crate) fn format_command(&self) -> String {
        format!("perfbisect explain {}", text::join_shell_args(&self.args))
    }
}

impl NamedEndpoints {
    fn resolve_names<'a>(
        &self,
        engine: &'a Engine,
        options: SearchOptions,
    ) -> Result<ResolvedRequest<'a>> {
        let mut target = Target::open(engine, &self.target)?;
        let variants = self.create_variants(&mut target)?;
        Ok(ResolvedRequest {
            path: target.path.clone(),
            args: self.list_args(&target.path),
            target: Some(target),
            variants,
            options,
        })
    }

    fn create_variants(&self, target: &mut Target) -> Result<[Variant; 2]> {
        let workload = target.find_workload(self.workload.as_deref())?;
        target.suite.workloads = vec![workload.clone()];
        let names = [&self.good, &self.bad];
        let flag_sets = &target.suite.get_matrix(&workload).flags;
        let is_flag_set = |name: &String| {
            name.is_empty() || name.starts_with('-') || flag_sets.contains_key(name)
        };
        let are_flags = self.toolchain.is_some() || names.into_iter().all(is_flag_set);
        if are_flags && self.flags.is_some() {
            return Err(
                Error::input("--good and --bad are flags here, so --flags cannot be used")
                    .hint("add those flags to both --good and --bad"),
            );
        }
        let suite = target.suite.clone();
        Endpoint::try_map(|endpoint| {
            let name = names[endpoint];
            let mut overrides = Overrides {
                toolchains: Vec::from_iter(self.toolchain.clone()),
                flags: Vec::from_iter(self.flags.clone()),
                arch: self.arch.clone(),
            };
            if are_flags {
                overrides.flags.push(name.clone());
            } else {
                overrides.toolchains.push(name.clone());
            }
            target.suite = suite.clone();
            target.apply_selection(&[], &overrides)?;
            let mut variant = target.resolve_variant(&target.list_cells()?[0])?;
            variant.label = if name.is_empty() { "no flags" } else { name }.into();
            Ok(variant)
        })
    }

    fn list_args(&self, target_path: &Path) -> Vec<String> {
        let options = [
            format_option("workload", self.workload.as_ref()),
            format_option("good", Some(&self.good)),
            format_option("bad", Some(&self.bad)),
            format_option("toolchain", self.toolchain.as_ref()),
            format_option("flags", self.flags.as_ref()),
            format_option("arch", self.arch.as_ref()),
        ];
        let mut args = vec![target_path.to_string_lossy().into()];
        args.extend(options.into_iter().flatten());
        args
    }
}

fn format_option(name: &str, value: Option<&String>) -> Option<String> {
    Some(format!("--{name}={}", value?))
}

fn list_variant_args(target_path: &Path, [good, bad]: &[Variant; 2]) -> Vec<String> {
    let mut args = vec![
        target_path.to_string_lossy().into(),
        format!("--workload={}", good.workload.name),
        format!("--good={}", good.recipe.toolchain.name),
        format!("--bad={}", bad.recipe.toolchain.name),
    ];
    let flags = &bad.recipe.flags.add;
    if !flags.is_empty() {
        args.push(format!("--flags={}", text::join_shell_args(flags)));
    }
    args
}

fn check_metric(name: &str, variant: &Variant) -> Result<()> {
    let is_custom = variant
        .workload
        .metrics
        .iter()
        .any(|custom| custom.name == name);
    if is_custom || name.ends_with(Metric::TIME.name()) {
        return Ok(());
    }
    Err(Error::input(format!(
        "`{name}` is neither a time nor a metric of the workload"
    ))
    .hint("`bisect` also follows counters and sizes"))
}

fn resolve_stored_comparison(
    engine: &Engine,
    id: ComparisonId,
    mut options: SearchOptions,
) -> Result<ResolvedRequest<'_>> {
    let store = engine.get_store()?;
    let missing_comparison = || {
        Error::input(format!("the store has no comparison {id}"))
            .hint("`run --json` gives each comparison's id")
    };
    let (run, comparison) = store.get_comparison(id)?.ok_or_else(missing_comparison)?;
    let path = PathBuf::from(store.get_run(run)?.ok_or_else(missing_comparison)?.target);
    // The suite may have been deleted or become invalid.
    let target = Target::open(engine, &path).ok();
    let missing_artifacts = || {
        Error::input(format!(
            "the builds of comparison {id} are not in this store"
        ))
        .hint("name its two endpoints with --good and --bad")
    };
    let ids = comparison
        .artifacts
        .as_ref()
        .ok_or_else(missing_artifacts)?;
    let artifacts = Endpoint::try_map(|endpoint| {
        build::load_artifact(engine, &ids[endpoint])?.ok_or_else(missing_artifacts)
    })?;

    // For a GPU program the scope is left unset, so that the slowed kernel is followed.
    let quantity = &comparison.quantity;
    let has_kernels = artifacts[Endpoint::Bad].kernels().next().is_some();
    if quantity.scope_kind != ScopeKind::Program || !has_kernels {
        options.scope.get_or_insert(quantity.scope.clone());
        if quantity.metric != Metric::TIME {
            options.metric.get_or_insert(quantity.metric.to_string());
        }
    }

    // Cells that differ only in arguments or environment share one artifact, which records only one
    // cell's.
    let cells = target
        .as_ref()
        .and_then(|target| target.suite.expand_cells().ok())
        .unwrap_or_default();
    let labels = [&comparison.baseline, &comparison.candidate];
    let variants = Endpoint::BOTH.map(|endpoint| {
        let mut variant = artifacts[endpoint].to_pinned_variant();
        variant.label = labels[endpoint].clone();
        let cell = cells
            .iter()
            .find(|cell| cell.workload.name == comparison.workload && cell.label == variant.label);
        if let Some(cell) = cell {
            variant.args = cell.args.clone();
            variant.env = cell.env.clone();
        }
        variant
    });
    Ok(ResolvedRequest {
        target,
        path,
        variants,
        options,
        args: vec![format!("--comparison={id}")],
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn stored_json_is_stable() {
        crate::golden::assert_round_trip::<super::ExplainRequest>("explain_request");
    }
}
