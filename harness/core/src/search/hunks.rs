//! The hunks between two states of some files, applied in any subset.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::text;

/// A file's path and content; `None` where it does not exist.
pub(super) type FileVersion = Option<(PathBuf, Vec<u8>)>;

/// One file that differs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FileDiff {
    pub old: FileVersion,
    pub new: FileVersion,
    /// For a text file that exists on both sides: each hunk's old and new line ranges, zero-based.
    pub hunks: Vec<[Range<usize>; 2]>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum EditKind {
    Hunk(usize),
    /// Adds, removes or replaces the file.
    WholeFile,
    Rename,
}

/// Indexed edits that can be applied independently.
#[derive(Debug, Clone, Default)]
pub struct EditList {
    files: Vec<FileDiff>,
    /// Each edit, with the index of its file.
    edits: Vec<(usize, EditKind)>,
}

impl EditList {
    pub fn new(files: Vec<FileDiff>) -> EditList {
        let mut edits = Vec::new();
        for (index, file) in files.iter().enumerate() {
            let mut has_same_content = false;
            if let (Some((old_path, old_bytes)), Some((new_path, new_bytes))) =
                (&file.old, &file.new)
            {
                has_same_content = old_bytes == new_bytes;
                if old_path != new_path {
                    edits.push((index, EditKind::Rename));
                }
            }
            if file.hunks.is_empty() && !has_same_content {
                edits.push((index, EditKind::WholeFile));
            }
            edits.extend((0..file.hunks.len()).map(|hunk| (index, EditKind::Hunk(hunk))));
        }
        EditList { files, edits }
    }

    pub fn edit_count(&self) -> usize {
        self.edits.len()
    }

