//! The files of a bug report, and the list of those that are omitted.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use perfbisect_core::report::ReproducerBuild;
use perfbisect_core::text;
use perfbisect_system::Result;
use perfbisect_system::paths::normalize_path;

use super::secrets;
use crate::bundle;

/// Issue trackers accept no larger attachment.
const MAX_FILE_BYTES: u64 = 25 << 20;

struct ReportFile {
    path: PathBuf,
    content: Vec<u8>,
    mode: u32,
}

#[derive(Default)]
pub(super) struct ReportContents {
    files: Vec<ReportFile>,
    sources: Vec<String>,
    omissions: Vec<String>,
}

impl ReportContents {
    /// The paths of the preprocessed sources.
    pub(super) fn sources(&self) -> &[String] {
        &self.sources
    }

    /// The omitted files, each with its reason.
    pub(super) fn omissions(&self) -> &[String] {
        &self.omissions
    }

    pub(crate) fn add_file(&mut self, path: PathBuf, content: Vec<u8>) {
        self.files.push(ReportFile {
            path,
            content,
            mode: 0o644,
        });
    }

    pub(super) fn add_executable(&mut self, path: PathBuf, content: Vec<u8>) {
        self.files.push(ReportFile {
            path,
            content,
            mode: 0o755,
        });
    }

    /// Adds the files of `build`. For a file of credentials, `build` gets a command that writes a
    /// substitute.
    pub(crate) fn add_build(&mut self, build: &mut ReproducerBuild) -> Result<()> {
        let directory = build.get_directory();
        for (path, content) in build.preprocessed_files() {
            let destination = directory.join(path);
            self.sources.push(destination.display().to_string());
            self.add_file(destination, content.clone());
        }
        let artifact = build.artifact();
        let compiler_inputs = bundle::list_compiler_inputs(artifact);
        for path in build.copied_files().clone() {
            let source = normalize_path(&artifact.root.join(&path));
            let destination = directory.join(&path);
            if !compiler_inputs.contains(&source)
                && let Some(credentials) = secrets::classify_input(&source)
            {
                self.add_omission(&destination, credentials.reason);
                if let Some(content) = credentials.substitute {
                    build.add_file_substitute(&path, &content);
                }
            } else {
                self.copy_file(&source, destination)?;
            }
        }
        Ok(())
    }

    fn copy_file(&mut self, source: &Path, destination: PathBuf) -> Result<()> {
        let Ok(metadata) = source.metadata() else {
            self.add_omission(&destination, "the build did not keep");
            return Ok(());
        };
        if metadata.len() > MAX_FILE_BYTES {
            let size = text::format_bytes(metadata.len() as f64);
            self.add_omission(&destination, &format!("has {size}"));
            return Ok(());
        }
        let content = fs_err::read(source)?;
        // Replacing a secret would corrupt a binary file.
        if content.contains(&0) && secrets::contains_secret(&content) {
            self.add_omission(&destination, "holds a secret");
            return Ok(());
        }
        let mode = metadata.permissions().mode() & 0o755;
        self.files.push(ReportFile {
            path: destination,
            content,
            mode,
        });
        Ok(())
    }

    /// `reason` completes the sentence "`path`, which ...".
    fn add_omission(&mut self, path: &Path, reason: &str) {
        self.omissions
            .push(format!("{}, which {reason}", path.display()));
    }

    /// Writes the files into `directory`, with their secrets replaced.
    pub(crate) fn write_to(&self, directory: &Path) -> Result<()> {
        for file in &self.files {
            let path = directory.join(&file.path);
            fs_err::create_dir_all(path.parent().unwrap_or(directory))?;
            fs_err::write(&path, secrets::replace_secrets(&file.content))?;
            fs_err::set_permissions(&path, PermissionsExt::from_mode(file.mode))?;
        }
        Ok(())
    }
}
