//! Injects the probe into a workload through the CUDA driver and the OpenCL loader, and reads its
//! records.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use perfbisect_core::cuda::{KernelRun, RecordError};
use perfbisect_core::model::{Digest, Env, Gpu};
use perfbisect_core::text;
use perfbisect_probe::{BusyTime, CUPTI_VARIABLE, LIBRARY, RECORDS_VARIABLE, Span};
use perfbisect_system::layout::{CacheEntry, StoreDirectory};
use perfbisect_system::{Error, Result, Runtime, files};

use super::{driver, locate};
use crate::toolchain;

/// The first CUDA release with the record layout that the probe reads.
const MIN_CUDA_MAJOR: u32 = 12;

#[derive(Debug, Clone)]
pub(crate) struct GpuProbe {
    library: PathBuf,
    /// Absent on a machine without an NVIDIA GPU, where only OpenCL kernels are timed.
    cupti: Option<PathBuf>,
}

impl GpuProbe {
    /// Fails on a machine that has a GPU but no CUPTI compatible with its driver.
    pub(crate) fn new(runtime: &Runtime) -> Result<GpuProbe> {
        let cupti = runtime
            .get_machine()
            .gpus
            .first()
            .map(|gpu| resolve_cupti(runtime, gpu))
            .transpose()?;
        if cupti.is_some() {
            driver::keep_initialized();
        }
        let mut directory = runtime.ensure_directory(StoreDirectory::Probe)?;
        // `OPENCL_LAYERS` is a colon-separated list.
        if directory.as_os_str().as_encoded_bytes().contains(&b':') {
            directory = CacheEntry::GpuProbe.get_path()?;
            fs_err::create_dir_all(&directory)?;
        }
        let library = directory.join(format!(
            "libperfbisect-probe-{}.so",
            Digest::from_bytes(LIBRARY).to_short_hex()
        ));
        if !library.is_file() {
            files::write_atomic(&library, LIBRARY)?;
        }
        Ok(GpuProbe { library, cupti })
    }

    /// The environment variables for one run. `records` is the absolute path of an empty directory.
    pub(crate) fn get_env(&self, records: &Path) -> Env {
        let cuda = self.cupti.iter().flat_map(|cupti| {
            [
                ("CUDA_INJECTION64_PATH", &*self.library),
                (CUPTI_VARIABLE, cupti),
            ]
        });
        let paths = cuda.chain([
            ("OPENCL_LAYERS", &*self.library),
            (RECORDS_VARIABLE, records),
        ]);
        paths
            .map(|(name, path)| (name.into(), path.display().to_string()))
            .collect()
    }

    /// The host files that a container must mount, besides the records directory.
    pub(crate) fn list_files(&self) -> impl Iterator<Item = &Path> {
        [&*self.library].into_iter().chain(self.cupti.as_deref())
    }
}

/// One CUPTI serves the programs of every toolkit, so that all use the same clock. It must be
/// compatible with the driver.
fn resolve_cupti(runtime: &Runtime, gpu: &Gpu) -> Result<PathBuf> {
    if let Some(configured_path) = std::env::var_os(CUPTI_VARIABLE) {
        return fs_err::canonicalize(configured_path)
            .map_err(|error| Error::input(format!("{CUPTI_VARIABLE} names no file: {error}")));
    }
    let major = gpu
        .cuda
        .split('.')
        .next()
        .and_then(|major| major.parse().ok())
        .unwrap_or(0);
    if major < MIN_CUDA_MAJOR {
        return Err(Error::unfinished(format!(
            "kernel times need a driver for CUDA {MIN_CUDA_MAJOR} or later, not {}",
            gpu.cuda
        )));
    }
    let install = || {
        let prefix = toolchain::install_packages(
            runtime,
            &[
                format!("cuda-version<={}", gpu.cuda),
                format!("cuda-cupti={major}"),
            ],
        );
        locate::find_cupti_under(&prefix.ok()?, major)
    };
    // A newer driver supports an older CUPTI, though that may not support the GPU.
    let library = locate::find_cupti(major)
        .or_else(install)
        .or_else(|| (MIN_CUDA_MAJOR..major).rev().find_map(locate::find_cupti));
    runtime.cancellation.check_cancelled()?;
    library.ok_or_else(|| {
        let package = if major == 12 {
            "nvidia-cuda-cupti-cu12".into()
        } else {
            format!("'nvidia-cuda-cupti=={major}.*'")
        };
        Error::unfinished(format!(
            "kernel times need libcupti.so.{major}, which is not on this machine and could \
             not be installed"
        ))
        .hint(format!(
            "run `pip install {package}`, or copy the library here and name it in \
             {CUPTI_VARIABLE}"
        ))
    })
}

