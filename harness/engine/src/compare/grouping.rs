//! Divides artifacts and pairs into batches.

use itertools::Itertools;

use super::PairIndices;

/// A larger batch would separate the two runs of a pair in time, and leave a cluster's other nodes
/// idle.
const MAX_BATCH_PAIRS: usize = 64;

/// The members of one batch, as indices into the lists of the whole run.
#[derive(Debug, PartialEq)]
pub(super) struct BatchGroup {
    /// In ascending order.
    pub artifact_indices: Vec<usize>,
    pub pair_indices: Vec<usize>,
}

impl BatchGroup {
    /// This group's members of `pairs`, with indices into the group's own artifacts.
    pub(crate) fn renumber_pairs(&self, pairs: &[PairIndices]) -> Vec<PairIndices> {
        let get_local_index = |index| {
            self.artifact_indices
                .partition_point(|&other| other < index)
        };
        let renumber = |pair: PairIndices| {
            PairIndices::new(
                get_local_index(pair.baseline),
                get_local_index(pair.candidate),
                pair.axis,
            )
        };
        self.pair_indices
            .iter()
            .map(|&index| renumber(pairs[index]))
            .collect()
    }
}

/// Groups the `pairs` that are connected through shared artifacts. An artifact that is in no pair
/// forms its own group.
pub(super) fn group_pairs(artifact_count: usize, pairs: &[PairIndices]) -> Vec<BatchGroup> {
    // A union-find forest, in which the lowest index of a set is its root.
    let mut parents = (0..artifact_count).collect_vec();
    for pair in pairs {
        let [first, second] = pair.to_array().map(|index| find_root(&parents, index));
        parents[first.max(second)] = first.min(second);
    }
    let mut pairs_by_root =
        (0..pairs.len()).into_group_map_by(|&index| find_root(&parents, pairs[index].baseline));
    let mut groups = Vec::new();
    for root in (0..artifact_count).filter(|&index| parents[index] == index) {
        let Some(pair_indices) = pairs_by_root.remove(&root) else {
            groups.push(BatchGroup {
                artifact_indices: vec![root],
                pair_indices: Vec::new(),
            });
            continue;
        };
        for chunk in pair_indices.chunks(MAX_BATCH_PAIRS) {
            let artifact_indices = chunk.iter().flat_map(|&index| pairs[index].to_array());
            groups.push(BatchGroup {
                artifact_indices: artifact_indices.sorted().dedup().collect(),
                pair_indices: chunk.to_vec(),
            });
        }
    }
    groups
}

fn find_root(parents: &[usize], mut index: usize) -> usize {
    while parents[index] != index {
        index = parents[index];
    }
    index
}

#[cfg(test)]
mod tests {
    use perfbisect_core::model::Axis;

    use super::*;

    fn create_pair(baseline: usize, candidate: usize) -> PairIndices {
        PairIndices::new(baseline, candidate, Axis::Flags)
    }

    #[test]
    fn pairs_that_share_an_artifact_share_a_batch() {
        let pairs = [create_pair(0, 2), create_pair(3, 4), create_pair(5, 2)];
        let groups = group_pairs(6, &pairs);
        let artifact_indices = groups
            .iter()
            .map(|group| &group.artifact_indices[..])
            .collect_vec();
        assert_eq!(artifact_indices, [&[0, 2, 5][..], &[1], &[3, 4]]);
        assert_eq!(
            groups[0].renumber_pairs(&pairs),
            [create_pair(0, 1), create_pair(2, 1)]
        );
        assert_eq!(groups[1].renumber_pairs(&pairs), []);
        assert_eq!(groups[2].renumber_pairs(&pairs), [create_pair(0, 1)]);
    }

    #[test]
    fn large_matrix_is_split_with_its_baseline_in_every_batch() {
        let pairs = (1..1000).map(|index| create_pair(0, index)).collect_vec();
        let groups = group_pairs(1000, &pairs);
        for group in &groups {
            assert_eq!(group.artifact_indices[0], 0);
            assert!(group.pair_indices.len() <= MAX_BATCH_PAIRS);
        }
        itertools::assert_equal(
            groups.into_iter().flat_map(|group| group.pair_indices),
            0..999,
        );
    }
}
