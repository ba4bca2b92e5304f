//! A target's suite file and `toolchains.yaml` as they are at a commit.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use perfbisect_core::config::{self, Cell, Suite, ToolchainsFile};
use perfbisect_core::model::{Origin, SourceState, Variant, Workload};
use perfbisect_core::text;
use perfbisect_system::git::WorkloadRepository;
use perfbisect_system::paths::normalize_path;
use perfbisect_system::{Context, Result, git};

use super::{SUITE_NAMES, Target, is_source_file, locate_target};
use crate::toolchain::ToolchainResolver;
use crate::{Engine, bundle};

/// Files that replace a commit's, as in [`SourceState::edits`].
type Edits = BTreeMap<PathBuf, Option<Vec<u8>>>;

/// The files of one commit, addressed by their absolute paths in the working tree.
struct CommitSnapshot<'a> {
    engine: &'a Engine,
    repo: &'a WorkloadRepository,
    revision: &'a str,
    edits: &'a Edits,
}

impl CommitSnapshot<'_> {
    /// `None` if `path` is outside the repository or the commit has no such file.
    fn read_text(&self, path: &Path) -> Result<Option<String>> {
        let Some(working_tree) = self
            .repo
            .repo
            .workdir()
            .and_then(|working_tree| working_tree.canonicalize().ok())
        else {
            return Ok(None);
        };
        let Ok(relative_path) = path.strip_prefix(&working_tree) else {
            return Ok(None);
        };
        let root = working_tree.join(&self.repo.prefix);
        let content = match self
            .edits
            .iter()
            .find(|(edited, _)| normalize_path(&root.join(edited)) == path)
        {
            Some((_, content)) => content.clone(),
            None => self.repo.read_file(
                self.engine,
                &self.repo.resolve_commit(self.revision)?,
                relative_path,
            )?,
        };
        Ok(content.map(|bytes| text::decode_bytes(&bytes)))
    }

    fn read_suite(&self, path: &Path) -> Result<Option<Suite>> {
        let has_default_name = SUITE_NAMES.iter().any(|name| path.ends_with(name));
        let alternatives = SUITE_NAMES
            .iter()
            .filter(|_| has_default_name)
            .map(|name| path.with_file_name(name));
        for path in [path.to_owned()].into_iter().chain(alternatives).unique() {
            if let Some(text) = self.read_text(&path)? {
                let suite = Suite::parse(&text, &path)
                    .context(format_args!("at revision {}", self.revision));
                return suite.map(Some).bad_input();
            }
        }
        Ok(None)
    }

    fn read_toolchains_file(&self, suite_path: &Path) -> Result<Option<ToolchainsFile>> {
        let names = ["toolchains.yaml", "toolchains.yml"];
        for path in suite_path
            .ancestors()
            .skip(1)
            .cartesian_product(names)
            .map(|(parent, name)| parent.join(name))
        {
            if let Some(text) = self.read_text(&path)? {
                let file = ToolchainsFile::parse(&text, &path)
                    .context(format_args!("at revision {}", self.revision));
                return file.map(Some).bad_input();
            }
        }
        Ok(None)
    }
}

impl<'a> Target<'a> {
    /// Opens the suite file as it is at `revision`, even if the working tree's is invalid or
    /// missing. Falls back to [`Target::open`] if that commit has no suite file, or the suite is
    /// not in its workloads' repository.
    pub(crate) fn open_at(engine: &'a Engine, path: &Path, revision: &str) -> Result<Target<'a>> {
        let suite_path =
            locate_target(path).or_else(|error| predict_suite_path(path).ok_or(error))?;
        match Target::open_committed(engine, &suite_path, revision)? {
            Some(target) => Ok(target),
            None => Target::open(engine, path),
        }
    }

    fn open_committed(
        engine: &'a Engine,
        suite_path: &Path,
        revision: &str,
    ) -> Result<Option<Target<'a>>> {
        if is_source_file(suite_path) || bundle::is_bundle(suite_path).unwrap_or(false) {
            return Ok(None);
        }
        let origin = Origin::Directory(suite_path.parent().unwrap_or(suite_path).into());
        let Ok(repo) = git::open(engine, &origin) else {
            return Ok(None);
        };
        if repo.resolve_commit(revision).is_err() {
            return Ok(None);
        }
        let snapshot = CommitSnapshot {
            engine,
            repo: &repo,
            revision,
            edits: &Edits::new(),
        };
        let target = Target::from_snapshot(engine, suite_path, &snapshot)?;
        Ok(target.filter(|target| {
            target
                .suite
                .workloads
                .iter()
                .any(|workload| is_in_repository(workload, &repo))
        }))
    }

