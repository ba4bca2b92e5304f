//! Lists the available toolchains, and the versions between two toolchains.

use itertools::Itertools;
use perfbisect_core::config::parse_version_key;
use perfbisect_core::model::Family;
use perfbisect_system::{Error, ErrorKind, Result};
use serde::Serialize;

use super::program::CompilerLocator;
use super::release::CompilerRelease;
use super::{ToolchainRequirements, ToolchainResolver};

#[derive(Debug, Clone, Serialize)]
pub struct ListedToolchain {
    pub name: String,
    pub presence: ToolchainAvailability,
    pub description: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ToolchainAvailability {
    /// A key of `toolchains.yaml`.
    Named,
    /// A program on this machine.
    System,
    Installed,
    /// Installed on first use.
    Available,
}

/// The position of a toolchain among its family's versions.
struct VersionPosition {
    release: CompilerRelease,
    version: Vec<u64>,
    /// Whether it was named as a program rather than as a release.
    is_program: bool,
}

impl VersionPosition {
    fn new(family: Family, version: &str) -> VersionPosition {
        VersionPosition {
            release: CompilerRelease::from_version(family, version),
            version: parse_version_key(version),
            is_program: false,
        }
    }
}

impl ToolchainResolver<'_> {
    /// The releases from `good` to `bad`, inclusive and with their given names. Nothing is
    /// installed for the list.
    pub(crate) fn list_versions_between(&self, good: &str, bad: &str) -> Result<Vec<String>> {
        let from = self.get_position(good)?;
        let to = self.get_position(bad)?;
        let family = from.release.family;
        if family != to.release.family {
            return Err(Error::input(format!(
                "`{good}` and `{bad}` are not versions of one compiler"
            ))
            .hint(
                "list the candidates in order with --among, or compare the two with \
                     `perfbisect explain`",
            ));
        }
        let (old, new) = if from.version <= to.version {
            (&from, &to)
        } else {
            (&to, &from)
        };
        let mut intermediate = if old.release == new.release {
            self.list_updates_between(old, new)?
        } else {
            self.list_releases_between(old, new)?
        };
        if from.version > to.version {
            intermediate.reverse();
        }
        Ok([good.into()]
            .into_iter()
            .chain(intermediate)
            .chain([bad.into()])
            .collect())
    }

    /// The newest release of the compiler of `name`, or `name` itself if there is none newer.
    pub(crate) fn find_newest(&self, name: &str) -> Result<String> {
        let position = self.get_position(name)?;
        let newest = CompilerRelease::list_available(self.runtime, position.release.family)?.pop();
        Ok(match newest {
            Some(release) if release.get_version_key() > position.release.get_version_key() => {
                self.format_release_name(&release, position.is_program)
            }
            _ => name.into(),
        })
    }

    /// Every toolchain that can be named. Releases that are not installed are included only if
    /// `online`.
    pub fn list_toolchains(&self, online: bool) -> Result<Vec<ListedToolchain>> {
        let mut toolchains = Vec::new();
        for (name, entry) in &self.file.entries {
            let programs = [&entry.image, &entry.nvcc, &entry.cc, &entry.cxx]
                .into_iter()
                .flatten();
            toolchains.push(ListedToolchain {
                name: name.clone(),
                presence: ToolchainAvailability::Named,
                description: programs
                    .chain(&entry.packages)
                    .chain(&entry.flags)
                    .join(" "),
            });
        }
        let locator = CompilerLocator::for_host(self.runtime);
        for name in locator.list_compiler_names() {
            if let Some(path) = locator.find_program(&name)
                && let Ok(info) = locator.probe_compiler(&path)
            {
                let presence = ToolchainAvailability::System;
                toolchains.push(ListedToolchain {
                    name,
                    presence,
                    description: info.banner,
                });
            }
        }
        let mut releases = perfbisect_conda::list_installed_titles()
            .iter()
            .filter_map(|title| CompilerRelease::parse(title).ok()?)
            .filter(CompilerRelease::is_installed)
            .collect_vec();
        if online {
            releases.extend(self.list_channel_releases()?);
        }
        releases.sort_by_key(|release| (release.family, release.get_version_key()));
        releases.dedup();
        for release in releases {
            let path = release
                .find_prefix()
                .map(|prefix| release.get_program_path(&prefix));
            let (presence, description) = match path.map(|path| locator.probe_compiler(&path)) {
                Some(Ok(info)) => (ToolchainAvailability::Installed, info.banner),
                Some(Err(_)) | None => (ToolchainAvailability::Available, String::new()),
            };
            toolchains.push(ListedToolchain {
                name: release.to_string(),
                presence,
                description,
            });
        }
        Ok(toolchains)
    }

