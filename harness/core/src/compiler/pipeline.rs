//! A family's support for link-time and profile-guided optimization.

use std::path::{Path, PathBuf};

use super::DRIVERS;
use super::command_line::RewrittenCommand;

pub trait PipelineSupport {
    /// `None` if the family lacks that `kind` of LTO.
    fn get_lto_flags(&self, _kind: LtoKind) -> Option<&'static [&'static str]> {
        None
    }

    fn get_pgo_support(&self) -> Option<&'static PgoSupport> {
        None
    }

    /// Adds the arguments that keep `tree`, whose path contains `artifact_id`, out of the names by
    /// which a profile identifies code.
    fn add_profile_path_args(
        &self,
        _rewritten: &mut RewrittenCommand,
        _tree: &str,
        _artifact_id: &str,
    ) {
    }

    /// The flags without which BOLT cannot process the family's code.
    fn get_bolt_flags(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether release `major_version` can lay out basic blocks by a Propeller profile.
    fn supports_propeller(&self, _major_version: u64) -> bool {
        false
    }

    /// The flags that apply `profile`, if `supports_propeller`.
    fn get_propeller_flags(
        &self,
        _profile: &PropellerProfile,
        _lto: Option<LtoKind>,
    ) -> Vec<String> {
        Vec::new()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LtoKind {
    Full,
    Thin,
}

/// How a family instruments a program and consumes its profile.
#[derive(Debug)]
pub struct PgoSupport {
    pub min_version: Option<VersionRequirement>,
    pub instrumentation_flags: &'static [&'static str],
    /// The environment variable that redirects the counts of an instrumented program.
    pub output_variable: &'static str,
    /// The file name pattern for `output_variable`. `None` if the variable names a directory.
    pub output_pattern: Option<&'static str>,
    pub format: ProfileFormat,
    /// Silences the warning about a file that the training run never executed, which would fail a
    /// build with `-Werror`.
    pub missing_profile_flag: &'static str,
}

#[derive(Debug, Clone, Copy)]
pub struct VersionRequirement {
    pub major_version: u64,
    /// What is wrong with older releases.
    pub reason: &'static str,
}

/// How the raw counts of a training run become a profile.
#[derive(Debug, Clone, Copy)]
pub enum ProfileFormat {
    /// The compiler reads the counts as they are, from this `subdirectory` of the output directory.
    Raw { subdirectory: &'static str },
    /// `program merge -o file_name DIRECTORY` converts them. The raw format changes between
    /// releases, so `program` must be from the compiler's release.
    Merged {
        program: &'static str,
        file_name: &'static str,
        /// Formats advice on how to get `program` for a major version.
        format_install_hint: fn(u64) -> String,
    },
}

/// The two files of a Propeller profile.
#[derive(Debug)]
pub struct PropellerProfile {
    pub clusters: PathBuf,
    pub symbol_order: PathBuf,
}

impl PgoSupport {
    /// The flags that optimize with the profile in `directory`.
    pub fn get_use_flags(&self, directory: &Path) -> Vec<String> {
        let profile = match self.format {
            ProfileFormat::Raw { .. } => directory.to_owned(),
            ProfileFormat::Merged { file_name, .. } => directory.join(file_name),
        };
        vec![
            format!("-fprofile-use={}", profile.display()),
            self.missing_profile_flag.into(),
        ]
    }
}

/// The environment variables that make programs instrumented by any family write to `directory`.
pub fn list_profile_output_variables(directory: &Path) -> impl Iterator<Item = (String, String)> {
    DRIVERS
        .iter()
        .filter_map(|driver| driver.get_pgo_support())
        .map(move |pgo| {
            let path = match pgo.output_pattern {
                Some(pattern) => directory.join(pattern),
                None => directory.to_owned(),
            };
            (pgo.output_variable.to_owned(), path.display().to_string())
        })
}
