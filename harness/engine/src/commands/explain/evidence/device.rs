//! Evidence for a kernel: its counters and resources, its SASS and PTX, and the executed
//! instructions of each source line.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use perfbisect_core::binary::{self, Syntax};
use perfbisect_core::model::{Artifact, Axis, Endpoint, Figures, Quantity, ScopeKind};
use perfbisect_core::{cuda, report};
use perfbisect_system::{Error, Result};

use super::Evidence;
use crate::commands::explain::context::ExplainContext;
use crate::commands::explain::slow_code::{SlowCode, read_binaries};
use crate::commands::explain::source_map::to_project_path;
use crate::commands::explain::trail::Trail;
use crate::commands::explain::variants::with_line_info;
use crate::compare::{PairIndices, SamplingOptions, StopCondition};
use crate::executor::{KernelCountersTask, KernelLineCountsTask, ProfiledKernel};
use crate::gpu;

/// Collects the evidence for the kernel that slowed most. For the scope `device`, adds the
/// components of the device time.
pub(super) fn collect_device_evidence(slow_code: &SlowCode, trail: &mut Trail) -> Result<Evidence> {
    let context = slow_code.context();
    let mut evidence = Evidence::default();
    if let Some(scope) = slow_code.functions().first()
        && let Some(kernel) = SlowKernel::find(slow_code, scope)?
    {
        kernel.add_counters(&mut evidence)?;
        kernel.add_code(&mut evidence)?;
        kernel.add_lines(&mut evidence, trail)?;
    }
    if context.is_device_time() {
        let components = &context.comparison().counters;
        let good = components
            .iter()
            .map(|component| (component.name.clone(), component.baseline))
            .collect();
        let bad = components
            .iter()
            .map(|component| (component.name.clone(), component.candidate))
            .collect();
        evidence
            .counters
            .extend(report::rank_counter_changes(&good, &bad));
        evidence
            .readings
            .extend(cuda::describe_device_change(context.comparison()));
    }
    Ok(evidence)
}

/// One kernel in both endpoints.
struct SlowKernel<'a> {
    slow_code: &'a SlowCode<'a>,
    scope: &'a str,
    kernels: [ProfiledKernel; 2],
    /// The figures that need no profiler, such as the register count.
    resources: [Figures; 2],
}

impl<'a> SlowKernel<'a> {
    /// `None` if an endpoint has no kernel for `scope`.
    fn find(slow_code: &'a SlowCode<'a>, scope: &'a str) -> Result<Option<Self>> {
        let context = slow_code.context();
        let engine = context.engine();
        // Only a run shows which template instance `scope` refers to.
        let sampling = SamplingOptions {
            follow: Some(Quantity::from_scope_time(ScopeKind::Kernel, scope)),
            until: StopCondition::Pairs(1),
            ..context.create_sampling()
        };
        let pair = PairIndices::new(0, 1, Axis::Toolchain);
        let results = engine
            .measure_artifacts(context.artifacts(), &[pair], &sampling)?
            .sides;

        let mut kernels = Vec::new();
        let mut resources = Vec::new();
        for (artifact, result) in context.artifacts().iter().zip(&results) {
            let launched_symbols = result.symbols.get(scope).into_iter().flatten();
            let compiled_symbols = artifact
                .kernels()
                .filter(|kernel| slow_code.contains_kernel(kernel))
                .map(|kernel| &kernel.symbol);
            let Some(symbol) = launched_symbols.chain(compiled_symbols).next() else {
                return Ok(None);
            };
            let captured = engine.capture_output(artifact.clone(), 0, false)?;
            resources.push(result.get_kernel_figures(artifact, std::slice::from_ref(symbol)));
            kernels.push(ProfiledKernel {
                artifact: artifact.clone(),
                symbol: symbol.clone(),
                launches: captured
                    .map(|captured| captured.kernels)
                    .unwrap_or_default(),
            });
        }
        let (Ok(kernels), Ok(resources)) = (kernels.try_into(), resources.try_into()) else {
            return Ok(None);
        };
        Ok(Some(SlowKernel {
            slow_code,
            scope,
            kernels,
            resources,
        }))
    }

    fn context(&self) -> &'a ExplainContext<'a> {
        self.slow_code.context()
    }

    fn add_counters(&self, evidence: &mut Evidence) -> Result<()> {
        let task = KernelCountersTask {
            kernels: self.kernels.clone(),
        };
        let result = self.context().engine().run_task(task)?;
        let [mut good, mut bad] = self.resources.clone();
        if let Some([good_counters, bad_counters]) = evidence.record_failure("GPU counters", result)
        {
            good.extend(good_counters);
            bad.extend(bad_counters);
        }
        evidence.counters = report::rank_counter_changes(&good, &bad);
        evidence.readings = report::interpret_kernel_counters(&evidence.counters);
        Ok(())
    }

