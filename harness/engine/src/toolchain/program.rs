//! Finds compilers and their siblings.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use itertools::Itertools;
use perfbisect_core::compiler::ProgramPair;
use perfbisect_core::config::parse_version_key;
use perfbisect_core::model::{Env, Family};
use perfbisect_system::Runtime;
use perfbisect_system::files::list_file_names;

/// Compilers that belong to no particular family. The first matching pair applies.
const OTHER_PROGRAMS: [ProgramPair; 5] = [
    ProgramPair::new("mpicc", "mpicxx"),
    ProgramPair::new("mpicc", "mpic++"),
    ProgramPair::new("nvc", "nvc++"),
    ProgramPair::new("cc", "c++"),
    ProgramPair::new("cc", "cxx"),
];

/// The names of all C compilers and of their C++ siblings. Among the families, longer names come
/// first, since `clang++` contains `g++`.
static PROGRAM_PAIRS: LazyLock<Vec<ProgramPair>> = LazyLock::new(|| {
    Family::iter_all()
        .flat_map(|family| family.get_info().iter_program_pairs())
        .sorted_by_key(|pair| std::cmp::Reverse(pair.cxx.len()))
        .chain(OTHER_PROGRAMS)
        .collect()
});

/// Wrappers that masquerade under a compiler's name. They would hide which compiler runs, and add
/// an uncontrolled cache.
const COMPILER_WRAPPERS: [&str; 6] = [
    "ccache",
    "sccache",
    "buildcache",
    "distcc",
    "icecc",
    "perfbisect",
];

/// The environment in which compilers are located and probed.
#[derive(Clone)]
pub(super) struct CompilerLocator<'a> {
    pub runtime: &'a Runtime,
    /// The toolchain's environment variables, which may include `PATH`.
    pub env: Env,
    /// Searched before `PATH`.
    pub priority_directory: Option<PathBuf>,
    /// The digest of the container image that all paths are in.
    pub image: Option<String>,
}

impl CompilerLocator<'_> {
    pub(crate) fn for_host(runtime: &Runtime) -> CompilerLocator<'_> {
        CompilerLocator {
            runtime,
            env: Env::new(),
            priority_directory: None,
            image: None,
        }
    }

    fn list_search_directories(&self) -> Vec<PathBuf> {
        let path = self
            .env
            .get("PATH")
            .map(Into::into)
            .or_else(|| std::env::var_os("PATH"))
            .unwrap_or_default();
        let toolkits = ["CUDA_HOME", "CUDA_PATH"]
            .into_iter()
            .filter_map(std::env::var_os)
            .map(PathBuf::from);
        let toolkits = toolkits
            .chain(["/usr/local/cuda".into(), "/opt/cuda".into()])
            .map(|root| root.join("bin"));
        self.priority_directory
            .iter()
            .cloned()
            .chain(std::env::split_paths(&path))
            .chain(toolkits)
            .collect()
    }

    /// The program with this name or path. Links are not resolved, since a compiler's behavior
    /// depends on its name.
    pub(crate) fn find_program(&self, name: &str) -> Option<PathBuf> {
        if self.image.is_some() {
            return self.find_in_image(name);
        }
        let resolve = |path: PathBuf| {
            std::path::absolute(which::which(path).ok()?)
                .ok()
                .filter(|resolved| !is_wrapper(resolved))
        };
        let find_on_path = |name: &str| {
            self.list_search_directories()
                .into_iter()
                .find_map(|directory| resolve(directory.join(".").join(name)))
        };
        if !name.contains('/') {
            return find_on_path(name).or_else(|| find_on_path(&name.to_lowercase()));
        }
        resolve(name.into()).or_else(|| {
            find_on_path(get_file_name(Path::new(name))).filter(|_| is_wrapper(Path::new(name)))
        })
    }

    /// The C++ compiler beside the C compiler at `path`, or vice versa.
    pub(crate) fn find_sibling(&self, path: &Path) -> Option<PathBuf> {
        list_sibling_names(get_file_name(path))
            .find_map(|name| self.find_program(path.with_file_name(name).to_str()?))
    }

    /// The compilers on `PATH`.
    pub(crate) fn list_compiler_names(&self) -> Vec<String> {
        self.list_search_directories()
            .iter()
            .flat_map(|directory| list_file_names(directory))
            .filter(|name| is_listed_compiler(name))
            .unique()
            .sorted_by_key(|name| {
                (
                    name.split('-').next().map(String::from),
                    parse_version_key(name),
                )
            })
            .collect()
    }
}

pub(super) fn get_file_name(path: &Path) -> &str {
    path.file_name()
        .and_then(|name| name.to_str())
        .unwrap_or_default()
}

fn is_wrapper(path: &Path) -> bool {
    path.canonicalize()
        .is_ok_and(|canonical| COMPILER_WRAPPERS.contains(&get_file_name(&canonical)))
}

/// Whether `name` is that of a C or CUDA compiler, such as `gcc-12`. `cc` is only an alias.
fn is_listed_compiler(name: &str) -> bool {
    let is_family_program = |family: Family| {
        let info = family.get_info();
        match name
            .strip_prefix(info.name)
            .and_then(|suffix| suffix.strip_prefix('-'))
        {
            Some(version) => info.has_versioned_programs && is_version(version),
            None => name == info.name,
        }
    };
    Family::iter_all().any(is_family_program)
        || (name != "cc" && PROGRAM_PAIRS.iter().any(|pair| pair.c == name))
}

fn is_version(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_digit() || c == '.')
}

pub(super) fn is_cxx(path: &Path) -> bool {
    PROGRAM_PAIRS
        .iter()
        .any(|pair| get_file_name(path).contains(pair.cxx))
}

fn list_sibling_names(name: &str) -> impl Iterator<Item = String> {
    let is_cxx = is_cxx(Path::new(name));
    PROGRAM_PAIRS.iter().filter_map(move |pair| {
        let (from, to) = if is_cxx {
            (pair.cxx, pair.c)
        } else {
            (pair.c, pair.cxx)
        };
        let (prefix, suffix) = name.rsplit_once(from)?;
        Some(format!("{prefix}{to}{suffix}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sibling_names_keep_prefix_and_version() {
        for (c, cxx) in [
            ("clang-15", "clang++-15"),
            ("arm-linux-gcc-12", "arm-linux-g++-12"),
            ("icx", "icpx"),
            ("cc", "c++"),
        ] {
            assert_eq!(list_sibling_names(c).next().unwrap(), cxx);
            assert_eq!(list_sibling_names(cxx).next().unwrap(), c);
        }
        assert!(list_sibling_names("mpicc.mpich").contains("mpicxx.mpich"));
    }
}
