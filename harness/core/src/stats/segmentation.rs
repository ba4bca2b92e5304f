//! Change points: the steps in a series whose noise may be autocorrelated.
//!
//! Too many steps are proposed, and then removed one by one. The best of those models is selected
//! by a penalised likelihood, in which each model fits its own autocorrelation.

use serde::{Deserialize, Serialize};

use super::{log_ratio, median, sort_values};

/// A shorter run of points at another level is a spike.
const MIN_SEGMENT_LENGTH: usize = 3;
/// A spike is clamped to this many standard deviations from its neighbours.
const MAX_SPIKE_DEVIATIONS: f64 = 2.5;
/// A step is proposed if it reduces the sum of squares by this many variances.
const MIN_PROPOSAL_GAIN: f64 = 9.0;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct ChangePoint {
    /// The first point at the new level.
    pub index: usize,
    /// The medians of the segments on both sides.
    pub before: f64,
    pub after: f64,
}

impl ChangePoint {
    pub fn ratio(&self) -> f64 {
        log_ratio(self.before, self.after).exp()
    }
}

/// The steps in `series` that exceed `threshold`, a fraction. Values that are not finite are
/// skipped.
pub fn find_change_points(series: &[f64], threshold: f64) -> Vec<ChangePoint> {
    let (indices, values): (Vec<usize>, Vec<f64>) = series
        .iter()
        .copied()
        .enumerate()
        .filter(|(_, value)| value.is_finite())
        .unzip();
    if values.len() < 2 * MIN_SEGMENT_LENGTH {
        return Vec::new();
    }
    let mut boundaries = PrefixSums::new(&values).find_boundaries();
    loop {
        let levels: Vec<f64> = boundaries
            .windows(2)
            .map(|segment| median(&values[segment[0]..segment[1]]))
            .collect();
        let get_step_size = |step: &usize| log_ratio(levels[step - 1], levels[*step]).abs();
        match (1..levels.len()).min_by(|a, b| get_step_size(a).total_cmp(&get_step_size(b))) {
            Some(smallest) if get_step_size(&smallest) <= threshold.ln_1p() => {
                boundaries.remove(smallest)
            }
            _ => {
                let point = |index: usize| ChangePoint {
                    index: indices[boundaries[index]],
                    before: levels[index - 1],
                    after: levels[index],
                };
                return (1..levels.len()).map(point).collect();
            }
        };
    }
}

/// A step at `index` that lowers the sum of squares of `window` by `gain`.
struct Split {
    window: std::ops::Range<usize>,
    index: usize,
    gain: f64,
}

/// A series in units of its noise, with the prefix sums that fit any segment in constant time.
struct PrefixSums {
    values: Vec<f64>,
    sums: Vec<f64>,
    squares: Vec<f64>,
    /// The prefix sums of each value times its predecessor.
    products: Vec<f64>,
}

impl PrefixSums {
    fn new(series: &[f64]) -> PrefixSums {
        let positive = series.iter().all(|&value| value > 0.0);
        let raw: Vec<f64> = series
            .iter()
            .map(|&value| if positive { value.ln() } else { value })
            .collect();
        let differences = sort_values(
            raw.windows(2)
                .map(|window| (window[1] - window[0]).abs())
                .collect(),
        );
        // 70% of the differences of normal noise are below 1.466 standard deviations. A noise-free
        // series still needs a unit.
        let noise = (differences[(differences.len() - 1) * 7 / 10] / 1.466)
            .max(differences[differences.len() - 1] * 1e-4);
        let noise = noise.max(f64::MIN_POSITIVE);
        let despike = |index: usize| {
            let from = index
                .saturating_sub(MIN_SEGMENT_LENGTH - 1)
                .min(raw.len() - (2 * MIN_SEGMENT_LENGTH - 1));
            let mut neighbours: [f64; 2 * MIN_SEGMENT_LENGTH - 1] =
                std::array::from_fn(|offset| raw[from + offset]);
            neighbours.sort_unstable_by(f64::total_cmp);
            let level = neighbours[MIN_SEGMENT_LENGTH - 1];
            (level - raw[0]) / noise
                + ((raw[index] - level) / noise).clamp(-MAX_SPIKE_DEVIATIONS, MAX_SPIKE_DEVIATIONS)
        };
        let values: Vec<f64> = (0..raw.len()).map(despike).collect();
        let accumulate = |term: &dyn Fn(usize) -> f64| {
            let totals = (0..values.len()).scan(0.0, |total, index| {
                *total += term(index);
                Some(*total)
            });
            std::iter::once(0.0).chain(totals).collect()
        };
        PrefixSums {
            sums: accumulate(&|index| values[index]),
            squares: accumulate(&|index| values[index] * values[index]),
            products: accumulate(&|index| {
                if index == 0 {
                    0.0
                } else {
                    values[index] * values[index - 1]
                }
            }),
            values,
        }
    }