    fn add_code(&self, evidence: &mut Evidence) -> Result<()> {
        let context = self.context();
        if let Some([good, bad]) = disassemble_kernels(context, &self.kernels, evidence)? {
            evidence.add_listings(context, self.scope, Syntax::Sass, [&good, &bad]);
        }
        if let [Some(good), Some(bad)] =
            Endpoint::try_map(|endpoint| extract_ptx(&self.kernels[endpoint]))?
        {
            evidence.add_listings(context, self.scope, Syntax::Ptx, [&good, &bad]);
        }
        Ok(())
    }

    fn add_lines(&self, evidence: &mut Evidence, trail: &mut Trail) -> Result<()> {
        let Some(kernels) = self.build_with_line_info(trail)? else {
            evidence.add_failure(
                "source lines",
                "there is no build with line information and the same code",
            );
            return Ok(());
        };
        let listings = disassemble_kernels(self.context(), &kernels, evidence)?.unwrap_or_default();
        for endpoint in Endpoint::BOTH {
            for (file, line) in binary::parse_sass_locations(&listings[endpoint]) {
                let file = to_display_path(&kernels[endpoint].artifact, file.as_ref());
                evidence
                    .lines
                    .get_entry(&file, line, self.scope)
                    .instructions[endpoint] += 1;
            }
        }

        let has_counters = evidence
            .counters
            .iter()
            .any(|counter| counter.name == "inst_executed");
        if !has_counters {
            return Ok(());
        }
        let task = KernelLineCountsTask {
            kernels: kernels.clone(),
        };
        let result = self.context().engine().run_task(task)?;
        let counts = evidence
            .record_failure("counts by line", result)
            .unwrap_or_default();
        for endpoint in Endpoint::BOTH {
            for count in counts[endpoint].iter().filter(|count| count.line > 0) {
                let file = to_display_path(&kernels[endpoint].artifact, &count.file);
                let line = evidence.lines.get_entry(&file, count.line, self.scope);
                line.executed.get_or_insert_default()[endpoint] += count.inst_executed;
            }
        }
        Ok(())
    }

    /// The same kernels in builds with line information; `None` if that changes their code.
    fn build_with_line_info(&self, trail: &mut Trail) -> Result<Option<[ProfiledKernel; 2]>> {
        let variants = self.kernels.each_ref().map(|kernel| {
            self.slow_code
                .restrict_variant(&kernel.artifact, &with_line_info(&kernel.artifact))
        });
        let to_equivalent_kernel = |(kernel, build): (&ProfiledKernel, Option<Arc<Artifact>>)| {
            let get_digest = |artifact: &Artifact| {
                artifact
                    .kernels()
                    .find(|code| code.symbol == kernel.symbol)
                    .map(|code| code.digest)
            };
            let artifact =
                build.filter(|build| get_digest(build) == get_digest(&kernel.artifact))?;
            Some(ProfiledKernel {
                artifact,
                ..kernel.clone()
            })
        };
        let builds = trail.build_variants(&variants)?;
        Ok(self
            .kernels
            .iter()
            .zip(builds)
            .filter_map(to_equivalent_kernel)
            .collect_array())
    }
}

/// The SASS of both `kernels`. A failure is recorded in `evidence`.
fn disassemble_kernels(
    context: &ExplainContext,
    kernels: &[ProfiledKernel; 2],
    evidence: &mut Evidence,
) -> Result<Option<[String; 2]>> {
    let listings = Endpoint::try_map(|endpoint| disassemble_kernel(context, &kernels[endpoint]));
    context.engine().cancellation.check_cancelled()?;
    Ok(evidence.record_failure("SASS", listings))
}

fn disassemble_kernel(context: &ExplainContext, kernel: &ProfiledKernel) -> Result<String> {
    let ProfiledKernel {
        artifact, symbol, ..
    } = kernel;
    let binary = artifact
        .binaries
        .iter()
        .find(|binary| binary.kernels.iter().any(|code| code.symbol == *symbol))
        .ok_or_else(|| Error::unfinished("the kernel's machine code is not in the build"))?;
    let bytes = fs_err::read(artifact.root.join(&binary.path))?;
    let toolkit = artifact.variant.recipe.toolchain.toolkit.as_ref();
    gpu::disassemble_kernel(
        context.engine(),
        &bytes,
        symbol,
        toolkit.map(|toolkit| toolkit.bin.as_path()),
    )
}

fn extract_ptx(kernel: &ProfiledKernel) -> Result<Option<String>> {
    Ok(read_binaries(&kernel.artifact)?
        .iter()
        .flat_map(|file| cuda::extract_ptx(file))
        .find_map(|module| binary::extract_ptx_kernel(&module, &kernel.symbol).map(String::from)))
}

/// The path of `file` in the project or, for a library's header, its file name.
fn to_display_path(artifact: &Artifact, file: &Path) -> PathBuf {
    to_project_path(artifact, file).unwrap_or_else(|| file.file_name().unwrap_or_default().into())
}
