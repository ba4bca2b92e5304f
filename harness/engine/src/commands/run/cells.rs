//! Assembles what a run records of each cell.

use itertools::Itertools;
use perfbisect_core::compiler::command_line;
use perfbisect_core::config::Cell;
use perfbisect_core::model::{BuildResult, CellResult, Flags, Origin, Variant};
use perfbisect_core::{cuda, text};
use perfbisect_system::git;

use super::ResolvedVariant;
use crate::Engine;
use crate::compare::ArtifactMeasurement;
use crate::measure::WorkloadCommand;

pub(super) fn create_cell_result(
    engine: &Engine,
    cell: &Cell,
    variant: &ResolvedVariant,
    build: &BuildResult,
    measurement: Option<&ArtifactMeasurement>,
) -> CellResult {
    let toolchain = variant
        .as_ref()
        .ok()
        .map(|variant| &variant.recipe.toolchain);
    let base_result = CellResult {
        workload: cell.workload.name.clone(),
        label: cell.label.clone(),
        axes: cell.axes.clone(),
        toolchain: toolchain
            .map(|toolchain| toolchain.description.clone())
            .unwrap_or_default(),
        toolchain_identity: toolchain.map(|toolchain| toolchain.identity),
        family: toolchain.map(|toolchain| toolchain.family),
        asked_flags: match cell.axes.get("flags") {
            Some(name) if cell.flags != Flags::from_added(&cell.flags.add) => name.clone(),
            _ => text::join_shell_args(&cell.flags.add),
        },
        ..CellResult::default()
    };
    let (Ok(artifact), Some(side)) = (build, measurement) else {
        let commit = variant
            .as_ref()
            .ok()
            .and_then(|variant| resolve_commit(engine, variant));
        return CellResult {
            commit,
            failure: build.clone().err(),
            ..base_result
        };
    };
    let launched = side
        .symbols
        .iter()
        .map(|(scope, symbols)| (scope.clone(), side.get_kernel_figures(artifact, symbols)));
    let mut kernels: indexmap::IndexMap<_, _> = launched.collect();
    // Registers and spills are useful even if the kernels could not run.
    if kernels.is_empty() {
        kernels = artifact
            .kernels()
            .map(|code| (cuda::get_source_name(&code.symbol), code.resources.clone()))
            .collect();
    }
    let mut figures = side.get_program_figures(artifact);
    if !artifact.compile_times.is_empty() {
        figures.insert("compile_runs".into(), artifact.compile_times.len() as f64);
    }
    CellResult {
        machine: Some(side.machine.clone()),
        commit: artifact.commit.clone(),
        artifact: Some(artifact.id.clone()),
        fingerprint: side.fingerprint,
        flags: command_line::list_effective_flags(&artifact.compiles),
        commands: artifact
            .compiles
            .iter()
            .map(|compile| text::join_shell_args(&compile.command))
            .collect(),
        run_command: WorkloadCommand::format_line(artifact),
        figures,
        kernels,
        functions: side.functions.clone(),
        readings: side.readings.clone(),
        failure: side.failure.clone(),
        notes: artifact
            .notes
            .iter()
            .chain(&side.notes)
            .unique()
            .cloned()
            .collect(),
        ..base_result
    }
}

/// The hash of the commit that `variant` asks for; `None` for a working tree.
fn resolve_commit(engine: &Engine, variant: &Variant) -> Option<String> {
    let revision = match (&variant.source.revision, &variant.workload.origin) {
        (Some(revision), _) => revision,
        (None, Origin::Git { rev, .. }) => rev.as_deref().unwrap_or("HEAD"),
        (None, Origin::Directory(_) | Origin::Loose(_)) => return None,
    };
    let repo = git::open(engine, &variant.workload.origin).ok()?;
    let commit = repo.resolve_commit(revision).ok()?;
    Some(commit.id().to_string())
}

/// Moves the notes that all measured cells have, such as denied counters, from them to the run.
pub(super) fn extract_shared_notes(cells: &mut [CellResult]) -> Vec<String> {
    let measured = || cells.iter().filter(|cell| cell.failure.is_none());
    let mut shared = measured()
        .next()
        .map(|cell| cell.notes.clone())
        .unwrap_or_default();
    shared.retain(|note| measured().all(|cell| cell.notes.contains(note)));
    for cell in cells {
        cell.notes.retain(|note| !shared.contains(note));
    }
    shared
}
