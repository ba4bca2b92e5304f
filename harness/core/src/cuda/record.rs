//! Parses the record file that the probe writes for each process.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::launch_error::LaunchError;
use super::{DurationBucket, KernelRun, LaunchTotal, Transfers, get_source_name};

/// An error message lists at most this many kernels.
const MAX_LISTED_KERNELS: usize = 8;

/// The reason that a run's kernel times are unusable. A sum with missing launches would appear as a
/// speedup.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    #[error("a kernel faulted with {fault}; these did not all finish: {kernels}")]
    Fault { fault: String, kernels: String },
    #[error("a kernel faulted or never ended; these did not all finish: {0}")]
    Unfinished(String),
    #[error("{0}")]
    Rejected(String),
    #[error(
        "a process that used the GPU crashed, was killed or called exec before its kernel \
         times were saved"
    )]
    Killed,
    #[error("CUPTI had no memory for the records of {0} launches")]
    Lost(String),
    #[error("kernels cannot be timed with {0}")]
    Cupti(String),
    #[error("the probe's record has an unreadable line: {0}")]
    Unreadable(String),
}

const JIT_NOTE: &str = "the driver compiled device code from PTX, so for that code the driver is the compiler \
     under test; set `arch` to this GPU's";

const DEVICE_GRAPHS_NOTE: &str = "the program launches graphs from the device, so graphs are timed as a whole in `device`, \
     and their kernels get no verdicts";
const UNTRACED_GRAPHS_NOTE: &str = "the program launches graphs from the device, which this release of CUPTI cannot time: \
     `device` and the kernels lack them";

/// The launches of a record that have no time. They are checked once all lines are read.
#[derive(Default)]
struct UntimedLaunches<'a> {
    /// The launches without timestamps, by symbol.
    counts: BTreeMap<&'a str, u64>,
    rejections: Vec<Rejection<'a>>,
    /// The name of the driver's error, if a kernel faulted.
    fault: Option<&'a str>,
}

/// Launch calls that returned `error`.
struct Rejection<'a> {
    /// Empty if the kernel is unknown.
    symbol: &'a str,
    error: LaunchError,
    count: u64,
}

impl UntimedLaunches<'_> {
    /// Fails if a kernel faulted, or if a launch lacks timestamps although it was not rejected.
    fn check_all_finished(&mut self) -> Result<(), RecordError> {
        for rejection in &self.rejections {
            if rejection.error.leaves_record()
                && let Some(count) = self.counts.get_mut(rejection.symbol)
            {
                *count = count.saturating_sub(rejection.count);
            }
        }
        self.counts.retain(|_, count| *count > 0);
        let names = self.counts.keys().map(|symbol| get_source_name(symbol));
        let kernels = names.sorted().dedup().take(MAX_LISTED_KERNELS).join(", ");
        match self.fault {
            Some(fault) => Err(RecordError::Fault {
                fault: fault.into(),
                kernels,
            }),
            None if !self.counts.is_empty() => Err(RecordError::Unfinished(kernels)),
            None => Ok(()),
        }
    }
}

impl KernelRun {
    /// Adds the `record` of one process. `busy` lines are ignored: the caller computes their union
    /// over all processes.
    pub fn add_record(&mut self, record: &str) -> Result<(), RecordError> {
        let record = record.strip_suffix("end\n").ok_or(RecordError::Killed)?;
        let mut untimed = UntimedLaunches::default();
        for line in record.lines() {
            self.add_line(line, &mut untimed)?;
        }
        untimed.check_all_finished()?;
        for rejection in untimed.rejections {
            self.add_rejection(rejection)?;
        }
        Ok(())
    }

