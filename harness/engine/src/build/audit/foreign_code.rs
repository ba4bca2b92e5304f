//! Finds the linked code that the cell's compiler and flags did not produce.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use perfbisect_core::model::{ForeignCode, Variant};

use crate::build::shim::InvocationRecord;

/// The linked code that no flag affects: objects of other languages' compilers, assembly and
/// external libraries.
pub(super) fn list_foreign_code(
    records: &[&InvocationRecord],
    generated: &[PathBuf],
) -> Vec<ForeignCode> {
    // Assembly that the cell's compiler generated with `-S` is not foreign.
    let outputs: HashSet<_> = records
        .iter()
        .flat_map(|record| &record.compile.outputs)
        .collect();
    let assembled = records
        .iter()
        .filter(|record| !record.assembled_symbols.is_empty())
        .filter_map(|record| {
            let source = record
                .compile
                .sources
                .first()
                .filter(|source| !outputs.contains(source))?;
            Some(ForeignCode {
                name: source.display().to_string(),
                symbols: record.assembled_symbols.clone(),
            })
        });
    let output_fingerprints: HashSet<_> = records
        .iter()
        .flat_map(|record| &record.output_fingerprints)
        .collect();
    let linked = records
        .iter()
        .flat_map(|record| &record.linked_objects)
        .filter(|object| !output_fingerprints.contains(&object.fingerprint));
    let objects = linked.filter_map(|object| {
        let symbols = object
            .foreign_symbols
            .clone()
            .filter(|symbols| !symbols.is_empty())?;
        Some(ForeignCode {
            name: object.name.clone(),
            symbols,
        })
    });
    // `make install` may have copied one of the build's own libraries out of the tree.
    let is_installed = |library: &&String| {
        generated
            .iter()
            .any(|path| path.file_name() == Path::new(library).file_name())
    };
    let libraries = records
        .iter()
        .flat_map(|record| &record.libraries)
        .filter(|library| !is_installed(library));
    let libraries = libraries.map(|path| ForeignCode {
        name: path.clone(),
        symbols: Vec::new(),
    });
    let by_name = objects
        .chain(assembled)
        .chain(libraries)
        .sorted_by_key(|code| (code.symbols.is_empty(), code.name.clone()));
    by_name.dedup().collect()
}

pub(super) fn describe_foreign_code(
    variant: &Variant,
    foreign_code: &[ForeignCode],
) -> Option<String> {
    const MAX_NAME_COUNT: usize = 8;
    let mut names = foreign_code
        .iter()
        .take(MAX_NAME_COUNT)
        .map(|code| &code.name)
        .join(", ");
    if foreign_code.len() > MAX_NAME_COUNT {
        names += &format!(" and {} more", foreign_code.len() - MAX_NAME_COUNT);
    }
    let workload = &variant.workload.name;
    (!names.is_empty()).then(|| {
        format!("{workload} links code that the cell's compiler and flags did not make: {names}")
    })
}
