//! Bisects a program's arguments, and options in environment variables, such as OpenCL's build
//! options.

use itertools::Itertools;
use perfbisect_core::config::Matrix;
use perfbisect_core::model::{BuildFailure, Culprit, Env, Variant};
use perfbisect_core::search::{FlagChanges, SubsetSearch};
use perfbisect_system::Result;

use crate::search::{CandidateSpace, format_subset_label};

/// One build with every combination of two entries of the `args` or the `env` axis.
pub(crate) struct SettingCandidates {
    base: Variant,
    /// The changes to each variable, or to the arguments.
    groups: Vec<SettingGroup>,
    endpoint_labels: [String; 2],
}

struct SettingGroup {
    /// `None` for the program's arguments.
    variable: Option<VariableValues>,
    changes: FlagChanges,
}

/// An environment variable, and its value at each endpoint where it is set.
struct VariableValues {
    name: String,
    good: Option<String>,
    bad: Option<String>,
}

impl SettingCandidates {
    /// `None` unless both names are entries of one of these axes, and not of `flags`.
    pub(crate) fn from_names(
        base: &Variant,
        matrix: &Matrix,
        names: [&str; 2],
    ) -> Option<SettingCandidates> {
        if names.iter().all(|name| matrix.flags.contains_key(*name)) {
            return None;
        }
        let groups = match (
            names.map(|name| matrix.env.get(name)),
            names.map(|name| matrix.args.get(name)),
        ) {
            ([Some(good), Some(bad)], _) => diff_variables(good, bad),
            (_, [Some(good), Some(bad)]) => {
                vec![SettingGroup {
                    variable: None,
                    changes: FlagChanges::from_arguments(good, bad),
                }]
            }
            _ => return None,
        };
        Some(SettingCandidates {
            base: base.clone(),
            groups,
            endpoint_labels: names.map(Into::into),
        })
    }

    /// Each change, as the index of its group and its index within that group.
    fn list_changes(&self) -> impl Iterator<Item = (usize, usize)> {
        let list_group_changes = |(group_index, group): (usize, &SettingGroup)| {
            (0..group.changes.change_count()).map(move |change| (group_index, change))
        };
        self.groups.iter().enumerate().flat_map(list_group_changes)
    }

    fn create_culprit(&self, change: usize) -> Culprit {
        let (group_index, change) = self
            .list_changes()
            .nth(change)
            .expect("`change` is less than the change count");
        let mut culprit = self.groups[group_index].changes.to_culprit(change);
        let location = self.groups[group_index]
            .variable
            .as_ref()
            .map_or("the arguments", |variable| &variable.name);
        culprit.detail = culprit
            .detail
            .map(|detail| format!("{detail}, in {location}"));
        culprit
    }
}

fn diff_variables(good_env: &Env, bad_env: &Env) -> Vec<SettingGroup> {
    let split_value = |value: &Option<String>| {
        let text = value.as_deref().unwrap_or_default();
        text.split_whitespace().map(String::from).collect_vec()
    };
    let mut groups = Vec::new();
    for name in good_env.keys().chain(bad_env.keys()).unique() {
        let good = good_env.get(name).cloned();
        let bad = bad_env.get(name).cloned();
        groups.push(SettingGroup {
            changes: FlagChanges::from_arguments(&split_value(&good), &split_value(&bad)),
            variable: Some(VariableValues {
                name: name.clone(),
                good,
                bad,
            }),
        });
    }
    groups
}

impl CandidateSpace for SettingCandidates {
    type Search = SubsetSearch;

    fn create_strategy(&self) -> SubsetSearch {
        SubsetSearch::new(self.list_changes().count())
    }

    fn format_label(&self, changes: &Vec<usize>) -> String {
        format_subset_label(
            changes,
            self.list_changes().count(),
            &self.endpoint_labels,
            |change| self.create_culprit(change).name,
        )
    }

    fn resolve_variant(&self, changes: &Vec<usize>) -> Result<Result<Variant, BuildFailure>> {
        let mut variant = self.base.clone();
        let mut first_change = 0;
        for group in &self.groups {
            let change_count = group.changes.change_count();
            let is_selected = |change: &usize| changes.contains(&(first_change + change));
            let group_changes = (0..change_count).filter(is_selected).collect_vec();
            first_change += change_count;
            let args = group.changes.apply_changes(&group_changes).add;
            let Some(VariableValues { name, good, bad }) = &group.variable else {
                variant.args = args;
                continue;
            };
            // At either endpoint, the value keeps its original spelling or is absent.
            let value = match group_changes.len() {
                0 => good.clone(),
                count if count == change_count => bad.clone(),
                _ => Some(args.join(" ")),
            };
            variant.env.remove(name);
            variant.env.extend(value.map(|value| (name.clone(), value)));
        }
        Ok(Ok(variant))
    }

    fn describe_change(&self, change: usize) -> Result<Culprit> {
        Ok(self.create_culprit(change))
    }
}
