//! The file names that a run may open, found statically: the tokens of its command and of the
//! scripts and lists that those name, and the string literals of its sources.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use perfbisect_core::model::{Artifact, Variant, Verify};
use regex::Regex;

/// A larger file is treated as data, and is not scanned for names.
const MAX_SCANNED_BYTES: u64 = 4 << 20;

/// A name with a variable part, such as `mesh%d.bin` or `*.txt`.
#[derive(PartialEq, Eq, Hash)]
struct NamePattern {
    prefix: String,
    suffix: String,
}

#[derive(Default)]
pub(super) struct ReferencedNames {
    names: HashSet<String>,
    patterns: HashSet<NamePattern>,
}

impl ReferencedNames {
    /// `variants` share the build `artifact`, whose tree holds `files`.
    pub(crate) fn from_artifact(
        artifact: &Artifact,
        variants: &[&Variant],
        files: &[PathBuf],
    ) -> ReferencedNames {
        static STRING_LITERAL: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"'(?:\\.|[^'\n])'|"((?:\\.|[^"\\\n])*)""#).expect("the pattern is valid")
        });
        let mut references = ReferencedNames::default();
        for variant in variants {
            references.add_variant(variant);
        }
        let flags = artifact
            .compiles
            .iter()
            .flat_map(|compile| compile.flags.iter().flatten());
        for flag in flags.filter(|flag| flag.starts_with("-D")) {
            references.add_tokens(flag);
        }
        let sources = list_compiler_inputs(artifact);
        for text in sources.iter().filter_map(|path| read_text(path)) {
            let literals = STRING_LITERAL
                .captures_iter(&text)
                .filter_map(|captures| captures.get(1));
            for literal in literals {
                references.add_tokens(literal.as_str());
            }
        }
        let mut unscanned: Vec<_> = files
            .iter()
            .filter(|path| !sources.contains(*path))
            .collect();
        loop {
            let named: Vec<_> = unscanned
                .extract_if(.., |path| references.contains(artifact, path))
                .collect();
            if named.is_empty() {
                return references;
            }
            for text in named.iter().filter_map(|path| read_text(path)) {
                references.add_tokens(&text);
            }
        }
    }

    /// Whether the file at `path`, or a directory that holds it within the artifact, is named.
    pub(super) fn contains(&self, artifact: &Artifact, path: &Path) -> bool {
        let relative_path = path
            .strip_prefix(&artifact.root)
            .or_else(|_| path.strip_prefix(artifact.get_source_tree()));
        let components = relative_path.unwrap_or(path).iter().chain(path.file_stem());
        components
            .filter_map(|component| component.to_str())
            .any(|name| {
                self.names.contains(name)
                    || self.patterns.iter().any(|pattern| {
                        name.starts_with(&pattern.prefix) && name.ends_with(&pattern.suffix)
                    })
            })
    }

    fn add_variant(&mut self, variant: &Variant) {
        let workload = &variant.workload;
        let values = workload.env.values().chain(variant.env.values());
        for text in values.chain(&variant.args).chain([&workload.run]) {
            self.add_tokens(text);
        }
        if let Verify::Command(command) = &workload.verify {
            self.add_tokens(command);
        }
        if self.names.contains("make") {
            self.names
                .extend(["Makefile", "makefile", "GNUmakefile"].map(String::from));
        }
    }

    fn add_tokens(&mut self, text: &str) {
        let tokens = text.split(|c: char| c.is_whitespace() || "=,:;<>|&()[]\"'`@\\".contains(c));
        // A name may contain spaces.
        let quoted = text
            .split(['"', '\'', '\n'])
            .filter(|part| part.contains(' ') && part.len() < 256);
        for token in tokens.chain(quoted) {
            self.add_path(token);
        }
    }

    /// Adds the last component of `path`, and each directory whose entry is chosen at run time.
    fn add_path(&mut self, path: &str) {
        static VARIABLE_PART: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"%[-0-9.lzh]*[a-z]|[*?]|\$\{?\w+\}?|\{\w*\}|[_-]$")
                .expect("the pattern is valid")
        });
        let mut is_named = true;
        for component in path.rsplit('/').filter(|component| !component.is_empty()) {
            let parts: Vec<_> = VARIABLE_PART.split(component).collect();
            // A message such as "%d" must not match every file.
            if let [prefix, .., suffix] = parts[..]
                && (prefix.len() >= 2 || (suffix.starts_with('.') && suffix.len() >= 2))
            {
                self.patterns.insert(NamePattern {
                    prefix: prefix.into(),
                    suffix: suffix.into(),
                });
            }
            if is_named {
                self.names.insert(component.into());
            }
            is_named = parts.len() > 1;
        }
    }
}

/// The absolute paths of the files in the tree that the artifact's compilers read.
pub(crate) fn list_compiler_inputs(artifact: &Artifact) -> HashSet<PathBuf> {
    let inputs = artifact
        .compiles
        .iter()
        .flat_map(|compile| compile.reads.iter().flatten().chain(&compile.sources));
    inputs
        .map(|path| perfbisect_system::paths::normalize_path(&artifact.root.join(path)))
        .collect()
}

fn read_text(path: &Path) -> Option<String> {
    path.metadata()
        .ok()
        .filter(|metadata| metadata.is_file() && metadata.len() <= MAX_SCANNED_BYTES)?;
    let content = std::fs::read(path)
        .ok()
        .filter(|content| !content.contains(&0))?;
    Some(String::from_utf8_lossy_owned(content))
}
