//! The totals of one process, and their file format: one tab-separated entry per line, terminated
//! by `end`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write};
use std::ops::Range;

use crate::busy_time::{BusyTime, Span};
use crate::kernel_totals::{DurationTotal, KernelTotals};
use crate::overlap::{Interval, compute_shares};

/// Overlap is resolved in batches of this many operations.
const BATCH_SIZE: usize = 1 << 15;
/// The record holds this many spans, for the union over a run's processes.
const RECORDED_SPAN_COUNT: usize = 1024;

/// A launch's grid, block and bytes of dynamic shared memory; in OpenCL, its global and local size.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LaunchShape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared: u32,
}

impl fmt::Display for LaunchShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let LaunchShape {
            grid: [x, y, z],
            block: [a, b, c],
            shared,
        } = self;
        write!(f, "{x}x{y}x{z},{a}x{b}x{c},{shared}")
    }
}

/// An operation that occupies the device.
pub(crate) enum Operation {
    Launch {
        shape: LaunchShape,
    },
    /// A copy, named by its direction, a memset, or a graph that is timed as a whole.
    Transfer {
        bytes: u64,
    },
}

pub(crate) const HOST_TO_DEVICE: &[u8] = b"host_to_device";
pub(crate) const DEVICE_TO_HOST: &[u8] = b"device_to_host";
pub(crate) const DEVICE_TO_DEVICE: &[u8] = b"device_to_device";
pub(crate) const PEER_TO_PEER: &[u8] = b"peer_to_peer";
pub(crate) const MEMSET: &[u8] = b"memset";

#[derive(Default)]
pub(crate) struct ProcessTotals {
    kernel_indices: BTreeMap<Vec<u8>, usize>,
    kernels: Vec<KernelTotals>,
    /// By direction and the bit length of the size.
    transfers: BTreeMap<(Vec<u8>, u32), TransferTotal>,
    batch: Vec<Interval>,
    busy_time: BusyTime,
    /// The CUDA ordinals of the devices that ran an operation.
    pub device_ordinals: BTreeSet<u32>,
    pub device_uuids: Vec<String>,
    /// The number of launch calls that returned an error, by symbol and error code.
    pub rejected_launches: BTreeMap<(String, i32), u64>,
    /// True if the driver compiled PTX, or loaded the result from its cache.
    pub used_jit: bool,
    /// Present if the program instantiated a graph for launch from the device.
    pub are_device_graphs_traced: Option<bool>,
    /// Collects every launch while a replay is timing launches.
    pub timeline: Option<Vec<TimedLaunch>>,
    pub dropped_count: usize,
    pub fault: Option<String>,
    pub error: Option<String>,
}

/// Ordered by `start`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TimedLaunch {
    pub start: u64,
    pub nanoseconds: u64,
}

#[derive(Default)]
struct TransferTotal {
    total: DurationTotal,
    bytes: u64,
}

impl ProcessTotals {
    /// `name` is a kernel's symbol or a transfer's direction. `time` is `None` if the operation was
    /// not seen to end.
    pub(crate) fn add_operation(
        &mut self,
        name: &[u8],
        operation: &Operation,
        time: Option<Range<u64>>,
    ) {
        let nanoseconds = time.as_ref().map(|time| time.end - time.start);
        let kernel_index = match *operation {
            Operation::Launch { shape } => {
                let index = self.get_kernel_index(name);
                self.kernels[index].add_launch(shape, nanoseconds);
                if let (Some(timeline), Some(time)) = (&mut self.timeline, &time) {
                    timeline.push(TimedLaunch {
                        start: time.start,
                        nanoseconds: time.end - time.start,
                    });
                }
                Some(index)
            }
            Operation::Transfer { bytes } => {
                let transfer = self
                    .transfers
                    .entry((name.to_vec(), bytes.bit_width()))
                    .or_default();
                transfer.total.add_duration(nanoseconds.unwrap_or(0));
                transfer.bytes += bytes;
                None
            }
        };
        self.batch.extend(time.map(|Range { start, end }| Interval {
            start,
            end,
            kernel_index,
        }));
        if self.batch.len() >= BATCH_SIZE {
            self.resolve_batch();
        }
    }

