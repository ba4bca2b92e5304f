//! Everything that differs between compiler families.
//!
//! Each family implements [`CompilerDriver`] in its own module, and all other code asks
//! [`Family::get_driver`]. To add a family:
//!
//! 1. Add a variant to [`Family`].
//! 2. Write its driver. Every optional capability defaults to "not supported".
//! 3. Register the driver in [`DRIVERS`] and [`Family::get_driver`].
//! 4. Add its key to the `flags:` section in `config`.

mod clang;
pub mod command_line;
mod discovery;
mod driver;
mod gcc;
mod language;
mod link_features;
mod nvcc;
mod optimizer;
mod pipeline;
mod switch;
mod syntax;

#[cfg(test)]
mod tests;

use std::fmt;

pub use discovery::{
    CompilerIdentity, CondaTarget, Installation, identify_from_macros, identify_from_version_output,
};
pub(crate) use discovery::{Discovery, PredefinedMacros, ReleasePackages, ToolkitRequirements};
pub use driver::ProgramPair;
pub(crate) use driver::{CompilerDriver, FamilyInfo};
pub use gcc::COMMON_GCC_MAJOR;
pub(crate) use language::FileKind;
pub use language::{FileType, Language};
pub(crate) use link_features::{LinkFeature, ToggleFlags};
pub use link_features::{has_relocatable_device_code, uses_lto};
pub(crate) use optimizer::OptimizerControl;
pub use optimizer::{CodeTarget, OptimizationRemark, PassBisection, PassRun, parse_remarks};
pub use pipeline::{
    LtoKind, PgoSupport, ProfileFormat, PropellerProfile, list_profile_output_variables,
};
pub(crate) use pipeline::{PipelineSupport, VersionRequirement};
pub(crate) use switch::negate_flag;
pub use switch::{
    CompilerSwitch, SwitchPurpose, changes_source, create_debug_switch, list_layout_switches,
    list_reverting_switches, list_tuning_switches,
};
pub use syntax::StageSplit;
pub(crate) use syntax::{CommandSyntax, Dialect};

use crate::model::Family;

/// The driver of every family, in the order of [`Family`]. If several drivers recognize a compiler,
/// the last one applies, so gcc is the fallback.
pub(crate) static DRIVERS: [&dyn CompilerDriver; 3] = [&gcc::Gcc, &clang::Clang, &nvcc::Nvcc];

/// The family whose releases are CUDA toolkits.
pub const TOOLKIT_FAMILY: Family = Family::Nvcc;

/// The family of the default compiler for C and C++, which also hosts CUDA compilers.
pub const DEFAULT_HOST_FAMILY: Family = Family::Gcc;

impl Family {
    pub fn get_driver(self) -> &'static dyn CompilerDriver {
        match self {
            Family::Gcc => &gcc::Gcc,
            Family::Clang => &clang::Clang,
            Family::Nvcc => &nvcc::Nvcc,
        }
    }

    pub fn get_info(self) -> &'static FamilyInfo {
        self.get_driver().get_info()
    }

    pub fn iter_all() -> impl Iterator<Item = Family> + Clone {
        DRIVERS.iter().map(|driver| driver.get_info().family)
    }

    /// Parses the name or an alias of a family, ignoring case.
    pub fn from_alias(alias: &str) -> Option<Family> {
        let alias = alias.to_lowercase();
        Family::iter_all().find(|family| {
            let info = family.get_info();
            info.name == alias || info.aliases.contains(&alias.as_str())
        })
    }
}

impl fmt::Display for Family {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.get_info().name)
    }
}
