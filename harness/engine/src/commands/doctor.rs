//! Checks which features work on this machine, by using each one, and suggests a fix for the
//! others.

use std::path::Path;

use itertools::Itertools;
use perfbisect_core::model::{Compiler, Toolchain};
use perfbisect_core::text;
use perfbisect_system::process::Command;
use perfbisect_system::process::container::ContainerRuntime;
use perfbisect_system::{Context, Error, Result, layout};
use serde::Serialize;

use crate::measure::{ncu, profile};
use crate::toolchain::{self, ToolchainAvailability, ToolchainRequirements, ToolchainResolver};
use crate::{Engine, gpu};

#[derive(Debug, Clone, Serialize)]
pub struct DoctorCheck {
    pub name: &'static str,
    pub state: CheckState,
    pub detail: String,
    #[serde(rename = "cure")]
    pub hint: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum CheckState {
    Works,
    /// A feature is unavailable, or verdicts need more runs.
    Limited,
    /// `run` cannot work.
    Broken,
}

struct CheckDefinition {
    name: &'static str,
    failure_state: CheckState,
    /// Returns the detail text.
    run: fn(&Engine) -> Result<String>,
}

impl CheckDefinition {
    /// A feature that `run` cannot work without.
    const fn required(name: &'static str, run: fn(&Engine) -> Result<String>) -> CheckDefinition {
        CheckDefinition {
            name,
            failure_state: CheckState::Broken,
            run,
        }
    }

