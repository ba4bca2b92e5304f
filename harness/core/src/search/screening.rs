//! Estimates which fraction of a slowdown each of many candidates has, from a few batches of
//! samples.

use std::ops::Range;

use itertools::Itertools;

use crate::model::{Comparison, MetricDirection, Pair, Verdict};
use crate::stats;

const MAX_BATCHES: usize = 3;
const MAX_PAIRS_PER_BATCH: usize = 24;
/// A candidate with such an effect fraction is sampled again.
const AMBIGUOUS_FRACTIONS: Range<f64> = 0.15..0.75;

/// The slowdown ratios of candidates, each relative to the good endpoint.
#[derive(Debug, Clone)]
pub struct Screening {
    /// The bad endpoint's ratio in its full comparison.
    expected_ratio: f64,
    /// The bad endpoint's ratio in the batches, if they reproduce the slowdown; else
    /// `expected_ratio`.
    endpoint_ratio: f64,
    pair_count: usize,
    ratios: Vec<Option<f64>>,
    control_pairs: Vec<Pair>,
    candidate_pairs: Vec<Vec<Pair>>,
    pending_indices: Vec<usize>,
    batch_count: usize,
}

impl Screening {
    /// `endpoints` is the full comparison of the good endpoint with the bad one.
    pub fn new(endpoints: &Comparison, candidate_count: usize) -> Screening {
        Screening {
            expected_ratio: endpoints.slowdown_ratio(),
            endpoint_ratio: endpoints.slowdown_ratio(),
            pair_count: choose_pair_count(endpoints),
            ratios: vec![None; candidate_count],
            control_pairs: Vec::new(),
            candidate_pairs: vec![Vec::new(); candidate_count],
            pending_indices: Vec::new(),
            batch_count: 0,
        }
    }

    /// The number of pairs that a batch takes of each candidate.
    pub fn pair_count(&self) -> usize {
        self.pair_count
    }

    /// Sets the ratio of a candidate that needs no samples.
    pub fn set_ratio(&mut self, index: usize, ratio: f64) {
        self.ratios[index] = Some(ratio);
    }

    /// Adds a candidate to the next batch.
    pub fn add_pending(&mut self, index: usize) {
        self.pending_indices.push(index);
    }

    /// The indices of the candidates to sample next; `None` when screening is finished.
    pub fn get_next_batch(&self) -> Option<&[usize]> {
        let is_finished = self.pending_indices.is_empty() || self.batch_count == MAX_BATCHES;
        (!is_finished).then_some(&self.pending_indices)
    }

    /// Takes the comparisons of the good endpoint with the bad one (`control`) and with each
    /// candidate of [`Screening::get_next_batch`].
    pub fn add_batch(&mut self, control: Option<&Comparison>, candidates: &[Option<Comparison>]) {
        self.batch_count += 1;
        self.control_pairs
            .extend(control.into_iter().flat_map(to_cost_pairs));
        // A control that does not reproduce the slowdown means that the machine was disturbed, so
        // every candidate is sampled again.
        let control_ratio = get_quartile_ratio(&self.control_pairs)
            .filter(|ratio| ratio.ln() > self.expected_ratio.ln() / 2.0);
        self.endpoint_ratio = control_ratio.unwrap_or(self.expected_ratio);
        for (index, comparison) in std::mem::take(&mut self.pending_indices)
            .into_iter()
            .zip(candidates)
        {
            self.candidate_pairs[index].extend(comparison.iter().flat_map(to_cost_pairs));
            self.ratios[index] = get_quartile_ratio(&self.candidate_pairs[index]);
            if let Some(fraction) = self.get_effect_fraction(index)
                && (control_ratio.is_none() || AMBIGUOUS_FRACTIONS.contains(&fraction))
            {
                self.pending_indices.push(index);
            }
        }
    }

