//! Measures the share of a run's CPU time in code that the cell's compiler and flags did not
//! generate.

use std::collections::HashMap;
use std::path::Path;

use itertools::Itertools;
use object::read::archive::ArchiveFile;
use object::{Object, ObjectSegment};
use perfbisect_core::binary::objects::list_code_symbols;
use perfbisect_core::model::Artifact;
use perfbisect_system::Result;

use super::sampler::{self, SAMPLE_PERIOD, SampleTrigger};
use crate::measure::{Runner, WorkloadCommand};

/// Below this CPU time, the samples are mostly the dynamic loader's.
pub(crate) const MIN_FOREIGN_SECONDS: f64 = 0.01;
/// A smaller share of the samples is not reported.
const MIN_SHARE: f64 = 0.2;
const MAX_NAME_COUNT: usize = 4;

/// A note that names the hot foreign code, if there is any. It takes one run.
pub(crate) fn describe_foreign_time(
    runner: &Runner,
    artifact: &Artifact,
) -> Result<Option<String>> {
    let (_, profile) = sampler::sample_command(
        runner,
        &WorkloadCommand::new(artifact).command,
        SampleTrigger::Clock,
    )?;
    let owners = map_foreign_symbols(artifact);
    let total_count: u64 = profile.samples.values().flat_map(HashMap::values).sum();
    let mut counts: HashMap<String, u64> = HashMap::new();
    for (file, offsets) in &profile.samples {
        // By name, since the run may use an installed copy.
        if !artifact
            .binaries
            .iter()
            .any(|binary| binary.path.file_name() == file.file_name())
        {
            let name = file
                .file_name()
                .unwrap_or(file.as_os_str())
                .display()
                .to_string();
            *counts.entry(name).or_default() += offsets.values().sum::<u64>();
        } else if !owners.is_empty() {
            for (symbol, count) in count_by_symbol(file, offsets) {
                if let Some(owner) = owners.get(&symbol) {
                    *counts.entry(owner.clone()).or_default() += count;
                }
            }
        }
    }
    let foreign_count: u64 = counts.values().sum();
    let get_share = |count: u64| count as f64 / total_count.max(1) as f64;
    if get_share(foreign_count) < MIN_SHARE
        || foreign_count as f64 * SAMPLE_PERIOD.as_secs_f64() < MIN_FOREIGN_SECONDS
    {
        return Ok(None);
    }
    let hottest = counts
        .iter()
        .filter(|(_, count)| get_share(**count) >= 0.01);
    let hottest = hottest
        .sorted_by_key(|(name, count)| (std::cmp::Reverse(**count), *name))
        .take(MAX_NAME_COUNT);
    Ok(Some(format!(
        "{:.0}% of the user CPU time of {} is in code that the cell's compiler and flags \
         did not make: {}",
        100.0 * get_share(foreign_count),
        artifact.variant.workload.name,
        hottest
            .map(|(name, count)| format!("{name} {:.0}%", 100.0 * get_share(*count)))
            .join(", ")
    )))
}

/// The name of the foreign object or archive that defines each code symbol.
fn map_foreign_symbols(artifact: &Artifact) -> HashMap<String, String> {
    let mut owners = HashMap::new();
    for code in &artifact.foreign_code {
        let from_archive = code
            .symbols
            .is_empty()
            .then(|| list_archive_symbols(Path::new(&code.name)))
            .flatten();
        let symbols = code
            .symbols
            .iter()
            .cloned()
            .chain(from_archive.into_iter().flatten());
        owners.extend(symbols.map(|symbol| (symbol, code.name.clone())));
    }
    owners
}

fn list_archive_symbols(path: &Path) -> Option<Vec<String>> {
    let bytes = std::fs::read(path).ok()?;
    let members = ArchiveFile::parse(&*bytes)
        .ok()?
        .members()
        .filter_map(|member| member.ok()?.data(&*bytes).ok());
    let objects = members.filter_map(|member| object::File::parse(member).ok());
    Some(
        objects
            .flat_map(|object| list_code_symbols(&object))
            .map(|(_, name)| name)
            .collect(),
    )
}

/// A sample belongs to the nearest symbol before it, since an assembler's symbols often have no
/// size.
fn count_by_symbol(binary: &Path, offsets: &HashMap<u64, u64>) -> Vec<(String, u64)> {
    let bytes = std::fs::read(binary).unwrap_or_default();
    let Ok(file) = object::File::parse(&*bytes) else {
        return Vec::new();
    };
    let symbols = list_code_symbols(&file).into_iter().sorted().collect_vec();
    let find_symbol = |offset: u64| {
        let address = file.segments().find_map(|segment| {
            let (start, size) = segment.file_range();
            (start..start + size)
                .contains(&offset)
                .then(|| offset - start + segment.address())
        })?;
        symbols[..symbols.partition_point(|(start, _)| *start <= address)].last()
    };
    offsets
        .iter()
        .filter_map(|(offset, count)| Some((find_symbol(*offset)?.1.clone(), *count)))
        .collect()
}
