//! Samples a command on `cpu-clock`, which needs no hardware counters and no privileges.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use perf_event::data::Record;
use perf_event::events::{Hardware, Software};
use perf_event::{Builder, SampleFlag, Sampler};
use perfbisect_system::Result;
use perfbisect_system::process::{Command, ProcessOutput};

use crate::measure::Runner;

/// The CPU time between two samples.
pub(super) const SAMPLE_PERIOD: Duration = Duration::from_micros(100);
/// For each processor. It holds 0.8 s of samples, and is half of what an ordinary user may lock.
const BUFFER_BYTES: usize = 256 << 10;

/// The user-space samples of a process, its threads and its descendants.
#[derive(Debug, Default)]
pub(super) struct RawProfile {
    /// How many samples fell on each offset of each file.
    pub samples: HashMap<Arc<Path>, HashMap<u64, u64>>,
}

/// What is sampled, and how much of it one sample stands for.
#[derive(Clone, Copy)]
pub(super) enum SampleTrigger {
    /// Seconds of CPU time.
    Clock,
    /// One sample for this many events.
    Every(u64, Hardware),
}

impl SampleTrigger {
    pub(crate) fn get_sample_weight(self) -> f64 {
        match self {
            SampleTrigger::Clock => SAMPLE_PERIOD.as_secs_f64(),
            SampleTrigger::Every(period, _) => period as f64,
        }
    }
}

/// Runs the command once.
pub(crate) fn sample_command(
    runner: &Runner,
    command: &Command,
    trigger: SampleTrigger,
) -> Result<(ProcessOutput, RawProfile)> {
    std::thread::scope(|scope| {
        let (running, ended) = mpsc::channel::<()>();
        let (finished, reader) = runner.run_watched(command, |supervisor| {
            let samplers = open_samplers(supervisor, trigger)?;
            Ok(scope.spawn(move || read_samples(samplers, &ended)))
        })?;
        drop(running);
        Ok((
            finished,
            reader.join().expect("reading samples does not panic"),
        ))
    })
}

/// The kernel gives inherited events a buffer only when each is bound to one processor.
fn open_samplers(parent: i32, trigger: SampleTrigger) -> Result<Vec<Sampler>> {
    let (mut builder, period) = match trigger {
        SampleTrigger::Clock => (
            Builder::new(Software::CPU_CLOCK),
            SAMPLE_PERIOD.as_nanos() as u64,
        ),
        SampleTrigger::Every(period, event) => (Builder::new(event), period),
    };
    builder
        .observe_pid(parent)
        .inherit(true)
        .enabled(false)
        .enable_on_exec(true);
    builder
        .sample_period(period)
        .sample(SampleFlag::IP | SampleFlag::TID);
    builder.mmap(true).task(true);
    let processors = fs_err::read_dir("/sys/devices/system/cpu")?.filter_map(|entry| {
        entry
            .ok()?
            .file_name()
            .to_str()?
            .strip_prefix("cpu")?
            .parse()
            .ok()
    });
    let mut samplers = Vec::new();
    for processor in processors {
        match builder
            .one_cpu(processor)
            .build()
            .and_then(|counter| counter.sampled(BUFFER_BYTES))
        {
            Ok(sampler) => samplers.push(sampler),
            Err(offline) if offline.raw_os_error() == Some(libc::ENODEV) => {}
            Err(error) => return Err(super::to_perf_event_error(error)),
        }
    }
    Ok(samplers)
}

struct MemoryMapping {
    addresses: std::ops::Range<u64>,
    offset: u64,
    file: Arc<Path>,
}

/// The processes' memory maps, reconstructed from the records read so far.
#[derive(Default)]
struct ProcessMaps {
    by_pid: HashMap<u32, Vec<MemoryMapping>>,
    parents: HashMap<u32, u32>,
}

impl ProcessMaps {
    /// The newest mapping wins. A forked process runs its parent's code.
    fn find_mapping(&self, pid: u32, address: u64) -> Option<&MemoryMapping> {
        let ancestors =
            std::iter::successors(Some(pid), |pid| self.parents.get(pid).copied()).take(64);
        let mut mappings = ancestors
            .filter_map(|pid| self.by_pid.get(&pid))
            .flat_map(|by_pid| by_pid.iter().rev());
        mappings.find(|mapping| mapping.addresses.contains(&address))
    }
}

fn read_samples(mut samplers: Vec<Sampler>, ended: &mpsc::Receiver<()>) -> RawProfile {
    let mut profile = RawProfile::default();
    let mut maps = ProcessMaps::default();
    loop {
        let is_finished =
            ended.recv_timeout(Duration::from_millis(100)) != Err(mpsc::RecvTimeoutError::Timeout);
        // A mapping may be in one processor's buffer and its samples in another's, so all are
        // emptied first.
        let mut hits: HashMap<(u32, u64), u64> = HashMap::new();
        for sampler in &mut samplers {
            while let Some(record) = sampler.next_record() {
                match record.parse_record() {
                    Ok(Record::Sample(sample)) => {
                        *hits
                            .entry(sample.pid().zip(sample.ip()).unwrap_or_default())
                            .or_default() += 1;
                    }
                    Ok(Record::Mmap(map)) => {
                        maps.by_pid.entry(map.pid).or_default().push(MemoryMapping {
                            addresses: map.addr..map.addr.saturating_add(map.len),
                            offset: map.pgoff,
                            file: PathBuf::from(map.filename_os()).into(),
                        });
                    }
                    Ok(Record::Fork(fork)) if fork.pid != fork.ppid => {
                        maps.parents.insert(fork.pid, fork.ppid);
                    }
                    _ => {}
                }
            }
        }
        for ((pid, address), count) in hits {
            let Some(mapping) = maps.find_mapping(pid, address) else {
                continue;
            };
            let offset = address - mapping.addresses.start + mapping.offset;
            *profile
                .samples
                .entry(mapping.file.clone())
                .or_default()
                .entry(offset)
                .or_default() += count;
        }
        if is_finished {
            return profile;
        }
    }
}
