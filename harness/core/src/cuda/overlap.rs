//! Whether overlap with other operations, and not a kernel itself, can account for a change of its
//! time.

use serde::{Deserialize, Serialize};

use crate::model::Pair;

/// Cache contention can cost more than time slicing: up to the concurrency ratio raised to this
/// power.
const CONTENTION_EXPONENT: f64 = 2.0;
/// At or above this concurrency, a kernel's time depends on the concurrent operations.
const MIN_CONCURRENCY: f64 = 1.05;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Overlap {
    /// See [`super::KernelRun::get_concurrency`].
    pub concurrency: Pair,
    /// The kernel has the same code and launch count on both sides, and another kernel's code
    /// differs.
    pub only_others_changed: bool,
}

impl Overlap {
    /// The reason that a `ratio` beyond `threshold` cannot be attributed to the kernel, or `None`
    /// if it can. `replayed_ratio` is the ratio of the kernel running alone on the GPU.
    pub fn explain_change(
        &self,
        ratio: f64,
        threshold: f64,
        replayed_ratio: Option<f64>,
    ) -> Option<String> {
        let direction = ratio.ln().signum();
        let margin = threshold.ln_1p();
        let change = ratio.ln().abs();
        if change <= margin
            || replayed_ratio.is_some_and(|replayed| direction * replayed.ln() > margin)
        {
            return None;
        }
        let [baseline, candidate] = self.concurrency;
        let explained_change = CONTENTION_EXPONENT * direction * (candidate / baseline).ln();
        let is_overlapped = baseline.max(candidate) >= MIN_CONCURRENCY;
        let cause = if explained_change > margin && change - explained_change <= margin {
            format!(
                "its overlap changed from {baseline:.2} to {candidate:.2} concurrent operations"
            )
        } else if is_overlapped && self.only_others_changed {
            "its code is the same, and it overlaps kernels whose code is not".to_owned()
        } else {
            return None;
        };
        Some(format!(
            "{cause}, which can account for the change of its time; `device` has the verdict"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_explained(concurrency: Pair, ratio: f64, replayed_ratio: Option<f64>) -> bool {
        Overlap {
            concurrency,
            only_others_changed: false,
        }
        .explain_change(ratio, 0.01, replayed_ratio)
        .is_some()
    }

    #[test]
    fn change_in_the_direction_of_the_concurrency_is_explained() {
        assert!(is_explained([8.7, 1.0], 0.38, Some(1.0)));
        assert!(is_explained([1.0, 2.0], 2.5, None));
    }

    #[test]
    fn change_of_the_kernel_itself_is_not_explained() {
        assert!(!is_explained([1.0, 1.0], 1.02, None));
        assert!(!is_explained([8.7, 8.9], 2.0, None));
        assert!(!is_explained([2.0, 1.7], 1.2, None));
        assert!(!is_explained([1.0, 2.0], 2.5, Some(1.3)));
    }

    #[test]
    fn slower_neighbour_explains_a_change_only_under_overlap() {
        let explain = |concurrency| {
            Overlap {
                concurrency,
                only_others_changed: true,
            }
            .explain_change(1.3, 0.01, None)
        };
        assert!(explain([2.0; 2]).is_some());
        assert_eq!(explain([1.0; 2]), None);
    }
}
