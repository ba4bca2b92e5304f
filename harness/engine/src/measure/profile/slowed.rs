//! Finds the functions that take more CPU time in one build than in another.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use itertools::Itertools;
use perfbisect_core::model::{Artifact, Endpoint, Pair};
use perfbisect_system::Result;
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use super::hot::{self, LocationSamples};
use super::sampler::{SAMPLE_PERIOD, SampleTrigger};
use super::symbols::{CodeLocation, Symbolizer};
use crate::measure::Runner;

const MAX_ROUNDS: usize = 16;
/// After this time, profiling stops as soon as it has two rounds.
const PROFILING_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct SlowedFunction {
    /// The source name, or for code without a symbol the name of its file.
    pub name: String,
    pub has_symbol: bool,
    /// The CPU time per run in the good and the bad build.
    pub seconds: Pair,
}

impl SlowedFunction {
    pub(crate) fn get_time_increase(&self) -> f64 {
        self.seconds[Endpoint::Bad] - self.seconds[Endpoint::Good]
    }
}

/// The samples that are attributed to one function.
#[derive(Default)]
struct FunctionTotals {
    seconds_by_round: Vec<Pair>,
    has_symbol: bool,
}

/// Interleaved profiles of a good and a bad build.
#[derive(Serialize, Deserialize)]
pub(crate) struct ProfilePair {
    rounds: Vec<[LocationSamples; 2]>,
}

impl ProfilePair {
    /// Runs both `artifacts` until the functions that slowed significantly account for most of the
    /// difference.
    pub(crate) fn record_profiles(
        runner: &Runner,
        artifacts: [&Artifact; 2],
    ) -> Result<ProfilePair> {
        runner
            .runtime()
            .emit_progress("Profiling both endpoints", None);
        let mut profiles = ProfilePair { rounds: Vec::new() };
        let mut symbolizer = Symbolizer::default();
        let start = Instant::now();
        while profiles.rounds.len() < MAX_ROUNDS {
            let mut order = Endpoint::BOTH;
            order.shuffle(&mut rand::rng());
            let mut round = <[LocationSamples; 2]>::default();
            for endpoint in order {
                round[endpoint] = hot::sample_locations(
                    runner,
                    artifacts[endpoint],
                    SampleTrigger::Clock,
                    &mut symbolizer,
                )?;
            }
            profiles.rounds.push(round);
            let is_timed_out = profiles.rounds.len() >= 2 && start.elapsed() > PROFILING_TIMEOUT;
            if is_timed_out || profiles.is_conclusive() {
                break;
            }
        }
        Ok(profiles)
    }

    /// The seconds per run at each location of `endpoint`. A location may occur several times.
    pub(crate) fn iter_samples(
        &self,
        endpoint: Endpoint,
    ) -> impl Iterator<Item = (&CodeLocation, f64)> {
        let samples = self.rounds.iter().flat_map(move |round| &round[endpoint]);
        samples.map(|(location, seconds)| (location, seconds / self.rounds.len() as f64))
    }

    /// The CPU time per run of `endpoint`.
    pub(crate) fn sum_seconds(&self, endpoint: Endpoint) -> f64 {
        self.iter_samples(endpoint)
            .map(|(_, seconds)| seconds)
            .sum()
    }

    /// The functions whose CPU time increased significantly, the largest increase first.
    pub(crate) fn find_slowed(&self) -> Vec<SlowedFunction> {
        self.find_slowed_by(|_, location| location.function.clone())
    }

