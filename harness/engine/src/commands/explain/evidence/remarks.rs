//! Compares the compilers' optimisation remarks on the slow code.

use std::collections::BTreeSet;

use perfbisect_core::compiler::{self, OptimizationRemark};
use perfbisect_core::model::{Endpoint, RemarkChange};
use perfbisect_system::Result;

use super::lines::LineTable;
use crate::commands::explain::query;
use crate::commands::explain::slow_code::SlowCode;
use crate::commands::explain::source_map::to_project_path;

const MAX_REMARKS: usize = 20;

/// The remarks on the functions of `lines` that only one endpoint has. Empty for different compiler
/// families, whose remarks are not comparable.
pub(super) fn diff_remarks(slow_code: &SlowCode, lines: &LineTable) -> Result<Vec<RemarkChange>> {
    let flags = slow_code
        .get_family(Endpoint::Bad)
        .get_driver()
        .get_remark_flags();
    // Remarks are selected by function, since a loop's own line may have no instruction.
    let spans = lines.list_function_spans();
    if flags.is_empty()
        || spans.is_empty()
        || !slow_code.has_same_family()
        || !slow_code.has_files()
    {
        return Ok(Vec::new());
    }
    let mut remarks = <[BTreeSet<OptimizationRemark>; 2]>::default();
    for endpoint in Endpoint::BOTH {
        let artifact = &slow_code.context().artifacts()[endpoint];
        let Some(log) = query::capture_diagnostics(slow_code, artifact, flags)? else {
            return Ok(Vec::new());
        };
        let compile = slow_code.iter_compiles(artifact).next();
        let directory = compile
            .map(|compile| compile.cwd.clone())
            .unwrap_or_default();
        for remark in compiler::parse_remarks(&log) {
            if let Some(file) = to_project_path(artifact, &directory.join(&remark.file))
                && spans
                    .iter()
                    .any(|(span_file, span)| *span_file == file && span.contains(&remark.line))
            {
                remarks[endpoint].insert(OptimizationRemark { file, ..remark });
            }
        }
    }
    let [good, bad] = &remarks;
    let changes = good.symmetric_difference(bad).map(|remark| RemarkChange {
        gained: bad.contains(remark),
        file: remark.file.clone(),
        line: remark.line,
        text: remark.text.clone(),
    });
    Ok(changes.take(MAX_REMARKS).collect())
}