    fn add_line<'a>(
        &mut self,
        line: &'a str,
        untimed: &mut UntimedLaunches<'a>,
    ) -> Result<(), RecordError> {
        let parse_number = |text: &str| {
            text.parse::<u64>()
                .map_err(|_| RecordError::Unreadable(line.into()))
        };
        let parse_seconds =
            |text: &str| parse_number(text).map(|nanoseconds| nanoseconds as f64 / 1e9);
        match line.split('\t').collect_vec()[..] {
            ["kernel", symbol, shape, count, time] => {
                let launches = LaunchTotal {
                    count: parse_number(count)?,
                    seconds: parse_seconds(time)?,
                };
                let kernel = self.kernels.entry(symbol.into()).or_default();
                *kernel.shapes.entry(shape.into()).or_default() += launches;
            }
            ["bucket", symbol, count, time, ordinal, sample_time] => {
                self.duration_buckets
                    .entry(symbol.into())
                    .or_default()
                    .push(DurationBucket {
                        count: parse_number(count)?,
                        seconds: parse_seconds(time)?,
                        sample_ordinal: parse_number(ordinal)?,
                        sample_seconds: parse_seconds(sample_time)?,
                    });
            }
            ["share", symbol, time] => {
                *self.share_seconds.entry(symbol.into()).or_default() += parse_seconds(time)?;
            }
            ["transfer", direction, count, bytes, time] => self.device.transfers.push(Transfers {
                direction: direction.into(),
                count: parse_number(count)?,
                bytes: parse_number(bytes)?,
                seconds: parse_seconds(time)?,
            }),
            ["busy", _, _, _] => {}
            ["device", uuid] => {
                self.device.uuids.insert(uuid.into());
            }
            ["untimed", symbol, count] => {
                untimed.counts.insert(symbol, parse_number(count)?);
            }
            ["rejected", symbol, code, count] => untimed.rejections.push(Rejection {
                symbol,
                error: LaunchError(parse_number(code)?),
                count: parse_number(count)?,
            }),
            ["jit"] => self.add_note(JIT_NOTE),
            ["device-graphs", "traced"] => self.add_note(DEVICE_GRAPHS_NOTE),
            ["device-graphs", "untraced"] => self.add_note(UNTRACED_GRAPHS_NOTE),
            ["lost", count] => return Err(RecordError::Lost(count.into())),
            ["fault", name] => untimed.fault = Some(name),
            ["error", text] if untimed.fault.is_none() => {
                return Err(RecordError::Cupti(text.into()));
            }
            ["error", _] => {}
            _ => return Err(RecordError::Unreadable(line.into())),
        }
        Ok(())
    }

    /// Rejected launches are tolerated, since autotuners cause them. A kernel with no successful
    /// launch fails the run.
    fn add_rejection(&mut self, rejection: Rejection) -> Result<(), RecordError> {
        let Rejection {
            symbol,
            error,
            count,
        } = rejection;
        let kernel = if symbol.is_empty() {
            "a kernel".into()
        } else {
            get_source_name(symbol)
        };
        let description = format!("launches of {kernel} failed with {error}");
        if !error.is_invalid_configuration() && !self.kernels.contains_key(symbol) {
            return Err(RecordError::Rejected(description));
        }
        self.add_note(&description);
        let total = self.rejected_launches.entry(description).or_default();
        if !error.is_invalid_configuration() {
            *total = total.saturating_add(count);
        }
        Ok(())
    }

    fn add_note(&mut self, note: &str) {
        if !self.notes.iter().any(|existing| existing == note) {
            self.notes.push(note.into());
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub(crate) fn read_record(record: &str) -> Result<KernelRun, RecordError> {
        let mut run = KernelRun::default();
        run.add_record(record)?;
        Ok(run)
    }

    /// The probe's record `name` of `tests/gpu/timeline.cu` on an H200.
    pub(crate) fn read_recorded(name: &str) -> KernelRun {
        let path = format!(
            "{}/../../tests/gpu/recorded/{name}.kernels",
            env!("CARGO_MANIFEST_DIR")
        );
        read_record(&std::fs::read_to_string(path).unwrap()).unwrap()
    }

    #[test]
    fn kernel_that_can_never_run_fails_with_the_launch_error() {
        let error = read_record("rejected\t\t209\t10\nend\n")
            .unwrap_err()
            .to_string();
        assert!(
            error.starts_with("launches of a kernel failed with CUDA_ERROR_NO_BINARY_FOR_GPU"),
            "{error}"
        );
        let error = read_record("untimed\twide\t4\nrejected\twide\t701\t4\nend\n")
            .unwrap_err()
            .to_string();
        assert!(
            error.starts_with("launches of wide failed with CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"),
            "{error}"
        );
    }

    #[test]
    fn records_of_several_processes_are_summed() {
        let record = include_str!("recorded/libs.kernels");
        let mut run = read_record(record).unwrap();
        run.add_record(record).unwrap();
        assert_eq!((run.kernels.len(), run.notes.len()), (8, 0));
        assert_eq!(run.kernels["tile_reduce"].launch_count(), 24);
        assert_eq!(
            run.kernels["tile_reduce"].total_seconds(),
            2.0 * 0.002649095
        );
    }

    #[test]
    fn code_compiled_by_the_driver_is_noted() {
        assert_eq!(
            read_record("kernel\twork\t1x1x1,32x1x1,0\t10\t31228\njit\nend\n")
                .unwrap()
                .notes,
            [JIT_NOTE]
        );
    }

    #[test]
    fn incomplete_record_is_an_error() {
        let fault = read_record(
            "untimed\tstray\t1\nuntimed\twork\t10\nfault\tCUDA_ERROR_ILLEGAL_ADDRESS\nend\n",
        )
        .unwrap_err();
        assert!(
            fault
                .to_string()
                .ends_with("CUDA_ERROR_ILLEGAL_ADDRESS; these did not all finish: stray, work")
        );
        assert_eq!(
            read_record("untimed\tstray\t1\nend\n"),
            Err(RecordError::Unfinished("stray".into()))
        );
        assert_eq!(
            read_record("lost\t7\nend\n"),
            Err(RecordError::Lost("7".into()))
        );
        assert_eq!(read_record(""), Err(RecordError::Killed));
        assert_eq!(
            read_record("kernel\twork\t1x1x1,32x1x1,0\t10\t312"),
            Err(RecordError::Killed)
        );
    }
}
