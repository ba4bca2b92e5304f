//! Resolves a file offset to its function and, through debug information, to inlined frames and
//! source lines.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSegment};
use perfbisect_core::binary;
use perfbisect_core::binary::FunctionExtent;
use perfbisect_system::{Error, Result};
use serde::{Deserialize, Serialize};

/// The instruction at which a sample was taken.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct CodeLocation {
    /// Relative to the artifact's root if it lies there.
    pub binary: PathBuf,
    /// The source name. Code without a symbol is named after its file, in brackets.
    pub function: String,
    /// Empty for code without a symbol.
    pub symbol: String,
    /// From the start of the symbol.
    pub offset: u64,
}

#[derive(Default)]
struct SymbolTable {
    /// The file offsets of each segment, and its address.
    segments: Vec<(std::ops::Range<u64>, u64)>,
    functions: Vec<FunctionExtent>,
}

impl SymbolTable {
    /// Empty if `path` is not a readable ELF file, such as `[vdso]` or a JIT compiler's memory.
    fn read(path: &Path) -> SymbolTable {
        let bytes = std::fs::read(path).unwrap_or_default();
        let Ok(file) = object::File::parse(&*bytes) else {
            return SymbolTable::default();
        };
        let segments = file.segments().map(|segment| {
            let (offset, size) = segment.file_range();
            (offset..offset + size, segment.address())
        });
        SymbolTable {
            segments: segments.collect(),
            functions: binary::read_extents(&bytes),
        }
    }

    fn find_function(&self, offset: u64) -> Option<(&FunctionExtent, u64)> {
        let (offsets, start) = self
            .segments
            .iter()
            .find(|(offsets, _)| offsets.contains(&offset))?;
        let address = offset - offsets.start + start;
        let before = self
            .functions
            .partition_point(|function| function.addresses.start <= address);
        let function = self.functions[..before]
            .last()
            .filter(|function| function.addresses.contains(&address))?;
        Some((function, address - function.addresses.start))
    }
}

/// Reads each file's symbols once.
#[derive(Default)]
pub(super) struct Symbolizer {
    tables: HashMap<PathBuf, SymbolTable>,
    names: HashMap<String, String>,
}

impl Symbolizer {
    pub(crate) fn resolve_location(
        &mut self,
        root: &Path,
        file: &Path,
        offset: u64,
    ) -> CodeLocation {
        let table = self
            .tables
            .entry(file.into())
            .or_insert_with(|| SymbolTable::read(file));
        let binary = file.strip_prefix(root).unwrap_or(file).to_owned();
        match table.find_function(offset) {
            Some((extent, offset)) if extent.symbol.starts_with('.') => CodeLocation {
                binary,
                function: extent.get_source_name(),
                symbol: extent.symbol.clone(),
                offset,
            },
            Some((extent, offset)) => {
                let function = self
                    .names
                    .entry(extent.symbol.clone())
                    .or_insert_with(|| extent.get_source_name())
                    .clone();
                CodeLocation {
                    binary,
                    function,
                    symbol: extent.symbol.clone(),
                    offset,
                }
            }
            None => {
                let name = file.file_name().unwrap_or_default().to_string_lossy();
                let function = format!("[{}]", name.trim_matches(['[', ']']));
                CodeLocation {
                    binary,
                    function,
                    symbol: String::new(),
                    offset: 0,
                }
            }
        }
    }
}

/// A location in the source.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct SourceFrame {
    pub function: String,
    pub file: PathBuf,
    /// 0 where the compiler merged several.
    pub line: u32,
}

/// The debug information of one program or library.
pub(crate) struct DebugInfo(addr2line::Loader);

impl DebugInfo {
    pub(crate) fn open(path: &Path) -> Result<DebugInfo> {
        let unreadable =
            |error| Error::unfinished(format!("cannot read {}: {error}", path.display()));
        addr2line::Loader::new(path)
            .map(DebugInfo)
            .map_err(unreadable)
    }

    /// The innermost inlined function comes first, and the one that has the symbol last.
    pub(crate) fn find_frames(&self, address: u64) -> Vec<SourceFrame> {
        let Ok(mut frames) = self.0.find_frames(address) else {
            return Vec::new();
        };
        let frames = std::iter::from_fn(|| frames.next().ok().flatten()).filter_map(|frame| {
            let location = frame.location?;
            let function = frame
                .function
                .and_then(|name| Some(binary::to_source_name(&name.raw_name().ok()?)));
            Some(SourceFrame {
                function: function?,
                file: location.file?.into(),
                line: location.line.unwrap_or(0),
            })
        });
        frames.collect()
    }
}