    /// The releases of all families. If the channel is unreachable, warns and returns none.
    fn list_channel_releases(&self) -> Result<Vec<CompilerRelease>> {
        let releases: Result<Vec<_>> = Family::iter_all()
            .map(|family| CompilerRelease::list_available(self.runtime, family))
            .flatten_ok()
            .collect();
        match releases {
            Err(error) if error.kind != ErrorKind::Cancelled => {
                self.runtime.emit_warning(format!(
                    "only the toolchains on this machine are listed: {error}"
                ));
                Ok(Vec::new())
            }
            releases => releases,
        }
    }

    fn get_position(&self, name: &str) -> Result<VersionPosition> {
        let entry = self.lookup_entry(name)?.entry;
        if let Some(primary) = entry.nvcc.or(entry.cc).or(entry.cxx) {
            if let Some(release) = CompilerRelease::parse(&primary)? {
                return self.get_release_position(&release);
            }
            let locator = CompilerLocator::for_host(self.runtime);
            if let Some(path) = locator.find_program(&primary)
                && locator
                    .probe_compiler(&path)
                    .is_ok_and(|info| info.is_derivative)
            {
                let message = format!("the releases of `{name}` are not known");
                return Err(Error::input(message).hint("list them with --among"));
            }
        }
        let toolchain = self.resolve_toolchain(name, &ToolchainRequirements::default())?;
        Ok(VersionPosition {
            is_program: true,
            ..VersionPosition::new(toolchain.family, &toolchain.version)
        })
    }

    fn get_release_position(&self, release: &CompilerRelease) -> Result<VersionPosition> {
        let family = release.family;
        // An abbreviated release, such as `nvcc@12`, means its newest version.
        if release.get_version_key().len() < family.get_info().release_component_count {
            let versions = CompilerRelease::list_versions(self.runtime, family)?;
            if let Some(version) = versions
                .iter()
                .rfind(|version| release.includes_version(version))
            {
                return Ok(VersionPosition::new(family, version));
            }
        }
        Ok(VersionPosition::new(family, &release.version))
    }

    /// The releases strictly between `old` and `new`. System programs are preferred if an endpoint
    /// is one, and the channel is not queried if they cover the range.
    fn list_releases_between(
        &self,
        old: &VersionPosition,
        new: &VersionPosition,
    ) -> Result<Vec<String>> {
        let family = old.release.family;
        let prefers_programs = old.is_program || new.is_program;
        let old_key = old.release.get_version_key();
        let new_key = new.release.get_version_key();
        let majors =
            old_key.first().map_or(0, |major| major + 1)..new_key.first().copied().unwrap_or(0);
        let mut releases = majors
            .clone()
            .map(|major| CompilerRelease {
                family,
                version: major.to_string(),
            })
            .filter(|release| prefers_programs && self.find_system_program(release).is_some())
            .collect_vec();
        if !family.get_info().has_versioned_programs || releases.len() < majors.count() {
            releases.extend(CompilerRelease::list_available(self.runtime, family)?);
        }
        Ok(releases
            .into_iter()
            .filter(|release| {
                old_key < release.get_version_key() && release.get_version_key() < new_key
            })
            .sorted_by_key(CompilerRelease::get_version_key)
            .dedup()
            .map(|release| self.format_release_name(&release, prefers_programs))
            .collect())
    }

    /// The versions between two versions of one release, such as gcc 14.1 and 14.3.
    fn list_updates_between(
        &self,
        old: &VersionPosition,
        new: &VersionPosition,
    ) -> Result<Vec<String>> {
        if old.version == new.version || (old.is_program && new.is_program) {
            return Ok(Vec::new());
        }
        let family = old.release.family;
        let is_in_range = |version: &String| {
            let key = parse_version_key(version);
            old.version < key && key < new.version && !key.starts_with(&old.version)
        };
        let versions = CompilerRelease::list_versions(self.runtime, family)?;
        Ok(versions
            .into_iter()
            .filter(is_in_range)
            .map(|version| format!("{family}@{version}"))
            .collect())
    }

    fn format_release_name(&self, release: &CompilerRelease, prefers_programs: bool) -> String {
        if prefers_programs && let Some(name) = self.find_system_program(release) {
            return name;
        }
        release.to_string()
    }

    /// The name of the system program for `release`, such as `clang-15`, if it exists.
    fn find_system_program(&self, release: &CompilerRelease) -> Option<String> {
        let name = format!("{}-{}", release.family, release.version);
        CompilerLocator::for_host(self.runtime).find_program(&name)?;
        Some(name)
    }
}
