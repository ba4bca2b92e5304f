//! Screens the candidates of a search by replaying their kernel in the good endpoint's program.

use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;
use perfbisect_core::cuda::{self, KernelRun};
use perfbisect_core::model::{Artifact, Metric, Quantity, ScopeKind};
use perfbisect_system::{Result, Runtime};

use crate::gpu::GpuMonitor;
use crate::measure::{self, ReplayedBuild, Runner, WorkloadCommand};

/// The replayed log ratio of the endpoints, as a fraction of the measured one, must lie in this
/// range.
const ACCEPTED_EFFECT_FRACTIONS: Range<f64> = 0.75..1.25;

/// The ratio of each candidate's kernel time to that of the first endpoint, from one run of that
/// endpoint. No candidate runs whole, so the ratios only guide a search. All are `None` unless the
/// replay also reproduces `endpoint_ratio`.
pub(crate) fn screen_candidates(
    runtime: &Runtime,
    endpoints: &[Arc<Artifact>; 2],
    quantity: &Quantity,
    endpoint_ratio: f64,
    candidates: &[Arc<Artifact>],
) -> Result<Vec<Option<f64>>> {
    let no_ratios = vec![None; candidates.len()];
    let is_kernel_time =
        quantity.scope_kind == ScopeKind::Kernel && quantity.metric == Metric::TIME;
    if !is_kernel_time || candidates.is_empty() {
        return Ok(no_ratios);
    }
    let host = &endpoints[0];
    let runner = Runner::acquire(runtime)?;
    let Ok(traced_run) = runner.load_or_trace(host, &WorkloadCommand::new(host))? else {
        return Ok(no_ratios);
    };
    let Some(host_run) = select_kernel(traced_run.sample.kernels, &quantity.scope) else {
        return Ok(no_ratios);
    };
    let mut builds = endpoints
        .iter()
        .chain(candidates)
        .map(|artifact| ReplayedBuild {
            artifact,
            run: None,
        })
        .collect_vec();
    builds[0].run = Some(&host_run);
    let monitor = GpuMonitor::start();
    let times = measure::replay_kernels(&runner, &builds, traced_run.sample.wall)?.times;
    let get_ratio = |index: usize| {
        let variant = &builds[index].artifact.variant;
        // A replay covers only code, not a difference in arguments or environment.
        let has_same_launch = variant.args == host.variant.args && variant.env == host.variant.env;
        times.get_ratio_to_host(index).filter(|_| has_same_launch)
    };
    let reproduces_effect = get_ratio(1).is_some_and(|ratio| {
        ACCEPTED_EFFECT_FRACTIONS.contains(&(ratio.ln() / endpoint_ratio.ln()))
    });
    if !reproduces_effect || monitor.find_disturbance(Some(&host_run)).is_some() {
        return Ok(no_ratios);
    }
    Ok((endpoints.len()..builds.len()).map(get_ratio).collect())
}

/// `run` with only the kernel of `scope`. `None` unless that scope has exactly one symbol.
fn select_kernel(mut run: KernelRun, scope: &str) -> Option<KernelRun> {
    let kernels = cuda::pair_kernels(&[&run], &[&run]).paired;
    let kernel = kernels.into_iter().find(|kernel| kernel.scope == scope)?;
    let [selected_symbol] = &kernel.symbols[0][..] else {
        return None;
    };
    run.kernels.retain(|symbol, _| symbol == selected_symbol);
    Some(run)
}