    /// How many times slower a candidate is than the good endpoint; `None` if it did not run.
    pub fn get_ratio(&self, index: usize) -> Option<f64> {
        self.ratios[index]
    }

    /// The fraction of the slowdown that a candidate has: 0 at the good endpoint, 1 at the bad one.
    pub fn get_effect_fraction(&self, index: usize) -> Option<f64> {
        Some(self.ratios[index]?.ln() / self.endpoint_ratio.ln())
    }
}

/// Enough pairs that the noise of a candidate's effect fraction is about 0.2.
fn choose_pair_count(endpoints: &Comparison) -> usize {
    let log_ratios = endpoints
        .samples
        .iter()
        .map(|[good, bad]| (bad / good).ln())
        .collect_vec();
    let median = stats::median(&log_ratios);
    let deviations = log_ratios
        .iter()
        .map(|log_ratio| (log_ratio - median).abs())
        .collect_vec();
    let noise = 1.5 * stats::median(&deviations);
    let pair_count = (5.0 * noise / endpoints.slowdown_ratio().ln())
        .powi(2)
        .ceil() as usize;
    pair_count.clamp(2, MAX_PAIRS_PER_BATCH)
}

/// The samples of `comparison`, transformed so that a lower value is better.
fn to_cost_pairs(comparison: &Comparison) -> Vec<Pair> {
    if comparison.timing == Verdict::Identical {
        return vec![[1.0; 2]];
    }
    match comparison.better {
        MetricDirection::Higher => comparison
            .samples
            .iter()
            .map(|pair| pair.map(f64::recip))
            .collect(),
        MetricDirection::Lower => comparison.samples.clone(),
    }
}

/// Disturbances only add time, so for so few samples the lower quartile is more reliable than the
/// median.
fn get_quartile_ratio(pairs: &[Pair]) -> Option<f64> {
    let get_quartile = |side: usize| {
        let mut values = pairs
            .iter()
            .map(|pair| pair[side])
            .sorted_by(f64::total_cmp);
        values.nth(pairs.len().saturating_sub(1) / 4)
    };
    let ratio = get_quartile(1)? / get_quartile(0)?;
    (ratio.is_finite() && ratio > 0.0).then_some(ratio)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Estimate, Quantity};

    fn create_comparison(ratio: f64) -> Comparison {
        let quantity = Quantity::program_time();
        Comparison {
            estimate: Some(Estimate {
                ratio,
                interval: [ratio; 2],
            }),
            samples: vec![[1.0, ratio]; 2],
            ..Comparison::new("app", quantity, ["good", "bad"], Verdict::Regressed)
        }
    }

    fn start_screening(candidate_count: usize) -> Screening {
        let mut screening = Screening::new(&create_comparison(4.0), candidate_count);
        for index in 0..candidate_count {
            screening.add_pending(index);
        }
        screening
    }

    #[test]
    fn only_ambiguous_candidates_are_sampled_again() {
        let mut screening = start_screening(4);
        let candidates =
            [Some(1.0), Some(2.0), Some(4.0), None].map(|ratio| ratio.map(create_comparison));
        screening.add_batch(Some(&create_comparison(4.0)), &candidates);
        let fractions = [0, 1, 2, 3].map(|index| screening.get_effect_fraction(index));
        assert_eq!(fractions, [Some(0.0), Some(0.5), Some(1.0), None]);
        assert_eq!(screening.get_next_batch(), Some(&[1][..]));
    }

    #[test]
    fn disturbed_control_repeats_all_candidates_up_to_the_batch_limit() {
        let mut screening = start_screening(1);
        for _ in 0..MAX_BATCHES {
            assert_eq!(screening.get_next_batch(), Some(&[0][..]));
            screening.add_batch(
                Some(&create_comparison(1.1)),
                &[Some(create_comparison(4.0))],
            );
        }
        assert_eq!(screening.get_next_batch(), None);
        assert_eq!(screening.get_effect_fraction(0), Some(1.0));
    }
}
