//! A suite: workloads, and the matrix that they are built under.

mod file;
mod names;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use file::SuiteFile;
use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::cells::{Cell, MAX_CELLS};
use super::matrix::{Matrix, Overrides};
use super::sections::{CompilerSource, SlurmConfig};
use super::yaml::{ConfigError, KeyError, KeyPath, YamlDocument, find_closest_name};
use crate::model::{BuildSteps, Origin, Workload};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Suite {
    pub name: String,
    pub workloads: Vec<Arc<Workload>>,
    /// The shared matrix. `get_matrix` returns the one that applies to a workload.
    pub matrix: Matrix,
    /// The sampling time limit for one comparison, in seconds.
    pub budget: Option<f64>,
    pub compiler: Option<CompilerSource>,
    pub slurm: SlurmConfig,
    /// The merged matrix of each workload that overrides the shared one, by workload name.
    matrices: IndexMap<String, Matrix>,
    #[serde(skip)]
    document: Arc<YamlDocument>,
    /// Each workload's index in the file's `workloads` list, by name.
    #[serde(skip)]
    workload_indices: HashMap<String, usize>,
}

impl Suite {
    /// Parses `text`. `path` must be absolute; paths in the suite are relative to its directory.
    pub fn parse(text: &str, path: &Path) -> Result<Suite, ConfigError> {
        let document = Arc::new(YamlDocument::new(text, path));
        let suite = document
            .deserialize::<SuiteFile>()?
            .into_suite(path)
            .map_err(|error| document.locate_error(error))?;
        Ok(Suite { document, ..suite })
    }

    /// Creates the implicit suite of one source file. `path` must be absolute.
    pub fn from_source_file(path: &Path) -> Result<Suite, ConfigError> {
        SuiteFile::from_source_file(path)
            .into_suite(path)
            .map_err(ConfigError::new)
    }

    pub fn generate_schema() -> serde_json::Value {
        super::generate_schema::<SuiteFile>()
    }

    pub fn get_matrix(&self, workload: &Workload) -> &Matrix {
        self.matrices.get(&workload.name).unwrap_or(&self.matrix)
    }

    /// Replaces the axes of the shared matrix and of every workload's matrix with `overrides`.
    pub fn apply_overrides(&mut self, overrides: &Overrides) -> Result<(), ConfigError> {
        for names in [&overrides.toolchains, &overrides.flags] {
            if let Some(duplicate) = names.iter().duplicates().next() {
                return Err(ConfigError::new(format!("`{duplicate}` is given twice")));
            }
        }
        // Only the matrices in use are changed: `overrides` can name flags that the others lack.
        self.matrices
            .retain(|name, _| self.workloads.iter().any(|workload| workload.name == *name));
        for matrix in self.matrices.values_mut() {
            matrix.apply_overrides(overrides)?;
        }
        let uses_shared_matrix = self
            .workloads
            .iter()
            .any(|workload| !self.matrices.contains_key(&workload.name));
        if uses_shared_matrix {
            self.matrix.apply_overrides(overrides)?;
        }
        Ok(())
    }

    /// Sets the toolchain of each workload whose matrix names none. Without this call the default
    /// is `cc` or `nvcc`.
    pub fn set_default_toolchains(&mut self, choose_toolchain: impl Fn(&Workload) -> String) {
        for workload in &self.workloads {
            if self.get_matrix(workload).toolchains.is_empty() {
                let mut matrix = self.get_matrix(workload).clone();
                let name = choose_toolchain(workload);
                matrix.toolchains.insert(name.clone(), name);
                self.matrices.insert(workload.name.clone(), matrix);
            }
        }
    }

    /// Expands every workload's matrix. Each baseline precedes the cells that are compared with it.
    pub fn expand_cells(&self) -> Result<Vec<Cell>, ConfigError> {
        let key_path = KeyPath::root().join("matrix");
        let mut cell_count = 0_usize;
        for workload in &self.workloads {
            cell_count = cell_count.saturating_add(self.get_matrix(workload).count_max_cells());
        }
        if cell_count > MAX_CELLS {
            return Err(self.locate_error(key_path.make_error(format_cell_limit_error())));
        }
        let cells: Vec<_> = self
            .workloads
            .iter()
            .flat_map(|workload| self.get_matrix(workload).expand_cells(workload))
            .collect();
        if cells.is_empty() && !self.workloads.is_empty() {
            let error = key_path
                .join("exclude")
                .make_error("`exclude` leaves no cell");
            return Err(self.locate_error(error));
        }
        let mut duplicates = cells
            .iter()
            .duplicates_by(|cell| (&cell.workload.name, &cell.label));
        if let Some(Cell { label, .. }) = duplicates.next() {
            let message = format!("two cells are labelled `{label}`; rename an entry");
            return Err(ConfigError::new(message));
        }
        Ok(cells)
    }

    /// Fails if a file or directory that the suite names is missing.
    ///
    /// `list_siblings_if_missing` returns `None` for an existing path, and otherwise the file names
    /// in its parent directory.
    pub fn check_files(
        &self,
        list_siblings_if_missing: impl Fn(&Path) -> Option<Vec<String>>,
    ) -> Result<(), ConfigError> {
        let check_path = |path: &Path, key_path: KeyPath| {
            let Some(names) = list_siblings_if_missing(path) else {
                return Ok(());
            };
            let file_name = path.file_name().unwrap_or_default().to_string_lossy();
            let hint = match find_closest_name(&file_name, &names) {
                Some(name) => format!("did you mean `{name}`?"),
                None => "paths are relative to the suite file".into(),
            };
            let message = format!("{} does not exist; {hint}", path.display());
            Err(self.locate_error(key_path.make_error(message)))
        };
        for workload in &self.workloads {
            let key_path = self.get_workload_key_path(workload);
            match &workload.origin {
                Origin::Directory(root) | Origin::Loose(root) => {
                    check_path(root, key_path.join("dir"))?;
                    if let BuildSteps::Sources(files) = &workload.build {
                        for (index, file) in files.iter().enumerate() {
                            check_path(&root.join(file), key_path.join("sources").join(index))?;
                        }
                    }
                }
                Origin::Git { url, .. } if url.starts_with('/') => {
                    check_path(Path::new(url), key_path.join("git"))?;
                }
                Origin::Git { .. } => {}
            }
        }
        Ok(())
    }

    /// Returns an error located at the line that names the toolchain `name`, if the file has one.
    pub fn make_toolchain_error(&self, name: &str, message: impl ToString) -> ConfigError {
        let key_path = self
            .document
            .deserialize::<SuiteFile>()
            .ok()
            .and_then(|file| file.find_toolchain_key_path(name));
        match key_path {
            Some(key_path) => self.locate_error(key_path.make_error(message)),
            None => ConfigError::new(message),
        }
    }

    fn get_workload_key_path(&self, workload: &Workload) -> KeyPath {
        KeyPath::root()
            .join("workloads")
            .join(self.workload_indices.get(&workload.name).unwrap_or(&0))
    }

    fn locate_error(&self, error: KeyError) -> ConfigError {
        // A suite from a source file or a bundle has no document to locate the error in.
        if *self.document == YamlDocument::default() {
            ConfigError::new(error)
        } else {
            self.document.locate_error(error)
        }
    }
}

fn format_cell_limit_error() -> String {
    format!("the matrix has more cells than the limit of {MAX_CELLS}; split the suite")
}
