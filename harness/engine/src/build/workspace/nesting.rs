//! Moves a workspace's root down its tree, so that paths such as `../../out` stay in the tree.

use std::ffi::OsStr;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use perfbisect_core::model::Variant;
use perfbisect_system::Result;
use regex::bytes::Regex;
use walkdir::WalkDir;

use super::Workspace;
use crate::build::copy::WithholdReason;
use crate::build::references;

const MAX_LEVELS: usize = 8;
/// Larger files are treated as data and are not scanned.
const MAX_TEXT_BYTES: u64 = 256 << 10;
const MAX_SCANNED_FILES: usize = 20_000;

impl Workspace {
    /// Adds as many empty directories above the copy as the workload's settings and text files
    /// ascend.
    pub(super) fn nest_root(&mut self, variants: &[&Variant]) -> Result<()> {
        let relative_root = self.root.strip_prefix(&self.tree)?.to_owned();
        let files = WalkDir::new(&self.root)
            .sort_by_file_name()
            .into_iter()
            .flatten();
        let files = files
            .filter(|entry| entry.file_type().is_file())
            .map(walkdir::DirEntry::into_path);
        let withheld = self.withheld.iter().filter(|entry| {
            matches!(
                entry.reason,
                WithholdReason::Untracked | WithholdReason::Ignored
            ) && entry.path.starts_with(&relative_root)
        });
        let files = files
            .chain(withheld.map(|entry| entry.source.clone()))
            .take(MAX_SCANNED_FILES);
        let texts = references::list_settings(variants)
            .into_iter()
            .map(String::into_bytes);
        let texts = texts.chain(files.filter_map(|path| read_text(&path)));
        let levels = texts
            .map(|text| count_parent_levels(&text))
            .max()
            .unwrap_or(0)
            .min(MAX_LEVELS);
        let missing_levels = levels.saturating_sub(relative_root.iter().count());
        if missing_levels == 0 {
            return Ok(());
        }
        // With the original directory names, `../project/data` resolves to the copy. The store's
        // directories have random names.
        let source_root = if self.source_root.starts_with(&self.directory) {
            Path::new("")
        } else {
            &self.source_root
        };
        let names = source_root
            .ancestors()
            .filter_map(Path::file_name)
            .chain(std::iter::repeat(OsStr::new("_")));
        let names: Vec<_> = names.take(missing_levels).collect();
        let base = self.tree.join(names.iter().rev().collect::<PathBuf>());
        let staged = self.directory.join("staged");
        fs_err::rename(&self.tree, &staged)?;
        fs_err::create_dir_all(base.parent().unwrap_or(&self.tree))?;
        fs_err::rename(staged, &base)?;
        self.root = base.iter().chain(&relative_root).collect();
        self.base = base;
        Ok(())
    }
}

fn read_text(path: &Path) -> Option<Vec<u8>> {
    path.metadata()
        .ok()
        .filter(|metadata| metadata.is_file() && metadata.len() <= MAX_TEXT_BYTES)?;
    let mut text = Vec::new();
    std::fs::File::open(path)
        .ok()?
        .read_to_end(&mut text)
        .ok()?;
    (!text.contains(&0)).then_some(text)
}

/// The length of the longest run of `..` components in `text`.
fn count_parent_levels(text: &[u8]) -> usize {
    static PARENTS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)(?:^|[^.\w])(\.\.(?:/+\.\.)*)(?:[^.\w]|$)").expect("the pattern is valid")
    });
    let count_levels = |path: &[u8]| path.iter().filter(|&&byte| byte == b'.').count() / 2;
    PARENTS
        .captures_iter(text)
        .map(|captures| count_levels(&captures[1]))
        .max()
        .unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parent_levels_count_only_path_components() {
        let cases = [
            ("f(int, ...); 1..5", 0),
            ("cd ..", 1),
            ("out=../../x", 2),
            ("\"$PWD/../..//../y\" ../z", 3),
        ];
        for (text, expected) in cases {
            assert_eq!(count_parent_levels(text.as_bytes()), expected, "{text}");
        }
    }
}
