//! Reduces a selection that fails a test to a maximal subset that passes.
//!
//! A binary search finds the first annotation that breaks the test. Those before it are accepted,
//! it is lowered by one level, and the remainder is tested as a whole again. Each false annotation
//! therefore costs a logarithmic number of tests, and a selection without any costs one test.

use itertools::Itertools;

use super::{AnnotationKind, AnnotationRemark, AnnotationSelection, ParsedProgram};
use crate::model::BuildFailure;

#[derive(Debug, Clone, Default)]
pub struct BackOffResult {
    /// The annotations that passed the test. May be empty.
    pub selection: AnnotationSelection,
    pub rejected: Vec<AnnotationRemark>,
    /// The number of annotations that were dropped without a test.
    pub untested_count: usize,
}

impl ParsedProgram {
    /// `test` returns the failure of a selection, or `None` if it passes. The empty selection is
    /// assumed to pass. After `max_rejections` rejections, the remaining annotations are dropped.
    pub fn find_passing_subset<E>(
        &self,
        selection: &AnnotationSelection,
        max_rejections: usize,
        mut test: impl FnMut(&AnnotationSelection) -> Result<Option<BuildFailure>, E>,
    ) -> Result<BackOffResult, E> {
        // Neither a compiler nor the instrumented run has checked these kinds.
        let is_unchecked = |(site_index, _): &(usize, usize)| {
            matches!(
                self.sites[*site_index].kind,
                AnnotationKind::Restrict | AnnotationKind::Purity | AnnotationKind::Independence
            )
        };
        let mut result = BackOffResult::default();
        let mut remaining = selection
            .clone()
            .into_iter()
            .sorted_by_key(is_unchecked)
            .collect_vec();
        while !remaining.is_empty() && result.rejected.len() < max_rejections {
            let mut test_with = |additions: &[(usize, usize)]| {
                let mut selection = result.selection.clone();
                selection.extend(additions.iter().copied());
                test(&selection)
            };
            let Some(mut failure) = test_with(&remaining)? else {
                result.selection.extend(remaining.drain(..));
                break;
            };
            let errors = failure
                .log
                .lines()
                .filter(|line| !line.contains("warning"))
                .join("\n");
            let (suspects, others): (Vec<_>, Vec<_>) =
                remaining.iter().partition(|(site_index, level)| {
                    self.is_named_in_log(*site_index, *level, &errors)
                });
            // The first split separates the likely causes from the other annotations.
            let mut split = if suspects.is_empty() {
                others
                    .iter()
                    .take_while(|entry| !is_unchecked(entry))
                    .count()
            } else {
                suspects.len()
            };
            remaining = [suspects, others].concat();
            let mut passing_count = 0;
            let mut failing_count = remaining.len();
            while failing_count - passing_count > 1 {
                if split <= passing_count || split >= failing_count {
                    split = passing_count.midpoint(failing_count);
                }
                match test_with(&remaining[..split])? {
                    Some(new_failure) => {
                        failing_count = split;
                        failure = new_failure;
                    }
                    None => passing_count = split,
                }
            }
            result.selection.extend(remaining.drain(..passing_count));
            let (site_index, level) = remaining.remove(0);
            result.rejected.push(AnnotationRemark {
                reason: Some(failure.reason),
                ..self.create_remark(site_index, level)
            });
            if level + 1 < self.sites[site_index].levels.len() {
                remaining.push((site_index, level + 1));
            }
        }
        Ok(BackOffResult {
            untested_count: remaining.len(),
            ..result
        })
    }
}
