//! Tests candidates for a failure: a broken build, or a run that crashes, times out or gives wrong
//! output.

use std::sync::Arc;

use perfbisect_core::model::{
    Artifact, BuildFailure, Digest, Endpoint, Probe, ProbeAnswer, ProbeMethod, Symptom, Variant,
    Verdict,
};
use perfbisect_core::search::{Classification, EffectTest, LogEffect};
use perfbisect_system::Result;
use serde::{Deserialize, Serialize};

use super::comparator::measure_two;
use super::comparison::Difference;
use super::session::{SearchSession, get_run_key};
use crate::Engine;
use crate::compare::{MIN_PAIRS, SamplingOptions, StopCondition};

/// How often both variants must repeat a result that could be due to chance.
pub(super) const CONFIRMATION_ATTEMPTS: usize = 5;
/// The pair count of an output check that only classifies a candidate.
const QUICK_PAIRS: usize = 3;
/// Noise may reach a timeout below this multiple of a passing run's time.
const CLEAR_TIMEOUT_RATIO: f64 = 2.0;
/// A probe is stopped at this fraction of the way from a passing run's time to the timeout, on a
/// log scale. It is indexed by the refutation count; after more refutations, the full timeout
/// applies.
const CUTOFF_FRACTIONS: [f64; 2] = [0.4, 0.7];
/// Seconds that a probe may always take beyond a passing run's time.
const MIN_CUTOFF_MARGIN: f64 = 0.5;

/// The result of building and running one variant.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum RunStatus {
    Passed { seconds: f64 },
    Failed { symptom: Symptom, reason: String },
}

impl RunStatus {
    pub(crate) fn from_run_failure(failure: BuildFailure) -> RunStatus {
        let symptom = if failure.timed_out {
            Symptom::Timeout
        } else {
            Symptom::RunFailure
        };
        RunStatus::Failed {
            symptom,
            reason: failure.reason,
        }
    }
}

/// How a variant is tested. It is part of the key under which the [`RunStatus`] is stored.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub(super) struct StatusCheck {
    /// Distinguishes repetitions of the same test.
    attempt: usize,
    /// Replaces the workload's timeout, in seconds.
    cutoff: Option<f64>,
    /// The result only classifies a candidate, and confirms nothing.
    is_quick: bool,
}

impl StatusCheck {
    pub(crate) fn from_attempt(attempt: usize) -> StatusCheck {
        StatusCheck {
            attempt,
            ..StatusCheck::default()
        }
    }
}

#[derive(Clone)]
pub(super) struct FailureTester {
    symptom: Symptom,
    /// The good endpoint, if `symptom` is wrong output.
    output_reference: Option<Arc<Artifact>>,
}

impl FailureTester {
    pub(super) fn new(symptom: Symptom) -> FailureTester {
        FailureTester {
            symptom,
            output_reference: None,
        }
    }

    pub(crate) fn from_output_reference(reference: Arc<Artifact>) -> FailureTester {
        FailureTester {
            symptom: Symptom::WrongOutput,
            output_reference: Some(reference),
        }
    }

    pub(super) fn symptom(&self) -> Symptom {
        self.symptom
    }

    /// Builds `variant`, and runs it unless the symptom is a build failure. A run's status is
    /// stored.
    pub(super) fn get_status(
        &self,
        session: &mut SearchSession,
        variant: &Variant,
        check: StatusCheck,
    ) -> Result<RunStatus> {
        let artifact = match session.build_variant(variant)? {
            Ok(artifact) => artifact,
            Err(failure) => {
                return Ok(RunStatus::Failed {
                    symptom: Symptom::BuildFailure,
                    reason: failure.reason,
                });
            }
        };
        if self.symptom == Symptom::BuildFailure {
            return Ok(RunStatus::Passed { seconds: 0.0 });
        }
        if let Some(status) = session.load_answer(self.get_status_key(&artifact, check))? {
            return Ok(status);
        }
        let status = match &self.output_reference {
            Some(reference) => check_output(
                session.engine(),
                [reference.clone(), artifact.clone()],
                check,
            )?,
            None => check_run(session.engine(), &artifact, check)?,
        };
        self.store_status(session, &artifact, check, &status)?;
        Ok(status)
    }

