//! Small versions of the accuracy targets. The `verdicts` example measures them in full.

use proptest::prelude::*;
use rand::prelude::{SeedableRng, SmallRng};

use super::simulation::{Noise, Slowdown, create_slowdown, sample_normal, simulate_run};
use super::*;
use crate::model::Pair;

fn create_rule() -> DecisionRule {
    DecisionRule::new(0.02, MetricDirection::Lower, 1)
}

/// The outcome and pair count of the comparison with the slowdown, in each of `count` simulated
/// runs.
fn simulate_trials(
    noise: Noise,
    injected: Slowdown,
    comparison_count: usize,
    count: u64,
) -> Vec<(TestOutcome, usize)> {
    (0..count)
        .flat_map(|seed| simulate_run(noise, injected, comparison_count, 1, seed))
        .collect()
}

fn count_verdicts(trials: &[(TestOutcome, usize)], verdict: Verdict) -> usize {
    trials
        .iter()
        .filter(|(outcome, _)| outcome.verdict == verdict)
        .count()
}

#[test]
fn noise_alone_gives_no_false_positive() {
    for noise in [
        Noise::Normal(0.03),
        Noise::Bimodal(0.5),
        Noise::Alternating,
        Noise::Rough,
    ] {
        let trials = simulate_trials(noise, create_slowdown(1.0), 1, 60);
        assert!(
            count_verdicts(&trials, Verdict::Regressed)
                + count_verdicts(&trials, Verdict::Improved)
                <= 1
        );
    }
}

#[test]
fn five_percent_is_detected_and_covered_in_rough_and_recorded_noise() {
    let rows = include_str!("../../../../tests/data/noise/memory.csv")
        .lines()
        .skip(1);
    let trace: Vec<f64> = rows
        .map(|row| row.split(',').nth(1).unwrap().parse::<f64>().unwrap() / 1e3)
        .collect();
    for noise in [Noise::Rough, Noise::Trace(&trace)] {
        let trials = simulate_trials(noise, create_slowdown(1.05), 200, 40);
        assert_eq!(count_verdicts(&trials, Verdict::Regressed), 40);
        let intervals = trials
            .iter()
            .map(|(outcome, _)| outcome.estimate.unwrap().interval);
        assert!(
            intervals
                .filter(|[low, high]| (*low..=*high).contains(&1.05))
                .count()
                >= 38
        );
    }
}

#[test]
fn large_slowdowns_need_few_pairs() {
    let get_max_pairs = |noise, factor, comparison_count| {
        let trials = simulate_trials(noise, create_slowdown(factor), comparison_count, 20);
        assert_eq!(count_verdicts(&trials, Verdict::Regressed), 20);
        trials.iter().map(|(_, pairs)| *pairs).max().unwrap()
    };
    assert_eq!(get_max_pairs(Noise::Normal(0.0005), 1.03, 200), 5);
    assert_eq!(get_max_pairs(Noise::Normal(0.01), 1.2, 1), 5);
    assert!(get_max_pairs(Noise::Normal(0.12), 2.0, 1) <= 12);
    assert!(get_max_pairs(Noise::Normal(0.12), 2.0, 200) <= 20);
}

#[test]
fn intermittent_slowdown_is_detected_and_described() {
    let trials = simulate_trials(
        Noise::Normal(0.005),
        Slowdown {
            factor: 3.0,
            share: 0.2,
        },
        1,
        30,
    );
    assert_eq!(count_verdicts(&trials, Verdict::Regressed), 30);
    let described = trials
        .iter()
        .filter(|(outcome, _)| outcome.notes.concat().contains("x worse in"));
    assert!(described.count() >= 27);
}

#[test]
fn slow_tail_regresses_despite_faster_median() {
    let pairs: Vec<Pair> = (0..200)
        .map(|index| [1.0, if index % 4 == 3 { 4.0 } else { 0.9 }])
        .collect();
    let verdicts = (1..=200).map(|count| test_paired(&pairs[..count], &create_rule()).verdict);
    assert_eq!(
        verdicts
            .into_iter()
            .find(|&verdict| verdict != Verdict::Inconclusive),
        Some(Verdict::Regressed)
    );
}

#[test]
fn baseline_outlier_does_not_delay_unchanged() {
    let mut pairs = vec![[1.0, 1.001]; 16];
    pairs[0][0] = 5.0;
    assert_eq!(
        test_paired(&pairs, &create_rule()).verdict,
        Verdict::Unchanged
    );
    pairs[0] = [1.0, 5.0];
    assert_eq!(
        test_paired(&pairs, &create_rule()).verdict,
        Verdict::Inconclusive
    );
}

