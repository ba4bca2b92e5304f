//! Flags for experiments on a compiler.

use super::{CodeTarget, command_line, has_relocatable_device_code};
use crate::model::{Artifact, Family, Variant};
use crate::text;

/// One or more flags that are tried together.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CompilerSwitch {
    pub args: Vec<String>,
    pub purpose: SwitchPurpose,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SwitchPurpose {
    /// Disables `pass`, or the part of it that most often regresses.
    Disables { pass: String, back_end: bool },
    /// Reverts this option, which is a default of the bad compiler but not of the good one.
    Undoes(Vec<String>),
    /// May restore the speed, but does not identify a cause.
    Tunes,
}

impl CompilerSwitch {
    /// `flags` are separated by spaces.
    pub fn new(flags: &str, purpose: SwitchPurpose) -> CompilerSwitch {
        CompilerSwitch {
            args: flags.split(' ').map(Into::into).collect(),
            purpose,
        }
    }

    pub(super) fn from_tuning(flags: impl AsRef<str>) -> CompilerSwitch {
        CompilerSwitch::new(flags.as_ref(), SwitchPurpose::Tunes)
    }

    pub fn to_shell_text(&self) -> String {
        text::join_shell_args(&self.args)
    }

    /// Whether it is meant for the compiler's developers, so that the next release may remove it.
    pub fn is_internal(&self) -> bool {
        let prefixes = ["-mllvm", "-Xclang", "-Xcicc", "-fdisable-", "--param"];
        self.args
            .iter()
            .any(|arg| prefixes.iter().any(|prefix| arg.starts_with(prefix)))
    }

    /// Whether it may change the rounding of floating-point results.
    pub fn may_change_rounding(&self) -> bool {
        let markers = ["fp-contract", "fmad", "fma-", "-math", "excess-precision"];
        self.args
            .iter()
            .any(|arg| markers.iter().any(|marker| arg.contains(marker)))
    }
}

/// Switches that revert each flag difference between `good` and `bad`.
pub fn list_reverting_switches(good: &Variant, bad: &Variant) -> Vec<CompilerSwitch> {
    let list_flags = |variant: &Variant| {
        command_line::group_flags(
            variant
                .recipe
                .flags
                .get_added_args(variant.recipe.toolchain.family),
        )
    };
    let good_flags = list_flags(good);
    let bad_flags = list_flags(bad);
    let restored = good_flags
        .iter()
        .filter(|flag| !bad_flags.contains(flag))
        .cloned();
    let negated = bad_flags
        .iter()
        .filter(|flag| !good_flags.contains(flag))
        .filter_map(|flag| Some(vec![negate_flag(&flag[0])?]));
    restored
        .chain(negated)
        .filter(|flag| !changes_source(&flag[0]))
        .map(|args| CompilerSwitch {
            args,
            purpose: SwitchPurpose::Tunes,
        })
        .collect()
}

/// `-fno-x` for `-fx` and vice versa, and likewise for `-m`.
pub(crate) fn negate_flag(flag: &str) -> Option<String> {
    let (prefix, name) = flag.split_at_checked(2)?;
    if !matches!(prefix, "-f" | "-m") || flag.contains('=') || flag == "-mllvm" {
        return None;
    }
    Some(match name.strip_prefix("no-") {
        Some(positive_name) => format!("{prefix}{positive_name}"),
        None => format!("{prefix}no-{name}"),
    })
}

/// Whether `flag` changes the preprocessed source rather than code generation.
pub fn changes_source(flag: &str) -> bool {
    ["-D", "-U", "-I", "-include", "-isystem"]
        .iter()
        .any(|prefix| flag.starts_with(prefix))
}

/// Switches that move code and data without changing them: alignment of every function and loop to
/// a cache line, alignment to half a line, and another link order of functions and variables.
pub fn list_layout_switches() -> [CompilerSwitch; 3] {
    [
        "-falign-functions=64 -falign-loops=64",
        "-falign-functions=32 -falign-loops=32",
        "-ffunction-sections -fdata-sections -Wl,--sort-section=name",
    ]
    .map(CompilerSwitch::from_tuning)
}

/// The tuning switches of `family` for `artifact`'s code on `target`. Device LTO comes first if the
/// device code is relocatable.
pub fn list_tuning_switches(
    family: Family,
    target: CodeTarget,
    artifact: &Artifact,
) -> Vec<CompilerSwitch> {
    let driver = family.get_driver();
    let mut switches = Vec::new();
    if target == CodeTarget::Device && has_relocatable_device_code(artifact) {
        switches.extend(driver.get_device_lto_switch());
    }
    switches.extend(driver.list_tuning_switches(target));
    switches
}

pub fn create_debug_switch() -> CompilerSwitch {
    CompilerSwitch::from_tuning("-g")
}