/// Whether a program that opens this file may launch OpenCL kernels.
pub(crate) fn is_opencl(file: &Path) -> bool {
    file.file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"libOpenCL.so"))
}

/// The kernels of the run that wrote to `records`; none if it launched none. An error means that
/// the run failed.
pub(crate) fn read_kernel_records(records: &Path) -> Result<KernelRun> {
    let mut run = KernelRun::default();
    let mut busy_time = BusyTime::default();
    for entry in fs_err::read_dir(records)? {
        let path = entry?.path();
        if path
            .extension()
            .is_some_and(|extension| extension == "kernels")
        {
            let record = text::decode_bytes(&fs_err::read(path)?);
            busy_time.add_spans(record.lines().filter_map(parse_span));
            run.add_record(&record).map_err(|error| match error {
                RecordError::Fault { .. } | RecordError::Unfinished(_) => Error::from(error)
                    .hint("`compute-sanitizer` finds the access that a kernel faults on"),
                RecordError::Cupti(_) => Error::from(error)
                    .hint(format!("{CUPTI_VARIABLE} can name another copy of CUPTI")),
                _ => error.into(),
            })?;
        }
    }
    let spans = busy_time.get_spans();
    let busy_nanoseconds = busy_time.get_busy_nanoseconds();
    let elapsed = spans
        .first()
        .zip(spans.last())
        .map_or(0, |(first, last)| last.end - first.start);
    run.device.busy_seconds = busy_nanoseconds as f64 / 1e9;
    run.device.idle_seconds = elapsed.saturating_sub(busy_nanoseconds) as f64 / 1e9;
    Ok(run)
}

fn parse_span(line: &str) -> Option<Span> {
    let [start, end, busy] = line
        .strip_prefix("busy\t")?
        .split('\t')
        .map(|field| field.parse().ok())
        .collect_array()?;
    Some(Span {
        start: start?,
        end: end?,
        busy: busy?,
    })
    .filter(|span| span.start <= span.end)
}

#[cfg(test)]
mod tests {
    use perfbisect_system::process::Command;

    use super::*;

    #[test]
    fn device_time_is_the_union_over_processes() {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(
            directory.path().join("1.kernels"),
            "busy\t1000\t3000\t2000\nend\n",
        )
        .unwrap();
        std::fs::write(
            directory.path().join("2.kernels"),
            "busy\t2000\t4000\t2000\nbusy\t8000\t9000\t1000\nend\n",
        )
        .unwrap();
        let device = read_kernel_records(directory.path()).unwrap().device;
        assert_eq!((device.busy_seconds, device.idle_seconds), (4e-6, 4e-6));
    }

    /// Loads the real probe as the driver would. Without a GPU it gets as far as opening CUPTI.
    #[test]
    fn embedded_probe_loads_and_reports_missing_cupti() {
        let directory = tempfile::tempdir().unwrap();
        let probe = GpuProbe {
            library: directory.path().join("probe.so"),
            cupti: Some("/nowhere/libcupti.so.13".into()),
        };
        std::fs::write(&probe.library, LIBRARY).unwrap();
        assert_eq!(
            read_kernel_records(directory.path()).unwrap(),
            KernelRun::default()
        );

        let driver = "import ctypes, os; assert \
             ctypes.CDLL(os.environ['CUDA_INJECTION64_PATH']).InitializeInjection()";
        Command::new("python3")
            .args(["-c", driver])
            .envs(probe.get_env(directory.path()))
            .read_stdout()
            .unwrap();
        let error = read_kernel_records(directory.path()).unwrap_err();
        assert!(
            error
                .message
                .starts_with("kernels cannot be timed with /nowhere/libcupti.so.13: "),
            "{error}"
        );
    }
}
