//! Compares binary output files. Bytes must be equal, unless they vary between baseline runs or are
//! floats within the tolerance.

use std::io::{self, Read};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::report::{LineDifference, OutputDifferences};
use crate::stats::median;

/// A multiple of every float's width, so that an excerpt keeps the file's alignment.
const BLOCK_SIZE: u64 = 4096;
/// The share of a file's words that must read as ordinary floats. Random bytes reach about half.
const MIN_FLOAT_SHARE: f64 = 0.9;
/// A file in which a larger share of the bytes varies over the baseline's runs is not checked.
const MAX_VARYING_SHARE: f64 = 0.25;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BinaryContent {
    length: u64,
    digest: String,
    /// Evenly spaced blocks. All of a file that is short enough.
    excerpt: Vec<u8>,
}

impl BinaryContent {
    /// Keeps about `limit` of the `length` bytes that `reader` has.
    pub fn read(mut reader: impl Read, length: u64, limit: usize) -> io::Result<BinaryContent> {
        let stride = length.div_ceil(limit as u64).max(1);
        let mut hasher = blake3::Hasher::new();
        let mut excerpt = Vec::new();
        let mut block = Vec::new();
        for index in 0..length.div_ceil(BLOCK_SIZE) {
            block.clear();
            reader.by_ref().take(BLOCK_SIZE).read_to_end(&mut block)?;
            hasher.update(&block);
            if index % stride == 0 {
                excerpt.extend(&block);
            }
        }
        Ok(BinaryContent {
            length,
            digest: hasher.finalize().to_hex().to_string(),
            excerpt,
        })
    }

    pub(crate) fn get_excerpt_length(&self) -> usize {
        self.excerpt.len()
    }

    pub(super) fn format_summary(&self) -> String {
        format!("{} bytes with the digest {:.16}", self.length, self.digest)
    }

    fn contains_text(&self, text: &str) -> bool {
        self.excerpt
            .windows(text.len().max(1))
            .any(|window| window == text.as_bytes())
    }
}

/// `baseline` must not be empty. `versions` are the compiler versions that only the baseline has.
pub(super) fn compare_binaries(
    baseline: &[&BinaryContent],
    actual: &BinaryContent,
    relative_tolerance: f64,
    versions: &[&str],
) -> OutputDifferences {
    let mut differences = OutputDifferences::default();
    if !baseline.contains(&actual) {
        let is_excused = versions
            .iter()
            .any(|version| baseline[0].contains_text(version))
            || is_within_variation(baseline, actual, relative_tolerance);
        let target = if is_excused {
            &mut differences.unchecked
        } else {
            &mut differences.wrong
        };
        target.push(LineDifference::new(
            Some(&baseline[0].format_summary()),
            Some(&actual.format_summary()),
        ));
    }
    differences
}

fn is_within_variation(
    baseline: &[&BinaryContent],
    actual: &BinaryContent,
    relative_tolerance: f64,
) -> bool {
    let first = baseline[0];
    if !baseline
        .iter()
        .map(|run| (run.length, run.excerpt.len()))
        .all_equal()
    {
        return true;
    }
    if (actual.length, actual.excerpt.len()) != (first.length, first.excerpt.len()) {
        return false;
    }
    let byte_count = first.excerpt.len();
    let varying =
        (0..byte_count).filter(|&index| !baseline.iter().map(|run| run.excerpt[index]).all_equal());
    let varying = varying.collect_vec();
    // The other bytes of a timestamp or a float that varies may be steady by chance.
    let mut actual_bytes = actual.excerpt.clone();
    for &index in &varying {
        let word = index.saturating_sub(3)..byte_count.min(index + 4);
        actual_bytes[word.clone()].copy_from_slice(&first.excerpt[word]);
    }
    if actual_bytes == first.excerpt {
        return !baseline.iter().all_equal();
    }
    let mut layouts = [8, 4]
        .into_iter()
        .flat_map(|width| (0..width.min(byte_count)).map(move |start| (width, start)));
    varying.len() as f64 > MAX_VARYING_SHARE * byte_count as f64
        || layouts.any(|(width, start)| {
            do_floats_agree(
                [&first.excerpt, &actual_bytes],
                width,
                start,
                relative_tolerance,
            )
        })
}

/// Reads both sides as arrays of floats of `width` bytes, from the offset `start` on.
fn do_floats_agree(
    [expected, actual]: [&[u8]; 2],
    width: usize,
    start: usize,
    relative_tolerance: f64,
) -> bool {
    let decode = |word: &[u8]| match word.try_into() {
        Ok(single) => f64::from(f32::from_ne_bytes(single)),
        Err(_) => word.try_into().map_or(f64::NAN, f64::from_ne_bytes),
    };
    let is_ordinary = |value: f64| value == 0.0 || (1e-20..1e20).contains(&value.abs());
    let end = expected.len() - (expected.len() - start) % width;
    // An excerpt that ends with a whole block may end inside a float.
    let may_end_in_float = expected.len().is_multiple_of(BLOCK_SIZE as usize);
    if expected[..start] != actual[..start]
        || (!may_end_in_float && expected[end..] != actual[end..])
    {
        return false;
    }
    let words = expected[start..end]
        .chunks(width)
        .zip(actual[start..end].chunks(width));
    let nonzero = words
        .clone()
        .map(|(word, _)| decode(word).abs())
        .filter(|&value| value != 0.0)
        .collect_vec();
    let ordinary = nonzero
        .iter()
        .copied()
        .filter(|&value| is_ordinary(value))
        .collect_vec();
    if ordinary.is_empty() || (ordinary.len() as f64) < MIN_FLOAT_SHARE * nonzero.len() as f64 {
        return false;
    }
    // Cancellation leaves a value near zero with the absolute error of its neighbours.
    let min_scale = 0.01 * median(&ordinary);
    // A word that spans two blocks of an excerpt may be made of two floats.
    let is_in_one_block =
        |index: usize| (start + index * width) % BLOCK_SIZE as usize + width <= BLOCK_SIZE as usize;
    let words = words
        .enumerate()
        .filter(|(index, _)| is_in_one_block(*index))
        .map(|(_, pair)| pair);
    words
        .filter(|(a, b)| a != b)
        .map(|(a, b)| (decode(a), decode(b)))
        .all(|(old, new)| {
            is_ordinary(old) && (old - new).abs() <= relative_tolerance * old.abs().max(min_scale)
        })
}
