//! An independent check on fingerprints: artifacts whose runs clearly disagree are not the same
//! program.

use std::cmp::Ordering;

use perfbisect_core::model::{Metric, Pair, Quantity};
use perfbisect_system::Result;

use super::measured_artifact::MeasuredArtifact;
use crate::measure::{Runner, Sample, SampleRequest};

/// Two single runs disagree if their ratio exceeds this.
const MIN_RATIO: f64 = 1.25;
/// The same limit against a stored value, which was measured under a different load.
const MIN_RATIO_TO_STORED: f64 = 1.5;
/// Starting and tracing a process varies by this much.
const START_JITTER_SECONDS: f64 = 0.005;
/// A disagreement of the first runs must repeat this many times. It is usually caused by a cold
/// cache, and does not repeat.
const CONFIRMATION_COUNT: usize = 3;

/// Whether the runs of `side` and `reference`, which have one fingerprint, differ in their speed,
/// metrics or output.
pub(super) fn disagrees_with_side(
    runner: &Runner,
    side: &MeasuredArtifact,
    reference: &MeasuredArtifact,
) -> Result<bool> {
    let (Some(expected), Some(actual)) = (reference.get_traced_sample(), side.get_traced_sample())
    else {
        return Ok(false);
    };
    // A different output counts only if the reference's own output is repeatable.
    let reference_output = reference.outputs.get_first_text();
    if reference_output != side.outputs.get_first_text()
        && run_once(runner, reference)?.is_none_or(|sample| sample.output == reference_output)
    {
        return Ok(true);
    }
    let compare_samples = |samples: [&Sample; 2]| {
        find_deviations(side, MIN_RATIO, |quantity| {
            Sample::get_value_pair(samples, quantity)
        })
    };
    confirm_deviations(compare_samples([expected, actual]), || {
        let samples = run_once(runner, reference)?.zip(run_once(runner, side)?);
        Ok(samples.map(|(expected, actual)| compare_samples([&expected, &actual])))
    })
}

/// Whether the runs of `side` differ from the values that are stored for its fingerprint.
pub(super) fn disagrees_with_stored(runner: &Runner, side: &MeasuredArtifact) -> Result<bool> {
    let Some(traced_sample) = side.get_traced_sample().filter(|_| side.result.timed) else {
        return Ok(false);
    };
    let compare_sample = |sample: &Sample| {
        find_deviations(side, MIN_RATIO_TO_STORED, |quantity| {
            let stored = side
                .result
                .readings
                .iter()
                .find(|reading| reading.quantity == *quantity)?;
            Some([stored.value, sample.get_value(quantity)?])
        })
    };
    confirm_deviations(compare_sample(traced_sample), || {
        Ok(run_once(runner, side)?.as_ref().map(compare_sample))
    })
}

/// A quantity whose actual value is clearly above or below the expected one.
#[derive(PartialEq)]
struct Deviation {
    quantity: Quantity,
    direction: Ordering,
}

/// Whether one of `deviations` recurs in each of [`CONFIRMATION_COUNT`] calls of `measure_again`.
/// That returns `None` if a run fails, which also counts as a disagreement.
fn confirm_deviations(
    mut deviations: Vec<Deviation>,
    measure_again: impl Fn() -> Result<Option<Vec<Deviation>>>,
) -> Result<bool> {
    for _ in 0..CONFIRMATION_COUNT {
        if deviations.is_empty() {
            break;
        }
        let Some(repeated) = measure_again()? else {
            return Ok(true);
        };
        deviations.retain(|deviation| repeated.contains(deviation));
    }
    Ok(!deviations.is_empty())
}

/// `get_values` gives the expected and the actual value of a quantity of `side`.
fn find_deviations(
    side: &MeasuredArtifact,
    min_ratio: f64,
    get_values: impl Fn(&Quantity) -> Option<Pair>,
) -> Vec<Deviation> {
    let mut quantities: Vec<_> = side
        .list_quantities()
        .into_iter()
        .map(|(quantity, _)| quantity)
        .collect();
    if side.uses_gpu() {
        quantities.push(Quantity::from_program_metric(Metric::KERNEL_TIME));
    }
    let find_deviation = |quantity: Quantity| {
        let [expected, actual] = get_values(&quantity)?;
        let direction = compare_values(&quantity, expected, actual, min_ratio)?;
        Some(Deviation {
            quantity,
            direction,
        })
    };
    quantities.into_iter().filter_map(find_deviation).collect()
}

/// How `actual` relates to `expected`, if their ratio exceeds `min_ratio`.
fn compare_values(
    quantity: &Quantity,
    expected: f64,
    actual: f64,
    min_ratio: f64,
) -> Option<Ordering> {
    let jitter = if *quantity == Quantity::program_time() {
        START_JITTER_SECONDS
    } else {
        0.0
    };
    let tolerance = jitter.max((min_ratio - 1.0) * expected.abs().min(actual.abs()));
    ((actual - expected).abs() > tolerance).then(|| actual.total_cmp(&expected))
}

/// `None` if the run fails.
fn run_once(runner: &Runner, side: &MeasuredArtifact) -> Result<Option<Sample>> {
    let request = SampleRequest {
        artifact: &side.artifact,
        command: &side.command,
        time_kernels: side.uses_gpu(),
        file_names: &[],
    };
    Ok(runner.take_sample(request)?.ok())
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    fn create_deviations(direction: Ordering) -> Vec<Deviation> {
        vec![Deviation {
            quantity: Quantity::program_time(),
            direction,
        }]
    }

    #[test]
    fn deviation_is_confirmed_only_if_its_direction_recurs() {
        for (direction, expected, expected_runs) in [
            (Ordering::Greater, true, CONFIRMATION_COUNT),
            (Ordering::Less, false, 1),
        ] {
            let run_count = Cell::new(0);
            let is_confirmed = confirm_deviations(create_deviations(Ordering::Greater), || {
                run_count.set(run_count.get() + 1);
                Ok(Some(create_deviations(direction)))
            });
            assert_eq!(is_confirmed.unwrap(), expected);
            assert_eq!(run_count.get(), expected_runs);
        }
    }
}
