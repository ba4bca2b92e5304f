//! Plans a replay: which kernels are replayed, and which builds' code is substituted in them.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use itertools::Itertools;

use super::selection::{SelectedLaunch, select_launches};
use crate::cuda::cubin::KernelInterface;
use crate::cuda::matching::match_kernels;
use crate::cuda::names::KernelName;
use crate::cuda::{Cubin, KernelLaunches, KernelRun};

/// The replay budget per build, in whole runs. Sampling takes at least five runs.
const BUDGET_IN_WHOLE_RUNS: f64 = 2.0;
/// A kernel's launches are timed five times if all are shorter than this, and otherwise three
/// times.
const FAST_LAUNCH_SECONDS: f64 = 0.02;

const NO_MATCHING_KERNEL: &str = "the replayed program has no kernel with the same signature";
const NO_CODE: &str =
    "the build has no machine code of it for this GPU, or has it in several files";
const HAS_STATE: &str =
    "its file has `__device__` or `__constant__` variables, device `malloc` or device launches";
const PARAMETER_MISMATCH: &str = "its parameters differ from those in the replayed program";
const LAUNCH_MISMATCH: &str =
    "its launch shapes or counts differ from those in the replayed program";
const TOO_MANY_SHAPES: &str = "its time is spread over too many launch shapes";
const TOO_SLOW: &str = "a replay would take longer than whole runs";

pub struct ReplayBuild<'a> {
    /// The launches of a whole run of the build. If `None`, they are assumed to equal those of the
    /// first build.
    pub run: Option<&'a KernelRun>,
    /// The build's machine code for this GPU.
    pub cubins: &'a [Cubin],
}

/// A kernel of one build.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct BuildKernel {
    /// The build's index among those that the plan was made from.
    pub build: usize,
    pub symbol: String,
}

impl BuildKernel {
    pub fn new(build: usize, symbol: &str) -> BuildKernel {
        BuildKernel {
            build,
            symbol: symbol.into(),
        }
    }
}

/// One of the [`ReplayBuild::cubins`] of one build.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct CubinId {
    pub build: usize,
    pub index: usize,
}

/// The program of the first build (the host) is run, and the other builds' kernels are substituted
/// into it.
#[derive(Debug, Default)]
pub struct ReplayPlan {
    pub(super) kernels: Vec<PlannedKernel>,
    budget_seconds: f64,
    /// The reason that a launched kernel is not in the plan.
    pub refusals: HashMap<BuildKernel, &'static str>,
}

#[derive(Debug)]
pub(super) struct PlannedKernel {
    /// The host's version is first.
    pub versions: Vec<KernelVersion>,
    pub launches: Vec<SelectedLaunch>,
}

#[derive(Debug)]
pub(super) struct KernelVersion {
    pub kernel: BuildKernel,
    cubin: CubinId,
}

impl PlannedKernel {
    /// The number of timed repetitions of each launch.
    fn get_repeat_count(&self) -> usize {
        let is_fast = |launch: &SelectedLaunch| launch.seconds < FAST_LAUNCH_SECONDS;
        if self.launches.iter().all(is_fast) {
            5
        } else {
            3
        }
    }

    /// The time that the replay of one build's version takes.
    fn estimate_seconds(&self) -> f64 {
        let mut seconds = 0.0;
        for launch in &self.launches {
            let launches_per_sample = if launch.is_short() { 2 } else { 1 };
            let launch_count = 1 + self.get_repeat_count() * launches_per_sample;
            seconds += launch_count as f64 * launch.seconds;
        }
        seconds
    }
}

