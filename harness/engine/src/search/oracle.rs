//! Tests full builds of candidates for the symptom that a search follows.

use std::sync::Arc;

use perfbisect_core::model::{Artifact, Endpoint, Variant};
use perfbisect_system::Result;

use super::alignment::{self, with_aligned_functions};
use super::candidates::{CandidateChoice, CandidateSpace, get_labelled_variant};
use super::comparison::{BuildComparison, Difference};
use super::failure::FailureTester;
use super::session::SearchSession;

/// How candidates are tested.
pub(super) enum TestMode {
    /// By comparing the followed quantity.
    Speed,
    /// The same, on builds with aligned functions.
    AlignedSpeed,
    /// By whether they fail.
    Failure(FailureTester),
}

pub(super) struct Oracle<'s, 'a> {
    session: &'s mut SearchSession<'a>,
    mode: TestMode,
}

impl<'s, 'a> Oracle<'s, 'a> {
    pub(super) fn new(session: &'s mut SearchSession<'a>, mode: TestMode) -> Oracle<'s, 'a> {
        Oracle { session, mode }
    }

    pub(super) fn session(&mut self) -> &mut SearchSession<'a> {
        self.session
    }

    /// `None` in a search on speed.
    pub(crate) fn get_failure_tester(&self) -> Option<FailureTester> {
        match &self.mode {
            TestMode::Failure(tester) => Some(tester.clone()),
            TestMode::Speed | TestMode::AlignedSpeed => None,
        }
    }

    pub(crate) fn follows_failure(&self) -> bool {
        matches!(self.mode, TestMode::Failure(_))
    }

    /// The variant to build for `choice`. `None` if it is untestable, which is recorded as a probe.
    pub(crate) fn resolve_variant<C: CandidateSpace>(
        &mut self,
        candidates: &C,
        choice: &CandidateChoice<C>,
    ) -> Result<Option<Variant>> {
        match get_labelled_variant(candidates, choice)? {
            Ok(variant) if matches!(self.mode, TestMode::AlignedSpeed) => {
                Ok(Some(with_aligned_functions(&variant)))
            }
            Ok(variant) => Ok(Some(variant)),
            Err(failure) => {
                self.session
                    .record_untestable(&candidates.format_label(choice), &failure)?;
                Ok(None)
            }
        }
    }

    /// `None` if `choice` does not build.
    pub(crate) fn build_choice<C: CandidateSpace>(
        &mut self,
        candidates: &C,
        choice: &CandidateChoice<C>,
    ) -> Result<Option<Arc<Artifact>>> {
        match self.resolve_variant(candidates, choice)? {
            Some(variant) => Ok(self.session.build_variant(&variant)?.ok()),
            None => Ok(None),
        }
    }

    /// `None` unless both `sides` build.
    pub(crate) fn build_sides<C: CandidateSpace>(
        &mut self,
        candidates: &C,
        sides: &[CandidateChoice<C>; 2],
    ) -> Result<Option<[Arc<Artifact>; 2]>> {
        let baseline = self.build_choice(candidates, &sides[0])?;
        let candidate = self.build_choice(candidates, &sides[1])?;
        Ok(baseline.zip(candidate).map(Into::into))
    }

    pub(crate) fn compare_choices<C: CandidateSpace>(
        &mut self,
        candidates: &C,
        sides: &[CandidateChoice<C>; 2],
        min_effect: Option<f64>,
    ) -> Result<Difference> {
        let Some(baseline) = self.resolve_variant(candidates, &sides[0])? else {
            return Ok(Difference::Untestable(Endpoint::Good));
        };
        let Some(candidate) = self.resolve_variant(candidates, &sides[1])? else {
            return Ok(Difference::Untestable(Endpoint::Bad));
        };
        self.compare_variants([&baseline, &candidate], min_effect)
    }

    /// `min_effect`, the logarithm of a ratio, can only raise the threshold.
    pub(crate) fn compare_variants(
        &mut self,
        variants: [&Variant; 2],
        min_effect: Option<f64>,
    ) -> Result<Difference> {
        if let TestMode::Failure(tester) = &self.mode
            && let Some(difference) = tester.compare_variants(self.session, variants)?
        {
            return Ok(difference);
        }
        let min_effect = min_effect.filter(|effect| *effect > self.session.get_log_threshold());
        Ok(match self.session.compare_builds(variants, min_effect)? {
            Ok(builds) => Difference::Measured(Box::new(builds)),
            Err(untestable) => Difference::Untestable(untestable.side),
        })
    }

    /// Whether only code layout causes the effect of `step`.
    pub(crate) fn is_layout_effect(&mut self, step: &BuildComparison) -> Result<bool> {
        match self.mode {
            TestMode::AlignedSpeed => Ok(false),
            TestMode::Speed | TestMode::Failure(_) => {
                alignment::is_layout_effect(self.session, step)
            }
        }
    }
}
