//! The measurements of a classifier, by the fingerprint of the hot code.

use std::collections::HashMap;

use perfbisect_core::model::{Digest, Probe, ProbeMethod};
use perfbisect_core::search::Classification;

/// `None` marks a fingerprint whose candidate did not build or run in screening.
pub(super) type MeasurementCache = HashMap<Digest, Option<CodeMeasurement>>;

#[derive(Clone)]
pub(super) struct CodeMeasurement {
    pub classification: Classification,
    /// 0 at the good endpoint, and 1 at the bad one.
    pub effect_fraction: f64,
    /// The label of the candidate that was measured.
    pub label: String,
}

impl CodeMeasurement {
    pub(crate) fn from_effect_fraction(effect_fraction: f64, label: &str) -> CodeMeasurement {
        CodeMeasurement {
            classification: Classification::from_effect_fraction(effect_fraction),
            effect_fraction,
            label: label.into(),
        }
    }

    /// The probe of another `candidate` that has the same code.
    pub(crate) fn create_probe(&self, candidate: &str) -> Probe {
        Probe::new(candidate, ProbeMethod::Code, self.classification.into())
            .with_detail(format!("as in {}", self.label))
    }
}
