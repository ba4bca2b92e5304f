//! Functions in machine code: their source names, fingerprints and diffs.

mod diff;
mod elf;
pub mod image;
mod magic;
mod names;
pub mod objects;
mod x86;

use std::collections::BTreeSet;

pub(crate) use diff::diff_listings;
pub use diff::{
    Syntax, count_operations, extract_ptx_kernel, normalise_listing, parse_sass_locations,
};
use elf::{ElfFile, ElfSymbol};
pub(crate) use magic::is_llvm_bitcode;
pub use magic::{MAGIC_LENGTH, is_archive, is_compiled_code, is_elf};
pub use names::to_source_name;

use crate::model::{Digest, DigestBuilder};

/// The code of one symbol. A source function may have several symbols: clones, a cold part, OpenMP
/// regions.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FunctionCode {
    pub symbol: String,
    /// The demangled name in the source.
    pub name: String,
    /// Covers instructions, constants and callee names, but not the address or alignment padding.
    /// The linker rewrites some instructions, so an object's digest is not comparable with a linked
    /// file's.
    pub digest: Digest,
    /// In an object file, from the start of its section.
    pub address: u64,
    pub size: u64,
    /// The symbols of the functions that it calls or takes the address of.
    pub referenced_symbols: Vec<String>,
}

/// One instruction of a listing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ListingLine {
    pub address: u64,
    /// In Intel syntax, with symbol names instead of addresses.
    pub text: String,
    /// The target of a branch within the function.
    pub target: Option<u64>,
}

/// Reads every function of an ELF object, executable or library, sorted by address. Empty for any
/// other file.
pub fn read_functions(bytes: &[u8]) -> Vec<FunctionCode> {
    read_matching_functions(bytes, |_| true)
}

/// Reads the functions whose source name satisfies `is_selected`. Much faster than
/// [`read_functions`] on a large file.
pub fn read_matching_functions(
    bytes: &[u8],
    is_selected: impl Fn(&str) -> bool,
) -> Vec<FunctionCode> {
    let Some(elf) = ElfFile::parse(bytes) else {
        return Vec::new();
    };
    let selected = elf
        .iter_functions()
        .map(|symbol| (symbol, resolve_source_name(&elf, symbol)))
        .filter(|(_, name)| is_selected(name));
    let read_function = |(symbol, name): (&ElfSymbol, String)| {
        let (digest, referenced_symbols) = if elf.is_x86_64() {
            x86::fingerprint_symbol(&elf, symbol)
        } else {
            digest_raw_bytes(&elf, symbol)
        };
        FunctionCode {
            symbol: symbol.name.into(),
            name,
            digest,
            address: symbol.location.address,
            size: symbol.size,
            referenced_symbols,
        }
    };
    selected.map(read_function).collect()
}

