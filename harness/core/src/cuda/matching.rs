//! Matches the kernels of two builds, and assigns their scope names.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::names::{KernelName, is_library_name};

/// Longer names make tables unreadable.
const MAX_SCOPE_LENGTH: usize = 80;

/// A kernel that both sides have. A side has several symbols if its instances can be compared only
/// as a sum.
pub(super) struct KernelMatch {
    pub scope: String,
    pub symbols: [Vec<String>; 2],
    pub note: Option<String>,
}

#[derive(Default)]
pub(super) struct KernelMatching {
    pub matches: Vec<KernelMatch>,
    /// The scopes that only one side has.
    pub unmatched_scopes: [Vec<String>; 2],
}

/// The symbols with one signature. Several files may define that signature in anonymous namespaces.
struct KernelInstance {
    name: KernelName,
    scope: String,
    symbols: Vec<String>,
}

pub(super) fn match_kernels(symbols: [BTreeSet<&str>; 2]) -> KernelMatching {
    // A family is the instances and overloads of one source name.
    let mut families: BTreeMap<String, [BTreeMap<KernelName, Vec<String>>; 2]> = BTreeMap::new();
    for (side, symbols) in symbols.into_iter().enumerate() {
        for symbol in symbols {
            let name = KernelName::from_symbol(symbol);
            families.entry(name.source.clone()).or_default()[side]
                .entry(name)
                .or_default()
                .push(symbol.into());
        }
    }
    let mut matching = KernelMatching::default();
    for family in families.into_values() {
        matching.add_family(family.map(assign_scopes));
    }
    matching
}

impl KernelMatching {
    fn add_family(&mut self, family: [Vec<KernelInstance>; 2]) {
        let has_single_instance = family.iter().all(|side| side.len() == 1);
        let unmatched = self.match_by_key(family, |name| name.signature.clone(), None);
        let is_library_family = unmatched
            .iter()
            .flatten()
            .any(|instance| instance.name.is_library_kernel());
        let unmatched = if is_library_family {
            self.match_library_kernels(unmatched)
        } else if has_single_instance {
            self.match_by_key(
                unmatched,
                |_| (),
                Some("its template arguments or parameters differ between the sides"),
            )
        } else {
            self.match_by_key(unmatched, |name| name.iter_tokens().join(","), None)
        };
        for (unmatched_scopes, unmatched) in self.unmatched_scopes.iter_mut().zip(unmatched) {
            unmatched_scopes.extend(unmatched.into_iter().map(|instance| instance.scope));
        }
    }

    /// Library releases change a kernel's policy and index types. Instances are therefore matched
    /// by their operation and the tokens that occur on both sides but not in every instance, and
    /// then by their operation alone. Returns the unmatched instances.
    fn match_library_kernels(
        &mut self,
        sides: [Vec<KernelInstance>; 2],
    ) -> [Vec<KernelInstance>; 2] {
        let [old_tokens, new_tokens] = sides
            .each_ref()
            .map(|side| find_distinguishing_tokens(side));
        let common_tokens = &old_tokens & &new_tokens;
        let get_token_key = |name: &KernelName| {
            let tokens = name
                .iter_tokens()
                .filter(|token| common_tokens.contains(*token));
            name.iter_operation_tokens()
                .chain(tokens)
                .sorted()
                .dedup()
                .join(",")
        };
        let get_operation_key = |name: &KernelName| name.iter_operation_tokens().sorted().join(",");
        let unmatched = self.match_by_key(sides, get_token_key, None);
        self.match_by_key(unmatched, get_operation_key, None)
    }

    /// Matches the instances of each `key` that occurs equally often on both sides, and returns the
    /// unmatched instances.
    fn match_by_key<K: Ord>(
        &mut self,
        sides: [Vec<KernelInstance>; 2],
        key: impl Fn(&KernelName) -> K,
        note: Option<&str>,
    ) -> [Vec<KernelInstance>; 2] {
        let mut groups: BTreeMap<K, [Vec<KernelInstance>; 2]> = BTreeMap::new();
        for (side, instances) in sides.into_iter().enumerate() {
            for instance in instances {
                groups.entry(key(&instance.name)).or_default()[side].push(instance);
            }
        }
        let mut unmatched = [Vec::new(), Vec::new()];
        for [old, new] in groups.into_values() {
            if old.len() != new.len() {
                unmatched[0].extend(old);
                unmatched[1].extend(new);
                continue;
            }
            let (scope, note) = match old.len() {
                1 => (old[0].scope.clone(), note.map(str::to_owned)),
                count => (
                    format!("{} +{}", old[0].scope, count - 1),
                    Some(format!(
                        "the sum of {count} instances, which cannot be matched by name"
                    )),
                ),
            };
            let symbols = [old, new].map(|side| {
                side.into_iter()
                    .flat_map(|instance| instance.symbols)
                    .collect()
            });
            self.matches.push(KernelMatch {
                scope,
                symbols,
                note,
            });
        }
        unmatched
    }
}

fn find_distinguishing_tokens(side: &[KernelInstance]) -> BTreeSet<String> {
    let counts = side
        .iter()
        .flat_map(|instance| instance.name.iter_tokens())
        .counts();
    counts
        .into_iter()
        .filter(|(_, count)| *count < side.len())
        .map(|(token, _)| token.to_owned())
        .collect()
}

/// A way to derive a scope name from a kernel's name.
#[derive(Clone, Copy)]
enum NamingScheme {
    SourceName,
    TemplateArguments,
    Signature,
    /// The first non-library token and the operation.
    Operation,
    /// Every non-library token.
    AllTokens,
}

