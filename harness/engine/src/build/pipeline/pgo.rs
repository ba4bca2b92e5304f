//! Profile-guided optimization with the compiler's instrumentation.

use std::path::{Path, PathBuf};

use perfbisect_core::compiler::{self, PgoSupport, ProfileFormat};
use perfbisect_core::model::{Digest, Env, Toolchain};
use perfbisect_system::process::Command;
use perfbisect_system::{Result, Runtime};

use super::training::{self, Trainer};
use super::{
    PendingArtifact, check_host_artifact, check_host_toolchain, create_stage_error,
    get_major_version,
};

const STAGE_NAME: &str = "PGO";

pub(super) struct PgoTrainer<'a> {
    runtime: &'a Runtime,
    toolchain: &'a Toolchain,
    support: &'static PgoSupport,
}

impl<'a> PgoTrainer<'a> {
    /// Fails if `toolchain` cannot generate or use a profile.
    pub(super) fn new(runtime: &'a Runtime, toolchain: &'a Toolchain) -> Result<PgoTrainer<'a>> {
        check_host_toolchain(STAGE_NAME, toolchain)?;
        let family = toolchain.family;
        let Some(support) = family.get_driver().get_pgo_support() else {
            return Err(create_stage_error(
                STAGE_NAME,
                format_args!("{family} does not support it"),
            ));
        };
        if let Some(minimum) = support.min_version
            && get_major_version(toolchain) < minimum.major_version
        {
            return Err(create_stage_error(STAGE_NAME, minimum.reason));
        }
        if let ProfileFormat::Merged {
            program,
            format_install_hint,
            ..
        } = support.format
            && find_tool(toolchain, program).is_none()
        {
            let error = create_stage_error(
                STAGE_NAME,
                format_args!("{} has no {program}", toolchain.name),
            );
            return Err(error.hint(format_install_hint(get_major_version(toolchain))));
        }
        Ok(PgoTrainer {
            runtime,
            toolchain,
            support,
        })
    }

    pub(crate) fn get_instrumentation_flags(&self) -> Vec<String> {
        self.support
            .instrumentation_flags
            .iter()
            .map(ToString::to_string)
            .collect()
    }

    /// Trains `instrumented`, and returns the flags that optimize with its profile.
    pub(crate) fn train_profile(&self, instrumented: &PendingArtifact) -> Result<Vec<String>> {
        check_host_artifact(STAGE_NAME, instrumented)?;
        let directory = training::get_or_train_profile(self.runtime, instrumented, self)?;
        Ok(self.support.get_use_flags(&directory))
    }
}

/// The toolchain's `program`. One on the host's `PATH` may be from another release.
fn find_tool(toolchain: &Toolchain, program: &str) -> Option<PathBuf> {
    let mut candidates = toolchain
        .tool_dirs
        .iter()
        .map(|directory| directory.join(program));
    candidates
        .find(|path| path.is_file())
        .or_else(|| toolchain.image.is_some().then(|| program.into()))
}

impl Trainer for PgoTrainer<'_> {
    fn get_identity(&self) -> Digest {
        self.toolchain.identity
    }

    fn prepare_run(&self, _: &PendingArtifact, raw_directory: &Path) -> Result<Env> {
        Ok(compiler::list_profile_output_variables(raw_directory).collect())
    }

    fn merge_counts(&self, raw_directory: &Path, profile: &Path) -> Result<()> {
        match self.support.format {
            ProfileFormat::Raw { subdirectory } => {
                fs_err::rename(raw_directory.join(subdirectory), profile)?;
            }
            ProfileFormat::Merged {
                program, file_name, ..
            } => {
                let path = find_tool(self.toolchain, program).unwrap_or_else(|| program.into());
                let mut command = Command::new(path)
                    .args(["merge", "-o"])
                    .arg(profile.join(file_name))
                    .arg(raw_directory);
                command.image = self.toolchain.image.clone();
                let output = self.runtime.run_supervised(&command)?;
                if !output.is_success() {
                    let reason = format!("{program} {}\n{}", output.termination, output.stderr);
                    return Err(create_stage_error(STAGE_NAME, reason));
                }
            }
        }
        Ok(())
    }
}