#[test]
fn exact_metrics_of_any_sign_get_a_verdict() {
    let verdict = |pair: Pair, better| {
        test_paired(
            &[pair; 12],
            &DecisionRule {
                better,
                ..create_rule()
            },
        )
        .verdict
    };
    for (pair, lower, higher) in [
        ([0.0, 0.0], Verdict::Unchanged, Verdict::Unchanged),
        ([100.0, 101.0], Verdict::Unchanged, Verdict::Unchanged),
        ([100.0, 103.0], Verdict::Regressed, Verdict::Improved),
        ([0.0, 7.0], Verdict::Regressed, Verdict::Improved),
        ([7.0, 0.0], Verdict::Improved, Verdict::Regressed),
        ([-10.0, -5.0], Verdict::Regressed, Verdict::Improved),
        ([3.0, -3.0], Verdict::Improved, Verdict::Regressed),
    ] {
        assert_eq!(
            [
                verdict(pair, MetricDirection::Lower),
                verdict(pair, MetricDirection::Higher)
            ],
            [lower, higher],
            "{pair:?}"
        );
    }
    let halved = test_paired(
        &[[8.0, 4.0]; 5],
        &DecisionRule {
            better: MetricDirection::Higher,
            ..create_rule()
        },
    );
    assert!((halved.estimate.unwrap().ratio - 0.5).abs() < 1e-12);
}

#[test]
fn pairs_needed_approximates_actual_pair_count() {
    let rng = &mut SmallRng::seed_from_u64(1);
    let errors = (0..15).map(|_| {
        let pairs: Vec<Pair> = (0..2000)
            .map(|_| [1.0, (0.06 * sample_normal(rng)).exp()])
            .collect();
        let settled = (30..2000)
            .step_by(10)
            .find(|&index| {
                test_paired(&pairs[..index], &create_rule())
                    .pairs_needed
                    .is_none()
            })
            .unwrap();
        (30 + test_paired(&pairs[..30], &create_rule())
            .pairs_needed
            .unwrap_or(0)) as f64
            / settled as f64
    });
    assert!((0.4..2.5).contains(&median(&errors.collect::<Vec<_>>())));
}

#[test]
fn unpaired_samples_need_repetition_and_a_clear_gap() {
    let verdict = |from: &[f64], to: &[f64]| {
        test_unpaired(
            UnpairedSamples::Values(from),
            UnpairedSamples::Values(to),
            &create_rule(),
        )
        .verdict
    };
    let old = [1.0, 1.004, 0.997, 1.002, 0.999];
    assert_eq!(
        verdict(&old, &old.map(|time| time * 1.1)),
        Verdict::Regressed
    );
    assert_eq!(
        verdict(&old, &old.map(|time| time * 0.9)),
        Verdict::Improved
    );
    assert_eq!(
        verdict(&old, &old.map(|time| time * 1.005)),
        Verdict::Unchanged
    );
    assert_eq!(
        verdict(&old, &[1.0, 1.004, 0.997, 3.0, 0.999]),
        Verdict::Inconclusive
    );
    assert_eq!(verdict(&[1.0], &[2.0]), Verdict::Inconclusive);
    let summary = |mean, deviation| UnpairedSamples::Summary {
        mean,
        deviation,
        count: 5000,
    };
    assert_eq!(
        test_unpaired(summary(1.0, 0.01), summary(1.1, 0.01), &create_rule()).verdict,
        Verdict::Regressed
    );
    assert_eq!(
        test_unpaired(summary(1.0, 0.2), summary(1.1, 0.2), &create_rule()).verdict,
        Verdict::Inconclusive
    );
}

/// 365 points with 1% noise of the given lag-1 `autocorrelation`.
fn generate_series(seed: u64, autocorrelation: f64, level: impl Fn(usize) -> f64) -> Vec<f64> {
    let rng = &mut SmallRng::seed_from_u64(seed);
    let mut noise = 0.0;
    let point = |index| {
        noise = autocorrelation * noise
            + (1.0 - autocorrelation * autocorrelation).sqrt() * sample_normal(rng);
        level(index) * (1.0 + 0.01 * noise)
    };
    (0..365).map(point).collect()
}

fn find_step_indices(series: &[f64]) -> Vec<usize> {
    find_change_points(series, 0.0)
        .iter()
        .map(|point| point.index)
        .collect()
}

