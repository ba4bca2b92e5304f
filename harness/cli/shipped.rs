//! The suites that are embedded in the binary.

use std::path::{Path, PathBuf};

use include_dir::{Dir, DirEntry, include_dir};
use perfbisect_core::model::{CommandExit, DigestBuilder};
use perfbisect_core::text;
use perfbisect_system::layout::CacheEntry;
use perfbisect_system::{Context, Error, Result};

use crate::options::GlobalOptions;
use crate::output;

static SUITES: Dir = include_dir!("$CARGO_MANIFEST_DIR/suites");

/// Resolves a shipped suite's name to its unpacked directory. An existing path takes precedence
/// over a suite's name.
pub(crate) fn resolve_target(target: &Path) -> Result<PathBuf> {
    let name = target.strip_prefix("suites").unwrap_or(target);
    if target.exists() || SUITES.get_entry(name).is_none() {
        return Ok(target.into());
    }
    let directory = get_unpack_directory()?;
    if !directory.exists() {
        let staging_directory =
            directory.with_file_name(format!("unfinished-{}", std::process::id()));
        fs_err::create_dir_all(&staging_directory)?;
        SUITES
            .extract(&staging_directory)
            .context("cannot unpack the shipped suites")?;
        // The rename fails if a concurrent command unpacked the suites first.
        fs_err::rename(&staging_directory, &directory)
            .or_else(|_| fs_err::remove_dir_all(&staging_directory))?;
    }
    Ok(directory.join(name))
}

/// Returns the command-line name of the shipped suite that `path` belongs to, if any.
pub(crate) fn get_suite_name(path: &Path) -> Option<&Path> {
    let directory = get_unpack_directory().ok()?.canonicalize().ok()?;
    let file = path.strip_prefix(directory).ok()?;
    let name = if file.ends_with("perfbisect.yaml") {
        file.parent()?
    } else {
        file
    };
    // `resolve_target` would prefer an existing path to the suite.
    if name.exists() { None } else { Some(name) }
}

fn get_unpack_directory() -> Result<PathBuf> {
    let mut digest = DigestBuilder::new();
    hash_directory(&SUITES, &mut digest);
    Ok(CacheEntry::Suites
        .get_path()?
        .join(digest.finish().to_short_hex()))
}

fn hash_directory(directory: &Dir, digest: &mut DigestBuilder) {
    for entry in directory.entries() {
        match entry {
            DirEntry::Dir(directory) => hash_directory(directory, digest),
            DirEntry::File(file) => {
                digest
                    .add_text(&file.path().to_string_lossy())
                    .add_bytes(file.contents());
            }
        }
    }
}

#[derive(clap::Args)]
pub(crate) struct SuitesArgs {
    /// Copy this suite into a directory of the same name, to read or edit it
    #[arg(long, value_name = "NAME")]
    copy: Option<String>,
}

pub(crate) fn run(args: SuitesArgs, globals: &GlobalOptions) -> Result<CommandExit> {
    if let Some(name) = args.copy {
        let suite = SUITES
            .get_dir(&name)
            .ok_or_else(|| Error::input(format!("no shipped suite is named `{name}`")))?;
        fs_err::create_dir(suite.path()).bad_input()?;
        suite.extract(".")?;
        return Ok(CommandExit::Success);
    }
    // The first line of a suite file is a comment that describes the suite.
    let describe_suite = |suite: &Dir| {
        let file = suite.get_file(suite.path().join("perfbisect.yaml"))?;
        let description = text::decode_bytes(file.contents())
            .lines()
            .next()?
            .trim_start_matches(['#', ' '])
            .to_owned();
        Some([suite.path().display().to_string(), description])
    };
    let rows: Vec<_> = SUITES.dirs().filter_map(describe_suite).collect();
    if globals.json {
        let suites: Vec<_> = rows
            .iter()
            .map(|[name, description]| serde_json::json!({"name": name, "about": description}))
            .collect();
        output::print_json(&serde_json::json!({"suites": suites}))?;
    } else {
        output::print_text(output::format_table(&["suite", "description"], rows));
    }
    Ok(CommandExit::Success)
}
