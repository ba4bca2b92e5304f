//! Reads hardware counters through Nsight Compute, in separate runs.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use itertools::Itertools;
use perfbisect_core::cuda::{self, KernelRun, LaunchSample, LineCount, ProfileGroup};
use perfbisect_core::model::{Artifact, Figures};
use perfbisect_core::text;
use perfbisect_system::process::Termination;
use perfbisect_system::{Error, Result};

use super::{Runner, WorkloadCommand};
use crate::gpu;

/// Linux limits an argument to 128 KiB.
const MAX_FILTER_BYTES: usize = 100_000;

/// The counters of a mean launch of each of `symbols`, from the launches that account for their
/// time in `run`.
pub(crate) fn read_counters(
    runner: &Runner,
    artifact: &Artifact,
    run: &KernelRun,
    symbols: &[String],
) -> Result<BTreeMap<String, Figures>> {
    let page = ["--page", "raw", "--metrics", &cuda::format_ncu_metrics()];
    let mut counters = BTreeMap::new();
    for group in ProfileGroup::group_kernels(run, symbols) {
        let group_symbols = group.samples.keys().cloned().collect_vec();
        let report = run_ncu(
            runner,
            artifact,
            &group_symbols,
            &group.get_ordinals().iter().join("|"),
            &page,
        )?;
        let group_counters = cuda::parse_ncu_counters(&report.text, &group);
        if group_counters.is_empty() {
            return Err(report.to_error());
        }
        counters.extend(group_counters);
    }
    Ok(counters)
}

/// How often each source line ran in the launch that represents most of the kernel's time in `run`.
/// The program must be built with line information.
pub(crate) fn read_line_counts(
    runner: &Runner,
    artifact: &Artifact,
    run: &KernelRun,
    symbol: &str,
) -> Result<Vec<LineCount>> {
    let sample = LaunchSample::select_for_kernel(run, symbol).ok_or_else(|| {
        Error::unfinished(format!(
            "the run did not launch {}",
            cuda::get_source_name(symbol)
        ))
    })?;
    let page = [
        "--page",
        "source",
        "--print-source",
        "cuda,sass",
        "--metrics",
        "inst_executed,thread_inst_executed",
    ];
    let report = run_ncu(
        runner,
        artifact,
        &[symbol.into()],
        &sample.costliest_ordinal.to_string(),
        &page,
    )?;
    let lines = cuda::parse_ncu_line_counts(&report.text);
    if lines.is_empty() {
        Err(report.to_error())
    } else {
        Ok(lines)
    }
}

/// The path of `ncu`, if it is installed and the driver permits this process to read counters.
pub(crate) fn check_counter_access() -> Result<PathBuf> {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let ncu = find_ncu()?;
    if is_profiling_permitted(
        &read("/proc/driver/nvidia/params"),
        &read("/proc/self/status"),
    ) {
        Ok(ncu)
    } else {
        Err(create_permission_error())
    }
}

fn is_profiling_permitted(driver: &str, process: &str) -> bool {
    const SYS_ADMIN_OR_PERFMON: u64 = 1 << 21 | 1 << 38;
    let capabilities = process
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    !driver.contains("RmProfilingAdminOnly: 1")
        || capabilities.is_some_and(|mask| mask & SYS_ADMIN_OR_PERFMON != 0)
}

fn find_ncu() -> Result<PathBuf> {
    gpu::find_tools("ncu").next().ok_or_else(|| {
        Error::unfinished("GPU counters need Nsight Compute, and `ncu` was not found").hint(
            "install it from the CUDA toolkit or conda-forge (`nsight-compute`), and put \
                 `ncu` on PATH",
        )
    })
}

fn create_permission_error() -> Error {
    Error::unfinished("the driver denies GPU counters to this user (ERR_NVGPUCTRPERM)").hint(
        "run as root (in a container, with --cap-add=SYS_ADMIN), or put `options nvidia \
                 NVreg_RestrictProfilingToAdminUsers=0` in a file under /etc/modprobe.d and reboot",
    )
}

