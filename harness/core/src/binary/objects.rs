//! Reads the objects in a linker input, and computes fingerprints of their code that survive `ar`,
//! `strip`, `objcopy` and `install`.

use std::path::Path;

use object::read::archive::ArchiveFile;
use object::{Object, ObjectKind, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};
use serde::{Deserialize, Serialize};

use super::is_llvm_bitcode;
use crate::compiler::FileType;
use crate::model::{Digest, DigestBuilder};

/// The name prefixes of the sections that a fingerprint covers, besides the code sections.
const DATA_SECTION_PREFIXES: [&str; 5] = [
    ".rodata",
    ".data",
    ".gnu.lto_",
    ".nv_fatbin",
    "__nv_relfatbin",
];

/// An object that a link read.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LinkedObject {
    /// Such as `libz.a(inflate.o)`.
    pub name: String,
    #[serde(rename = "mark")]
    pub fingerprint: Digest,
    /// The names of its C, C++ and CUDA source files: several after `ld -r`.
    pub sources: Vec<String>,
    /// The code symbols that it defines, if an assembler or another language's compiler produced
    /// it.
    pub foreign_symbols: Option<Vec<String>>,
}

/// A digest of the code and constants in an ELF or LLVM bitcode file.
pub fn fingerprint_code(bytes: &[u8]) -> Option<Digest> {
    if is_llvm_bitcode(bytes) {
        return Some(Digest::from_bytes(bytes));
    }
    let mut digest = DigestBuilder::new();
    for section in object::File::parse(bytes).ok()?.sections() {
        let name = section.name().unwrap_or_default();
        let is_data = DATA_SECTION_PREFIXES
            .iter()
            .any(|prefix| name.starts_with(prefix));
        if section.size() > 0 && (section.kind() == SectionKind::Text || is_data) {
            digest.add_bytes(section.data().ok()?);
        }
    }
    Some(digest.finish())
}

/// The objects in the linker input at `path`: the file itself, or the members of an archive.
pub fn list_linked_objects(path: &Path, bytes: &[u8]) -> Vec<LinkedObject> {
    let Ok(archive) = ArchiveFile::parse(bytes) else {
        return Vec::from_iter(read_linked_object(path.display().to_string(), bytes));
    };
    let members = archive.members().filter_map(|member| {
        let member = member.ok()?;
        let member_name = String::from_utf8_lossy(member.name());
        let name = format!("{}({member_name})", path.display());
        read_linked_object(name, member.data(bytes).ok()?)
    });
    members.collect()
}

/// Whether `bytes` are an archive with a member whose name is the file name of `object_path`.
pub fn has_archive_member(bytes: &[u8], object_path: &Path) -> bool {
    let name = object_path.file_name().unwrap_or_default();
    ArchiveFile::parse(bytes).is_ok_and(|archive| {
        let mut members = archive.members().flatten();
        members.any(|member| member.name() == name.as_encoded_bytes())
    })
}

fn read_linked_object(name: String, bytes: &[u8]) -> Option<LinkedObject> {
    if is_llvm_bitcode(bytes) {
        return Some(LinkedObject {
            name,
            fingerprint: fingerprint_code(bytes)?,
            sources: Vec::new(),
            foreign_symbols: None,
        });
    }
    let file = object::File::parse(bytes).ok()?;
    if file.kind() != ObjectKind::Relocatable {
        return None;
    }
    let file_names: Vec<&str> = file
        .symbols()
        .filter(|symbol| symbol.kind() == SymbolKind::File)
        .filter_map(|symbol| symbol.name().ok())
        .collect();
    let sources = file_names.iter().filter(|name| is_c_family_source(name));
    let sources: Vec<String> = sources.map(ToString::to_string).collect();
    let is_stripped_c_object = file_names.is_empty() && has_c_compiler_comment(&file);
    let mut foreign_symbols = None;
    if sources.is_empty() && !is_stripped_c_object {
        let symbols = list_code_symbols(&file).into_iter();
        foreign_symbols = Some(symbols.map(|(_, name)| name).collect());
    }
    Some(LinkedObject {
        name,
        fingerprint: fingerprint_code(bytes)?,
        sources,
        foreign_symbols,
    })
}

fn is_c_family_source(file_name: &str) -> bool {
    FileType::from_path(file_name).is_some_and(FileType::is_translation_unit)
}

fn has_c_compiler_comment(file: &object::File) -> bool {
    let section = file.section_by_name(".comment");
    let comment = section.and_then(|section| section.data().ok());
    let comment = String::from_utf8_lossy(comment.unwrap_or_default());
    comment.contains("GCC") || comment.contains("clang")
}

/// The address and name of each symbol in a section of code, with or without a type.
pub fn list_code_symbols(file: &object::File) -> Vec<(u64, String)> {
    let is_code = |symbol: &object::Symbol| {
        let section = symbol
            .section_index()
            .and_then(|index| file.section_by_index(index).ok());
        symbol.kind() != SymbolKind::Section
            && section.is_some_and(|section| section.kind() == SectionKind::Text)
    };
    file.symbols()
        .filter(is_code)
        .filter_map(|symbol| Some((symbol.address(), symbol.name().ok()?)))
        // Arm's mapping symbols, such as `$x`, are in every object.
        .filter(|(_, name)| !name.is_empty() && !name.starts_with('$'))
        .map(|(address, name)| (address, name.to_owned()))
        .collect()
}