    /// The files that the edits at `indices` (ascending) write, or remove (`None`).
    pub fn apply_edits(&self, indices: &[usize]) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
        let mut files = BTreeMap::new();
        let edits = indices.iter().map(|index| self.edits[*index]);
        for (file_index, edits) in &edits.chunk_by(|(file_index, _)| *file_index) {
            let file = &self.files[file_index];
            let edits = edits.map(|(_, kind)| kind).collect_vec();
            if let Some((old_path, _)) = &file.old {
                // Another file may be renamed to this path, and then the path is not removed.
                files.entry(old_path.clone()).or_insert(None);
            }
            let Some((new_path, new_bytes)) = &file.new else {
                continue;
            };
            let path = match &file.old {
                Some((old_path, _)) if !edits.contains(&EditKind::Rename) => old_path,
                _ => new_path,
            };
            let bytes = if edits.contains(&EditKind::WholeFile) {
                new_bytes.clone()
            } else {
                file.apply_hunks(&edits)
            };
            files.insert(path.clone(), Some(bytes));
        }
        files
    }

    /// `path:line`, from the new side of the edit's hunk header.
    pub fn format_location(&self, edit: usize) -> String {
        let (file, edit) = self.edits[edit];
        let line = if let EditKind::Hunk(hunk) = edit {
            get_header_line(&self.files[file].hunks[hunk][1])
        } else {
            1
        };
        format!("{}:{}", self.files[file].path().display(), line.max(1))
    }

    /// The edit as a patch for `git apply --unidiff-zero`.
    pub fn format_patch(&self, edit: usize) -> String {
        let (file_index, edit) = self.edits[edit];
        let file = &self.files[file_index];
        let format_path = |side: &Option<(PathBuf, _)>, prefix| match side {
            Some((path, _)) => format!("{prefix}/{}", path.display()),
            None => "/dev/null".into(),
        };
        let from = format_path(&file.old, 'a');
        let to = format_path(&file.new, 'b');
        if edit == EditKind::Rename {
            return format!(
                "diff --git {from} {to}\nrename from {}\nrename to {}\n",
                &from[2..],
                &to[2..]
            );
        }
        let [old, new] = file.get_changed_lines(edit);
        if old.iter().chain(&new).any(|line| line.contains(&0)) {
            return format!("Binary files {from} and {to} differ\n");
        }
        let ranges = if let EditKind::Hunk(hunk) = edit {
            file.hunks[hunk].clone()
        } else {
            [0..old.len(), 0..new.len()]
        };
        let [before, after] =
            ranges.map(|range| format!("{},{}", get_header_line(&range), range.len()));
        let mut patch = format!("--- {from}\n+++ {to}\n@@ -{before} +{after} @@\n");
        for (sign, line) in old
            .iter()
            .map(|line| ('-', line))
            .chain(new.iter().map(|line| ('+', line)))
        {
            let end = if line.ends_with(b"\n") {
                ""
            } else {
                "\n\\ No newline at end of file\n"
            };
            patch += &format!("{sign}{}{end}", text::decode_bytes(line));
        }
        patch
    }

    /// A cluster index for each edit. Edits in one cluster probably compile only together: they add
    /// or remove the same identifier, or open and close the same brace.
    pub fn find_clusters(&self) -> Vec<usize> {
        let collect_names = |side: fn(&FileDiff) -> &FileVersion| -> HashSet<&[u8]> {
            self.files
                .iter()
                .flat_map(side)
                .flat_map(|(path, bytes)| split_identifiers(bytes).chain([get_file_stem(path)]))
                .collect()
        };
        let before = collect_names(|file| &file.old);
        let after = collect_names(|file| &file.new);
        let mut clusters = (0..self.edit_count()).collect_vec();
        let mut join = |a: usize, b: usize| {
            let target = clusters[a].min(clusters[b]);
            let merged = clusters[a].max(clusters[b]);
            if target != merged {
                for cluster in clusters.iter_mut().filter(|cluster| **cluster == merged) {
                    *cluster = target;
                }
            }
        };
        let mut first_use = HashMap::new();
        let mut open_braces = 0;
        for (index, &(file_index, edit)) in self.edits.iter().enumerate() {
            let file = &self.files[file_index];
            let [old, new] = file.get_changed_lines(edit);
            let paths = file
                .old
                .iter()
                .chain(&file.new)
                .filter(|_| !matches!(edit, EditKind::Hunk(_)));
            let used = old
                .iter()
                .chain(&new)
                .flat_map(|line| split_identifiers(line))
                .chain(paths.map(|(path, _)| get_file_stem(path)));
            for name in used.filter(|name| before.contains(name) != after.contains(name)) {
                join(*first_use.entry(name).or_insert(index), index);
            }
            if open_braces != 0 && self.edits[index - 1].0 == file_index {
                join(index - 1, index);
            } else {
                open_braces = 0;
            }
            open_braces += get_brace_balance(&new) - get_brace_balance(&old);
        }
        clusters
    }
}

impl FileDiff {
    pub fn path(&self) -> &Path {
        self.new
            .as_ref()
            .or(self.old.as_ref())
            .map_or(Path::new(""), |(path, _)| path)
    }

    fn split_lines(&self) -> [Vec<&[u8]>; 2] {
        [&self.old, &self.new].map(|side| {
            side.iter()
                .flat_map(|(_, bytes)| bytes.split_inclusive(|byte| *byte == b'\n'))
                .collect()
        })
    }

    fn get_changed_lines(&self, edit: EditKind) -> [Vec<&[u8]>; 2] {
        let lines = self.split_lines();
        match edit {
            EditKind::Hunk(hunk) => {
                [0, 1].map(|side| lines[side][self.hunks[hunk][side].clone()].to_vec())
            }
            EditKind::WholeFile => lines,
            EditKind::Rename => Default::default(),
        }
    }

    fn apply_hunks(&self, edits: &[EditKind]) -> Vec<u8> {
        let [old, new] = self.split_lines();
        let mut lines = Vec::new();
        let mut offset = 0;
        for edit in edits {
            let EditKind::Hunk(hunk) = edit else { continue };
            let [from, to] = self.hunks[*hunk].clone();
            lines.extend(old[offset..from.start].iter().chain(&new[to]).copied());
            offset = from.end;
        }
        lines.extend(&old[offset..]);
        lines.concat()
    }
}

