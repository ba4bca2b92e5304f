//! Propeller orders basic blocks by a sampled profile. The user supplies the profile, since
//! sampling needs hardware branch records and AutoFDO's converter.

use std::path::{Path, PathBuf};

use perfbisect_core::compiler::{LtoKind, PropellerProfile};
use perfbisect_core::model::{Digest, Origin, Variant};
use perfbisect_system::layout::StoreDirectory;
use perfbisect_system::{Result, Runtime, files};

use super::{check_host_toolchain, create_stage_error, get_major_version};
use crate::build::workspace::Workspace;

pub(super) const STAGE_NAME: &str = "Propeller";

pub(super) fn get_flags(
    runtime: &Runtime,
    variant: &Variant,
    lto: Option<LtoKind>,
) -> Result<Vec<String>> {
    let toolchain = &variant.recipe.toolchain;
    check_host_toolchain(STAGE_NAME, toolchain)?;
    let driver = toolchain.family.get_driver();
    if !driver.supports_propeller(get_major_version(toolchain)) {
        return Err(create_stage_error(STAGE_NAME, "it needs clang 12 or later"));
    }
    let checkout;
    let directory = match &variant.workload.origin {
        Origin::Directory(directory) | Origin::Loose(directory) => directory,
        Origin::Git { .. } => {
            checkout = Workspace::new(runtime, &[variant])?;
            &checkout.root
        }
    };
    let profile = PropellerProfile {
        clusters: store_profile(runtime, directory, "propeller_cc_profile.txt")?,
        symbol_order: store_profile(runtime, directory, "propeller_ld_profile.txt")?,
    };
    Ok(driver.get_propeller_flags(&profile, lto))
}

/// Copies the file `name` from `directory` into the store. The returned path contains the content
/// digest, so that a changed profile changes the variant.
fn store_profile(runtime: &Runtime, directory: &Path, name: &str) -> Result<PathBuf> {
    let Ok(content) = std::fs::read(directory.join(name)) else {
        let reason = format!("the workload's directory has no {name}");
        return Err(create_stage_error(STAGE_NAME, reason).hint(
            "on a machine with branch records, sample the program with `perf record -b` and \
             convert that with AutoFDO's generate_propeller_profiles",
        ));
    };
    let file_name = Digest::from_bytes(&content).to_short_hex();
    let path = runtime
        .ensure_directory(StoreDirectory::Profiles)?
        .join(file_name);
    files::write_atomic(&path, &content)?;
    Ok(path)
}
