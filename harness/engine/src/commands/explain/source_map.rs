//! Maps the instructions of a build to source locations.
//!
//! The timed build has no debug information unless its project requests it. A second build with
//! `-g` supplies it for each function whose code is identical in both.

use std::collections::{BTreeSet, HashMap};
use std::path::{Component, Path, PathBuf};

use perfbisect_core::binary;
use perfbisect_core::model::Artifact;
use perfbisect_system::{Result, layout};

use crate::measure::profile::{DebugInfo, SourceFrame};

#[derive(Default)]
pub(super) struct SourceMap {
    functions_by_symbol: HashMap<String, MappedFunction>,
}

struct MappedFunction {
    name: String,
    /// The frames in the project's own files, innermost first, by the instruction's offset.
    frames: HashMap<u64, Vec<SourceFrame>>,
}

impl SourceMap {
    /// Maps the functions of `timed_build` whose source name is in `names`.
    pub(super) fn read(
        timed_build: &Artifact,
        debug_build: &Artifact,
        names: &BTreeSet<&str>,
    ) -> Result<SourceMap> {
        let mut source_map = SourceMap::default();
        for binary in &timed_build.binaries {
            if debug_build
                .binaries
                .iter()
                .any(|other| other.path == binary.path)
            {
                source_map.add_binary(timed_build, debug_build, &binary.path, names)?;
            }
        }
        Ok(source_map)
    }

    fn add_binary(
        &mut self,
        timed_build: &Artifact,
        debug_build: &Artifact,
        path: &Path,
        names: &BTreeSet<&str>,
    ) -> Result<()> {
        let timed_bytes = fs_err::read(timed_build.root.join(path))?;
        let debug_bytes = fs_err::read(debug_build.root.join(path))?;
        let [timed_functions, debug_functions] = [&timed_bytes, &debug_bytes]
            .map(|bytes| binary::read_matching_functions(bytes, |name| names.contains(name)));
        if debug_functions.is_empty() {
            return Ok(());
        }
        let debug_info = DebugInfo::open(&debug_build.root.join(path))?;
        let to_project_frame = |frame: SourceFrame| {
            let file = to_project_path(debug_build, &frame.file)?;
            Some(SourceFrame { file, ..frame })
        };
        for debug_function in debug_functions {
            let Some(timed_function) = timed_functions.iter().find(|function| {
                function.digest == debug_function.digest && function.name == debug_function.name
            }) else {
                continue;
            };
            // Padding may differ, so instructions are matched by their order.
            let timed_lines = binary::disassemble_symbol(&timed_bytes, &timed_function.symbol);
            let debug_lines = binary::disassemble_symbol(&debug_bytes, &debug_function.symbol);
            let mut frames = HashMap::new();
            for (timed_line, debug_line) in timed_lines.iter().zip(debug_lines) {
                let all_frames = debug_info.find_frames(debug_line.address).into_iter();
                let offset = timed_line.address - timed_function.address;
                frames.insert(offset, all_frames.filter_map(to_project_frame).collect());
            }
            let function = MappedFunction {
                name: debug_function.name,
                frames,
            };
            self.functions_by_symbol
                .insert(timed_function.symbol.clone(), function);
        }
        Ok(())
    }

    pub(crate) fn get_frames(&self, symbol: &str, offset: u64) -> &[SourceFrame] {
        self.functions_by_symbol
            .get(symbol)
            .and_then(|function| function.frames.get(&offset))
            .map_or(&[], Vec::as_slice)
    }

    /// The frames of every instruction in the functions whose source name is in `names`.
    pub(crate) fn iter_frames<'s>(
        &'s self,
        names: &'s [String],
    ) -> impl Iterator<Item = &'s Vec<SourceFrame>> {
        self.functions_by_symbol
            .values()
            .filter(|function| names.contains(&function.name))
            .flat_map(|function| function.frames.values())
    }
}

/// Converts a `path` reported by the compiler to one relative to the artifact's root; `None` if it
/// is outside the project.
pub(super) fn to_project_path(artifact: &Artifact, path: &Path) -> Option<PathBuf> {
    // Objects come from the cache and artifacts from bundles, so an absolute path may lie in
    // another build's tree.
    let parts: Vec<_> = path
        .components()
        .filter(|part| *part != Component::CurDir)
        .collect();
    let mut first_index = 0;
    if path.is_absolute() {
        first_index = parts
            .iter()
            .position(|part| part.as_os_str() == layout::ARTIFACT_TREE)?
            + 1;
    }
    (first_index..parts.len())
        .map(|index| PathBuf::from_iter(&parts[index..]))
        .find(|suffix| artifact.root.join(suffix).is_file())
}
