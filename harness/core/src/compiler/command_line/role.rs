//! The program names by which builds invoke their tools.

use std::collections::BTreeSet;

use crate::compiler::{Dialect, ProgramPair};
use crate::model::Family;

/// The binutils programs that must understand the compiler's LTO objects.
pub(crate) const ARCHIVER_TOOLS: [&str; 3] = ["ar", "ranlib", "nm"];

const GENERIC_PROGRAMS: ProgramPair = ProgramPair::new("cc", "c++");

/// The tool that a build expects behind a program name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ToolRole {
    C,
    Cxx,
    Nvcc,
    /// One of [`ARCHIVER_TOOLS`].
    Archiver(&'static str),
}

impl ToolRole {
    /// Also recognizes `gcc-12` and `x86_64-linux-gnu-g++`. `None` for a cross compiler, which is
    /// not under test.
    pub fn from_program_name(name: &str) -> Option<ToolRole> {
        let unversioned = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        let name = unversioned.strip_suffix('-').unwrap_or(unversioned);
        let (prefix, tool) = name.rsplit_once('-').unwrap_or(("", name));
        let role = ToolRole::from_base_name(tool)?;
        let is_native = prefix.starts_with(std::env::consts::ARCH) && prefix.contains("-linux");
        let has_vendor_prefix = matches!(role, ToolRole::Archiver(_))
            && Family::iter_all().any(|family| family.get_info().archiver_prefix == prefix);
        (prefix.is_empty() || is_native || has_vendor_prefix).then_some(role)
    }

    fn from_base_name(name: &str) -> Option<ToolRole> {
        if name == "nvcc" {
            return Some(ToolRole::Nvcc);
        }
        let pairs = Family::iter_all().flat_map(|family| family.get_info().iter_program_pairs());
        for pair in pairs.chain([GENERIC_PROGRAMS]) {
            if name == pair.c {
                return Some(ToolRole::C);
            }
            if name == pair.cxx {
                return Some(ToolRole::Cxx);
            }
        }
        ARCHIVER_TOOLS
            .into_iter()
            .find(|tool| *tool == name)
            .map(ToolRole::Archiver)
    }

    /// The option syntax that a build uses for this tool.
    pub(crate) fn get_dialect(self) -> Dialect {
        match self {
            ToolRole::Nvcc => Dialect::Nvcc,
            ToolRole::C | ToolRole::Cxx | ToolRole::Archiver(_) => Dialect::Gnu,
        }
    }
}

/// The program names that the shim intercepts even if they are not on `PATH`.
pub fn list_tool_names() -> BTreeSet<String> {
    let mut names = BTreeSet::from([GENERIC_PROGRAMS.c, GENERIC_PROGRAMS.cxx].map(String::from));
    names.extend(ARCHIVER_TOOLS.map(String::from));
    for info in Family::iter_all().map(Family::get_info) {
        names.extend([info.programs.c, info.programs.cxx, info.cuda_program].map(String::from));
        names.extend(ARCHIVER_TOOLS.map(|tool| format!("{}-{tool}", info.archiver_prefix)));
    }
    names
}
