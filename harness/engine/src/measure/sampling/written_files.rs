//! The files that a run writes, which are part of its output.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use perfbisect_core::binary;
use perfbisect_core::model::{Artifact, Verify};
use perfbisect_core::verify::{BinaryContent, BoundedCapture, FileContent};

/// The bytes that are kept of each of the first [`MAX_LARGE_FILES`] files, and of each further one.
const TEXT_LIMIT: usize = 4 << 20;
const BINARY_LIMIT: usize = 256 << 10;
const SMALL_LIMIT: usize = 16 << 10;
const MAX_LARGE_FILES: usize = 16;
/// The number of leading bytes that decide whether a file is text or binary.
const SNIFF_LENGTH: u64 = 8192;
/// The kernel's file timestamps advance in steps of up to this length.
const TIMESTAMP_RESOLUTION: Duration = Duration::from_millis(10);

/// Files that a run may write, with their modification times before it starts.
pub(super) struct WrittenFiles<'a> {
    artifact: &'a Artifact,
    old_times: BTreeMap<PathBuf, Option<SystemTime>>,
}

impl<'a> WrittenFiles<'a> {
    /// `names` are the keys of an earlier result of [`WrittenFiles::read_changed`].
    pub(crate) fn record_times(artifact: &'a Artifact, names: &[String]) -> WrittenFiles<'a> {
        // A file that the suite names is found even if the run cannot be traced.
        let declared = get_patterns(artifact).unwrap_or_default();
        let paths = names
            .iter()
            .chain(declared)
            .map(|name| artifact.root.join(name));
        let old_times: BTreeMap<_, _> = paths
            .map(|path| (path.clone(), get_change_time(&path)))
            .collect();
        if let Some(age) = old_times
            .values()
            .flatten()
            .max()
            .and_then(|time| time.elapsed().ok())
        {
            std::thread::sleep(TIMESTAMP_RESOLUTION.saturating_sub(age));
        }
        WrittenFiles {
            artifact,
            old_times,
        }
    }

    /// The watched files that changed and those of `traced`, as far as `verify` selects them.
    pub(crate) fn read_changed(
        &self,
        traced: impl IntoIterator<Item = PathBuf>,
    ) -> BTreeMap<String, FileContent> {
        let mut contents = BTreeMap::new();
        if !matches!(
            self.artifact.variant.workload.verify,
            Verify::Steady { .. } | Verify::Files { .. }
        ) {
            return contents;
        }
        let selection = get_patterns(self.artifact).map(compile_patterns);
        let changed = self
            .old_times
            .iter()
            .filter(|(path, old_time)| get_change_time(path) != **old_time);
        let paths: BTreeSet<PathBuf> = changed
            .map(|(path, _)| path.clone())
            .chain(traced)
            .collect();
        for path in paths {
            let Some(name) = self.format_name(&path) else {
                continue;
            };
            let is_selected = |patterns: &Gitignore| {
                patterns
                    .matched_path_or_any_parents(name.trim_start_matches('/'), false)
                    .is_ignore()
            };
            if selection.as_ref().is_none_or(is_selected)
                && let Ok(Some(content)) =
                    self.read_content(&path, contents.len() < MAX_LARGE_FILES)
            {
                contents.insert(name, content);
            }
        }
        contents
    }

    /// Relative to the artifact's root for a file in its tree, so that both sides name it alike.
    fn format_name(&self, path: &Path) -> Option<String> {
        let mut directories = self
            .artifact
            .root
            .ancestors()
            .take_while(|parent| parent.starts_with(self.artifact.get_source_tree()));
        let mut prefix = String::new();
        let relative = directories.find_map(|directory| {
            path.strip_prefix(directory)
                .inspect_err(|_| prefix.push_str("../"))
                .ok()
        });
        match relative {
            Some(relative) => Some(prefix + relative.to_str()?),
            None => path.to_str().map(String::from),
        }
    }

    /// `None` for what is not data: a directory, a link, a device, or compiled code.
    fn read_content(&self, path: &Path, may_be_large: bool) -> io::Result<Option<FileContent>> {
        let metadata = path.symlink_metadata()?;
        if !metadata.is_file() {
            return Ok(None);
        }
        let mut file = File::open(path)?;
        let mut start = Vec::new();
        file.by_ref().take(SNIFF_LENGTH).read_to_end(&mut start)?;
        if binary::is_elf(&start) || binary::is_archive(&start) {
            return Ok(None);
        }
        let mut reader = start.as_slice().chain(file);
        if start.contains(&0)
            || str::from_utf8(&start).is_err_and(|error| error.error_len().is_some())
        {
            let limit = if may_be_large {
                BINARY_LIMIT
            } else {
                SMALL_LIMIT
            };
            return Ok(Some(FileContent::Binary(BinaryContent::read(
                reader,
                metadata.len(),
                limit,
            )?)));
        }
        let mut capture = BoundedCapture::with_limit(if may_be_large {
            TEXT_LIMIT
        } else {
            SMALL_LIMIT
        });
        io::copy(&mut reader, &mut capture)?;
        Ok(Some(FileContent::Text(super::remove_tree_path(
            self.artifact,
            &capture.into_text(),
        ))))
    }
}

fn get_patterns(artifact: &Artifact) -> Option<&[String]> {
    if let Verify::Files { files, .. } = &artifact.variant.workload.verify {
        Some(files)
    } else {
        None
    }
}

/// The patterns have the syntax of `.gitignore`. An invalid one matches nothing.
fn compile_patterns(patterns: &[String]) -> Gitignore {
    let mut builder = GitignoreBuilder::new("");
    for pattern in patterns {
        builder
            .add_line(None, pattern.strip_prefix("./").unwrap_or(pattern))
            .ok();
    }
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}

/// The inode's change time, which a program cannot set.
fn get_change_time(path: &Path) -> Option<SystemTime> {
    let metadata = path.symlink_metadata().ok()?;
    Some(
        SystemTime::UNIX_EPOCH
            + Duration::new(
                metadata.ctime().try_into().ok()?,
                metadata.ctime_nsec() as u32,
            ),
    )
}
