//! The interface of a compiler family.

use super::{CommandSyntax, Discovery, OptimizerControl, PipelineSupport};
use crate::model::Family;

/// What perfbisect knows about one compiler family. A driver performs no I/O: it supplies arguments
/// and parses output, and the engine runs the compiler.
pub trait CompilerDriver:
    Discovery + CommandSyntax + PipelineSupport + OptimizerControl + Sync
{
    fn get_info(&self) -> &'static FamilyInfo;
}

/// The names and constants of a family.
#[derive(Debug)]
pub struct FamilyInfo {
    pub family: Family,
    /// The name in releases such as `gcc@14`, which is also the name of the main program.
    pub name: &'static str,
    /// Other names that users may write before `@`.
    pub aliases: &'static [&'static str],
    /// The values of `CC` and `CXX` in a build, from which makefiles infer the family.
    pub programs: ProgramPair,
    /// The value of `CUDACXX` in a build.
    pub cuda_program: &'static str,
    /// The programs of other vendors that emulate this family.
    pub derivative_programs: &'static [ProgramPair],
    /// The prefix of the `ar`, `ranlib` and `nm` that understand this family's LTO objects.
    pub archiver_prefix: &'static str,
    /// Whether distributions install releases side by side, under names such as `gcc-12`.
    pub has_versioned_programs: bool,
    /// The number of leading version components that identify a release: 1 for `gcc@14`, and 2 for
    /// `nvcc@12.4`.
    pub release_component_count: usize,
    /// Whether it compiles only device code, and passes host code to another family's compiler.
    pub needs_host_compiler: bool,
    /// The environment variables that can affect its output. A trailing `*` matches any suffix.
    pub environment_variables: &'static [&'static str],
    /// The names under which a program may print the compiler that built it.
    pub self_identifiers: &'static [&'static str],
    /// The version of another family that it reports in that family's predefined macros.
    pub emulated_version: Option<&'static str>,
}

/// The names of a C compiler and of its C++ sibling.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ProgramPair {
    pub c: &'static str,
    pub cxx: &'static str,
}

impl ProgramPair {
    pub const fn new(c: &'static str, cxx: &'static str) -> ProgramPair {
        ProgramPair { c, cxx }
    }
}

impl FamilyInfo {
    /// `programs`, followed by `derivative_programs`.
    pub fn iter_program_pairs(&self) -> impl Iterator<Item = ProgramPair> + use<> {
        std::iter::once(self.programs).chain(self.derivative_programs.iter().copied())
    }
}