    /// `cell` as the suite file at `revision` defines it, with the command line's overrides. The
    /// present definition applies if that commit has no suite file. `None` if its suite lacks the
    /// cell; an error if its suite is invalid.
    /// `edits` are applied to `revision` first, also those of the suite file.
    pub(crate) fn resolve_variant_with(
        &self,
        cell: &Cell,
        revision: &str,
        edits: &Edits,
    ) -> Result<Option<Variant>> {
        let source = SourceState {
            revision: Some(revision.into()),
            edits: edits.clone(),
        };
        let repo = git::open(self.base_engine, &cell.workload.origin)?;
        let Some(old_target) = self.read_revision(&repo, revision, edits)? else {
            return Ok(Some(Variant {
                source,
                ..self.resolve_variant(cell)?
            }));
        };
        let cells = self.list_cells()?;
        let old_cells = old_target.list_cells()?;
        let index = cells
            .iter()
            .position(|other| other.workload.name == cell.workload.name && other.axes == cell.axes);
        let Some(old_index) =
            index.and_then(|index| config::match_cells(&old_cells, &cells)[index])
        else {
            return Ok(None);
        };
        let variant = old_target.resolve_variant(&old_cells[old_index])?;
        Ok(Some(Variant {
            label: cell.label.clone(),
            source,
            ..variant
        }))
    }

    /// This target at `revision` of `repo`, with the command line's overrides and without the
    /// workloads that it deselected. `None` if the present suite applies.
    pub(crate) fn read_revision(
        &self,
        repo: &WorkloadRepository,
        revision: &str,
        edits: &Edits,
    ) -> Result<Option<Target<'a>>> {
        if self.bundle.is_some() || is_source_file(&self.path) {
            return Ok(None);
        }
        let snapshot = CommitSnapshot {
            engine: self.base_engine,
            repo,
            revision,
            edits,
        };
        let Some(mut target) = Target::from_snapshot(self.base_engine, &self.path, &snapshot)?
        else {
            return Ok(None);
        };
        let deselected = &self.deselected_workloads;
        target
            .suite
            .workloads
            .retain(|workload| !deselected.contains(&workload.name));
        // `--flags` may name an entry that only the present suite defines.
        Ok(target
            .suite
            .apply_overrides(&self.overrides)
            .is_ok()
            .then_some(target))
    }

    fn from_snapshot(
        engine: &'a Engine,
        path: &Path,
        snapshot: &CommitSnapshot,
    ) -> Result<Option<Target<'a>>> {
        let Some(suite) = snapshot.read_suite(path)? else {
            return Ok(None);
        };
        let toolchains = match snapshot.read_toolchains_file(path)? {
            Some(file) => ToolchainResolver::from_file(engine, file),
            None => ToolchainResolver::new(engine, path.parent().unwrap_or(path))?,
        };
        let mut target = Target::from_suite(engine, path.to_owned(), suite, toolchains)?;
        target.is_committed = true;
        Ok(Some(target))
    }
}

/// The path of a suite file that the working tree lacks.
fn predict_suite_path(path: &Path) -> Option<PathBuf> {
    if path.is_dir() {
        return Some(path.canonicalize().ok()?.join(SUITE_NAMES[0]));
    }
    let path = std::path::absolute(path).ok()?;
    Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
}

fn is_in_repository(workload: &Workload, repo: &WorkloadRepository) -> bool {
    let directory = match &workload.origin {
        Origin::Directory(directory) | Origin::Loose(directory) => directory.as_path(),
        Origin::Git { url, .. } => Path::new(url),
    };
    directory.is_absolute()
        && WorkloadRepository::discover(directory)
            .is_ok_and(|other| other.repo.path() == repo.repo.path())
}
