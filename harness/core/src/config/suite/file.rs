//! The YAML syntax of a suite.

use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::names::check_matrix_names;
use super::{Suite, format_cell_limit_error};
use crate::config::cells::MAX_CELLS;
use crate::config::matrix::Matrix;
use crate::config::matrix_section::MatrixSection;
use crate::config::sections::{CompilerSection, SlurmConfig};
use crate::config::workload::{ThresholdSection, WorkloadSection, parse_thresholds};
use crate::config::yaml::{KeyError, KeyPath, Seconds, TextOr};
use crate::model::Thresholds;

/// Workloads for perfbisect, and the matrix of compilers and flags to compare them under.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a suite: a map with `workloads` and `matrix`"
)]
#[schemars(title = "perfbisect suite")]
pub(super) struct SuiteFile {
    /// The suite's name; by default that of the file or of its directory.
    name: Option<String>,
    workloads: Vec<WorkloadSection>,
    matrix: MatrixSection,
    /// The smallest change to report, such as `2%`.
    threshold: Option<TextOr<ThresholdSection>>,
    /// The sampling time limit for one comparison.
    budget: Option<Seconds>,
    /// How to build a compiler whose commits are bisected.
    compiler: Option<CompilerSection>,
    slurm: SlurmConfig,
}

impl SuiteFile {
    pub(super) fn from_source_file(path: &Path) -> SuiteFile {
        let stem = path.file_stem().unwrap_or_default();
        let file_name = path.file_name().unwrap_or_default();
        SuiteFile {
            name: Some(stem.to_string_lossy().into()),
            workloads: vec![WorkloadSection::from_source_file(file_name.into())],
            ..SuiteFile::default()
        }
    }

    pub(crate) fn into_suite(self, path: &Path) -> Result<Suite, KeyError> {
        let root = KeyPath::root();
        let directory = path.parent().unwrap_or(path);
        if self.workloads.is_empty() {
            let message = "a suite needs `workloads`, such as `[{sources: [main.c]}]`";
            return Err(root.join("workloads").make_error(message));
        }
        let matrix = self
            .matrix
            .merge_into(&Matrix::default(), directory, &root.join("matrix"))?;
        let compiler = match self.compiler {
            Some(section) => Some(section.into_compiler_source(directory, &root.join("compiler"))?),
            None => None,
        };
        let thresholds = parse_thresholds(
            self.threshold,
            Thresholds::default(),
            &root.join("threshold"),
        )?;
        let mut suite = Suite {
            name: self.name.unwrap_or_else(|| get_default_name(path)),
            matrix,
            budget: self.budget.map(|budget| budget.0),
            compiler,
            slurm: self.slurm,
            ..Suite::default()
        };
        add_workloads(&mut suite, self.workloads, directory, thresholds)?;
        check_matrix_names(&suite)?;
        Ok(suite)
    }

    /// Returns the location of `name` in the shared matrix's `toolchains`, or else in a workload's.
    pub(crate) fn find_toolchain_key_path(&self, name: &str) -> Option<KeyPath> {
        let find_in_matrix = |matrix: &MatrixSection, parent: KeyPath| {
            let toolchains = matrix.toolchains.as_ref()?;
            let index = toolchains.iter().position(|toolchain| toolchain == name)?;
            Some(parent.join("matrix").join("toolchains").join(index))
        };
        if let Some(key_path) = find_in_matrix(&self.matrix, KeyPath::root()) {
            return Some(key_path);
        }
        self.workloads
            .iter()
            .enumerate()
            .find_map(|(index, section)| {
                find_in_matrix(
                    section.matrix.as_ref()?,
                    KeyPath::root().join("workloads").join(index),
                )
            })
    }
}

/// Returns the stem of `path`, or its directory's name for a `perfbisect.yaml`.
fn get_default_name(path: &Path) -> String {
    let stem = path
        .file_stem()
        .filter(|stem| !stem.eq_ignore_ascii_case("perfbisect"));
    let directory_name = path.parent().and_then(Path::file_name);
    stem.or(directory_name)
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

fn add_workloads(
    suite: &mut Suite,
    sections: Vec<WorkloadSection>,
    directory: &Path,
    thresholds: Thresholds,
) -> Result<(), KeyError> {
    let mut cell_count = 0_usize;
    for (index, mut section) in sections.into_iter().enumerate() {
        let key_path = KeyPath::root().join("workloads").join(index);
        let mut matrix_key_path = KeyPath::root().join("matrix");
        let mut workload_matrix = None;
        if let Some(matrix) = section.matrix.take() {
            matrix_key_path = key_path.join("matrix");
            workload_matrix =
                Some(matrix.merge_into(&suite.matrix, directory, &matrix_key_path)?);
        }
        let workload = section.into_workload(directory, thresholds, &key_path)?;
        let name = &workload.name;
        if suite.workload_indices.insert(name.clone(), index).is_some() {
            let message = format!("two workloads are named `{name}`; rename one");
            return Err(key_path.join("name").make_error(message));
        }
        if let Some(matrix) = workload_matrix {
            suite.matrices.insert(name.clone(), matrix);
        }
        // Checked for each workload, so that many large matrices are never held in memory.
        cell_count = cell_count.saturating_add(suite.get_matrix(&workload).count_max_cells());
        if cell_count > MAX_CELLS {
            return Err(matrix_key_path.make_error(format_cell_limit_error()));
        }
        suite.workloads.push(Arc::new(workload));
    }
    Ok(())
}
