//! Classifies the files that a link read as project code or external libraries.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use perfbisect_core::compiler::command_line::CompilerCommand;
use perfbisect_system::paths::normalize_path;

/// Parts of the C library and of the compilers' runtimes, which builds name with `-l`. They are not
/// reported as foreign code.
const RUNTIME_LIBRARIES: &str = "c m mvec pthread dl rt util gcc gcc_s gcc_eh stdc++ stdc++fs c++ c++abi atomic gomp omp \
     cuda cudart cudart_static cudadevrt";

#[derive(Default)]
pub(super) struct LinkInputs {
    /// The objects on the command line and all files read in the tree. The cell is expected to have
    /// compiled them.
    pub project_files: Vec<PathBuf>,
    /// The archives and shared libraries outside the tree that the command names, by path or with
    /// `-l`.
    pub libraries: Vec<PathBuf>,
}

impl LinkInputs {
    /// `read_paths` lists the files that the linker opened. It is empty if the linker could not be
    /// traced.
    pub(super) fn from_command(
        command: &CompilerCommand,
        cwd: &Path,
        tree: &Path,
        read_paths: &[&PathBuf],
    ) -> LinkInputs {
        let inputs = command
            .iter_inputs()
            .filter(|input| input.language.is_none());
        let (in_tree, outside): (Vec<_>, Vec<_>) = inputs
            .map(|input| normalize_path(&cwd.join(&input.path)))
            .partition(|path| path.starts_with(tree));
        let (objects, mut libraries): (Vec<_>, Vec<_>) = outside
            .into_iter()
            .partition(|path| path.extension().is_some_and(|extension| extension == "o"));
        let (read_in_tree, read_outside): (Vec<&PathBuf>, Vec<_>) = read_paths
            .iter()
            .copied()
            .partition(|path| path.starts_with(tree));

        let args = command
            .iter_flags()
            .flatten()
            .flat_map(|arg| arg.split(','))
            .collect_vec();
        let is_named = |path: &&PathBuf| {
            let file_name = path.file_name().unwrap_or_default().to_string_lossy();
            let by_name =
                get_library_name(path).map(|name| [format!("-l{name}"), format!("-l:{file_name}")]);
            by_name.is_some_and(|options| {
                args.iter().any(|arg| {
                    options.iter().any(|option| option == arg) || cwd.join(arg) == **path
                })
            })
        };
        libraries.extend(read_outside.into_iter().filter(is_named).cloned());
        let is_runtime = |name: &str| RUNTIME_LIBRARIES.split(' ').contains(&name);
        libraries.retain(|path| !get_library_name(path).is_some_and(is_runtime));

        let objects = objects.into_iter().filter(|path| !is_system_object(path));
        let project_files = objects
            .chain(in_tree)
            .chain(read_in_tree.into_iter().cloned())
            .unique()
            .collect();
        LinkInputs {
            project_files,
            libraries: libraries.into_iter().unique().collect(),
        }
    }
}

/// `z` for `libz.a` and `libz.so.1`.
fn get_library_name(path: &Path) -> Option<&str> {
    let name = path.file_name()?.to_str()?.strip_prefix("lib")?;
    name.strip_suffix(".a")
        .or_else(|| Some(name.split_once(".so")?.0))
}

/// Such as `crtbegin.o`, which libtool names.
fn is_system_object(object: &Path) -> bool {
    object.starts_with("/usr")
        || object
            .file_name()
            .is_some_and(|name| name.to_string_lossy().contains("crt"))
}
