//! Finds the annotations that a program's source lacks, and applies any selection of them.
//!
//! No annotation adds a line, so `__LINE__` is unchanged, and an annotation that the compiler
//! ignores changes no code.

mod back_off;
mod functions;
mod observe;
mod purity;
mod report;
mod signatures;
mod statements;
mod syntax;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

pub use back_off::BackOffResult;
use functions::FunctionDeclaration;
use itertools::Itertools;
pub use report::{AnnotationRemark, AnnotationReport, MeasuredGain};
use serde::{Deserialize, Serialize};

use crate::model::Family;

/// Larger files are amalgamations or generated tables, and are not annotated.
pub const MAX_FILE_BYTES: usize = 2 << 20;

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum AnnotationKind {
    Restrict,
    Purity,
    Linkage,
    Noexcept,
    Alignment,
    NonNull,
    Independence,
    Likelihood,
    LaunchBounds,
}

impl AnnotationKind {
    pub const ALL: [AnnotationKind; 9] = {
        use AnnotationKind::*;
        [
            Restrict,
            Purity,
            Linkage,
            Noexcept,
            Alignment,
            NonNull,
            Independence,
            Likelihood,
            LaunchBounds,
        ]
    };

    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// True for kinds that steer optimisation heuristics and may make code slower. The other kinds
    /// state facts.
    pub fn is_hint(self) -> bool {
        matches!(
            self,
            AnnotationKind::Likelihood | AnnotationKind::LaunchBounds
        )
    }
}

impl std::str::FromStr for AnnotationKind {
    type Err = String;

    fn from_str(text: &str) -> Result<AnnotationKind, String> {
        let parsed = AnnotationKind::ALL
            .into_iter()
            .find(|kind| kind.as_str().eq_ignore_ascii_case(text));
        parsed.ok_or_else(|| {
            format!(
                "the kinds are {}",
                AnnotationKind::ALL.map(AnnotationKind::as_str).join(", ")
            )
        })
    }
}

#[derive(Debug, Clone)]
pub struct ProgramFile {
    /// Relative to the workload's root.
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    /// No compile command reads the file as C.
    pub is_cxx: bool,
    /// The file is a compiler input, not only an included header.
    pub is_compiled: bool,
}

/// A function, parameter, variable, loop or branch that can take an annotation of one `kind`.
#[derive(Debug, Clone)]
pub struct AnnotationSite {
    pub kind: AnnotationKind,
    /// The qualified function name. For a variable's linkage, the variable's name.
    pub function: String,
    pub path: PathBuf,
    pub line: usize,
    /// The possible annotations, strongest first. The level after the last is no annotation.
    pub levels: Vec<AnnotationLevel>,
    /// The edits that record at run time whether the annotation holds. They contain
    /// [`observe::SITE_PLACEHOLDER`] in place of the site's index.
    instrumentation: Vec<SourceEdit>,
}

#[derive(Debug, Clone)]
pub struct AnnotationLevel {
    /// A description of the annotation, such as `restrict on out`.
    pub text: String,
    claim: RuntimeClaim,
    edits: Vec<SourceEdit>,
}

/// The property of an [`AnnotationLevel`] that an instrumented run can check.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum RuntimeClaim {
    /// Only the output check can refute the annotation.
    Unobservable,
    Aligned(u64),
    NonNull,
    BranchDirection(bool),
    MaxThreads(u64),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct SourceEdit {
    file_index: usize,
    /// Empty for an insertion.
    replaced_range: Range<usize>,
    line: usize,
    text: String,
}

/// The level index of each selected site, by site index.
pub type AnnotationSelection = BTreeMap<usize, usize>;

pub struct ParsedProgram {
    pub files: Vec<ProgramFile>,
    /// In source order, so that adjacent sites are in the same compilation.
    pub sites: Vec<AnnotationSite>,
}

impl ParsedProgram {
    /// `family` determines the spelling of loop pragmas.
    pub fn parse(files: Vec<ProgramFile>, family: Family) -> ParsedProgram {
        let units = files
            .iter()
            .enumerate()
            .map(|(index, file)| syntax::ParsedFile::parse(index, file))
            .collect_vec();
        let functions = FunctionDeclaration::collect_all(&units);
        let mut sites = signatures::find_sites(&units, &functions);
        let definitions = functions.iter().filter(|function| function.body.is_some());
        sites.extend(definitions.flat_map(|function| statements::find_sites(function, family)));
        sites.sort_by(|a, b| (&a.path, a.line).cmp(&(&b.path, b.line)));
        ParsedProgram { files, sites }
    }

