//! Checks the two endpoints of a bisection, and determines the symptom that it follows.

use perfbisect_core::model::{Endpoint, SearchOutcome, Symptom, Variant};
use perfbisect_core::search::SearchStrategy;
use perfbisect_core::text;
use perfbisect_system::{Error, Result};

use super::alignment::compare_aligned_endpoints;
use super::candidates::{CandidateChoice, CandidateSpace, get_labelled_variant};
use super::comparator::ReplayUse;
use super::comparison::UntestableVariant;
use super::failure::{CONFIRMATION_ATTEMPTS, FailureTester, RunStatus, StatusCheck};
use super::oracle::TestMode;
use super::session::SearchSession;

/// How to test the candidates. `None` if there is nothing to search; the finding has the reason.
pub(super) fn select_test_mode<C: CandidateSpace>(
    session: &mut SearchSession,
    candidates: &C,
    requested: Option<Symptom>,
) -> Result<Option<TestMode>> {
    let [good, bad] = candidates.create_strategy().endpoints();
    let good = resolve_endpoint(candidates, &good)?;
    let bad = resolve_endpoint(candidates, &bad)?;
    let variants = [&good, &bad];
    if let Some(symptom) = requested.filter(|symptom| *symptom != Symptom::Speed) {
        return check_failing_endpoints(session, variants, symptom);
    }
    // Each culprit is confirmed by full runs later, so a replay may shorten this comparison.
    let mut endpoints = match session.compare_endpoints(variants, ReplayUse::Allowed)? {
        Ok(endpoints) => endpoints,
        Err(untestable) => return fall_back_to_timeout(session, variants, untestable, requested),
    };
    let mut mode = TestMode::Speed;
    if candidates.edits_source()
        && let Some(aligned) = compare_aligned_endpoints(session, &endpoints)?
    {
        endpoints = aligned;
        mode = TestMode::AlignedSpeed;
    }
    session.report_missing_change(&endpoints.comparison);
    Ok(endpoints.comparison.timing.is_changed().then_some(mode))
}

fn resolve_endpoint<C: CandidateSpace>(
    candidates: &C,
    endpoint: &CandidateChoice<C>,
) -> Result<Variant> {
    get_labelled_variant(candidates, endpoint)?.map_err(|failure| {
        let label = candidates.format_label(endpoint);
        let message = format!("{label} is untestable: {}\n{}", failure.reason, failure.log);
        Error::unfinished(message.trim_end())
    })
}

/// Searches for a timeout if the bad endpoint has one and no symptom was requested. Any other
/// untestable endpoint is an error.
fn fall_back_to_timeout(
    session: &mut SearchSession,
    variants: [&Variant; 2],
    untestable: UntestableVariant,
    requested: Option<Symptom>,
) -> Result<Option<TestMode>> {
    let error = untestable.to_endpoint_error(variants);
    if untestable.side == Endpoint::Good {
        return Err(error);
    }
    let Ok(bad) = session.build_variant(variants[1])? else {
        return Err(suggest_symptom(error, Symptom::BuildFailure));
    };
    if requested.is_some() || !untestable.failure.timed_out {
        return Err(suggest_symptom(error, Symptom::RunFailure));
    }
    // The run that timed out is not repeated.
    let status = RunStatus::from_run_failure(untestable.failure);
    FailureTester::new(Symptom::Timeout).store_status(
        session,
        &bad,
        StatusCheck::default(),
        &status,
    )?;
    check_failing_endpoints(session, variants, Symptom::Timeout)
}

fn suggest_symptom(error: Error, symptom: Symptom) -> Error {
    error.hint(format!(
        "`--symptom {symptom}` finds the change that broke it"
    ))
}

fn check_failing_endpoints(
    session: &mut SearchSession,
    variants: [&Variant; 2],
    requested: Symptom,
) -> Result<Option<TestMode>> {
    let [good, bad] = session.build_both(variants)?;
    let good = good.map_err(|failure| {
        UntestableVariant {
            side: Endpoint::Good,
            failure,
        }
        .to_endpoint_error(variants)
    })?;
    let tester = match requested {
        _ if bad.is_err() => FailureTester::new(Symptom::BuildFailure),
        Symptom::BuildFailure => FailureTester::new(Symptom::RunFailure),
        Symptom::WrongOutput => FailureTester::from_output_reference(good),
        symptom => FailureTester::new(symptom),
    };
    session.finding_mut().symptom = tester.symptom();
    let [good, bad] = variants;
    if let RunStatus::Failed { reason, .. } =
        tester.get_status(session, good, StatusCheck::default())?
    {
        let message = format!("the good endpoint, {}, is untestable: {reason}", good.label);
        return Err(Error::unfinished(message));
    }
    // A crash may occur in only some runs.
    let is_output_check = tester.symptom() == Symptom::WrongOutput;
    let attempt_count = if is_output_check {
        1
    } else {
        CONFIRMATION_ATTEMPTS
    };
    for attempt in 0..attempt_count {
        let status = tester.get_status(session, bad, StatusCheck::from_attempt(attempt))?;
        let RunStatus::Failed { symptom, reason } = status else {
            continue;
        };
        session.finding_mut().symptom = symptom;
        session.add_note(format_args!(
            "The bad endpoint fails: {}",
            text::last_lines(&reason, 20)
        ));
        if attempt > 0 {
            session.add_note(format_args!(
                "{} fails in only some of its runs.",
                bad.label
            ));
            return Ok(None);
        }
        let tester = if symptom == tester.symptom() {
            tester
        } else {
            FailureTester::new(symptom)
        };
        return Ok(Some(TestMode::Failure(tester)));
    }
    tester.record_status(session, bad, &RunStatus::Passed { seconds: 0.0 })?;
    session.finding_mut().outcome = SearchOutcome::NoDifference;
    Ok(None)
}