impl ReplayPlan {
    /// `wall_seconds` is the time of one whole run. The plan is empty if replay is unsound or would
    /// save no time.
    pub fn new(builds: &[ReplayBuild], wall_seconds: f64) -> ReplayPlan {
        let Some(host_run) = builds.first().and_then(|host| host.run) else {
            return ReplayPlan::default();
        };
        let budget_per_build = BUDGET_IN_WHOLE_RUNS * wall_seconds;
        let mut plan = ReplayPlan {
            budget_seconds: budget_per_build * builds.len() as f64,
            ..ReplayPlan::default()
        };
        // `add_kernel` removes or replaces the refusal of each kernel that matches one of the
        // host's.
        for (index, build) in builds.iter().enumerate() {
            for symbol in build.run.iter().flat_map(|run| run.kernels.keys()) {
                plan.refusals
                    .insert(BuildKernel::new(index, symbol), NO_MATCHING_KERNEL);
            }
        }
        let builds = builds
            .iter()
            .map(|build| IndexedBuild::new(build, host_run))
            .collect_vec();
        let mut launch_numbers = 0..;
        for (host_symbol, host_launches) in &host_run.kernels {
            let selected = select_launches(host_launches, &mut launch_numbers);
            plan.add_kernel(&builds, host_symbol, host_launches, selected);
        }
        let seconds_per_build: f64 = plan
            .kernels
            .iter()
            .map(PlannedKernel::estimate_seconds)
            .sum();
        if seconds_per_build > budget_per_build {
            for version in plan.kernels.drain(..).flat_map(|kernel| kernel.versions) {
                plan.refusals.insert(version.kernel, TOO_SLOW);
            }
        }
        plan
    }

    /// Adds the kernel `host_symbol` if the host's version and at least one other can be replayed.
    fn add_kernel(
        &mut self,
        builds: &[IndexedBuild],
        host_symbol: &str,
        host_launches: &KernelLaunches,
        selected: Option<Vec<SelectedLaunch>>,
    ) {
        let find_cubin = |build: &IndexedBuild, symbol: &str| {
            let host_definition = builds[0].get_definition(host_symbol)?;
            let definition = build.get_definition(symbol)?;
            if definition.interface.parameters != host_definition.interface.parameters {
                return Err(PARAMETER_MISMATCH);
            }
            if !build.has_same_launches(symbol, host_launches) {
                return Err(LAUNCH_MISMATCH);
            }
            if selected.is_none() {
                return Err(TOO_MANY_SHAPES);
            }
            Ok(definition.cubin_index)
        };
        let mut versions = Vec::new();
        for (build_index, build) in builds.iter().enumerate() {
            let Some(symbol) = build.symbols_by_host_symbol.get(host_symbol) else {
                continue;
            };
            let kernel = BuildKernel::new(build_index, symbol);
            match find_cubin(build, symbol) {
                Ok(index) => {
                    self.refusals.remove(&kernel);
                    let cubin = CubinId {
                        build: build_index,
                        index,
                    };
                    versions.push(KernelVersion { kernel, cubin });
                }
                Err(reason) => {
                    self.refusals.insert(kernel, reason);
                }
            }
        }
        if let Some(launches) = selected
            && versions.len() > 1
            && versions[0].kernel.build == 0
        {
            self.kernels.push(PlannedKernel { versions, launches });
        }
    }

    pub fn is_empty(&self) -> bool {
        self.kernels.is_empty()
    }

    /// The time after which the probe stops replaying.
    pub fn budget_seconds(&self) -> f64 {
        self.budget_seconds
    }

    pub fn iter_required_cubins(&self) -> impl Iterator<Item = CubinId> {
        let versions = self.kernels.iter().flat_map(|kernel| &kernel.versions);
        versions.map(|version| version.cubin).unique()
    }

    /// Serializes the plan in the probe's format.
    pub fn format_for_probe(&self, get_cubin_path: impl Fn(CubinId) -> PathBuf) -> String {
        let mut text = format!("budget\t{}\n", self.budget_seconds);
        for kernel in &self.kernels {
            let host_symbol = &kernel.versions[0].kernel.symbol;
            for version in &kernel.versions {
                let BuildKernel { build, symbol } = &version.kernel;
                let path = get_cubin_path(version.cubin);
                text += &format!(
                    "code\t{host_symbol}\t{build}\t{symbol}\t{}\n",
                    path.display()
                );
            }
            let repeat_count = kernel.get_repeat_count();
            for launch in &kernel.launches {
                let length = if launch.is_short() { "short" } else { "long" };
                text += &format!(
                    "launch\t{host_symbol}\t{}\t{}\t{}\t{repeat_count}\t{length}\n",
                    launch.shape, launch.index, launch.number
                );
            }
        }
        text
    }

    /// Removes a build whose code faulted. `build` must not be 0, the host.
    pub fn exclude_build(&mut self, build: usize) {
        for kernel in &mut self.kernels {
            kernel
                .versions
                .retain(|version| version.kernel.build != build);
        }
        self.kernels.retain(|kernel| kernel.versions.len() > 1);
    }

