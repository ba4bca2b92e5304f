//! Builds a compiler from its own repository, for a search on its commits.

use std::sync::Arc;

use perfbisect_core::config::CompilerSource;
use perfbisect_core::model::{BuildFailure, Digest, Flags, SourceState, Toolchain, Variant};
use perfbisect_system::{Error, ErrorKind, Result};

use super::BisectionContext;
use crate::toolchain::ToolchainRequirements;

pub(super) struct CompilerBuilder<'a> {
    bisection: &'a BisectionContext<'a>,
    pub source: &'a CompilerSource,
    /// The toolchain that builds the compiler.
    host: Arc<Toolchain>,
}

impl<'a> CompilerBuilder<'a> {
    pub(crate) fn from_bisection(
        bisection: &'a BisectionContext<'a>,
    ) -> Result<CompilerBuilder<'a>> {
        let target = &bisection.target;
        let source = target.suite.compiler.as_ref().ok_or_else(|| {
            Error::input("the suite has no `compiler` key that defines how to build the compiler")
                .hint("add `compiler: {dir: REPOSITORY, build: COMMAND, program: PATH}`")
        })?;
        let host = source.toolchain.clone().unwrap_or_else(|| {
            target
                .toolchains
                .choose_default(&ToolchainRequirements::from_workload(&source.workload))
        });
        Ok(CompilerBuilder {
            bisection,
            source,
            host: target.resolve_toolchain(&host, &source.workload)?,
        })
    }

    /// `base` with the compiler that is built from `source` as its toolchain.
    pub(crate) fn build_variant(
        &self,
        base: &Variant,
        source: SourceState,
        name: String,
    ) -> Result<Result<Variant, BuildFailure>> {
        let compiler_variant = Variant::new(
            &name,
            self.source.workload.clone(),
            self.host.clone(),
            Flags::default(),
        );
        let to_failure = |reason, log| {
            Ok(Err(BuildFailure::new(
                format!("the compiler {reason}"),
                log,
            )))
        };
        let built = match self.bisection.engine.build(&Variant {
            source,
            ..compiler_variant
        })? {
            Ok(built) => built,
            Err(failure) => {
                return to_failure(format!("does not build: {}", failure.reason), failure.log);
            }
        };
        let program = built.root.join(&self.source.program);
        let resolved = match self
            .bisection
            .target
            .resolve_toolchain(&program.to_string_lossy(), &base.workload)
        {
            Err(error) if error.kind != ErrorKind::Cancelled => {
                return to_failure(format!("does not work: {error}"), String::new());
            }
            resolved => resolved?,
        };
        // A driver such as gcc's stays the same while the compiler behind it changes.
        let identity = Digest::from_json(&(resolved.identity, &built.id, &built.binaries));
        let mut variant = base.clone();
        variant.recipe.toolchain = Arc::new(Toolchain {
            name,
            identity,
            ..(*resolved).clone()
        });
        Ok(Ok(variant))
    }
}
