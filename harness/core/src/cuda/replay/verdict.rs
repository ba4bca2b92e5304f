//! Decides a kernel's verdict from a replay and the whole runs so far.
//!
//! Launches in one process are not independent, so a replay counts as one measurement of each
//! build, however low its variance is. The residuals between the replay and the whole runs, over
//! all builds, estimate the error of both.

use itertools::Itertools;
use statrs::statistics::Statistics;

use crate::model::{Estimate, Verdict};
use crate::stats::{LogInterval, get_student_quantile};

/// The replayed ratio is tested in at most this many rounds, with more whole runs in each.
pub const MAX_REPLAY_ROUNDS: usize = 4;
/// Whole runs that agree with a replay are tested after each of this many rounds. By then ordinary
/// sampling has enough pairs.
const MAX_WHOLE_RUN_ROUNDS: usize = 10;
/// The probability that replay causes a false positive in a run.
const FALSE_POSITIVE_RATE: f64 = 0.004;
/// Intervals have 95% confidence.
const INTERVAL_ERROR_RATE: f64 = 0.05;
/// Two log ratios agree if they differ by at most this, or by twice the threshold if that is
/// larger.
const AGREEMENT_TOLERANCE: f64 = 0.02;
/// The lower bound of an estimated standard deviation. Smaller estimates are sampling error.
const MIN_DEVIATION: f64 = 0.0003;

/// One build's time for all launches of a kernel.
pub(super) struct BuildTiming {
    pub replayed_seconds: f64,
    pub whole_run_seconds: Vec<f64>,
}

impl BuildTiming {
    fn iter_residuals(&self) -> impl Iterator<Item = f64> + Clone {
        self.whole_run_seconds
            .iter()
            .map(|seconds| (seconds / self.replayed_seconds).ln())
    }
}

/// The parameters of a verdict from a replay.
#[derive(Debug, Clone, Copy)]
pub struct ReplayRule {
    pub threshold: f64,
    /// The number of comparisons in the run, for the Bonferroni correction.
    pub comparison_count: usize,
    /// The number of sampling rounds since the builds' first runs.
    pub round_count: usize,
}

/// `builds` includes the two sides. Returns `None` if ordinary sampling must decide.
pub(super) fn decide_verdict(
    [old, new]: [&BuildTiming; 2],
    builds: &[&BuildTiming],
    rule: ReplayRule,
) -> Option<(Verdict, Estimate)> {
    if rule.round_count > MAX_WHOLE_RUN_ROUNDS {
        return None;
    }
    let residuals = builds
        .iter()
        .flat_map(|timing| timing.iter_residuals())
        .collect_vec();
    let differences = old
        .iter_residuals()
        .cartesian_product(new.iter_residuals())
        .map(|(old, new)| new - old)
        .collect_vec();
    let limit = rule.threshold.ln_1p();
    let ratios_agree = !differences.is_empty()
        && differences
            .iter()
            .all(|difference| difference.abs() <= AGREEMENT_TOLERANCE.max(2.0 * limit));
    if !ratios_agree || !residuals.iter().all(|residual| residual.is_finite()) {
        return None;
    }
    let replayed_log_ratio = (new.replayed_seconds / old.replayed_seconds).ln();
    let whole_run_log_ratio = replayed_log_ratio + differences.mean();
    let decide_from_whole_runs = || {
        let radius = compute_whole_run_radius([old, new], builds)?;
        (whole_run_log_ratio.abs() + radius < limit).then(|| {
            (
                Verdict::Unchanged,
                LogInterval::from_radius(whole_run_log_ratio, radius).to_estimate(1.0),
            )
        })
    };
    if rule.round_count >= MAX_REPLAY_ROUNDS {
        return decide_from_whole_runs();
    }
    // The mean of two ratios has half the standard deviation of their difference, which is a
    // difference of two residuals.
    let standard_error = residuals.as_slice().std_dev().max(MIN_DEVIATION) / 2f64.sqrt();
    let log_ratio = replayed_log_ratio.midpoint(whole_run_log_ratio);
    let degrees_of_freedom = residuals.len() as f64 - 1.0;
    let compute_radius = |error_rate: f64| {
        standard_error
            * get_student_quantile(degrees_of_freedom, error_rate / MAX_REPLAY_ROUNDS as f64)
    };
    let interval_radius = compute_radius(INTERVAL_ERROR_RATE);
    let significance_radius =
        compute_radius(FALSE_POSITIVE_RATE / rule.comparison_count.max(1) as f64);
    let low = replayed_log_ratio.min(whole_run_log_ratio);
    let high = replayed_log_ratio.max(whole_run_log_ratio);
    let verdict = if low > limit && log_ratio > significance_radius {
        Verdict::Regressed
    } else if -high > limit && -log_ratio > significance_radius {
        Verdict::Improved
    } else if high.max(log_ratio + interval_radius) < limit
        && low.min(log_ratio - interval_radius) > -limit
    {
        Verdict::Unchanged
    } else {
        return decide_from_whole_runs();
    };
    let interval = LogInterval::from_radius(log_ratio, interval_radius);
    Some((verdict, interval.to_estimate(1.0)))
}

