//! Builds of annotated sources. Builds with identical code resolve to the first such artifact, so
//! no code runs twice.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use itertools::Itertools;
use perfbisect_core::annotate::{AnnotationSelection, ParsedProgram};
use perfbisect_core::model::{Artifact, BuildResult, Digest, Variant};
use perfbisect_system::Result;

use crate::Engine;

pub(super) struct AnnotatedBuilds<'a> {
    pub engine: &'a Engine,
    pub program: ParsedProgram,
    /// The build of the unannotated workload.
    pub baseline: Arc<Artifact>,
    by_variant: RefCell<HashMap<Digest, BuildResult>>,
    by_code: RefCell<HashMap<Digest, Arc<Artifact>>>,
}

impl<'a> AnnotatedBuilds<'a> {
    pub(super) fn new(
        engine: &'a Engine,
        program: ParsedProgram,
        baseline: Arc<Artifact>,
    ) -> AnnotatedBuilds<'a> {
        let by_variant =
            RefCell::new([(baseline.variant.build_key(), Ok(baseline.clone()))].into());
        let by_code = RefCell::new([(get_code_digest(&baseline), baseline.clone())].into());
        AnnotatedBuilds {
            engine,
            program,
            baseline,
            by_variant,
            by_code,
        }
    }

    pub(crate) fn build_selection(&self, selection: &AnnotationSelection) -> Result<BuildResult> {
        self.build_with_files(
            self.program.apply_selection(selection),
            self.format_label(selection),
        )
    }

    pub(crate) fn format_label(&self, selection: &AnnotationSelection) -> String {
        match selection.iter().exactly_one() {
            Ok((site_index, level)) => format!(
                "only {}",
                self.program
                    .create_remark(*site_index, *level)
                    .format_name()
            ),
            Err(_) => format!("{} annotations", selection.len()),
        }
    }

    pub(crate) fn build_with_files(
        &self,
        files: BTreeMap<PathBuf, Vec<u8>>,
        label: String,
    ) -> Result<BuildResult> {
        let mut variant = Variant {
            label,
            ..self.baseline.variant.clone()
        };
        variant
            .source
            .edits
            .extend(files.into_iter().map(|(path, bytes)| (path, Some(bytes))));
        let key = variant.build_key();
        if let Some(cached) = self.by_variant.borrow().get(&key) {
            return Ok(cached.clone());
        }
        let deduplicate = |artifact: Arc<Artifact>| {
            self.by_code
                .borrow_mut()
                .entry(get_code_digest(&artifact))
                .or_insert(artifact)
                .clone()
        };
        let built = self.engine.build(&variant)?.map(deduplicate);
        self.by_variant.borrow_mut().insert(key, built.clone());
        Ok(built)
    }
}

pub(super) fn get_code_digest(artifact: &Artifact) -> Digest {
    Digest::from_json(
        &artifact
            .binaries
            .iter()
            .map(|binary| (&binary.path, binary.digest))
            .collect_vec(),
    )
}