    /// The segment boundaries, from 0 to the length.
    fn find_boundaries(&self) -> Vec<usize> {
        let count = self.values.len();
        let mut boundaries = self.propose_boundaries();
        self.refine_boundaries(&mut boundaries, 0..count);
        let penalty = 2.0 * (count as f64).ln() + 12.0;
        let mut best = (f64::INFINITY, Vec::new());
        loop {
            let cost = self.compute_deviance(&boundaries) + penalty * boundaries.len() as f64;
            if cost < best.0 {
                best = (cost, boundaries.clone());
            }
            let get_gain = |index: &usize| {
                self.get_split_gain(
                    boundaries[index - 1],
                    boundaries[*index],
                    boundaries[index + 1],
                )
            };
            let Some(weakest) =
                (1..boundaries.len() - 1).min_by(|a, b| get_gain(a).total_cmp(&get_gain(b)))
            else {
                break;
            };
            boundaries.remove(weakest);
            // The neighbouring boundaries now have more points to be estimated from.
            self.refine_boundaries(&mut boundaries, weakest - 1..weakest + 1);
        }
        if best.1.is_empty() {
            boundaries
        } else {
            best.1
        }
    }

    /// Moves each boundary in `steps` to the best split between its neighbours.
    fn refine_boundaries(&self, boundaries: &mut [usize], steps: std::ops::Range<usize>) {
        for index in steps.start.max(1)..steps.end.min(boundaries.len() - 1) {
            boundaries[index] = self
                .find_best_split(boundaries[index - 1], boundaries[index + 1])
                .index;
        }
    }

    /// Seeded binary segmentation: the best split of each of many overlapping windows, strongest
    /// first.
    fn propose_boundaries(&self) -> Vec<usize> {
        let count = self.values.len();
        let widths = std::iter::successors(Some(count), |width| {
            Some(width / 2).filter(|&half| half >= 2 * MIN_SEGMENT_LENGTH)
        });
        let windows = widths.flat_map(|width| {
            (0..count - width)
                .step_by(width / 2)
                .chain([count - width])
                .map(move |from| (from, from + width))
        });
        let mut splits: Vec<_> = windows
            .map(|(from, to)| self.find_best_split(from, to))
            .collect();
        splits.retain(|split| split.gain > MIN_PROPOSAL_GAIN);
        splits.sort_by(|first, second| second.gain.total_cmp(&first.gain));
        let mut boundaries = vec![0, count];
        for split in splits {
            let next = boundaries.partition_point(|&boundary| boundary <= split.window.start);
            if boundaries[next] >= split.window.end {
                boundaries.insert(next, split.index);
            }
        }
        boundaries
    }

    fn get_mean(&self, from: usize, to: usize) -> f64 {
        (self.sums[to] - self.sums[from]) / (to - from) as f64
    }

    /// How much a step at `split` lowers the sum of squares.
    fn get_split_gain(&self, from: usize, split: usize, to: usize) -> f64 {
        (self.get_mean(from, split) - self.get_mean(split, to)).powi(2)
            * ((split - from) * (to - split)) as f64
            / (to - from) as f64
    }

    fn find_best_split(&self, from: usize, to: usize) -> Split {
        let mut best = Split {
            window: from..to,
            index: from + MIN_SEGMENT_LENGTH,
            gain: 0.0,
        };
        for index in from + MIN_SEGMENT_LENGTH..=to - MIN_SEGMENT_LENGTH {
            let gain = self.get_split_gain(from, index, to);
            if gain.total_cmp(&best.gain).is_ge() {
                best.index = index;
                best.gain = gain;
            }
        }
        best
    }

    /// Minus twice the log likelihood of these segments, with first-order autoregressive noise
    /// fitted to the residuals.
    fn compute_deviance(&self, boundaries: &[usize]) -> f64 {
        let mut squares = 0.0;
        let mut products = 0.0;
        let mut previous_residual = 0.0;
        for segment in boundaries.windows(2) {
            let from = segment[0];
            let to = segment[1];
            let mean = self.get_mean(from, to);
            let length = (to - from) as f64;
            let first = self.values[from] - mean;
            let last = self.values[to - 1] - mean;
            squares += self.squares[to] - self.squares[from] - length * mean * mean;
            products += self.products[to] - self.products[from + 1] - (length - 1.0) * mean * mean
                + mean * (first + last)
                + previous_residual * first;
            previous_residual = last;
        }
        let count = self.values.len() as f64;
        let first = self.values[0] - self.get_mean(0, boundaries[1]);
        let last = previous_residual;
        let lagged_squares = squares - last * last;
        let autocorrelation = if lagged_squares > 0.0 {
            (products / lagged_squares).clamp(0.0, 1.0)
        } else {
            0.0
        };
        let residual = squares - 2.0 * autocorrelation * products
            + autocorrelation * autocorrelation * (lagged_squares - first * first);
        // The floor bounds the gain of a model that fits a few points exactly.
        count * (residual / count).max(0.25).ln()
    }
}
