//! The `bisect` command. Each kind of bisection defines a [`CandidateSpace`] for the shared search.

mod commits;
mod compiler;
mod edits;
mod flags;
mod patch;
mod request;
mod settings;
mod versions;

use std::sync::Arc;

pub(crate) use flags::FlagCandidates;
use perfbisect_core::config::{Cell, Overrides, format_unknown_name};
use perfbisect_core::model::{BuildFailure, Finding, SourceState, Variant};
use perfbisect_system::{Error, ErrorKind, Result, git};
pub use request::{BisectKind, BisectRequest};

use crate::Engine;
pub use crate::search::SearchOptions;
use crate::search::{
    self, CandidateChoice, CandidateSpace, SearchResult, SearchSession, SearchSubject,
};
use crate::target::Target;

/// Runs a bisection to completion, or resumes it.
pub fn run_bisection(engine: &Engine, request: &BisectRequest) -> Result<Finding> {
    let (target, cell) = open_target(engine, request)?;
    let engine = &target.engine().clone();
    if !engine.executor().can_compile() && !matches!(request.kind, BisectKind::Versions { .. }) {
        let error = Error::input(format!(
            "`bisect {}` must compile, and a bundle holds only builds",
            request.kind.to_search_kind()
        ));
        return Err(error.hint("pass the suite instead of the bundle"));
    }
    let mut request = BisectRequest {
        target: target.path.clone(),
        ..request.clone()
    };
    request.options.budget = request.options.budget.or(target.suite.budget);
    if let Some(revision) = &mut request.revision {
        *revision = git::open(engine, &cell.workload.origin)?
            .resolve_commit(revision)?
            .id()
            .to_string();
    }
    let bisection = BisectionContext {
        engine,
        target,
        cell,
        request,
    };
    match &bisection.request.kind {
        BisectKind::Versions { among, .. } => versions::bisect_versions(&bisection, among),
        BisectKind::Flags => flags::bisect_flags(&bisection),
        BisectKind::Commits { .. } => commits::bisect_commits(&bisection),
        BisectKind::Edits => edits::bisect_edits(&bisection),
    }
}

/// Opens the suite at `request.revision`, or else the working tree's. Falls back to the bad
/// commit's suite if that lacks the cell.
fn open_target<'a>(engine: &'a Engine, request: &BisectRequest) -> Result<(Target<'a>, Cell)> {
    let open = |revision: Option<&str>| {
        let mut target = match revision {
            Some(revision) => Target::open_at(engine, &request.target, revision)?,
            None => Target::open(engine, &request.target)?,
        };
        select_cell(&mut target, request).map(|cell| (target, cell))
    };
    match (open(request.revision.as_deref()), &request.kind) {
        (Err(error), BisectKind::Commits { compiler: false })
            if error.kind == ErrorKind::BadInput =>
        {
            open(Some(request.bad.as_deref().unwrap_or("HEAD"))).map_err(|_| error)
        }
        (Err(error), _) if error.kind == ErrorKind::BadInput && request.revision.is_some() => {
            open(None).map_err(|_| error)
        }
        (result, _) => result,
    }
}

/// The state that every kind of bisection starts from.
struct BisectionContext<'a> {
    engine: &'a Engine,
    target: Target<'a>,
    /// The settings that the search does not vary.
    cell: Cell,
    request: BisectRequest,
}

impl BisectionContext<'_> {
    /// `good` and `bad` are the resolved endpoints, so that the stored command repeats this search
    /// after a branch has moved.
    fn start_session(&self, good: &str, bad: Option<&str>) -> Result<SearchSession<'_>> {
        let request = BisectRequest {
            good: good.into(),
            bad: bad.map(Into::into),
            ..self.request.clone()
        };
        let subject = SearchSubject {
            kind: request.kind.to_search_kind(),
            target: self.target.path.clone(),
            workload: self.cell.workload.name.clone(),
            good: good.into(),
            bad: bad.unwrap_or(edits::WORKING_TREE).into(),
            command: request.format_command(),
        };
        SearchSession::start(self.engine, subject, request.options)
    }

    /// Searches `candidates` for the requested symptom. `None` if the endpoints do not differ.
    fn bisect_candidates<C: CandidateSpace>(
        &self,
        session: &mut SearchSession,
        candidates: &C,
    ) -> Result<Option<SearchResult<CandidateChoice<C>>>> {
        search::bisect_candidates(session, candidates, self.request.symptom)
    }

    fn get_cell_variant(&self, cell: &Cell) -> Result<Variant> {
        let source = SourceState {
            revision: self.request.revision.clone(),
            ..SourceState::default()
        };
        Ok(Variant {
            source,
            ..self.target.resolve_variant(cell)?
        })
    }

    /// The cell as the suite file in `source` defines it. An invalid suite makes it untestable.
    fn resolve_variant(&self, source: SourceState) -> Result<Result<Variant, BuildFailure>> {
        let revision = source.revision.as_deref().unwrap_or("HEAD");
        let resolved = self
            .target
            .resolve_variant_with(&self.cell, revision, &source.edits);
        let mut variant = match resolved {
            Ok(Some(variant)) => variant,
            Ok(None) => {
                let variant = self.get_cell_variant(&self.cell)?;
                return Ok(Ok(Variant { source, ..variant }));
            }
            Err(error) if error.kind == ErrorKind::BadInput => {
                return Ok(Err(BuildFailure::from_reason(error.message)));
            }
            Err(error) => return Err(error),
        };
        // Every candidate is tested on the same quantity with the same threshold, whichever commit
        // introduced them.
        let workload = Arc::make_mut(&mut variant.workload);
        workload.thresholds = self.cell.workload.thresholds;
        for metric in &self.cell.workload.metrics {
            let is_followed = self.request.options.metric.as_ref() == Some(&metric.name);
            if is_followed
                && workload
                    .metrics
                    .iter()
                    .all(|other| other.name != metric.name)
            {
                workload.metrics.push(metric.clone());
            }
        }
        Ok(Ok(variant))
    }

    fn has_uncommitted_suite_changes(&self) -> Result<bool> {
        let source = SourceState {
            revision: Some("HEAD".into()),
            ..SourceState::default()
        };
        let current = Variant {
            source: source.clone(),
            ..self.get_cell_variant(&self.cell)?
        };
        Ok(self
            .resolve_variant(source)?
            .is_ok_and(|committed| committed != current))
    }

    fn require_bad_endpoint(&self) -> Result<&str> {
        self.request
            .bad
            .as_deref()
            .ok_or_else(|| Error::input("the bad endpoint is missing").hint("name it with --bad"))
    }
}

pub(crate) fn select_cell(target: &mut Target, request: &BisectRequest) -> Result<Cell> {
    let workload = target
        .find_workload(request.workload.as_deref())?
        .name
        .clone();
    // The suite's toolchains need not be installed if the search specifies its own.
    let toolchain = match request.kind {
        BisectKind::Versions { .. } if request.cell.is_none() => Some(request.good.clone()),
        _ => request.toolchain.clone(),
    };
    let overrides = Overrides {
        toolchains: Vec::from_iter(toolchain),
        flags: Vec::from_iter(request.flags.clone()),
        arch: request.arch.clone(),
    };
    target.apply_selection(&[workload], &overrides)?;
    let cells = target.list_cells()?;
    let Some(label) = &request.cell else {
        return Ok(cells[0].clone());
    };
    let matching = cells.iter().find(|cell| cell.label == *label).cloned();
    matching.ok_or_else(|| {
        Error::input(format_unknown_name(
            "cell",
            label,
            cells.iter().map(|cell| &cell.label),
        ))
    })
}
