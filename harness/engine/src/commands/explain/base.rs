//! The builds from which the experiments on stages and passes start.

use std::sync::Arc;

use perfbisect_core::compiler::CompilerSwitch;
use perfbisect_core::model::{Artifact, CompileRecord, Digest, Endpoint, Quantity, Variant};
use perfbisect_system::Result;

use super::context::ExplainContext;
use super::slow_code::SlowCode;
use super::trail::Trail;
use super::variants::with_flags;
use crate::search::{BuildComparison, Classifier, FingerprintedVariant};

/// The result of the layout step.
pub(super) struct ExperimentBase<'a> {
    slow_code: &'a SlowCode<'a>,
    /// The endpoints, with `alignment` if there is one.
    artifacts: [Arc<Artifact>; 2],
    /// Keeps a chance change of alignment from being attributed to a pass.
    alignment: Option<CompilerSwitch>,
    screening_quantity: Quantity,
}

impl<'a> ExperimentBase<'a> {
    pub(super) fn new(slow_code: &'a SlowCode<'a>, screening_quantity: Quantity) -> Self {
        ExperimentBase {
            slow_code,
            artifacts: slow_code.context().artifacts().clone(),
            alignment: None,
            screening_quantity,
        }
    }

    pub(crate) fn with_alignment(
        self,
        alignment: CompilerSwitch,
        artifacts: [Arc<Artifact>; 2],
    ) -> Self {
        ExperimentBase {
            artifacts,
            alignment: Some(alignment),
            ..self
        }
    }

    pub(crate) fn slow_code(&self) -> &'a SlowCode<'a> {
        self.slow_code
    }

    pub(super) fn context(&self) -> &'a ExplainContext<'a> {
        self.slow_code.context()
    }

    pub(super) fn artifacts(&self) -> &[Arc<Artifact>; 2] {
        &self.artifacts
    }

    pub(super) fn alignment(&self) -> Option<&CompilerSwitch> {
        self.alignment.as_ref()
    }

    pub(crate) fn create_classifier(&self) -> Classifier {
        let endpoints = BuildComparison {
            artifacts: self.artifacts.clone(),
            comparison: self.context().comparison().clone(),
        };
        Classifier::new(endpoints).with_screened_quantity(self.screening_quantity.clone())
    }
}

/// A variant of an endpoint, with the result of screening it.
pub(super) struct Experiment {
    pub variant: Variant,
    /// Of the slow code; `None` if it does not compile.
    pub fingerprint: Option<Digest>,
    /// 0 if it is as fast as the good endpoint, and 1 if it is as slow as the bad one. `None` if it
    /// does not build or run.
    pub effect_fraction: Option<f64>,
}

/// Screens variants of one endpoint with the search's [`Classifier`], which times each distinct
/// fingerprint once.
pub(super) struct Experimenter<'a> {
    base: &'a ExperimentBase<'a>,
    endpoint: Endpoint,
    /// The compiles that are repeated for a fingerprint. If empty, variants are built in full.
    compiles: Vec<CompileRecord>,
    base_fingerprint: Option<Digest>,
    classifier: Classifier,
}

impl<'a> Experimenter<'a> {
    pub(super) fn new(base: &'a ExperimentBase<'a>, endpoint: Endpoint) -> Result<Self> {
        let artifact = &base.artifacts[endpoint];
        let mut compiles = Vec::new();
        if base.context().can_compile() {
            compiles.extend(base.slow_code.iter_compiles(artifact).cloned());
        }
        let mut experimenter = Experimenter {
            base,
            endpoint,
            compiles,
            base_fingerprint: None,
            classifier: base.create_classifier(),
        };
        let variants = std::slice::from_ref(&artifact.variant);
        if let [Some(fingerprint)] = experimenter.fingerprint_variants(variants)?[..] {
            experimenter.base_fingerprint = Some(fingerprint);
            experimenter
                .classifier
                .add_endpoint_fingerprint(fingerprint, endpoint);
        }
        Ok(experimenter)
    }

    pub(super) fn base(&self) -> &'a ExperimentBase<'a> {
        self.base
    }

    pub(super) fn endpoint(&self) -> Endpoint {
        self.endpoint
    }

    pub(crate) fn get_base_artifact(&self) -> &'a Arc<Artifact> {
        &self.base.artifacts[self.endpoint]
    }

    /// Whether `fingerprint` is that of the endpoint's own slow code.
    pub(crate) fn is_base_code(&self, fingerprint: Option<Digest>) -> bool {
        fingerprint == self.base_fingerprint
    }

    /// The base's variant with `flags` appended.
    pub(crate) fn create_flag_variant(&self, flags: &[String]) -> Variant {
        let family = self.base.slow_code.get_family(self.endpoint);
        with_flags(&self.get_base_artifact().variant, family, flags)
    }

    /// The label omits the alignment flags, which all experiments share.
    pub(crate) fn create_switch_variant(&self, switch: &CompilerSwitch) -> Variant {
        let label = self.base.context().get_label(self.endpoint);
        Variant {
            label: format!("{label} {}", switch.to_shell_text()),
            ..self.create_flag_variant(&switch.args)
        }
    }

    /// The approximate wall time to fingerprint `variant_count` variants.
    pub(crate) fn estimate_compile_seconds(&self, variant_count: usize) -> f64 {
        let seconds_per_variant = if self.compiles.is_empty() {
            self.get_base_artifact().compile_seconds()
        } else {
            self.compiles.iter().map(|compile| compile.seconds).sum()
        };
        let core_count = self.base.context().engine().get_machine().cores;
        seconds_per_variant * variant_count as f64 / core_count as f64
    }

    pub(crate) fn fingerprint_variants(&self, variants: &[Variant]) -> Result<Vec<Option<Digest>>> {
        let engine = self.base.context().engine();
        let label = self.base.context().get_label(self.endpoint);
        engine.emit_progress(
            format_args!("Compiling {} variants of {label}", variants.len()),
            None,
        );
        let hot_symbols = self.base.slow_code.to_hot_symbols();
        hot_symbols.fingerprint_variants(engine, self.get_base_artifact(), &self.compiles, variants)
    }

    /// Fingerprints `variants`, and times those whose code is new.
    pub(crate) fn screen_variants(
        &mut self,
        variants: Vec<Variant>,
        trail: &mut Trail,
    ) -> Result<Vec<Experiment>> {
        let fingerprints = self.fingerprint_variants(&variants)?;
        let candidates: Vec<_> = variants
            .iter()
            .zip(&fingerprints)
            .map(|(variant, &fingerprint)| FingerprintedVariant {
                variant: self.restrict_variant(variant),
                fingerprint,
            })
            .collect();
        let effect_fractions = self
            .classifier
            .screen_variants(trail.session_mut(), &candidates)?;
        Ok(itertools::izip!(variants, fingerprints, effect_fractions)
            .map(|(variant, fingerprint, effect_fraction)| Experiment {
                variant,
                fingerprint,
                effect_fraction,
            })
            .collect())
    }

    /// Builds the base with the recipe of `variant` applied to the culprit files.
    pub(crate) fn build_variant(
        &self,
        variant: &Variant,
        trail: &mut Trail,
    ) -> Result<Option<Arc<Artifact>>> {
        trail.build_variant(self.restrict_variant(variant))
    }

    fn restrict_variant(&self, variant: &Variant) -> Variant {
        self.base
            .slow_code
            .restrict_variant(self.get_base_artifact(), variant)
    }
}
