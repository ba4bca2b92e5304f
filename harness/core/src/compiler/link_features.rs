//! Detects whether a build generates or combines code at link time.

use super::DRIVERS;
use crate::model::Artifact;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LinkFeature {
    RelocatableDeviceCode,
    HostLto,
    DeviceLto,
}

/// The flags that enable and disable a feature. The last one on a command line applies.
#[derive(Debug, Default)]
pub struct ToggleFlags {
    /// Each also matches with a value, as in `-flto=thin`.
    pub enabling: &'static [&'static str],
    pub disabling: &'static [&'static str],
}

impl LinkFeature {
    /// Whether `arg` enables or disables the feature. The spellings of all families count, since
    /// nvcc forwards flags to its host compiler.
    fn parse_toggle(self, arg: &str) -> Option<bool> {
        let name = arg.split('=').next().unwrap_or_default();
        DRIVERS.iter().find_map(|driver| {
            let toggle = driver.get_toggle_flags(self);
            if toggle.enabling.contains(&arg) || toggle.enabling.contains(&name) {
                Some(true)
            } else {
                toggle.disabling.contains(&arg).then_some(false)
            }
        })
    }

    fn is_enabled_by(self, flags: &[Vec<String>]) -> bool {
        flags
            .iter()
            .flatten()
            .rev()
            .find_map(|arg| self.parse_toggle(arg))
            .unwrap_or(false)
    }

    fn is_enabled_in(self, artifact: &Artifact) -> bool {
        artifact
            .compiles
            .iter()
            .any(|compile| self.is_enabled_by(&compile.flags))
    }
}

/// Whether the device code of `artifact` is linked from several objects.
pub fn has_relocatable_device_code(artifact: &Artifact) -> bool {
    LinkFeature::RelocatableDeviceCode.is_enabled_in(artifact)
}

pub fn uses_lto(artifact: &Artifact) -> bool {
    LinkFeature::HostLto.is_enabled_in(artifact) || LinkFeature::DeviceLto.is_enabled_in(artifact)
}

#[cfg(test)]
mod tests {
    use super::LinkFeature::{DeviceLto, HostLto, RelocatableDeviceCode};

    #[test]
    fn last_flag_wins_in_each_compiler_spelling() {
        for (feature, line, expected) in [
            (RelocatableDeviceCode, "-O3 -rdc=true", true),
            (RelocatableDeviceCode, "-fgpu-rdc -O3", true),
            (RelocatableDeviceCode, "-fno-gpu-rdc -fcuda-rdc", true),
            (RelocatableDeviceCode, "-O3", false),
            (RelocatableDeviceCode, "-rdc=false", false),
            (RelocatableDeviceCode, "-fgpu-rdc -fno-gpu-rdc", false),
            (DeviceLto, "-dlto", true),
            (DeviceLto, "-foffload-lto", true),
            (DeviceLto, "-foffload-lto=thin -fno-lto", true),
            (DeviceLto, "-foffload-lto -fno-offload-lto", false),
            (HostLto, "-Xcompiler -flto=auto", true),
            (HostLto, "-flto -fno-lto -flto-partition=none", false),
        ] {
            let flags: Vec<_> = line.split(' ').map(|arg| vec![arg.to_owned()]).collect();
            assert_eq!(feature.is_enabled_by(&flags), expected, "{line}");
        }
    }
}
