//! Divides the time during which operations overlap among them.

/// A kernel launch, copy or memset, in nanoseconds.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Interval {
    pub start: u64,
    pub end: u64,
    /// `None` for a copy or memset.
    pub kernel_index: Option<usize>,
}

/// Each interval's share of the union, in nanoseconds: an instant in which N intervals are active
/// gives each 1/N.
pub(crate) fn compute_shares(intervals: &[Interval]) -> Vec<f64> {
    let mut events = Vec::with_capacity(2 * intervals.len());
    for (index, interval) in intervals.iter().enumerate() {
        events.extend([
            (interval.start, false, index as u32),
            (interval.end, true, index as u32),
        ]);
    }
    events.sort_unstable();
    let mut shares = vec![0.0; intervals.len()];
    // The integral of 1/N over time. A share is its increase from the interval's start to its end.
    let mut integral = 0.0;
    let mut active_count = 0u32;
    let mut previous_time = 0;
    for (time, is_end, index) in events {
        if active_count > 0 {
            integral += (time - previous_time) as f64 / f64::from(active_count);
        }
        previous_time = time;
        if is_end {
            shares[index as usize] += integral;
            active_count -= 1;
        } else {
            shares[index as usize] -= integral;
            active_count += 1;
        }
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_add_up_to_the_union() {
        let bounds = [(0, 100), (40, 60), (40, 60), (200, 230), (230, 230)];
        let shares = compute_shares(&bounds.map(|(start, end)| Interval {
            start,
            end,
            kernel_index: None,
        }));
        assert_eq!(
            shares
                .iter()
                .map(|share| share.round() as u64)
                .collect::<Vec<_>>(),
            [87, 7, 7, 30, 0]
        );
    }
}