/// Reads each function's address range without decoding it, for symbolizing samples. Sorted by
/// address.
pub fn read_extents(bytes: &[u8]) -> Vec<FunctionExtent> {
    let Some(elf) = ElfFile::parse(bytes) else {
        return Vec::new();
    };
    let to_extent = |symbol: &ElfSymbol| FunctionExtent {
        symbol: symbol.name.into(),
        // Demangling is deferred until the name is requested.
        parent: names::is_anonymous(symbol.name).then(|| resolve_source_name(&elf, symbol)),
        addresses: symbol.location.address..symbol.location.address + symbol.size,
    };
    elf.iter_functions().map(to_extent).collect()
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FunctionExtent {
    pub symbol: String,
    pub addresses: std::ops::Range<u64>,
    parent: Option<String>,
}

impl FunctionExtent {
    pub fn get_source_name(&self) -> String {
        self.parent
            .clone()
            .unwrap_or_else(|| to_source_name(&self.symbol))
    }
}

/// Combines the digests of the `functions` whose source name is in `names`; `None` if there is
/// none.
pub fn fingerprint_functions<S: AsRef<str>>(
    functions: &[FunctionCode],
    names: &[S],
) -> Option<Digest> {
    combine_digests(
        functions
            .iter()
            .filter(|function| names.iter().any(|name| name.as_ref() == function.name)),
    )
}

/// Like [`fingerprint_functions`], but includes transitive callees among `functions`, so that it
/// also detects inlining changes.
pub fn fingerprint_with_callees<S: AsRef<str>>(
    functions: &[FunctionCode],
    names: &[S],
) -> Option<Digest> {
    let selected = functions
        .iter()
        .filter(|function| names.iter().any(|name| name.as_ref() == function.name));
    let mut pending: Vec<&FunctionCode> = selected.collect();
    let mut reached: BTreeSet<&str> = pending
        .iter()
        .map(|function| function.symbol.as_str())
        .collect();
    while let Some(caller) = pending.pop() {
        for symbol in caller
            .referenced_symbols
            .iter()
            .filter(|symbol| reached.insert(symbol))
        {
            pending.extend(
                functions
                    .iter()
                    .filter(|function| function.symbol == *symbol),
            );
        }
    }
    combine_digests(
        functions
            .iter()
            .filter(|function| reached.contains(function.symbol.as_str())),
    )
}

/// Disassembles `symbol`, without padding. Empty unless the file is for x86-64.
pub fn disassemble_symbol(bytes: &[u8], symbol: &str) -> Vec<ListingLine> {
    let Some(elf) = ElfFile::parse(bytes).filter(ElfFile::is_x86_64) else {
        return Vec::new();
    };
    elf.iter_functions()
        .find(|function| function.name == symbol)
        .map(|function| x86::disassemble_symbol(&elf, function))
        .unwrap_or_default()
}

/// Formats a listing, with a label on each branch target.
pub fn format_listing(lines: &[ListingLine]) -> String {
    let targets: BTreeSet<u64> = lines.iter().filter_map(|line| line.target).collect();
    let label = |address: u64| format!(".L{}", targets.range(..address).count());
    let mut text = String::new();
    for line in lines {
        if targets.contains(&line.address) {
            text += &format!("{}:\n", label(line.address));
        }
        let target = line
            .target
            .map(|target| format!(" {}", label(target)))
            .unwrap_or_default();
        text += &format!("{}{target}\n", line.text);
    }
    text
}

fn combine_digests<'a>(functions: impl Iterator<Item = &'a FunctionCode>) -> Option<Digest> {
    let digests: BTreeSet<Digest> = functions.map(|function| function.digest).collect();
    let mut digester = DigestBuilder::new();
    for &digest in &digests {
        digester.add_digest(digest);
    }
    (!digests.is_empty()).then(|| digester.finish())
}

/// Before version 17, clang names every OpenMP region `.omp_outlined.`. Such a region gets the name
/// of the function that references it.
fn resolve_source_name(elf: &ElfFile, symbol: &ElfSymbol) -> String {
    let mut owner = symbol;
    // Regions nest, and with debug information each has a wrapper.
    for _ in 0..8 {
        if !names::is_anonymous(owner.name) || !elf.is_x86_64() {
            break;
        }
        match elf.find_referrer(owner.name, |referrer| {
            x86::fingerprint_symbol(elf, referrer).1
        }) {
            Some(referrer) => owner = referrer,
            None => break,
        }
    }
    to_source_name(owner.name)
}

/// The fallback for architectures without a decoder: hashes the raw bytes and the relocation
/// targets.
fn digest_raw_bytes(elf: &ElfFile, symbol: &ElfSymbol) -> (Digest, Vec<String>) {
    let mut digest = DigestBuilder::new();
    digest.add_bytes(elf.read_bytes(symbol.location, symbol.size));
    let mut referenced_symbols = Vec::new();
    for (_, relocation) in elf.iter_relocations(symbol.location, symbol.size) {
        let reference = elf.describe_relocation(relocation, 0, None);
        digest.add_text(&reference.identity);
        referenced_symbols.extend(reference.function);
    }
    (digest.finish(), referenced_symbols)
}