    /// Like [`ProfilePair::find_slowed`], but `attribute_sample` names the function of each sample,
    /// which may be one that was inlined there.
    pub(crate) fn find_slowed_by(
        &self,
        attribute_sample: impl Fn(Endpoint, &CodeLocation) -> String,
    ) -> Vec<SlowedFunction> {
        let round_count = self.rounds.len();
        let mut functions: BTreeMap<String, FunctionTotals> = BTreeMap::new();
        for (index, round) in self.rounds.iter().enumerate() {
            for endpoint in Endpoint::BOTH {
                for (location, seconds) in &round[endpoint] {
                    let totals = functions
                        .entry(attribute_sample(endpoint, location))
                        .or_default();
                    totals.seconds_by_round.resize(round_count, [0.0; 2]);
                    totals.seconds_by_round[index][endpoint] += seconds;
                    totals.has_symbol |= !location.symbol.is_empty();
                }
            }
        }
        let to_slowed_function = |(name, totals): (String, FunctionTotals)| {
            let seconds = Endpoint::BOTH.map(|endpoint| {
                let rounds = totals.seconds_by_round.iter();
                rounds.map(|pair| pair[endpoint]).sum::<f64>() / round_count as f64
            });
            SlowedFunction {
                name,
                has_symbol: totals.has_symbol,
                seconds,
            }
        };
        let mut slowed = functions
            .into_iter()
            .filter(|(_, totals)| is_significant_increase(&totals.seconds_by_round))
            .map(to_slowed_function)
            .sorted_by(|a, b| b.get_time_increase().total_cmp(&a.get_time_increase()))
            .collect_vec();
        // With many functions some pass the test by chance, but their increase is small.
        let max_increase = slowed
            .first()
            .map_or(0.0, SlowedFunction::get_time_increase);
        slowed.retain(|function| function.get_time_increase() >= max_increase / 10.0);
        slowed
    }

    fn is_conclusive(&self) -> bool {
        let [good, bad] = Endpoint::BOTH.map(|endpoint| self.sum_seconds(endpoint));
        let explained_seconds: f64 = self
            .find_slowed()
            .iter()
            .map(SlowedFunction::get_time_increase)
            .sum();
        bad > good && explained_seconds >= 0.7 * (bad - good) && explained_seconds >= 0.01 * good
    }
}

/// A paired t-test whose variance is at least the Poisson variance of the sample counts.
fn is_significant_increase(pairs: &[Pair]) -> bool {
    let rounds = pairs.len() as f64;
    let mean = pairs.iter().map(|[good, bad]| bad - good).sum::<f64>() / rounds;
    let variance = pairs
        .iter()
        .map(|[good, bad]| (bad - good - mean).powi(2))
        .sum::<f64>()
        / (rounds - 1.0);
    let poisson_variance =
        pairs.iter().flatten().sum::<f64>() / rounds * SAMPLE_PERIOD.as_secs_f64();
    let critical_value = match pairs.len() {
        0 | 1 => return false,
        2 => 15.0,
        3 => 7.0,
        4 => 5.0,
        _ => 4.0,
    };
    mean > critical_value * (variance.max(poisson_variance) / rounds).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_profiles(rounds: &[[[f64; 2]; 2]]) -> ProfilePair {
        let location = |name: &str| CodeLocation {
            binary: "app".into(),
            function: name.into(),
            symbol: name.into(),
            offset: 0,
        };
        let side = |[a, b]: [f64; 2]| vec![(location("a"), a), (location("b"), b)];
        ProfilePair {
            rounds: rounds.iter().map(|round| round.map(side)).collect(),
        }
    }

    #[test]
    fn large_increase_is_conclusive_in_two_rounds() {
        let profiles = create_profiles(&[
            [[0.020, 0.050], [0.061, 0.052]],
            [[0.021, 0.051], [0.060, 0.049]],
        ]);
        assert!(profiles.is_conclusive());
        assert_eq!(
            profiles
                .find_slowed()
                .iter()
                .map(|function| &function.name)
                .collect::<Vec<_>>(),
            ["a"]
        );
    }

    #[test]
    fn single_outlier_run_is_not_significant() {
        let undisturbed = [[0.020, 0.050], [0.0201, 0.0501]];
        assert_eq!(
            create_profiles(&[undisturbed, [[0.020, 0.050], [0.040, 0.100]], undisturbed])
                .find_slowed(),
            []
        );
    }

    #[test]
    fn increase_of_few_samples_is_not_significant() {
        assert_eq!(
            create_profiles(&[[[0.0001, 0.05], [0.0003, 0.05]]; 3]).find_slowed(),
            []
        );
    }
}
