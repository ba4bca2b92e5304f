//! BOLT optimizes the code layout of a linked program. It is trained by instrumentation, which
//! needs no hardware counters.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use perfbisect_core::binary::image::LoadedImage;
use perfbisect_core::model::{Binary, Digest, Env, Toolchain};
use perfbisect_core::text;
use perfbisect_system::process::Command;
use perfbisect_system::{Result, Runtime, files};

use super::training::{self, Trainer};
use super::{AttemptResult, PendingArtifact, StagedBuild, create_stage_error};

/// The options that BOLT's documentation recommends.
const OPTIMIZATION_OPTIONS: [&str; 5] = [
    "-reorder-blocks=ext-tsp",
    "-reorder-functions=hfsort",
    "-split-functions",
    "-split-all-cold",
    "-split-eh",
];

const RUNTIME_LIBRARY: &str = "lib/libbolt_rt_instr.a";

/// Builds twice, the second time from the cache, so that the measured tree contains no files from
/// the training run.
pub(super) fn build_with_bolt(staged: &StagedBuild, bolt: &Bolt) -> AttemptResult<PendingArtifact> {
    // BOLT needs the relocations.
    let mut flags = vec!["-Wl,--emit-relocs".to_owned()];
    let driver = staged.variants[0].recipe.toolchain.family.get_driver();
    flags.extend(driver.get_bolt_flags().iter().map(ToString::to_string));
    let staged = staged.with_host_flags(flags);
    let instrumented = match staged.run_build()? {
        Ok(pending) => pending,
        failure => return Ok(failure),
    };
    super::check_host_artifact("BOLT", &instrumented)?;
    let profile = training::get_or_train_profile(staged.runtime, &instrumented, bolt)?;
    let mut pending = match staged.run_build()? {
        Ok(pending) => pending,
        failure => return Ok(failure),
    };
    let tree = pending.workspace.tree.display().to_string();
    for binary in &mut pending.artifact.binaries {
        let profile_path = profile.join(get_profile_name(binary));
        if !profile_path.exists() {
            continue;
        }
        let path = pending.artifact.root.join(&binary.path);
        let mut options = vec![format!("-data={}", profile_path.display())];
        options.extend(OPTIMIZATION_OPTIONS.map(String::from));
        bolt.rewrite_binary(&path, options)?;
        let image = LoadedImage::read(&fs_err::read(&path)?, &tree)
            .ok_or_else(|| create_stage_error("BOLT", "its output is not an ELF program"))?;
        binary.digest = image.digest;
        binary.code_size = image.code_size;
    }
    Ok(Ok(pending))
}

fn get_profile_name(binary: &Binary) -> String {
    Digest::from_bytes(binary.path.as_os_str().as_encoded_bytes()).to_short_hex()
}

pub(super) struct Bolt<'a> {
    runtime: &'a Runtime,
    program: PathBuf,
}

impl<'a> Bolt<'a> {
    /// Finds the `llvm-bolt` of `toolchain`, or else the newest one on `PATH`.
    pub(crate) fn find_program(runtime: &'a Runtime, toolchain: &Toolchain) -> Result<Bolt<'a>> {
        super::check_host_toolchain("BOLT", toolchain)?;
        let names = ["llvm-bolt".into()]
            .into_iter()
            .chain((14..40).rev().map(|major| format!("llvm-bolt-{major}")));
        let candidates = toolchain
            .tool_dirs
            .iter()
            .map(|directory| directory.join("llvm-bolt"));
        let candidates = candidates.chain(names.filter_map(|name| which::which(name).ok()));
        let mut bolts = candidates.filter_map(|path| {
            Some(Bolt {
                runtime,
                program: path.canonicalize().ok()?,
            })
        });
        bolts
            .find(|bolt| bolt.get_runtime_path().is_file())
            .ok_or_else(|| {
                create_stage_error(
                    "BOLT",
                    "this machine has no llvm-bolt with its run-time library",
                )
                .hint("on Debian and Ubuntu, install bolt-19 and libbolt-19-dev")
            })
    }

    /// llvm-bolt finds this library only if it is invoked by its canonical path.
    fn get_runtime_path(&self) -> PathBuf {
        self.program
            .ancestors()
            .nth(2)
            .unwrap_or(&self.program)
            .join(RUNTIME_LIBRARY)
    }

    fn rewrite_binary(
        &self,
        binary: &Path,
        options: impl IntoIterator<Item = String>,
    ) -> Result<()> {
        let output_path = binary.with_added_extension("bolt");
        let output = self.runtime.run_supervised(
            &Command::new(&self.program)
                .arg(binary)
                .arg("-o")
                .arg(&output_path)
                .args(options),
        )?;
        if !output.is_success() {
            let name = binary.file_name().unwrap_or_default().display();
            let stderr_tail = text::last_lines(&output.stderr, 10);
            return Err(create_stage_error(
                "BOLT",
                format_args!("llvm-bolt {} on {name}\n{stderr_tail}", output.termination),
            ));
        }
        Ok(fs_err::rename(output_path, binary)?)
    }
}

impl Trainer for Bolt<'_> {
    fn get_identity(&self) -> Digest {
        Digest::from_json(&(
            &self.program,
            self.program
                .metadata()
                .ok()
                .as_ref()
                .map(files::FileStamp::from_metadata),
        ))
    }

    fn prepare_run(&self, pending: &PendingArtifact, raw_directory: &Path) -> Result<Env> {
        for binary in &pending.artifact.binaries {
            let options = [
                "-instrument".to_owned(),
                format!(
                    "--instrumentation-file={}",
                    raw_directory.join(get_profile_name(binary)).display()
                ),
                "--instrumentation-file-append-pid".to_owned(),
            ];
            self.rewrite_binary(&pending.artifact.root.join(&binary.path), options)?;
        }
        Ok(Env::new())
    }

    /// Each process writes `NAME.PID.fdata` with one line for each branch. BOLT sums the lines of
    /// the same branch.
    fn merge_counts(&self, raw_directory: &Path, profile: &Path) -> Result<()> {
        let files = fs_err::read_dir(raw_directory)?
            .map_ok(|entry| entry.path())
            .collect::<Result<Vec<_>, _>>()?;
        for (name, files) in files
            .iter()
            .into_group_map_by(|path| path.file_prefix().unwrap_or_default())
        {
            let texts = files
                .into_iter()
                .map(fs_err::read)
                .collect::<Result<Vec<_>, _>>()?;
            let joined = texts.into_iter().sorted().concat();
            if !joined.is_empty() {
                fs_err::write(profile.join(name), joined)?;
            }
        }
        Ok(())
    }
}
