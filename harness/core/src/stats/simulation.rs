//! Injects slowdowns into recorded or synthetic noise, and samples them as a run does.
//!
//! The tests and the `verdicts` example both include this file.

use rand::prelude::*;

use super::{
    DecisionRule, MetricDirection, TestOutcome, Verdict, get_min_unchanged_pairs, is_steady,
    test_paired,
};

type Pair = [f64; 2];

/// The default budget of a comparison, and the number of pairs that it gets regardless of the
/// budget.
const BUDGET_SECONDS: f64 = 60.0;
const MIN_PAIRS: usize = 12;

pub(crate) fn sample_normal(rng: &mut SmallRng) -> f64 {
    (-2.0 * (1.0 - rng.random::<f64>()).ln()).sqrt()
        * (std::f64::consts::TAU * rng.random::<f64>()).cos()
}

/// A model of the times of consecutive runs.
#[derive(Clone, Copy)]
pub(crate) enum Noise<'a> {
    /// Recorded times in seconds, replayed in order from a random offset.
    Trace(&'a [f64]),
    /// Log-normal, with this standard deviation.
    Normal(f64),
    /// Steady, but a run takes 1.5 times as long with this probability.
    Bimodal(f64),
    /// Steady, but every second run takes 1.1 times as long.
    Alternating,
    /// 2% noise, with a slow warm-up, a drifting level, bursts at half speed and outliers up to
    /// 10x.
    Rough,
}

/// The noise state of one comparison.
struct SimulatedMachine<'a> {
    noise: Noise<'a>,
    start: usize,
    run_count: usize,
    level: f64,
    in_burst: bool,
}

impl SimulatedMachine<'_> {
    fn sample_time(&mut self, rng: &mut SmallRng) -> f64 {
        self.run_count += 1;
        let jitter = sample_normal(rng);
        let factor = match self.noise {
            Noise::Trace(times) => return times[(self.start + self.run_count) % times.len()],
            Noise::Normal(deviation) => (deviation * jitter).exp(),
            Noise::Bimodal(probability) => {
                (0.001 * jitter).exp()
                    * if rng.random_bool(probability) {
                        1.5
                    } else {
                        1.0
                    }
            }
            Noise::Alternating => {
                (0.001 * jitter).exp() * (1.0 + 0.1 * (self.run_count % 2) as f64)
            }
            Noise::Rough => {
                self.level = 0.99 * self.level + 0.01 * sample_normal(rng);
                self.in_burst ^= rng.random_bool(if self.in_burst { 0.1 } else { 0.02 });
                let outlier = if rng.random_bool(0.01) {
                    rng.random_range(1.5..10.0)
                } else {
                    1.0
                };
                let warm_up = 1.0 + 0.7f64.powf(self.run_count as f64);
                (0.02 * jitter + self.level).exp()
                    * warm_up
                    * outlier
                    * if self.in_burst { 2.0 } else { 1.0 }
            }
        };
        0.015 * factor
    }
}

/// The candidate takes `factor` times as long in `share` of its runs.
#[derive(Clone, Copy)]
pub(crate) struct Slowdown {
    pub factor: f64,
    pub share: f64,
}

pub(crate) fn create_slowdown(factor: f64) -> Slowdown {
    Slowdown { factor, share: 1.0 }
}

/// Simulates `comparison_count` comparisons, of which the first has the slowdown `injected`.
/// Returns the final outcome and pair count of each.
///
/// Only the first `followed_count` are sampled until they end, since the others take long and may
/// not matter.
pub(crate) fn simulate_run(
    noise: Noise,
    injected: Slowdown,
    comparison_count: usize,
    followed_count: usize,
    seed: u64,
) -> Vec<(TestOutcome, usize)> {
    let rng = &mut SmallRng::seed_from_u64(seed);
    let create_machine = |_| SimulatedMachine {
        noise,
        start: rng.random_range(0..1 << 20),
        run_count: 0,
        level: 0.0,
        in_burst: false,
    };
    let mut machines: Vec<SimulatedMachine> = (0..comparison_count).map(create_machine).collect();
    let mut rule = DecisionRule::new(0.02, MetricDirection::Lower, comparison_count);
    let mut samples: Vec<Vec<Pair>> = vec![Vec::new(); comparison_count];
    let mut run_seconds = vec![0.0; comparison_count];
    let mut outcomes: Vec<Option<(TestOutcome, usize)>> = vec![None; followed_count];
    let mut is_swapped = vec![false; comparison_count];
    let mut next_test_round = 1;
    for round in 1.. {
        for index in 0..if round <= MIN_PAIRS {
            comparison_count
        } else {
            followed_count
        } {
            if outcomes.get(index).is_some_and(Option::is_some) {
                continue;
            }
            is_swapped[index] = if round == 2 {
                !is_swapped[index]
            } else {
                rng.random()
            };
            let mut pair = [
                machines[index].sample_time(rng),
                machines[index].sample_time(rng),
            ];
            pair.rotate_left(usize::from(is_swapped[index]));
            if index == 0 && rng.random_bool(injected.share) {
                pair[1] *= injected.factor;
            }
            run_seconds[index] += pair[0] + pair[1];
            samples[index].push(pair);
        }
        if round < next_test_round {
            continue;
        }
        next_test_round = round + 1 + round / 20;
        if round <= MIN_PAIRS {
            rule.unsteady_count = samples
                .iter()
                .filter(|pairs| !is_steady(pairs, rule.threshold))
                .count();
        }
        for (index, slot) in outcomes
            .iter_mut()
            .enumerate()
            .filter(|(_, slot)| slot.is_none())
        {
            rule.min_unchanged_pairs = get_min_unchanged_pairs(run_seconds[index] / round as f64);
            let outcome = test_paired(&samples[index], &rule);
            let is_over_budget =
                run_seconds[index] * next_test_round as f64 / round as f64 >= BUDGET_SECONDS;
            if outcome.verdict != Verdict::Inconclusive || (is_over_budget && round >= MIN_PAIRS) {
                *slot = Some((outcome, round));
            }
        }
        if outcomes.iter().all(Option::is_some) {
            break;
        }
    }
    outcomes.into_iter().flatten().collect()
}