#[test]
fn series_without_steps_have_no_change_points() {
    for autocorrelation in [0.0, 0.6, 0.9] {
        assert!(
            (0..100)
                .filter(
                    |&seed| !find_step_indices(&generate_series(seed, autocorrelation, |_| 1.0))
                        .is_empty()
                )
                .count()
                <= 1
        );
    }
    assert_eq!(
        find_step_indices(&generate_series(1, 0.0, |index| {
            if matches!(index, 90 | 200 | 201 | 364) {
                3.0
            } else {
                1.0
            }
        })),
        [0; 0]
    );
    assert_eq!(find_step_indices(&[5.0; 50]), [0; 0]);
}

#[test]
fn change_points_are_located() {
    let is_located = |&seed: &u64| {
        matches!(
            find_step_indices(&generate_series(seed, 0.0, |at| if at < 120 {
                1.0
            } else {
                1.03
            }))[..],
            [118..=122]
        )
    };
    assert!((0..100).filter(is_located).count() >= 97);
    let brief = generate_series(1, 0.0, |index| {
        if (100..104).contains(&index) || index >= 362 {
            1.3
        } else {
            1.0
        }
    });
    assert_eq!(find_step_indices(&brief), [100, 104, 362]);
    assert_eq!(
        find_step_indices(&[0.0, 0.0, 0.0, f64::NAN, 684.0, 684.0, 684.0]),
        [4]
    );
    assert_eq!(
        find_change_points(&[100.0, 100.0, 100.0, 101.0, 101.0, 101.0], 0.02),
        []
    );
}

fn any_value() -> impl Strategy<Value = f64> {
    prop_oneof![4 => 0.5..2.0, 1 => Just(0.0), 1 => Just(1.0), 1 => -2.0..0.0, 1 => prop::num::f64::ANY]
}

/// `has_samples` says whether the tested input had finite values for both sides.
fn assert_consistent(outcome: &TestOutcome, has_samples: bool) {
    if !has_samples {
        assert_eq!(*outcome, TestOutcome::without_samples());
        return;
    }
    let Estimate {
        ratio,
        interval: [low, high],
    } = outcome.estimate.expect("samples give an estimate");
    assert!(
        0.0 < low && low <= ratio && ratio <= high && high.is_finite(),
        "{outcome:?}"
    );
    match outcome.verdict {
        Verdict::Regressed => assert!(low > 1.0 && ratio > 1.02),
        Verdict::Improved => assert!(high < 1.0 && ratio < 1.0 / 1.02),
        Verdict::Unchanged => assert!(low >= 0.98 && high <= 1.02 + 1e-12),
        _ => {}
    }
}

proptest! {
    #![proptest_config(crate::create_proptest_config())]
    #[test]
    fn any_numbers_give_a_verdict_that_fits_its_interval(
        pairs in prop::collection::vec([any_value(), any_value()], 0..40)
    ) {
        let has_finite_pair = pairs
            .iter()
            .any(|pair| pair.iter().all(|value| value.is_finite()));
        assert_consistent(&test_paired(&pairs, &create_rule()), has_finite_pair);

        let sides = [0, 1].map(|side| pairs.iter().map(|pair| pair[side]).collect::<Vec<_>>());
        let has_values = sides
            .iter()
            .all(|side| side.iter().any(|value| value.is_finite()));
        let [baseline, candidate] = sides.each_ref().map(|side| UnpairedSamples::Values(side));
        assert_consistent(
            &test_unpaired(baseline, candidate, &create_rule()),
            has_values,
        );

        let change_points = find_change_points(&sides[0], 0.0);
        prop_assert!(change_points.iter().all(|point| point.index < pairs.len()));
    }

    #[test]
    fn outcome_is_independent_of_the_unit(seed: u64, factor in 0.9..1.1, pair_count in 1..60usize) {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let mut add_noise = |time: f64| time * (0.01 * sample_normal(rng)).exp();
        let pairs: Vec<Pair> = (0..pair_count)
            .map(|_| [add_noise(1.0), add_noise(factor)])
            .collect();
        let scaled: Vec<Pair> = pairs
            .iter()
            .map(|pair| pair.map(|time| time * 1024.0))
            .collect();
        let outcome = test_paired(&pairs, &create_rule());
        assert_consistent(&outcome, true);
        prop_assert_eq!(outcome, test_paired(&scaled, &create_rule()));
    }
}