    const fn optional(name: &'static str, run: fn(&Engine) -> Result<String>) -> CheckDefinition {
        CheckDefinition {
            name,
            failure_state: CheckState::Limited,
            run,
        }
    }
}

const COMMON_CHECKS: &[CheckDefinition] = &[
    CheckDefinition::required("store", check_store),
    CheckDefinition::optional("cache", check_cache),
    CheckDefinition::required("toolchains.yaml", list_named_toolchains),
    CheckDefinition::optional("compilers", check_compilers),
    CheckDefinition::optional("installing", |engine| {
        toolchain::describe_channel_releases(engine)
    }),
    CheckDefinition::optional("build tools", |_| {
        check_programs(
            &["make", "cmake", "git"],
            "projects' builds often need them",
        )
    }),
    CheckDefinition::optional("file tracing", check_tracing),
    CheckDefinition::optional("CPU counters", check_cpu_counters),
    CheckDefinition::optional("callgrind", |_| {
        check_programs(&["valgrind"], "it counts instructions")
    }),
    CheckDefinition::optional("containers", |_| {
        Ok(ContainerRuntime::detect()?.program.display().to_string())
    }),
    CheckDefinition::optional("Slurm", |_| {
        check_programs(
            &["sbatch", "squeue", "scancel"],
            "only --executor slurm needs them",
        )
    }),
    CheckDefinition::optional("noise", |_| check_noise_sources()),
    CheckDefinition::optional("GPU", check_gpus),
];

/// The checks that apply only to a machine with a GPU.
const GPU_CHECKS: &[CheckDefinition] = &[
    CheckDefinition::optional("kernel times", check_kernel_timing),
    CheckDefinition::optional("GPU counters", |_| {
        Ok(ncu::check_counter_access()?.display().to_string())
    }),
];

pub fn run_checks(engine: &Engine) -> Result<Vec<DoctorCheck>> {
    let has_gpu = !engine.get_machine().gpus.is_empty();
    let gpu_checks = if has_gpu { GPU_CHECKS } else { &[] };
    let mut results = Vec::new();
    for definition in COMMON_CHECKS.iter().chain(gpu_checks) {
        let name = definition.name;
        engine.cancellation.check_cancelled()?;
        engine.emit_progress(format!("Checking {name}"), None);
        results.push(match (definition.run)(engine) {
            Ok(detail) => DoctorCheck {
                name,
                state: CheckState::Works,
                detail,
                hint: None,
            },
            Err(error) => DoctorCheck {
                name,
                state: definition.failure_state,
                detail: error.message,
                hint: error.hint,
            },
        });
    }
    Ok(results)
}

fn check_store(engine: &Engine) -> Result<String> {
    let hint = "choose another directory with --store or PERFBISECT_STORE";
    check_writable(engine.store_directory(), hint)
}

fn check_cache(_: &Engine) -> Result<String> {
    let hint = "choose another directory with PERFBISECT_CACHE";
    check_writable(&layout::get_cache_directory()?, hint)
}

fn check_kernel_timing(engine: &Engine) -> Result<String> {
    let probe = gpu::GpuProbe::new(engine)?;
    // The first file is perfbisect's own library.
    Ok(probe.list_files().skip(1).map(Path::display).join(", "))
}

fn check_writable(directory: &Path, hint: &str) -> Result<String> {
    const MIN_FREE_BYTES: f64 = 2e9;
    let existing_ancestor = directory
        .ancestors()
        .find(|directory| directory.exists())
        .unwrap_or(directory);
    let test_file = tempfile::tempfile_in(existing_ancestor).context(format_args!(
        "cannot write in {}",
        existing_ancestor.display()
    ));
    test_file.map_err(|error| error.hint(hint))?;
    let disk = nix::sys::statvfs::statvfs(existing_ancestor)?;
    let free_bytes = disk.blocks_available() as f64 * disk.fragment_size() as f64;
    let advice = if free_bytes < MIN_FREE_BYTES {
        ", which is low: `perfbisect gc` frees space"
    } else {
        ""
    };
    Ok(format!(
        "{}, {} free{advice}",
        directory.display(),
        text::format_bytes(free_bytes)
    ))
}

fn list_named_toolchains(engine: &Engine) -> Result<String> {
    let toolchains = ToolchainResolver::new(engine, Path::new("."))?;
    let names = toolchains.list_configured_names().collect_vec();
    Ok(if names.is_empty() {
        "none defined".into()
    } else {
        names.join(", ")
    })
}

/// Builds and runs a C and a C++ program with each of the machine's compilers.
fn check_compilers(engine: &Engine) -> Result<String> {
    let toolchains = ToolchainResolver::new(engine, Path::new("."))?;
    let mut working = Vec::new();
    let mut failures = Vec::new();
    for listed in toolchains
        .list_toolchains(false)?
        .into_iter()
        .filter(|listed| listed.presence != ToolchainAvailability::Named)
    {
        // Resolving an nvcc may install its host compiler, and a check must have no side effects.
        if listed.presence == ToolchainAvailability::System && listed.name != "nvcc" {
            let toolchain =
                toolchains.resolve_toolchain(&listed.name, &ToolchainRequirements::default())?;
            if let Some(language) = find_broken_language(engine, &toolchain)? {
                failures.push(format!("{} cannot build {language}", listed.name));
                continue;
            }
        }
        working.push(listed.name);
    }
    let hint = "install the missing packages, or name a release such as gcc@14, which is installed on \
         first use";
    if working.is_empty() {
        return Err(Error::unfinished("no working compiler found").hint(hint));
    }
    let working = working.join(", ");
    if !failures.is_empty() {
        return Err(
            Error::unfinished(format!("{working}; but {}", failures.join("; "))).hint(hint),
        );
    }
    Ok(working)
}

/// The first language in which `toolchain` cannot build and run a program.
fn find_broken_language(engine: &Engine, toolchain: &Toolchain) -> Result<Option<&'static str>> {
    const C_SOURCE: &str = "#include <stdio.h>\nint main(void) { return puts(\"\") < 0; }\n";
    const CXX_SOURCE: &str = "#include <new>\nint main() { delete new int; }\n";
    if !can_build_and_run(engine, toolchain.cc.as_ref(), "try.c", C_SOURCE)? {
        return Ok(Some("C"));
    }
    if !can_build_and_run(engine, toolchain.cxx.as_ref(), "try.cpp", CXX_SOURCE)? {
        return Ok(Some("C++"));
    }
    Ok(None)
}

fn can_build_and_run(
    engine: &Engine,
    compiler: Option<&Compiler>,
    file_name: &str,
    source: &str,
) -> Result<bool> {
    let Some(compiler) = compiler else {
        return Ok(false);
    };
    let directory = tempfile::tempdir()?;
    fs_err::write(directory.path().join(file_name), source)?;
    let is_successful = |command: Command| {
        engine
            .run_supervised(&command.cwd(directory.path()))
            .is_ok_and(|output| output.is_success())
    };
    let build = Command::new(&compiler.path)
        .args(&compiler.args)
        .arg(file_name)
        .args(&compiler.link_args);
    Ok(is_successful(build) && is_successful(Command::new(directory.path().join("a.out"))))
}

