//! Compares the assembly listings of one function under the two endpoints.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use crate::binary::{self, Syntax};
use crate::model::{CodeDiff, CounterChange};

pub struct ListingComparison {
    pub diff: CodeDiff,
    /// A sentence that summarises the diff.
    pub reading: Option<String>,
    /// The operations whose count changed, the largest change first. Empty for PTX.
    pub operations: Vec<CounterChange>,
}

/// `labels` and `listings` are those of the good and the bad endpoint.
pub fn compare_listings(
    function: &str,
    syntax: Syntax,
    labels: [&str; 2],
    listings: [&str; 2],
) -> ListingComparison {
    let [good, bad] = listings.map(|listing| binary::normalise_listing(syntax, listing));
    let operation_counts = [&good, &bad].map(|lines| binary::count_operations(syntax, lines));
    let diff = binary::diff_listings(labels, [&good, &bad]);
    let reading = match syntax {
        _ if diff.is_empty() => Some(describe_equal_code(function, syntax)),
        Syntax::X86 => describe_kind_changes(function, X86_KINDS, [&good, &bad]),
        Syntax::Sass => describe_kind_changes(function, SASS_KINDS, [&good, &bad]),
        Syntax::Ptx => None,
    };
    let operations = match syntax {
        Syntax::X86 | Syntax::Sass => list_operation_changes(&operation_counts),
        Syntax::Ptx => Vec::new(),
    };
    let diff = CodeDiff {
        function: function.into(),
        syntax,
        instructions: operation_counts.map(|counts| counts.values().sum()),
        diff,
    };
    ListingComparison {
        diff,
        reading,
        operations,
    }
}

fn describe_equal_code(function: &str, syntax: Syntax) -> String {
    let subject = match syntax {
        Syntax::X86 | Syntax::Sass => "machine code",
        Syntax::Ptx => "PTX",
    };
    format!(
        "The {subject} of {function} is the same on both sides, apart from addresses and registers."
    )
}

fn list_operation_changes([good, bad]: &[BTreeMap<String, usize>; 2]) -> Vec<CounterChange> {
    let names: BTreeSet<&String> = good.keys().chain(bad.keys()).collect();
    let to_change = |name: &String| {
        let [good, bad] =
            [good, bad].map(|counts| counts.get(name).map_or(0.0, |&count| count as f64));
        CounterChange {
            name: name.clone(),
            good,
            bad,
        }
    };
    let get_distance = |change: &CounterChange| (change.bad - change.good).abs();
    names
        .into_iter()
        .map(to_change)
        .filter(|change| change.good != change.bad)
        .sorted_by(|a, b| get_distance(b).total_cmp(&get_distance(a)))
        .collect()
}

/// Lists the `kinds` of instruction that appeared, disappeared, doubled or halved.
fn describe_kind_changes(
    function: &str,
    kinds: &[InstructionKind],
    listings: [&[String]; 2],
) -> Option<String> {
    let mut changes = Vec::new();
    for (name, matches_line) in kinds {
        let [good, bad] =
            listings.map(|lines| lines.iter().filter(|line| matches_line(line)).count());
        if good != bad && good.max(bad) >= 2 * good.min(bad) {
            changes.push(format!("{name} from {good} to {bad}"));
        }
    }
    if changes.is_empty() {
        return None;
    }
    Some(format!(
        "In the code of {function}: {}.",
        changes.join(", ")
    ))
}

/// The name of a kind of instruction, and a predicate on a line of a normalised listing.
type InstructionKind = (&'static str, fn(&str) -> bool);

const X86_KINDS: &[InstructionKind] = &[
    ("vector instructions", is_x86_vector_instruction),
    ("conditional moves", |line| line.starts_with("cmov")),
    ("conditional jumps", |line| {
        line.starts_with('j') && !line.starts_with("jmp")
    }),
    ("fused multiply-adds", |line| {
        has_mnemonic(line, &["vfm", "vfnm"])
    }),
    ("gathers", |line| line.contains("gather")),
    ("divisions", |line| get_mnemonic(line).contains("div")),
    ("calls", |line| line.starts_with("call")),
    ("stack accesses", |line| line.contains("[stack]")),
];

const SASS_KINDS: &[InstructionKind] = &[
    ("local loads and stores", |line| line.contains("[local]")),
    ("indirect branches", |line| has_mnemonic(line, &["BRX"])),
    ("branches", |line| has_mnemonic(line, &["BRA"])),
    ("points of reconvergence", |line| {
        has_mnemonic(line, &["BSYNC", "WARPSYNC"])
    }),
    ("calls", |line| has_mnemonic(line, &["CALL"])),
    ("global loads", |line| has_mnemonic(line, &["LDG"])),
    ("shared loads", |line| has_mnemonic(line, &["LDS"])),
    ("barriers", |line| has_mnemonic(line, &["BAR"])),
];

/// Scalar code also uses packed instructions to zero and copy registers, so those do not count.
fn is_x86_vector_instruction(line: &str) -> bool {
    let name = get_mnemonic(line).trim_start_matches('v');
    let is_packed = name.starts_with('p') || name.ends_with("ps") || name.ends_with("pd");
    line.contains("mm") && is_packed && !name.contains("xor") && !name.starts_with("mova")
}

/// The first token that is not a predicate, such as `@P`.
fn get_mnemonic(line: &str) -> &str {
    line.split(' ')
        .find(|token| !token.starts_with('@'))
        .unwrap_or_default()
}

fn has_mnemonic(line: &str, prefixes: &[&str]) -> bool {
    let mnemonic = get_mnemonic(line);
    prefixes.iter().any(|prefix| mnemonic.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compare_x86(listings: [&str; 2]) -> ListingComparison {
        compare_listings("f", Syntax::X86, ["old", "new"], listings)
    }

    #[test]
    fn lost_vectorisation_is_described() {
        let comparison = compare_x86(["paddb xmm0, xmm1\nret", "add al, bl\nadd al, cl\nret"]);
        assert_eq!(comparison.diff.instructions, [2, 3]);
        assert_eq!(
            comparison.reading.unwrap(),
            "In the code of f: vector instructions from 1 to 0."
        );
        let names = comparison
            .operations
            .iter()
            .map(|change| &change.name)
            .collect_vec();
        assert_eq!(names, ["add", "paddb"]);
    }

    #[test]
    fn different_registers_give_an_empty_diff() {
        let comparison = compare_x86(["add eax, ebx", "add ecx, edx"]);
        assert_eq!(comparison.diff.diff, "");
        assert!(comparison.reading.unwrap().contains("is the same"));
    }
}