struct NcuReport {
    text: String,
    termination: Termination,
}

fn run_ncu(
    runner: &Runner,
    artifact: &Artifact,
    symbols: &[String],
    launches: &str,
    page: &[&str],
) -> Result<NcuReport> {
    let ncu = find_ncu()?;
    let mut names = symbols.iter().map(|symbol| regex::escape(symbol)).join("|");
    if names.len() >= MAX_FILTER_BYTES {
        names = ".*".into();
    }
    let filter = format!("::regex:^({names})$:{launches}");
    let scratch = runner.runtime().create_scratch_directory()?;
    let log = scratch.path().join("ncu.csv");
    let log_name = log.display().to_string();
    let options = [
        // By default ncu would lock the GPU's clocks.
        ["--clock-control", "none"],
        ["--target-processes", "all"],
        ["--kernel-name-base", "mangled"],
        ["--print-kernel-base", "mangled"],
        ["--print-units", "base"],
        ["--kernel-id", &filter],
        ["--log-file", &log_name],
    ];
    let command = WorkloadCommand::new(artifact).command;
    let mut profiled = command.wrap_with(ncu, [options.as_flattened(), page, &["--csv"]].concat());
    // Each launch is replayed about ten times, some of them instrumented.
    profiled.timeout = command
        .timeout
        .map(|timeout| timeout * 5 + Duration::from_secs(60));
    // ncu formats numbers by the locale, and `LC_ALL` overrides every other variable.
    let output = runner.run_command(&profiled.env("LC_ALL", "C"))?;
    let text = match std::fs::read(log) {
        Ok(bytes) => text::decode_bytes(&bytes),
        Err(_) => output.stdout + &output.stderr,
    };
    Ok(NcuReport {
        text,
        termination: output.termination,
    })
}

impl NcuReport {
    fn to_error(&self) -> Error {
        if self.text.contains("ERR_NVGPUCTRPERM") {
            return create_permission_error();
        }
        if self.termination == Termination::TimedOut {
            return Error::unfinished("ncu timed out").hint(
                "it runs one kernel at a time, so one that waits for the host never ends; \
                 nvbench needs --profile",
            );
        }
        let errors = self
            .text
            .lines()
            .filter_map(|line| line.strip_prefix("==ERROR== "));
        match errors.take(3).join("; ") {
            errors if errors.is_empty() => Error::unfinished(format!(
                "ncu {} and counted none of the kernels",
                self.termination
            )),
            errors => Error::unfinished(format!("ncu failed: {errors}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn restricted_driver_requires_a_capability() {
        let restricted = "RmProfilingAdminOnly: 1\n";
        let docker = "CapEff:\t00000000a80425fb\n";
        assert!(!is_profiling_permitted(restricted, docker));
        assert!(is_profiling_permitted(
            restricted,
            "CapEff:\t000001ffffffffff\n"
        ));
        assert!(is_profiling_permitted("RmProfilingAdminOnly: 0\n", docker));
    }

    #[test]
    fn error_quotes_ncu_or_gives_a_hint() {
        let to_error = |text: &str| {
            NcuReport {
                text: text.into(),
                termination: Termination::Exited(1),
            }
            .to_error()
        };
        let denied = to_error(
            "==ERROR== ERR_NVGPUCTRPERM - The user does not have permission to access NVIDIA GPU",
        );
        assert!(
            denied
                .hint
                .unwrap()
                .contains("NVreg_RestrictProfilingToAdminUsers=0")
        );
        let failed = to_error(
            "==PROF== Connected to process 1350\n==ERROR== Failed to profile \"work\" in \
             process 1350",
        );
        assert_eq!(
            failed.message,
            "ncu failed: Failed to profile \"work\" in process 1350"
        );
    }
}
