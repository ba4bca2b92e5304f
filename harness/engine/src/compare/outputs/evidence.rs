//! Runs that show whether a difference between two outputs is caused only by timing. They are never
//! timing samples.

use std::time::Duration;

use perfbisect_core::model::Verify;
use perfbisect_core::verify::{Disturbance, RunOutput};
use perfbisect_system::Result;

use super::{OutputAssessment, OutputVerdict, assess_sides};
use crate::compare::measured_artifact::MeasuredArtifact;
use crate::measure::{Runner, SampleRequest};

/// The disturbed runs in which a candidate must agree with the baseline, if its ordinary runs do
/// not.
pub(super) const CANDIDATE_RUNS: usize = 2;
/// A value with few digits is often equal in a few runs by chance, so a short program runs this
/// many times before a mismatch counts. Those runs take at most [`MAX_EXTRA_SECONDS`].
const MIN_BASELINE_RUNS: usize = 8;
const MAX_EXTRA_SECONDS: f64 = 2.0;
/// Each clock read is slow in a disturbed run. Its timeout is this multiple of its ordinary time
/// plus its delays.
const TIMEOUT_FACTOR: f64 = 10.0;
const MIN_TIMEOUT_SECONDS: f64 = 10.0;

pub(super) enum EvidenceRun {
    DisturbedBaseline(Disturbance),
    OrdinaryBaseline,
    DisturbedCandidate(Disturbance),
}

fn get_seconds(side: &MeasuredArtifact) -> f64 {
    side.outputs.times.program.unwrap_or_default()
}

fn has_default_check(side: &MeasuredArtifact) -> bool {
    matches!(
        side.artifact.variant.workload.verify,
        Verify::Steady { .. } | Verify::Files { .. }
    )
}

/// The next run that could show a mismatch to be harmless. `None` if there is no mismatch, or no
/// such run remains.
pub(super) fn select_next_run(
    [baseline, candidate]: [&MeasuredArtifact; 2],
    assessment: &OutputAssessment,
) -> Option<EvidenceRun> {
    if !has_default_check(baseline)
        || !matches!(
            assessment.verdict,
            OutputVerdict::Wrong(_) | OutputVerdict::Undecided(_)
        )
    {
        return None;
    }
    let plan = Disturbance::plan_runs(get_seconds(baseline), get_seconds(candidate));
    if let Some(&disturbance) = plan.get(baseline.outputs.disturbed.len()) {
        return Some(EvidenceRun::DisturbedBaseline(disturbance));
    }
    let affordable_runs = (MAX_EXTRA_SECONDS / get_seconds(baseline)) as usize;
    if baseline.untimed_run_count
        < affordable_runs.min(MIN_BASELINE_RUNS.saturating_sub(baseline.round_seconds.len()))
    {
        return Some(EvidenceRun::OrdinaryBaseline);
    }
    // Delayed threads could hide a race that makes the candidate wrong.
    let clocks_only = Disturbance {
        max_thread_delay: 0.0,
        ..plan[0]
    };
    let is_needed =
        assessment.is_always_wrong && candidate.outputs.clock_disturbed.len() < CANDIDATE_RUNS;
    is_needed.then_some(EvidenceRun::DisturbedCandidate(clocks_only))
}

/// Takes runs until the outputs of the sides at `indices` agree, or no further run could explain
/// their difference.
pub(in crate::compare) fn collect_output_evidence(
    runner: &Runner,
    sides: &mut [MeasuredArtifact],
    indices: [usize; 2],
) -> Result<()> {
    loop {
        let pair = indices.map(|index| &sides[index]);
        let Some(run) = select_next_run(pair, &assess_sides(pair)) else {
            return Ok(());
        };
        let [baseline, candidate] = indices;
        match run {
            EvidenceRun::DisturbedBaseline(disturbance) => {
                let output = run_disturbed(runner, &sides[baseline], disturbance)?;
                sides[baseline].outputs.disturbed.push(output);
            }
            EvidenceRun::OrdinaryBaseline => sides[baseline].run_untimed(runner)?,
            EvidenceRun::DisturbedCandidate(disturbance) => {
                let output = run_disturbed(runner, &sides[candidate], disturbance)?;
                sides[candidate].outputs.clock_disturbed.push(output);
            }
        }
    }
}

/// Takes all disturbed runs of `side`, so that it can be the baseline of candidates that are
/// measured separately.
pub(in crate::compare) fn run_all_disturbances(
    runner: &Runner,
    side: &mut MeasuredArtifact,
) -> Result<()> {
    if has_default_check(side) {
        for disturbance in Disturbance::plan_runs(get_seconds(side), get_seconds(side)) {
            let output = run_disturbed(runner, side, disturbance)?;
            side.outputs.disturbed.push(output);
        }
    }
    Ok(())
}

/// `None` if the run fails, as it does if the program has a watchdog or ptrace is forbidden.
fn run_disturbed(
    runner: &Runner,
    side: &MeasuredArtifact,
    disturbance: Disturbance,
) -> Result<Option<RunOutput>> {
    let seconds =
        MIN_TIMEOUT_SECONDS + TIMEOUT_FACTOR * (get_seconds(side) + disturbance.max_thread_delay);
    let command = side
        .command
        .clone()
        .with_disturbance(disturbance, Duration::from_secs_f64(seconds));
    let result = runner.take_sample(SampleRequest {
        artifact: &side.artifact,
        command: &command,
        time_kernels: false,
        file_names: &side.outputs.list_files(),
    })?;
    Ok(result.ok().map(|mut sample| sample.take_output()))
}