    fn get_kernel_index(&mut self, symbol: &[u8]) -> usize {
        if let Some(&index) = self.kernel_indices.get(symbol) {
            return index;
        }
        self.kernel_indices
            .insert(symbol.to_vec(), self.kernels.len());
        self.kernels.push(KernelTotals::default());
        self.kernels.len() - 1
    }

    fn resolve_batch(&mut self) {
        for (interval, share) in self.batch.iter().zip(compute_shares(&self.batch)) {
            if let Some(index) = interval.kernel_index {
                self.kernels[index].share_nanoseconds += share;
            }
        }
        self.busy_time.add_spans(
            self.batch
                .drain(..)
                .map(|interval| Span::from_interval(interval.start, interval.end)),
        );
    }

    pub(crate) fn format_record(&mut self) -> String {
        self.resolve_batch();
        self.busy_time.coalesce(RECORDED_SPAN_COUNT);
        let mut record = String::new();
        self.write_lines(&mut record)
            .expect("writing to a String cannot fail");
        record
    }

    fn write_lines(&self, record: &mut String) -> fmt::Result {
        for (symbol, &index) in &self.kernel_indices {
            self.kernels[index].write_lines(&String::from_utf8_lossy(symbol), record)?;
        }
        for (
            (direction, _),
            TransferTotal {
                total: DurationTotal { count, nanoseconds },
                bytes,
            },
        ) in &self.transfers
        {
            writeln!(
                record,
                "transfer\t{}\t{count}\t{bytes}\t{nanoseconds}",
                String::from_utf8_lossy(direction)
            )?;
        }
        for Span { start, end, busy } in self.busy_time.get_spans() {
            writeln!(record, "busy\t{start}\t{end}\t{busy}")?;
        }
        for uuid in &self.device_uuids {
            writeln!(record, "device\t{uuid}")?;
        }
        for ((symbol, error), count) in &self.rejected_launches {
            writeln!(record, "rejected\t{symbol}\t{error}\t{count}")?;
        }
        if self.used_jit {
            writeln!(record, "jit")?;
        }
        if let Some(is_traced) = self.are_device_graphs_traced {
            writeln!(
                record,
                "device-graphs\t{}",
                if is_traced { "traced" } else { "untraced" }
            )?;
        }
        if self.dropped_count > 0 {
            writeln!(record, "lost\t{}", self.dropped_count)?;
        }
        for (name, text) in [("fault", &self.fault), ("error", &self.error)] {
            if let Some(text) = text {
                writeln!(record, "{name}\t{}", text.replace(['\t', '\n'], " "))?;
            }
        }
        writeln!(record, "end")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn record_holds_sums_shares_and_the_union() {
        let mut totals = ProcessTotals::default();
        let launch = Operation::Launch {
            shape: LaunchShape {
                grid: [2, 1, 1],
                block: [32, 1, 1],
                shared: 0,
            },
        };
        for time in [Some(100..110), Some(100..110), None] {
            totals.add_operation(b"step", &launch, time);
        }
        totals.add_operation(
            DEVICE_TO_HOST,
            &Operation::Transfer { bytes: 4 },
            Some(150..155),
        );
        let expected = "kernel\tstep\t2x1x1,32x1x1,0\t2\t20\nbucket\tstep\t2\t20\t2\t10\n\
             share\tstep\t10\nuntimed\tstep\t1\ntransfer\tdevice_to_host\t1\t4\t5\n\
             busy\t100\t110\t10\nbusy\t150\t155\t5\nend\n";
        assert_eq!(totals.format_record(), expected);
    }
}
