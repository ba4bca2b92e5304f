//! The sums over one kernel's launches, in memory that does not grow with their number.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::process_totals::LaunchShape;

/// Shapes beyond this count are summed under one entry.
const MAX_SHAPES: usize = 256;

#[derive(Default)]
pub(crate) struct KernelTotals {
    shapes: BTreeMap<Option<LaunchShape>, DurationTotal>,
    /// By half octave of the duration.
    buckets: BTreeMap<u32, DurationBucket>,
    launch_count: u64,
    untimed_count: u64,
    /// Its share of the busy time. See [`crate::overlap::compute_shares`].
    pub share_nanoseconds: f64,
}

#[derive(Default, Clone, Copy)]
pub(crate) struct DurationTotal {
    pub count: u64,
    pub nanoseconds: u64,
}

impl DurationTotal {
    pub(crate) fn add_duration(&mut self, nanoseconds: u64) {
        self.count += 1;
        self.nanoseconds += nanoseconds;
    }
}

/// Launches of similar duration, with one sample launch for a profiler to measure.
#[derive(Default)]
struct DurationBucket {
    total: DurationTotal,
    /// The 1-based launch index.
    sample_ordinal: u64,
    sample_nanoseconds: u64,
}

impl KernelTotals {
    /// `nanoseconds` is `None` for a launch without timestamps.
    pub(crate) fn add_launch(&mut self, shape: LaunchShape, nanoseconds: Option<u64>) {
        let Some(nanoseconds) = nanoseconds else {
            self.untimed_count += 1;
            return;
        };
        self.launch_count += 1;
        let has_capacity = self.shapes.len() < MAX_SHAPES || self.shapes.contains_key(&Some(shape));
        self.shapes
            .entry(has_capacity.then_some(shape))
            .or_default()
            .add_duration(nanoseconds);
        let bucket = self
            .buckets
            .entry(u128::from(nanoseconds.max(1)).pow(2).ilog2())
            .or_default();
        bucket.total.add_duration(nanoseconds);
        // The sample lies in the bucket's second half, past any warm-up, and kernels of one loop
        // get equal ordinals.
        if bucket.total.count.is_power_of_two() {
            bucket.sample_ordinal = self.launch_count;
            bucket.sample_nanoseconds = nanoseconds;
        }
    }

    pub(crate) fn write_lines(&self, symbol: &str, record: &mut String) -> std::fmt::Result {
        for (shape, DurationTotal { count, nanoseconds }) in &self.shapes {
            let shape = shape.map_or("other".into(), |shape| shape.to_string());
            writeln!(record, "kernel\t{symbol}\t{shape}\t{count}\t{nanoseconds}")?;
        }
        for DurationBucket {
            total,
            sample_ordinal,
            sample_nanoseconds,
        } in self.buckets.values()
        {
            let DurationTotal { count, nanoseconds } = total;
            writeln!(
                record,
                "bucket\t{symbol}\t{count}\t{nanoseconds}\t{sample_ordinal}\t{sample_nanoseconds}"
            )?;
        }
        if self.launch_count > 0 {
            writeln!(
                record,
                "share\t{symbol}\t{:.0}",
                self.share_nanoseconds.max(0.0)
            )?;
        }
        if self.untimed_count > 0 {
            writeln!(record, "untimed\t{symbol}\t{}", self.untimed_count)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shape_count_is_bounded_and_all_launches_count() {
        let mut totals = KernelTotals::default();
        for block_count in 0..100_000 {
            totals.add_launch(
                LaunchShape {
                    grid: [block_count, 1, 1],
                    block: [32, 1, 1],
                    shared: 0,
                },
                Some(3),
            );
        }
        assert_eq!(totals.shapes.len(), MAX_SHAPES + 1);
        assert_eq!(
            totals
                .shapes
                .values()
                .map(|total| total.nanoseconds)
                .sum::<u64>(),
            300_000
        );
    }
}