/// The radius of the 95% interval of the whole runs' log ratio. The deviation is pooled over all
/// `builds`, or over `sides` if that is larger.
fn compute_whole_run_radius(sides: [&BuildTiming; 2], builds: &[&BuildTiming]) -> Option<f64> {
    if sides.iter().any(|side| side.whole_run_seconds.len() < 2) {
        return None;
    }
    let overall = PooledDeviation::from_timings(builds);
    let deviation = overall
        .deviation
        .max(PooledDeviation::from_timings(&sides).deviation)
        .max(MIN_DEVIATION);
    let inverse_run_count_sum: f64 = sides
        .iter()
        .map(|side| 1.0 / side.whole_run_seconds.len() as f64)
        .sum();
    let error_rate = INTERVAL_ERROR_RATE / MAX_WHOLE_RUN_ROUNDS as f64;
    let quantile = get_student_quantile(overall.degrees_of_freedom, error_rate);
    Some(deviation * inverse_run_count_sum.sqrt() * quantile)
}

/// The standard deviation of the residuals within a build, pooled over several builds.
struct PooledDeviation {
    deviation: f64,
    degrees_of_freedom: f64,
}

impl PooledDeviation {
    fn from_timings(timings: &[&BuildTiming]) -> PooledDeviation {
        let mut sum_of_squares = 0.0;
        let mut degrees_of_freedom = 0.0;
        for timing in timings {
            if timing.whole_run_seconds.len() > 1 {
                let weight = timing.whole_run_seconds.len() as f64 - 1.0;
                sum_of_squares += weight * timing.iter_residuals().variance();
                degrees_of_freedom += weight;
            }
        }
        PooledDeviation {
            deviation: (sum_of_squares / degrees_of_freedom).sqrt(),
            degrees_of_freedom,
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    const TRIAL_COUNT: usize = 2000;

    struct Simulation {
        /// Of the second build to all others.
        true_ratio: f64,
        /// The relative standard deviation of a replay, and of a whole run.
        noise: [f64; 2],
        build_count: usize,
        comparison_count: usize,
    }

    /// A trial's first verdict on the second build.
    struct TrialResult {
        verdict: Verdict,
        estimate: Estimate,
        /// The number of whole runs of each build that it needed.
        run_count: usize,
    }

    impl TrialResult {
        fn covers_ratio(&self, ratio: f64) -> bool {
            let [low, high] = self.estimate.interval;
            (low..high).contains(&ratio)
        }
    }

    impl Simulation {
        fn count_trials(&self, predicate: impl Fn(&TrialResult) -> bool) -> usize {
            let mut random = StdRng::seed_from_u64(1);
            (0..TRIAL_COUNT)
                .filter_map(|_| self.run_trial(&mut random))
                .filter(predicate)
                .count()
        }

        fn run_trial(&self, random: &mut StdRng) -> Option<TrialResult> {
            let [replay_noise, run_noise] = self.noise;
            let mut draw_seconds = |build: usize, noise: f64| {
                let normal = (0..12).map(|_| random.random::<f64>()).sum::<f64>() - 6.0;
                let mean = if build == 1 { self.true_ratio } else { 1.0 };
                mean * (1.0 + noise * normal)
            };
            let mut builds = (0..self.build_count)
                .map(|build| BuildTiming {
                    replayed_seconds: draw_seconds(build, replay_noise),
                    whole_run_seconds: Vec::new(),
                })
                .collect_vec();
            for round_count in 0..=MAX_WHOLE_RUN_ROUNDS {
                for (build, timing) in builds.iter_mut().enumerate() {
                    timing
                        .whole_run_seconds
                        .push(draw_seconds(build, run_noise));
                }
                let rule = ReplayRule {
                    threshold: 0.01,
                    comparison_count: self.comparison_count,
                    round_count,
                };
                let timings = builds.iter().collect_vec();
                if let Some((verdict, estimate)) =
                    decide_verdict([timings[0], timings[1]], &timings, rule)
                {
                    return Some(TrialResult {
                        verdict,
                        estimate,
                        run_count: round_count + 1,
                    });
                }
            }
            None
        }
    }

    #[test]
    fn false_positive_rate_is_at_most_one_percent() {
        for noise in [
            [0.001, 0.001],
            [0.005, 0.005],
            [0.01, 0.01],
            [0.03, 0.03],
            [0.01, 0.001],
            [0.001, 0.01],
        ] {
            for (build_count, comparison_count) in [(2, 1), (6, 1), (6, 20)] {
                let simulation = Simulation {
                    true_ratio: 1.0,
                    noise,
                    build_count,
                    comparison_count,
                };
                let count = simulation.count_trials(|trial| trial.verdict.is_changed());
                assert!(
                    100 * count * comparison_count <= TRIAL_COUNT,
                    "{count} at {noise:?}, {build_count} builds, {comparison_count} comparisons"
                );
            }
        }
    }

    #[test]
    fn low_noise_needs_one_whole_run_and_interval_covers_true_ratio() {
        for (true_ratio, expected) in [
            (1.0, Verdict::Unchanged),
            (1.05, Verdict::Regressed),
            (0.8, Verdict::Improved),
        ] {
            let simulation = Simulation {
                true_ratio,
                noise: [0.0005; 2],
                build_count: 6,
                comparison_count: 100,
            };
            let count = simulation.count_trials(|trial| {
                trial.verdict == expected && trial.run_count == 1 && trial.covers_ratio(true_ratio)
            });
            assert!(100 * count > 95 * TRIAL_COUNT, "{count} at {true_ratio}");
        }
    }

    #[test]
    fn noisy_slowdown_is_never_unchanged() {
        for build_count in [2, 6] {
            let simulation = Simulation {
                true_ratio: 1.05,
                noise: [0.02; 2],
                build_count,
                comparison_count: 1,
            };
            assert_eq!(
                simulation.count_trials(|trial| trial.verdict.is_unchanged()),
                0
            );
        }
    }

    #[test]
    fn whole_runs_decide_within_six_rounds_if_replay_is_noisy() {
        let simulation = Simulation {
            true_ratio: 1.003,
            noise: [0.005, 0.002],
            build_count: 6,
            comparison_count: 100,
        };
        let count = simulation.count_trials(|trial| {
            trial.verdict.is_unchanged() && trial.run_count <= 6 && trial.covers_ratio(1.003)
        });
        assert!(100 * count > 90 * TRIAL_COUNT, "{count}");
    }

    #[test]
    fn change_just_above_threshold_is_rarely_unchanged() {
        for noise in [[0.005, 0.002], [0.002, 0.002], [0.002, 0.005]] {
            for build_count in [2, 6] {
                let simulation = Simulation {
                    true_ratio: 1.0101,
                    noise,
                    build_count,
                    comparison_count: 1,
                };
                let count = simulation.count_trials(|trial| trial.verdict.is_unchanged());
                assert!(
                    40 * count <= TRIAL_COUNT,
                    "{count} at {noise:?}, {build_count} builds"
                );
            }
        }
    }

    #[test]
    fn replay_contradicted_by_whole_run_gives_no_verdict() {
        let get_verdict = |replayed_seconds, whole_run_seconds: &[f64]| {
            let baseline = BuildTiming {
                replayed_seconds: 1.0,
                whole_run_seconds: vec![1.0; 4],
            };
            let candidate = BuildTiming {
                replayed_seconds,
                whole_run_seconds: whole_run_seconds.into(),
            };
            let sides = [&baseline, &candidate];
            let rule = ReplayRule {
                threshold: 0.01,
                comparison_count: 1,
                round_count: 0,
            };
            decide_verdict(sides, &sides, rule).map(|(verdict, _)| verdict)
        };
        assert_eq!(get_verdict(1.3, &[1.3, 1.3]), Some(Verdict::Regressed));
        assert_eq!(get_verdict(1.0, &[1.3]), None);
        assert_eq!(get_verdict(2.0, &[1.3]), None);
        assert_eq!(get_verdict(1.0, &[1.0, 1.3]), None);
        assert_eq!(get_verdict(f64::NAN, &[1.3]), None);
        assert_eq!(get_verdict(1.3, &[]), None);
    }
}
