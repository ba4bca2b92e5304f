//! Rejects mistyped sweep names and `exclude` rules, which would otherwise be ignored.

use std::collections::HashSet;

use itertools::Itertools;

use super::Suite;
use crate::config::cells::FIXED_AXES;
use crate::config::matrix::Matrix;
use crate::config::matrix_section::MatrixSection;
use crate::config::yaml::{KeyError, KeyPath, find_closest_name, format_unknown_name};

pub(super) fn check_matrix_names(suite: &Suite) -> Result<(), KeyError> {
    let all_matrices = suite.matrices.values().chain([&suite.matrix]).collect();
    NameScope::new(suite, all_matrices)
        .check_matrix(&suite.matrix, &KeyPath::root().join("matrix"))?;
    for workload in &suite.workloads {
        let Some(matrix) = suite.matrices.get(&workload.name) else {
            continue;
        };
        // The inherited sweeps and rules were checked above, in the scope of the whole suite.
        let mut additions = matrix.clone();
        additions
            .sweeps
            .retain(|name, _| !suite.matrix.sweeps.contains_key(name));
        additions
            .exclude
            .retain(|rule| !suite.matrix.exclude.contains(rule));
        let key_path = suite.get_workload_key_path(workload).join("matrix");
        NameScope::new(suite, vec![matrix]).check_matrix(&additions, &key_path)?;
    }
    Ok(())
}

/// The matrices that a set of sweeps and `exclude` rules applies to.
struct NameScope<'a> {
    suite: &'a Suite,
    matrices: Vec<&'a Matrix>,
    used_sweeps: HashSet<String>,
}

impl<'a> NameScope<'a> {
    fn new(suite: &'a Suite, matrices: Vec<&'a Matrix>) -> NameScope<'a> {
        let used_sweeps = matrices
            .iter()
            .flat_map(|matrix| matrix.list_placeholders())
            .collect();
        NameScope {
            suite,
            matrices,
            used_sweeps,
        }
    }

    fn check_matrix(&self, matrix: &Matrix, key_path: &KeyPath) -> Result<(), KeyError> {
        for name in matrix.sweeps.keys() {
            if !self.used_sweeps.contains(name) {
                return Err(key_path.join(name).make_error(format_unused_sweep(name)));
            }
        }
        for (index, rule) in matrix.exclude.iter().enumerate() {
            let key_path = key_path.join("exclude").join(index);
            if rule.is_empty() {
                return Err(key_path.make_error("an empty rule would exclude every cell"));
            }
            for (axis, names) in rule {
                self.check_entry_names(axis, names, &key_path.join(axis))?;
            }
        }
        Ok(())
    }

    fn check_entry_names(
        &self,
        axis: &str,
        names: &[String],
        key_path: &KeyPath,
    ) -> Result<(), KeyError> {
        let Some(valid_names) = self.list_entry_names(axis) else {
            let sweeps = self.used_sweeps.iter().map(String::as_str);
            let axes = FIXED_AXES.into_iter().chain(["workload"]).chain(sweeps);
            return Err(key_path.make_error(format_unknown_name("axis", axis, axes)));
        };
        // A suite without toolchains takes them from the command line.
        if valid_names.is_empty() {
            return Ok(());
        }
        match names
            .iter()
            .find(|name| !valid_names.contains(&name.as_str()))
        {
            Some(name) => Err(key_path.make_error(format_unknown_name(axis, name, valid_names))),
            None => Ok(()),
        }
    }

    /// Returns the entry names of `axis` in any of the matrices, or `None` if none has that axis.
    fn list_entry_names(&self, axis: &str) -> Option<Vec<&'a str>> {
        if axis == "workload" {
            let workloads = self.suite.workloads.iter();
            return Some(workloads.map(|workload| workload.name.as_str()).collect());
        }
        let lists = self
            .matrices
            .iter()
            .filter_map(|matrix| matrix.list_entry_names(axis))
            .collect_vec();
        if lists.is_empty() {
            return None;
        }
        Some(lists.into_iter().flatten().unique().collect())
    }
}

fn format_unused_sweep(name: &str) -> String {
    if find_closest_name(name, &MatrixSection::AXES).is_some() {
        return format_unknown_name("key", name, MatrixSection::AXES);
    }
    format!(
        "unknown key `{name}`; as a sweep, it must be used as `{{{name}}}` in flags, args or env"
    )
}