fn check_programs(names: &[&str], purpose: &str) -> Result<String> {
    let missing = names
        .iter()
        .filter(|name| which::which(name).is_err())
        .join(", ");
    if !missing.is_empty() {
        return Err(Error::unfinished(format!("not on PATH: {missing}")).hint(purpose));
    }
    Ok(names.join(", "))
}

fn check_tracing(engine: &Engine) -> Result<String> {
    match engine
        .run_supervised(&Command::shell("true").traced())?
        .accesses
    {
        Some(_) => Ok("unchanged builds and measurements are reused".into()),
        None => Err(Error::unfinished(
            "file accesses cannot be traced, so no build or measurement is reused",
        )
        .hint(
            "this needs Linux 5.7 or later, and a container or sandbox that allows seccomp \
                 listeners",
        )),
    }
}

fn check_cpu_counters(engine: &Engine) -> Result<String> {
    let events = profile::list_available_events(engine)?;
    if events.iter().any(|event| event == "cycles") {
        return Ok(events.join(", "));
    }
    Err(Error::unfinished(
        "the processor's counters are not exposed; times and profiles work without them",
    )
    .hint("in a virtual machine, turn on its virtual PMU; callgrind counts instructions anywhere"))
}

fn check_gpus(engine: &Engine) -> Result<String> {
    let gpus = &engine.get_machine().gpus;
    if gpus.is_empty() {
        return Err(
            Error::unfinished("no NVIDIA GPU, or its driver is not loaded").hint(
                "`perfbisect pack` builds CUDA workloads here, to run on a machine that has one",
            ),
        );
    }
    Ok(gpus
        .iter()
        .map(|gpu| {
            format!(
                "{} ({}, driver {}, CUDA {})",
                gpu.name, gpu.arch, gpu.driver, gpu.cuda
            )
        })
        .join("; "))
}

/// These noise sources cannot bias a verdict, since baseline and candidate runs are interleaved.
/// Each increases the number of runs.
fn check_noise_sources() -> Result<String> {
    let read_trimmed = |path: &str| {
        std::fs::read_to_string(path)
            .unwrap_or_default()
            .trim()
            .to_owned()
    };
    let read_cpu_setting = |path: &str| read_trimmed(&format!("/sys/devices/system/cpu/{path}"));
    let core_count = std::thread::available_parallelism().map_or(1, usize::from) as f64;
    let load: f64 = read_trimmed("/proc/loadavg")
        .split(' ')
        .next()
        .and_then(|load| load.parse().ok())
        .unwrap_or(0.0);
    let governor = read_cpu_setting("cpu0/cpufreq/scaling_governor");
    let mut descriptions = Vec::new();
    let mut hints = Vec::new();
    let mut add_source = |description: &str, hint| {
        descriptions.push(description.to_owned());
        hints.push(hint);
    };
    if load > f64::max(core_count / 4.0, 1.0) {
        add_source(
            &format!("load {load} on {core_count} cores"),
            "stop other work",
        );
    }
    if !governor.is_empty() && governor != "performance" {
        add_source(
            &format!("the {governor} governor"),
            "set it to `performance`",
        );
    }
    if read_cpu_setting("intel_pstate/no_turbo") == "0" || read_cpu_setting("cpufreq/boost") == "1"
    {
        add_source("turbo boost", "turn boost off");
    }
    if read_cpu_setting("smt/active") == "1" {
        add_source("shared cores (SMT)", "turn SMT off");
    }
    if read_trimmed("/proc/cpuinfo").contains(" hypervisor") {
        add_source("a virtual machine", "use a dedicated host");
    }
    if descriptions.is_empty() {
        return Ok("no known source".into());
    }
    Err(Error::unfinished(format!(
        "verdicts take more runs because of: {}",
        descriptions.join(", ")
    ))
    .hint(hints.join("; ")))
}
