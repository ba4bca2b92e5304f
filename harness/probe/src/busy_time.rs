//! The union of time intervals, in bounded memory.

/// With more spans than this, old ones are coalesced.
const MAX_SPAN_COUNT: usize = 1 << 15;

/// A range of nanoseconds. `busy` is less than its length only if it was coalesced from several
/// intervals.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub start: u64,
    pub end: u64,
    pub busy: u64,
}

impl Span {
    pub fn from_interval(start: u64, end: u64) -> Span {
        Span {
            start,
            end,
            busy: end.saturating_sub(start),
        }
    }

    fn get_density(self) -> f64 {
        self.busy as f64 / self.end.saturating_sub(self.start).max(1) as f64
    }

    /// `later` must not start before `self`. Busy time is taken to be uniform within a coalesced
    /// span.
    fn merge(self, later: Span) -> Span {
        let overlap = self.end.min(later.end).saturating_sub(later.start);
        let counted_twice =
            (overlap as f64 * self.get_density() * later.get_density()).round() as u64;
        let busy = (self.busy + later.busy).saturating_sub(counted_twice);
        Span {
            start: self.start,
            end: self.end.max(later.end),
            busy,
        }
    }
}

/// Sorted, disjoint spans. The total is exact unless an interval arrives late and falls into a
/// coalesced span. The shortest gaps are coalesced first, so a late interval in a long gap is still
/// counted exactly.
#[derive(Debug, Default)]
pub struct BusyTime {
    spans: Vec<Span>,
}

impl BusyTime {
    pub fn add_spans(&mut self, spans: impl IntoIterator<Item = Span>) {
        self.spans.extend(spans);
        self.spans.sort_unstable();
        merge_neighbours(&mut self.spans, |earlier, later| later.start <= earlier.end);
        if self.spans.len() > MAX_SPAN_COUNT {
            // Late intervals mostly fall among the newest spans.
            let newest = self.spans.split_off(self.spans.len() - MAX_SPAN_COUNT / 2);
            self.coalesce(MAX_SPAN_COUNT / 4);
            self.spans.extend(newest);
        }
    }

    /// Merges spans across the shortest gaps until at most `span_count` remain.
    pub fn coalesce(&mut self, span_count: usize) {
        let Some(index) = self.spans.len().checked_sub(span_count + 1) else {
            return;
        };
        let mut gaps: Vec<u64> = self
            .spans
            .windows(2)
            .map(|pair| pair[1].start - pair[0].end)
            .collect();
        let longest_gap = *gaps.select_nth_unstable(index).1;
        merge_neighbours(&mut self.spans, |earlier, later| {
            later.start - earlier.end <= longest_gap
        });
    }

    pub fn get_spans(&self) -> &[Span] {
        &self.spans
    }

    pub fn get_busy_nanoseconds(&self) -> u64 {
        self.spans.iter().map(|span| span.busy).sum()
    }
}

fn merge_neighbours(spans: &mut Vec<Span>, should_merge: impl Fn(&Span, &Span) -> bool) {
    spans.dedup_by(|later, earlier| {
        let is_merged = should_merge(earlier, later);
        if is_merged {
            *earlier = earlier.merge(*later);
        }
        is_merged
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn union_matches_a_bitmap_for_any_arrival_order() {
        let mut state = 1u64;
        let mut get_random = |limit: u64| {
            state = state
                .wrapping_mul(6364136223846793005)
                .wrapping_add(1442695040888963407);
            (state >> 33) % limit
        };
        for _ in 0..200 {
            let mut busy_time = BusyTime::default();
            let mut bitmap = [false; 600];
            for _ in 0..30 {
                let start = get_random(500);
                let end = start + get_random(40);
                bitmap[start as usize..end as usize].fill(true);
                busy_time.add_spans([Span::from_interval(start, end)]);
            }
            assert_eq!(
                busy_time.get_busy_nanoseconds(),
                bitmap.iter().filter(|is_busy| **is_busy).count() as u64
            );
        }
    }

    #[test]
    fn million_intervals_are_bounded_and_a_late_one_is_exact() {
        let mut busy_time = BusyTime::default();
        for batch in 0..100 {
            let starts = (0..10_000).map(|index| batch * 1_000_000 + index * 10);
            busy_time.add_spans(starts.map(|start| Span::from_interval(start, start + 3)));
            assert!(busy_time.get_spans().len() <= MAX_SPAN_COUNT);
        }
        busy_time.add_spans([Span::from_interval(200_000, 700_000)]);
        assert_eq!(busy_time.get_busy_nanoseconds(), 3_000_000 + 500_000);
    }
}
