//! Derives a kernel's source name from its symbol, independently of the toolkit, compiler and build
//! directory.

use std::sync::LazyLock;

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};
use itertools::Itertools;
use regex::Regex;

fn compile_regex(text: &str) -> Regex {
    Regex::new(text).expect("the regex is valid")
}

/// The affix that makes a static kernel's name unique under separate compilation: nvcc's prefix or
/// clang's suffix.
static UNIQUE_AFFIX: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(
        r"^__nv_static_\d+_.*?_(_Z[\dNL].*)$|^(.*?)(?:__|\.)(?:intern|static)(?:__|\.)\w+$",
    )
});
/// Namespaces that encode a file, release or architecture, and the prefix that SYCL puts before a
/// kernel's type.
static UNSTABLE_QUALIFIER: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(
        r"^typeinfo name for |\(anonymous namespace\)::|\b(?:_INTERNAL_\w+|(?:CUB|THRUST|_V)_\d+_\w+|__\d+)::",
    )
});
/// A lambda as nvcc and clang name it, a multi-keyword built-in type, or a qualified name or
/// number.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(
        r"(\{lambda[^#]*#\d+\}|\$_\d+)|(?:(?:unsigned|signed|long) )+(?:int|long|short|char|double)\b|\w+(?:::\w+)*",
    )
});

/// The kernel's qualified name without template arguments or parameters, such as
/// `cub::DeviceScanKernel`.
pub fn get_source_name(symbol: &str) -> String {
    KernelName::from_symbol(symbol).source
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct KernelName {
    pub source: String,
    /// With template arguments.
    pub instance: String,
    /// With template arguments and parameters.
    pub signature: String,
}

impl KernelName {
    pub(crate) fn from_symbol(symbol: &str) -> KernelName {
        let stem_match = UNIQUE_AFFIX
            .captures(symbol)
            .and_then(|captures| captures.get(1).or(captures.get(2)));
        let symbol = stem_match.map_or(symbol, |stem| stem.as_str());
        // Thrust's names nest deeper than the default limits allow.
        let parsed =
            Symbol::new_with_options(symbol, &ParseOptions::default().recursion_limit(256));
        let parsed = parsed.ok().filter(|_| symbol.starts_with("_Z"));
        let demangle = |options: DemangleOptions| {
            let options = options
                .no_return_type()
                .hide_expression_literal_types()
                .recursion_limit(256);
            let demangled = parsed
                .as_ref()
                .and_then(|parsed| parsed.demangle_with_options(&options).ok());
            demangled.map_or(symbol.to_owned(), |demangled| {
                UNSTABLE_QUALIFIER.replace_all(&demangled, "").into_owned()
            })
        };
        let instance = demangle(DemangleOptions::new().no_params());
        let qualified = instance.split('<').next().unwrap_or_default();
        // The libraries move their kernels between inner namespaces from release to release.
        let source = match (qualified.split_once("::"), qualified.rsplit_once("::")) {
            (Some((library, _)), Some((_, last))) if is_library_name(qualified) => {
                format!("{library}::{last}")
            }
            _ => qualified.to_owned(),
        };
        KernelName {
            source,
            instance,
            signature: demangle(DemangleOptions::new()),
        }
    }

    pub(crate) fn is_library_kernel(&self) -> bool {
        is_library_name(&self.source)
    }

    /// The distinct types and numbers in the template arguments and parameters, in order, excluding
    /// lambdas.
    pub(crate) fn iter_tokens(&self) -> impl Iterator<Item = &str> {
        let arguments = self
            .signature
            .find(['<', '('])
            .map_or("", |index| &self.signature[index..]);
        let tokens = TOKEN
            .captures_iter(arguments)
            .filter(|token| token.get(1).is_none());
        // A name after `>::` is a member of the type before it.
        tokens
            .filter_map(|token| token.get(0))
            .filter(|token| !arguments[..token.start()].ends_with("::"))
            .map(|token| token.as_str())
            .unique()
    }

    /// The tokens that identify the kernel's operation: user-defined types and Thrust functors.
    pub(crate) fn iter_operation_tokens(&self) -> impl Iterator<Item = &str> {
        self.iter_tokens()
            .filter_map(|token| match token.strip_prefix("thrust::") {
                Some(inner) if inner.ends_with("::functor") => inner.rsplit("::").nth(1),
                Some(inner) if inner.ends_with("functor") || inner.ends_with("Agent") => {
                    inner.rsplit("::").next()
                }
                _ => Some(token).filter(|token| !is_library_name(token) && !is_built_in(token)),
            })
    }
}

pub(super) fn is_library_name(name: &str) -> bool {
    ["cub::", "thrust::", "cuda::", "std::"]
        .iter()
        .any(|library| name.starts_with(library))
}

fn is_built_in(token: &str) -> bool {
    const KEYWORDS: &str =
        "void bool char short int long float double const volatile true false __int128 restrict";
    token.contains(' ')
        || token.starts_with(|c: char| c.is_ascii_digit())
        || KEYWORDS.split(' ').contains(&token)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn source_name_is_independent_of_compiler_and_build_directory() {
        for symbol in [
            "tile",
            "_Z4tilePf",
            "_ZL4tilePf",
            "_ZTS4tile",
            "_Z4tileILi16EEvPf",
            "_ZN12_GLOBAL__N_14tileEPf",
            "_ZN32_GLOBAL__N__019d2b78_4_n_cu_main4tileEPf",
            "__nv_static_22__a3eea43a_4_s_cu_table__Z4tilePf",
            "_ZL4tilePf__intern__5f0c7e2a9b3d1c48",
        ] {
            assert_eq!(get_source_name(symbol), "tile", "{symbol}");
        }
        assert_eq!(
            get_source_name("_ZN4mesh6detail4tileEPf"),
            "mesh::detail::tile"
        );
        assert_eq!(
            get_source_name("_ZN3cub17CUB_300001_SM_9006detail11EmptyKernelIvEEvv"),
            "cub::EmptyKernel"
        );
        assert_eq!(get_source_name("f"), "f");
    }

    proptest::proptest! {
        #![proptest_config(crate::create_proptest_config())]
        #[test]
        fn any_symbol_parses_without_panic(symbol in "_Z[A-Za-z0-9_]{0,30}") {
            let name = KernelName::from_symbol(&symbol);
            proptest::prop_assert!(name.iter_operation_tokens().count() <= name.iter_tokens().count());
        }
    }
}