    /// Selects every site of `kinds` at its strongest level.
    pub fn select_strongest(&self, kinds: &[AnnotationKind]) -> AnnotationSelection {
        self.sites
            .iter()
            .positions(|site| kinds.contains(&site.kind))
            .map(|site_index| (site_index, 0))
            .collect()
    }

    /// The new content of each file that `selection` changes.
    pub fn apply_selection(&self, selection: &AnnotationSelection) -> BTreeMap<PathBuf, Vec<u8>> {
        self.apply_edits(
            selection.iter().flat_map(|(site_index, level)| {
                self.sites[*site_index].levels[*level].edits.clone()
            }),
        )
    }

    /// Formats `selection` as a unified diff for `patch -p1`.
    pub fn format_patch(&self, selection: &AnnotationSelection) -> String {
        let edited = self.apply_selection(selection);
        let diff = |file: &ProgramFile| {
            let [old, new] =
                [&file.bytes, edited.get(&file.path)?].map(|bytes| String::from_utf8_lossy(bytes));
            // A line in another encoding would not match as context.
            let context = if old.as_bytes() == file.bytes { 3 } else { 0 };
            // A tab terminates a file name that contains spaces.
            let terminator = if file.path.to_string_lossy().contains(' ') {
                "\t"
            } else {
                ""
            };
            let [from, to] =
                ["a", "b"].map(|side| format!("{side}/{}{terminator}", file.path.display()));
            let diff = similar::TextDiff::from_lines(&*old, &*new);
            Some(
                diff.unified_diff()
                    .context_radius(context)
                    .header(&from, &to)
                    .to_string(),
            )
        };
        self.files.iter().filter_map(diff).collect()
    }

    pub fn create_remark(&self, site_index: usize, level: usize) -> AnnotationRemark {
        let AnnotationSite {
            kind,
            function,
            path,
            line,
            levels,
            ..
        } = self.sites[site_index].clone();
        AnnotationRemark {
            file: path,
            line,
            kind,
            function,
            annotation: levels[level].text.clone(),
            reason: None,
        }
    }

    /// Whether the build `log` names a line that this annotation edits, or a symbol that it makes
    /// internal.
    fn is_named_in_log(&self, site_index: usize, level: usize, log: &str) -> bool {
        let site = &self.sites[site_index];
        let is_named = |edit: &SourceEdit| {
            let name = self.files[edit.file_index]
                .path
                .file_name()
                .unwrap_or_default()
                .display();
            let line = edit.line;
            log.contains(&format!("{name}:{line}:")) || log.contains(&format!("{name}({line})"))
        };
        site.levels[level].edits.iter().any(is_named)
            || site.kind == AnnotationKind::Linkage && log.contains(&site.function)
    }

    fn apply_edits(&self, edits: impl Iterator<Item = SourceEdit>) -> BTreeMap<PathBuf, Vec<u8>> {
        // Definitions in two branches of an `#if` share their declaration, and so its edits.
        let by_file = edits.unique().into_group_map_by(|edit| edit.file_index);
        let contents = by_file.into_iter().map(|(file, edits)| {
            let ProgramFile { path, bytes, .. } = &self.files[file];
            let mut output = Vec::new();
            let mut offset = 0;
            for edit in edits
                .iter()
                .sorted_by_key(|edit| (edit.replaced_range.start, edit.replaced_range.end))
            {
                output.extend(&bytes[offset..edit.replaced_range.start.max(offset)]);
                output.extend(edit.text.as_bytes());
                offset = offset.max(edit.replaced_range.end);
            }
            output.extend(&bytes[offset..]);
            (path.clone(), output)
        });
        contents.collect()
    }
}

impl AnnotationSite {
    /// Whether the instrumented build checks this site.
    pub fn is_instrumented(&self) -> bool {
        !self.instrumentation.is_empty()
    }

    /// Whether the machine-code function `source_name` is this site's function or an instantiation
    /// of it.
    pub(crate) fn is_in_function(&self, source_name: &str) -> bool {
        syntax::strip_template_arguments(source_name).replace("(anonymous namespace)::", "")
            == self.function
    }
}

impl AnnotationLevel {
    fn new(
        text: impl Into<String>,
        edits: impl IntoIterator<Item = SourceEdit>,
    ) -> AnnotationLevel {
        AnnotationLevel {
            text: text.into(),
            claim: RuntimeClaim::Unobservable,
            edits: edits.into_iter().collect(),
        }
    }
}
