//! The `device` scope of one run: the GPU's busy time and its breakdown.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::KernelRun;
use crate::model::{Comparison, Figures, Metric, Unit};
use crate::text;

/// The figure for the idle time between the first operation's start and the last operation's end.
const IDLE_TIME: &str = "idle_time";

/// The GPU's timer and launch jitter change a launch's time by about this many seconds, however
/// often it is repeated.
pub const LAUNCH_JITTER_SECONDS: f64 = 100e-9;
/// The same for a copy or memset.
const TRANSFER_JITTER_SECONDS: f64 = 500e-9;
/// Copies to and from the host vary by this fraction with the placement of the host's pages.
const HOST_COPY_JITTER: f64 = 0.1;
/// The upper limit in bytes and the name of each size class.
const SIZE_CLASSES: [(u64, &str); 3] = [
    (1 << 16, "under_64KiB"),
    (1 << 24, "under_16MiB"),
    (u64::MAX, "from_16MiB"),
];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct DeviceActivity {
    /// The union of the intervals of all kernels, copies and memsets.
    pub busy_seconds: f64,
    pub idle_seconds: f64,
    pub transfers: Vec<Transfers>,
    /// The UUIDs of the GPUs or MIG instances that were used, as 32 hex digits.
    pub uuids: BTreeSet<String>,
}

/// Copies or memsets of one direction whose sizes lie between the same powers of two.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Transfers {
    /// Such as `host_to_device` or `memset`. Graphs that were timed as a whole are `graph`, with 0
    /// bytes.
    pub direction: String,
    pub count: u64,
    pub bytes: u64,
    pub seconds: f64,
}

impl KernelRun {
    /// The figures that are displayed with the `device` scope.
    pub fn get_device_figures(&self) -> Figures {
        let mut figures = Figures::from([
            (Metric::KERNEL_TIME.into(), self.total_kernel_seconds()),
            ("launches".into(), self.get_launch_count() as f64),
            (IDLE_TIME.into(), self.device.idle_seconds),
        ]);
        let mut add = |name: String, value: f64| *figures.entry(name).or_default() += value;
        for Transfers {
            direction,
            count,
            bytes,
            seconds,
        } in &self.device.transfers
        {
            add(format!("{direction}_time"), *seconds);
            let size_class = SIZE_CLASSES
                .iter()
                .find(|(limit, _)| bytes / count.max(&1) < *limit);
            if let Some((_, size_class)) = size_class.filter(|_| *bytes > 0) {
                add(format!("{direction}_bytes"), *bytes as f64);
                add(format!("{direction}_{size_class}"), *count as f64);
            }
        }
        figures
    }

    /// The seconds by which the busy time can differ between two builds that do the same work.
    pub fn get_device_jitter(&self) -> f64 {
        let get_jitter = |transfers: &Transfers| {
            let host_jitter = if transfers.direction.contains("host") {
                HOST_COPY_JITTER
            } else {
                0.0
            };
            (TRANSFER_JITTER_SECONDS * transfers.count as f64).max(host_jitter * transfers.seconds)
        };
        LAUNCH_JITTER_SECONDS * self.get_launch_count() as f64
            + self.device.transfers.iter().map(get_jitter).sum::<f64>()
    }

    fn get_launch_count(&self) -> u64 {
        self.kernels
            .values()
            .map(super::KernelLaunches::launch_count)
            .sum()
    }

    /// The share of the busy time that belongs to `symbols`. An instant in which N operations run
    /// counts 1/N for each.
    pub fn get_share_seconds(&self, symbols: &[String]) -> f64 {
        symbols
            .iter()
            .filter_map(|symbol| self.share_seconds.get(symbol))
            .sum()
    }

    /// The mean number of operations that ran during these kernels' launches: 1 if nothing
    /// overlapped them.
    pub fn get_concurrency(&self, symbols: &[String]) -> f64 {
        let seconds: f64 = symbols
            .iter()
            .filter_map(|symbol| self.kernels.get(symbol))
            .map(|kernel| kernel.total_seconds())
            .sum();
        match self.get_share_seconds(symbols) {
            0.0 => 1.0,
            share_seconds => (seconds / share_seconds).max(1.0),
        }
    }
}

/// Describes the copies and the loss of overlap that each account for at least 10% of the increase
/// in a `device` comparison.
pub fn describe_device_change(comparison: &Comparison) -> Vec<String> {
    let Some([old_busy, new_busy]) = comparison.values.filter(|[old, new]| new > old) else {
        return Vec::new();
    };
    let is_large = |increase: f64| increase >= 0.1 * (new_busy - old_busy);
    let describe = |old: f64, new: f64| {
        format!(
            "from {} to {}",
            text::format_seconds(old),
            text::format_seconds(new)
        )
    };
    let parts = || {
        comparison.counters.iter().filter(|part| {
            Metric::from_name(&part.name).unit() == Unit::Seconds && part.name != IDLE_TIME
        })
    };
    let transfers = parts().filter(|part| {
        part.name != Metric::KERNEL_TIME.name() && is_large(part.candidate - part.baseline)
    });
    let mut sentences: Vec<String> = transfers
        .map(|part| {
            format!(
                "{} rose {}.",
                part.name,
                describe(part.baseline, part.candidate)
            )
        })
        .collect();
    // The sum of the parts exceeds their union by the overlapping time.
    let old_overlap = (parts().map(|part| part.baseline).sum::<f64>() - old_busy).max(0.0);
    let new_overlap = (parts().map(|part| part.candidate).sum::<f64>() - new_busy).max(0.0);
    if is_large(old_overlap - new_overlap) {
        let change = describe(old_overlap, new_overlap);
        sentences.push(format!(
            "Kernels and copies overlap less: their overlapping time fell {change}."
        ));
    }
    sentences
}

#[cfg(test)]
mod tests {
    use crate::cuda::record::tests::read_recorded;

    #[test]
    fn recorded_copies_are_grouped_by_direction_and_size() {
        let figures = read_recorded("copies-40").get_device_figures();
        assert_eq!(figures["device_to_device_from_16MiB"], 40.0);
        assert_eq!(figures["memset_bytes"], 40.0 * f64::from(1 << 27));
        assert_eq!(figures["device_to_device_time"], 0.002611358);
    }

    #[test]
    fn recorded_streams_differ_in_concurrency() {
        let get_concurrency = |name| read_recorded(name).get_concurrency(&["iterate".into()]);
        assert_eq!(get_concurrency("streams-1"), 1.0);
        assert!((4.3..4.4).contains(&get_concurrency("streams-8")));
    }
}