/// A hunk header identifies an empty range by the preceding line.
fn get_header_line(lines: &Range<usize>) -> usize {
    lines.start + usize::from(!lines.is_empty())
}

fn split_identifiers(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let tokens = text.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_');
    tokens.filter(|token| token.first().is_some_and(|first| !first.is_ascii_digit()))
}

fn get_file_stem(path: &Path) -> &[u8] {
    path.file_stem().unwrap_or_default().as_encoded_bytes()
}

fn get_brace_balance(lines: &[&[u8]]) -> isize {
    lines
        .iter()
        .copied()
        .flatten()
        .map(|byte| isize::from(*byte == b'{') - isize::from(*byte == b'}'))
        .sum()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn diff_texts(paths: [&str; 2], old: &str, new: &str) -> FileDiff {
        let diff = similar::TextDiff::from_lines(old, new);
        let hunks = diff
            .ops()
            .iter()
            .filter(|op| op.tag() != similar::DiffTag::Equal);
        let hunks = hunks.map(|op| [op.old_range(), op.new_range()]).collect();
        FileDiff {
            old: Some((paths[0].into(), old.into())),
            new: Some((paths[1].into(), new.into())),
            hunks,
        }
    }

    fn create_entry(path: &str, text: Option<&str>) -> (PathBuf, Option<Vec<u8>>) {
        (path.into(), text.map(Vec::from))
    }

    #[test]
    fn hunk_applies_independently_and_keeps_its_location() {
        let edits = EditList::new(vec![diff_texts(
            ["a.c"; 2],
            "1\r\n2\r\n3\r\n4",
            "0\r\n0\r\n1\r\n3\r\nfour",
        )]);
        assert_eq!(
            (0..3).map(|edit| edits.format_location(edit)).collect_vec(),
            ["a.c:1", "a.c:3", "a.c:5"]
        );
        assert_eq!(
            edits.apply_edits(&[2]),
            [create_entry("a.c", Some("1\r\n2\r\n3\r\nfour"))].into()
        );
        assert_eq!(
            edits.format_patch(1),
            "--- a/a.c\n+++ b/a.c\n@@ -2,1 +3,0 @@\n-2\r\n"
        );
    }

    #[test]
    fn rename_is_separate_from_hunks() {
        let edits = EditList::new(vec![diff_texts(["a.c", "b.c"], "1\n2\n", "1\n3\n")]);
        assert_eq!(
            edits.apply_edits(&[0]),
            [
                create_entry("a.c", None),
                create_entry("b.c", Some("1\n2\n"))
            ]
            .into()
        );
        assert_eq!(
            edits.apply_edits(&[1]),
            [create_entry("a.c", Some("1\n3\n"))].into()
        );
    }

    #[test]
    fn dependent_edits_share_a_cluster() {
        let edits = EditList::new(vec![
            diff_texts(
                ["a.c"; 2],
                "x=1;\n;\nf();\n;\ng();\n;\nh();\n",
                "x=2;\n;\nif(x){f();\n;\ng();}\n;\nh(fresh());\n",
            ),
            FileDiff {
                old: None,
                new: Some(("extra.c".into(), "int fresh();".into())),
                hunks: Vec::new(),
            },
            diff_texts(["Makefile"; 2], "app: a.o\n", "app: a.o extra.o\n"),
        ]);
        assert_eq!(edits.find_clusters(), [0, 1, 1, 3, 3, 3]);
    }

    proptest! {
        #![proptest_config(crate::create_proptest_config())]
        #[test]
        fn all_edits_give_the_new_file(old in "[ab\n]{0,30}", new in "[ab\n]{0,30}") {
            prop_assume!(old != new);
            let edits = EditList::new(vec![diff_texts(["f"; 2], &old, &new)]);
            prop_assert_eq!(
                edits.apply_edits(&(0..edits.edit_count()).collect_vec()),
                [create_entry("f", Some(&new))].into()
            );
        }
    }
}