    pub(crate) fn store_status(
        &self,
        session: &SearchSession,
        artifact: &Artifact,
        check: StatusCheck,
        status: &RunStatus,
    ) -> Result<()> {
        session.store_answer(self.get_status_key(artifact, check), status)
    }

    fn get_status_key(&self, artifact: &Artifact, check: StatusCheck) -> Digest {
        let reference = self
            .output_reference
            .as_ref()
            .map(|reference| &reference.id);
        Digest::from_json(&(
            &artifact.id,
            get_run_key(&artifact.variant),
            reference,
            check,
        ))
    }

    /// `None` for a failure with another symptom, which makes the variant untestable.
    fn classify_status(&self, status: &RunStatus) -> Option<Classification> {
        match status {
            RunStatus::Passed { .. } => Some(Classification::Good),
            RunStatus::Failed { symptom, .. } if *symptom == self.symptom => {
                Some(Classification::Bad)
            }
            RunStatus::Failed { .. } => None,
        }
    }

    /// Records `status` as a probe unless the finding has that probe, and classifies it.
    pub(crate) fn record_status(
        &self,
        session: &mut SearchSession,
        variant: &Variant,
        status: &RunStatus,
    ) -> Result<Option<Classification>> {
        let classification = self.classify_status(status);
        let (symptom, detail) = match status {
            RunStatus::Passed { .. } => (self.symptom, None),
            RunStatus::Failed { symptom, reason } => {
                (*symptom, reason.lines().next().map(String::from))
            }
        };
        let method = match symptom {
            Symptom::BuildFailure => ProbeMethod::Build,
            Symptom::WrongOutput => ProbeMethod::Output,
            Symptom::Speed | Symptom::Timeout | Symptom::RunFailure => ProbeMethod::Run,
        };
        let answer = classification.map_or(ProbeAnswer::Untestable, ProbeAnswer::from);
        let probe = Probe {
            detail,
            ..Probe::new(&variant.label, method, answer)
        };
        if !session.finding().probes.contains(&probe) {
            session.record_probe(probe)?;
        }
        Ok(classification)
    }

    /// Classifies `variant` by one quick check. A run that is far slower than `good` is stopped
    /// early, and counts as bad.
    pub(crate) fn classify_variant(
        &self,
        session: &mut SearchSession,
        good: &Variant,
        variant: &Variant,
        refutation_count: usize,
    ) -> Result<Option<Classification>> {
        let mut check = StatusCheck {
            is_quick: self.symptom == Symptom::WrongOutput,
            ..StatusCheck::default()
        };
        if self.symptom == Symptom::Timeout
            && let RunStatus::Passed { seconds } =
                self.get_status(session, good, StatusCheck::default())?
        {
            check.cutoff = get_cutoff(seconds, variant.workload.timeout, refutation_count);
        }
        let status = self.get_status(session, variant, check)?;
        self.record_status(session, variant, &status)
    }

    /// Tests whether the second variant fails and the first does not. `None` if both finish in a
    /// search for a timeout, so that their times must be compared.
    pub(crate) fn compare_variants(
        &self,
        session: &mut SearchSession,
        variants: [&Variant; 2],
    ) -> Result<Option<Difference>> {
        let [baseline, candidate] = variants;
        let status = self.get_status(session, baseline, StatusCheck::default())?;
        if self.record_status(session, baseline, &status)?.is_none() {
            return Ok(Some(Difference::Untestable(Endpoint::Good)));
        }
        let RunStatus::Passed { seconds } = status else {
            return Ok(Some(Difference::Failure(EffectTest::Refuted)));
        };
        let status = self.get_status(session, candidate, StatusCheck::default())?;
        let test = match self.record_status(session, candidate, &status)? {
            None => return Ok(Some(Difference::Untestable(Endpoint::Bad))),
            Some(Classification::Good) if self.symptom == Symptom::Timeout => return Ok(None),
            Some(Classification::Good) => EffectTest::Refuted,
            Some(Classification::Bad) => self.confirm_failure(session, variants, seconds)?,
        };
        Ok(Some(Difference::Failure(test)))
    }

