//! The toolchains that a target can use: those that can be installed, or those of its bundle.

use std::sync::Arc;

use itertools::Itertools;
use perfbisect_core::config::parse_version_key;
use perfbisect_core::model::{Toolchain, Workload};
use perfbisect_system::{Result, Runtime};

use crate::bundle::BundleContents;
use crate::gpu;
use crate::toolchain::{ToolchainRequirements, ToolchainResolver};

/// The methods of [`Target`](super::Target) that call these document them.
pub(super) trait ToolchainCatalog {
    fn resolve_name(&self, name: &str, workload: &Workload) -> Result<Arc<Toolchain>>;

    fn check_available(&self, name: &str, workload: &Workload) -> Result<()>;

    fn list_releases_between(
        &self,
        good: &str,
        bad: &str,
        workload: &Workload,
    ) -> Result<Vec<String>>;

    fn find_newest_release(&self, name: &str, workload: &Workload) -> Result<Option<String>>;

    /// The GPU architecture of a suite that names none.
    fn get_default_arch(&self, runtime: &Runtime, visible_devices: Option<&str>) -> Option<String>;
}

impl ToolchainCatalog for ToolchainResolver<'_> {
    fn resolve_name(&self, name: &str, workload: &Workload) -> Result<Arc<Toolchain>> {
        self.resolve_toolchain(name, &ToolchainRequirements::from_workload(workload))
    }

    fn check_available(&self, name: &str, _workload: &Workload) -> Result<()> {
        self.check_name(name)
    }

    fn list_releases_between(
        &self,
        good: &str,
        bad: &str,
        _workload: &Workload,
    ) -> Result<Vec<String>> {
        self.list_versions_between(good, bad)
    }

    fn find_newest_release(&self, name: &str, _workload: &Workload) -> Result<Option<String>> {
        self.find_newest(name).map(Some)
    }

    fn get_default_arch(&self, runtime: &Runtime, visible_devices: Option<&str>) -> Option<String> {
        let gpu = gpu::find_default_gpu(runtime.get_machine(), visible_devices)?;
        Some(gpu.arch.clone())
    }
}

impl ToolchainCatalog for BundleContents {
    fn resolve_name(&self, name: &str, workload: &Workload) -> Result<Arc<Toolchain>> {
        self.find_toolchain(name, &workload.name)
    }

    fn check_available(&self, name: &str, workload: &Workload) -> Result<()> {
        self.resolve_name(name, workload)?;
        Ok(())
    }

    fn list_releases_between(
        &self,
        good: &str,
        bad: &str,
        workload: &Workload,
    ) -> Result<Vec<String>> {
        let good_toolchain = self.resolve_name(good, workload)?;
        let bad_toolchain = self.resolve_name(bad, workload)?;
        let good_version = parse_version_key(&good_toolchain.version);
        let bad_version = parse_version_key(&bad_toolchain.version);
        let oldest = Ord::min(&good_version, &bad_version);
        let newest = Ord::max(&good_version, &bad_version);
        let mut names = self
            .list_toolchains(&workload.name)
            .filter(|(_, toolchain)| {
                toolchain.family == good_toolchain.family
                    && toolchain.family == bad_toolchain.family
            })
            .map(|(name, toolchain)| (parse_version_key(&toolchain.version), name))
            .filter(|(version, _)| oldest < version && version < newest)
            .sorted()
            .map(|(_, name)| name.to_owned())
            .collect_vec();
        if good_version > bad_version {
            names.reverse();
        }
        names.insert(0, good.into());
        names.push(bad.into());
        Ok(names)
    }

    fn find_newest_release(&self, name: &str, workload: &Workload) -> Result<Option<String>> {
        let current = self.resolve_name(name, workload)?;
        let current_version = parse_version_key(&current.version);
        let newest = self
            .list_toolchains(&workload.name)
            .filter(|(_, toolchain)| toolchain.family == current.family)
            .map(|(name, toolchain)| (parse_version_key(&toolchain.version), name))
            .filter(|(version, _)| *version > current_version)
            .max();
        Ok(newest.map(|(_, name)| name.to_owned()))
    }

    fn get_default_arch(
        &self,
        _runtime: &Runtime,
        _visible_devices: Option<&str>,
    ) -> Option<String> {
        self.arch.clone()
    }
}