    /// The kernel that `build` runs in the launch with this `number`.
    pub(super) fn find_launched_kernel(&self, number: usize, build: usize) -> Option<&BuildKernel> {
        let has_launch =
            |kernel: &&PlannedKernel| kernel.launches.iter().any(|launch| launch.number == number);
        let versions = &self.kernels.iter().find(has_launch)?.versions;
        versions
            .iter()
            .map(|version| &version.kernel)
            .find(|kernel| kernel.build == build)
    }
}

struct KernelDefinition {
    cubin_index: usize,
    interface: KernelInterface,
}

/// A [`ReplayBuild`] whose kernels are indexed, and matched with the host's.
struct IndexedBuild<'a> {
    run: Option<&'a KernelRun>,
    /// By symbol. Symbols that several cubins define are omitted.
    definitions: HashMap<String, KernelDefinition>,
    symbols_by_host_symbol: HashMap<String, String>,
}

impl<'a> IndexedBuild<'a> {
    fn new(build: &ReplayBuild<'a>, host_run: &KernelRun) -> IndexedBuild<'a> {
        let mut all_definitions: HashMap<String, Vec<KernelDefinition>> = HashMap::new();
        for (cubin_index, cubin) in build.cubins.iter().enumerate() {
            for (symbol, interface) in cubin.list_interfaces() {
                let definition = KernelDefinition {
                    cubin_index,
                    interface,
                };
                all_definitions.entry(symbol).or_default().push(definition);
            }
        }
        let definitions: HashMap<_, _> = all_definitions
            .into_iter()
            .filter_map(|(symbol, definitions)| {
                Some((symbol, definitions.into_iter().exactly_one().ok()?))
            })
            .collect();
        IndexedBuild {
            run: build.run,
            symbols_by_host_symbol: match_host_symbols(host_run, build.run, definitions.keys()),
            definitions,
        }
    }

    /// The error is the reason that the kernel cannot run outside its program.
    fn get_definition(&self, symbol: &str) -> Result<&KernelDefinition, &'static str> {
        let definition = self.definitions.get(symbol).ok_or(NO_CODE)?;
        if !definition.interface.is_self_contained {
            return Err(HAS_STATE);
        }
        Ok(definition)
    }

    /// True if `symbol` has the shapes and counts of `expected`, or if the build has not run.
    fn has_same_launches(&self, symbol: &str, expected: &KernelLaunches) -> bool {
        self.run.is_none_or(|run| {
            run.kernels.get(symbol).map(list_launch_counts) == Some(list_launch_counts(expected))
        })
    }
}

/// Maps the host's symbols to a build's. Every release renames a library's kernels, so those are
/// matched by `match_kernels`, but only if `run` is present to validate the replay. Otherwise the
/// signatures must be equal.
fn match_host_symbols<'a>(
    host_run: &'a KernelRun,
    run: Option<&'a KernelRun>,
    defined_symbols: impl Iterator<Item = &'a String>,
) -> HashMap<String, String> {
    let host_symbols = host_run.kernels.keys().map(String::as_str).collect();
    let build_symbols: BTreeSet<&str> = match run {
        Some(run) => run.kernels.keys().map(String::as_str).collect(),
        None => defined_symbols.map(String::as_str).collect(),
    };
    let mut symbol_map = HashMap::new();
    for kernel_match in match_kernels([host_symbols, build_symbols]).matches {
        let [[host_symbol], [build_symbol]] = kernel_match.symbols.each_ref().map(Vec::as_slice)
        else {
            continue;
        };
        let host_name = KernelName::from_symbol(host_symbol);
        let has_same_signature =
            host_name.signature == KernelName::from_symbol(build_symbol).signature;
        if has_same_signature || (run.is_some() && host_name.is_library_kernel()) {
            symbol_map.insert(host_symbol.clone(), build_symbol.clone());
        }
    }
    symbol_map
}

fn list_launch_counts(kernel: &KernelLaunches) -> Vec<(&String, u64)> {
    kernel
        .shapes
        .iter()
        .map(|(shape, launches)| (shape, launches.count))
        .collect()
}

#[cfg(test)]
pub(super) mod tests;