    /// Repeats both variants if the second one's failure could be due to chance.
    fn confirm_failure(
        &self,
        session: &mut SearchSession,
        variants: [&Variant; 2],
        baseline_seconds: f64,
    ) -> Result<EffectTest> {
        let is_timeout = self.symptom == Symptom::Timeout;
        let timeout_ratio = variants[1].workload.timeout / baseline_seconds;
        let may_be_chance = self.symptom == Symptom::RunFailure
            || is_timeout && timeout_ratio < CLEAR_TIMEOUT_RATIO;
        let attempt_count = if may_be_chance {
            CONFIRMATION_ATTEMPTS
        } else {
            1
        };
        for attempt in 1..attempt_count {
            for (variant, expected) in variants
                .into_iter()
                .zip([Classification::Good, Classification::Bad])
            {
                let status =
                    self.get_status(session, variant, StatusCheck::from_attempt(attempt))?;
                if self.classify_status(&status) != Some(expected) {
                    session.add_note(format_args!(
                        "{} fails in only some of its runs.",
                        variant.label
                    ));
                    return Ok(EffectTest::Inconclusive);
                }
            }
        }
        // A timeout gives a lower bound of the slowdown. Other failures have no size, so all get 1.
        let size = if is_timeout {
            timeout_ratio.ln().max(session.get_log_threshold())
        } else {
            1.0
        };
        Ok(EffectTest::Confirmed(LogEffect {
            size,
            low: size,
            high: size,
        }))
    }
}

fn check_run(engine: &Engine, artifact: &Artifact, check: StatusCheck) -> Result<RunStatus> {
    let mut variant = artifact.variant.clone();
    if let Some(timeout) = check.cutoff {
        Arc::make_mut(&mut variant.workload).timeout = timeout;
    }
    Ok(
        match engine.capture_output(artifact.with_variant(&variant), 0, true)? {
            Ok(run) => RunStatus::Passed {
                seconds: run.seconds,
            },
            Err(failure) => RunStatus::from_run_failure(failure),
        },
    )
}

fn check_output(
    engine: &Engine,
    artifacts: [Arc<Artifact>; 2],
    check: StatusCheck,
) -> Result<RunStatus> {
    let until = StopCondition::Pairs(if check.is_quick {
        QUICK_PAIRS
    } else {
        MIN_PAIRS
    });
    let sampling = SamplingOptions {
        until,
        ..SamplingOptions::default()
    };
    let measurements = measure_two(engine, &artifacts, &sampling)?;
    if let Some(failure) = measurements.sides.into_iter().find_map(|side| side.failure) {
        return Ok(RunStatus::from_run_failure(failure));
    }
    let rows = measurements.comparisons.concat();
    if let Some(row) = rows.iter().find(|row| row.verdict == Verdict::WrongOutput) {
        return Ok(RunStatus::Failed {
            symptom: Symptom::WrongOutput,
            reason: row.notes.join("; "),
        });
    }
    if let Some(row) = rows.first()
        && rows.iter().all(|row| row.verdict == Verdict::Failed)
    {
        return Ok(RunStatus::Failed {
            symptom: Symptom::RunFailure,
            reason: row.notes.join("; "),
        });
    }
    Ok(RunStatus::Passed { seconds: 0.0 })
}

/// The shortened timeout of a probe; `None` for the full `timeout`.
fn get_cutoff(good_seconds: f64, timeout: f64, refutation_count: usize) -> Option<f64> {
    let ratio = timeout / good_seconds;
    let cutoff = good_seconds * ratio.powf(*CUTOFF_FRACTIONS.get(refutation_count)?);
    // Rounded up to a tenth of a second, since probes display it.
    let cutoff = (cutoff.max(good_seconds + MIN_CUTOFF_MARGIN) * 10.0).ceil() / 10.0;
    (ratio >= CLEAR_TIMEOUT_RATIO && cutoff < timeout).then_some(cutoff)
}

#[cfg(test)]
mod tests {
    #[test]
    fn stored_json_is_stable() {
        crate::golden::assert_round_trip::<super::RunStatus>("check_status");
    }
}