impl NamingScheme {
    const IN_ORDER_OF_PREFERENCE: [NamingScheme; 5] = [
        NamingScheme::SourceName,
        NamingScheme::TemplateArguments,
        NamingScheme::Signature,
        NamingScheme::Operation,
        NamingScheme::AllTokens,
    ];

    /// Returns an empty string if the scheme does not apply to `name`.
    fn format_scope(self, name: &KernelName) -> String {
        let user_tokens = || name.iter_tokens().filter(|token| !is_library_name(token));
        match self {
            NamingScheme::SourceName => name.source.clone(),
            NamingScheme::TemplateArguments | NamingScheme::Signature
                if name.is_library_kernel() =>
            {
                String::new()
            }
            NamingScheme::TemplateArguments => name.instance.clone(),
            NamingScheme::Signature => name.signature.clone(),
            NamingScheme::Operation => {
                let tokens = user_tokens().take(1).chain(name.iter_operation_tokens());
                format!("{}<{}>", name.source, tokens.unique().join(", "))
            }
            NamingScheme::AllTokens => format!("{}<{}>", name.source, user_tokens().join(", ")),
        }
    }
}

/// Names the instances by the first [`NamingScheme`] that gives each a unique scope, or else
/// numbers them.
fn assign_scopes(side: BTreeMap<KernelName, Vec<String>>) -> Vec<KernelInstance> {
    let has_valid_length =
        |scope: &String| side.len() == 1 || (1..=MAX_SCOPE_LENGTH).contains(&scope.len());
    let mut scopes = NamingScheme::IN_ORDER_OF_PREFERENCE
        .into_iter()
        .map(|scheme| {
            side.keys()
                .map(|name| scheme.format_scope(name))
                .collect_vec()
        });
    let number_instances = || {
        side.keys()
            .zip(1..)
            .map(|(name, number)| format!("{} #{number}", name.source))
            .collect()
    };
    let scopes = scopes
        .find(|scopes| scopes.iter().all(has_valid_length) && scopes.iter().all_unique())
        .unwrap_or_else(number_instances);
    side.into_iter()
        .zip(scopes)
        .map(|((name, symbols), scope)| KernelInstance {
            name,
            scope,
            symbols,
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn match_symbol_lists(old: &str, new: &str) -> KernelMatching {
        match_kernels([old, new].map(|side| side.split_whitespace().collect()))
    }

    fn get_sorted_scopes(matching: &KernelMatching) -> Vec<&str> {
        matching
            .matches
            .iter()
            .map(|kernel_match| kernel_match.scope.as_str())
            .sorted()
            .collect()
    }

    #[test]
    fn cub_scans_are_paired_by_type_from_cuda_12_to_13() {
        let matching = match_symbol_lists(
            include_str!("recorded/nvcc-12.1.symbols"),
            include_str!("recorded/nvcc-13.0.symbols"),
        );
        assert_eq!(matching.unmatched_scopes, [[""; 0], []]);
        for (scope, mangled) in [
            ("<int>", "ScanTileStateIiL"),
            ("<float>", "ScanTileStateIfL"),
            ("long, Compose>", "7Compose"),
        ] {
            let mut scans = matching
                .matches
                .iter()
                .filter(|kernel_match| kernel_match.scope.starts_with("cub::DeviceScanKernel"));
            let kernel_match = scans
                .find(|kernel_match| kernel_match.scope.ends_with(scope))
                .expect(scope);
            assert!(
                kernel_match
                    .symbols
                    .iter()
                    .all(|side| side.len() == 1 && side[0].contains(mangled)),
                "{scope}"
            );
        }
    }

    #[test]
    fn instances_and_overloads_get_distinct_scopes() {
        let kernels = "_Z1kILi1EEvPf _Z1kILi2EEvPf _Z1fPf _Z1fPi _ZN1a1gEv _ZN1b1gEv";
        assert_eq!(
            get_sorted_scopes(&match_symbol_lists(kernels, kernels)),
            ["a::g", "b::g", "f(float*)", "f(int*)", "k<1>", "k<2>"]
        );
    }

    #[test]
    fn different_kernels_are_listed_not_paired() {
        let matching = match_symbol_lists(
            "_Z1kILi1EEvPf _Z1kILi2EEvPf _ZN1a1gEv",
            "_Z1kILi1EEvPf _Z1kILi3EEvPf _ZN1b1gEv",
        );
        assert_eq!(get_sorted_scopes(&matching), ["k<1>"]);
        assert_eq!(
            matching.unmatched_scopes,
            [["a::g", "k<2>"], ["b::g", "k<3>"]]
        );
    }

    #[test]
    fn single_instance_matches_across_signature_change() {
        let matching = match_symbol_lists("_Z1kILi128EEvPf", "_Z1kILi256EEvPfi");
        assert_eq!(get_sorted_scopes(&matching), ["k"]);
        assert!(matching.matches[0].note.is_some());
    }

    #[test]
    fn lambdas_that_compilers_number_differently_are_summed() {
        let matching = match_symbol_lists(
            "_Z4eachIZ4mainEUlvE_EvT_ _Z4eachIZ4mainEUlvE0_EvT_",
            "_Z4eachIZ4mainE3$_0EvT_ _Z4eachIZ4mainE3$_1EvT_",
        );
        assert_eq!(matching.matches.len(), 1);
        assert!(
            matching.matches[0]
                .symbols
                .iter()
                .all(|side| side.len() == 2)
        );
    }
}
