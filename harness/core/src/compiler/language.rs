//! The table of source languages and file extensions.

use std::path::Path;

use FileKind::{Fragment, Header, Preprocessed, Source};
use Language::{Assembly, C, Cuda, Cxx, Other};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Language {
    C,
    Cxx,
    Cuda,
    Assembly,
    /// A language that is passed to the compiler but not analyzed: LLVM IR, PTX, Fortran and
    /// others.
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileKind {
    Source,
    Preprocessed,
    /// A header that a compiler driver can precompile.
    Header,
    /// A file that is only included. Not every driver recognizes its extension as an input.
    Fragment,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FileType {
    pub language: Language,
    pub kind: FileKind,
}

/// Extensions are case-sensitive, as they are for compiler drivers: `.C` is C++.
const EXTENSIONS: &[(Language, FileKind, &[&str])] = &[
    (C, Source, &["c"]),
    (C, Preprocessed, &["i"]),
    (C, Header, &["h"]),
    (C, Fragment, &["inc"]),
    (
        Cxx,
        Source,
        &["cc", "cp", "cpp", "cxx", "c++", "C", "CPP", "cppm"],
    ),
    (Cxx, Preprocessed, &["ii"]),
    (Cxx, Header, &["hh", "hpp", "hxx", "H"]),
    (Cxx, Fragment, &["h++", "inl", "ipp", "tcc"]),
    (Cuda, Source, &["cu"]),
    (Cuda, Fragment, &["cuh"]),
    (Assembly, Source, &["s", "S", "sx"]),
    (Other, Source, &["ll", "ptx", "m", "f", "F", "f90", "F90"]),
];

impl Language {
    /// The language that the value `name` of `-x` selects.
    pub(crate) fn from_x_option(name: &str) -> Language {
        match name {
            "cu" | "cuda" => Cuda,
            "c" | "c-header" | "cpp-output" => C,
            _ if name.starts_with("c++") => Cxx,
            _ if name.starts_with("assembler") => Assembly,
            _ => Other,
        }
    }

    /// Whether it is C, C++ or CUDA, whose compilers the cell's toolchain replaces.
    pub fn is_c_family(self) -> bool {
        matches!(self, C | Cxx | Cuda)
    }
}

impl FileType {
    pub fn from_path(path: impl AsRef<Path>) -> Option<FileType> {
        FileType::from_extension(path.as_ref().extension()?.to_str()?)
    }

    /// Like [`FileType::from_path`], but also accepts an extension in the wrong case, such as
    /// `.CU`.
    pub fn from_path_ignoring_case(path: impl AsRef<Path>) -> Option<FileType> {
        let extension = path.as_ref().extension()?.to_str()?;
        FileType::from_extension(extension)
            .or_else(|| FileType::from_extension(&extension.to_ascii_lowercase()))
    }

    fn from_extension(extension: &str) -> Option<FileType> {
        let row = EXTENSIONS
            .iter()
            .find(|(.., extensions)| extensions.contains(&extension));
        row.map(|&(language, kind, _)| FileType { language, kind })
    }

    /// Whether it is a C, C++ or CUDA source file.
    pub fn is_source(self) -> bool {
        self.language.is_c_family() && self.kind == Source
    }

    pub fn is_cuda_source(self) -> bool {
        self.language == Cuda && self.kind == Source
    }

    /// Whether it is a C, C++ or CUDA source file, before or after preprocessing.
    pub(crate) fn is_translation_unit(self) -> bool {
        self.language.is_c_family() && matches!(self.kind, Source | Preprocessed)
    }

    pub fn is_included(self) -> bool {
        matches!(self.kind, Header | Fragment)
    }

    /// Whether it is a C, C++ or CUDA source file, or a file that one includes.
    pub fn is_code(self) -> bool {
        self.is_source() || self.is_included()
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn extensions_are_unique() {
        assert!(
            EXTENSIONS
                .iter()
                .flat_map(|(.., extensions)| *extensions)
                .all_unique()
        );
    }

    #[test]
    fn exact_case_takes_precedence() {
        let get_language = |path| FileType::from_path_ignoring_case(path).unwrap().language;
        assert_eq!(["a.c", "a.C", "a.CU"].map(get_language), [C, Cxx, Cuda]);
        assert_eq!(FileType::from_path("a.CU"), None);
    }
}
