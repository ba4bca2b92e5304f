//! One instrumented run that records pointer alignment, null pointers, branch directions and CUDA
//! block sizes.
//!
//! It decides in one build what a search would need several builds per site for, and it also
//! refutes false annotations that leave the output unchanged.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use itertools::Itertools;

use super::statements::ALIGNMENTS;
use super::{AnnotationSelection, ParsedProgram, RuntimeClaim, SourceEdit};
use crate::cuda::{self, KernelRun};

/// The placeholder for a site's index in its instrumentation.
pub(super) const SITE_PLACEHOLDER: &str = "@";
const REPORT_MARKER: &str = "perfbisect-seen";
/// A branch is likely if it takes the other direction less than once in this many executions.
const RARE_BRANCH_PERIOD: u64 = 10;

/// The prelude includes no header, since the file may define feature macros first. Each object file
/// has its own table and prints it at exit.
fn format_prelude(site_count: usize) -> String {
    let low_bits = ALIGNMENTS[0] - 1;
    format!(
        r#"#ifndef PERFBISECT_SEEN
#define PERFBISECT_SEEN
static unsigned long perfbisect_seen[{site_count}][2];
__attribute__((unused)) static __inline__ void perfbisect_pointer(int n, unsigned long address) {{
  perfbisect_seen[n][0] |= address & {low_bits};
  perfbisect_seen[n][1] |= !address;
}}
__attribute__((unused)) static __inline__ int perfbisect_branch(int n, int taken) {{
  perfbisect_seen[n][taken]++;
  return taken;
}}
__attribute__((destructor)) static void perfbisect_report(void) {{
  int n;
  __builtin_printf("{REPORT_MARKER}\n");
  for (n = 0; n < {site_count}; n++)
    if (perfbisect_seen[n][0] || perfbisect_seen[n][1])
      __builtin_printf("{REPORT_MARKER} %d %lu %lu\n", n, perfbisect_seen[n][0], perfbisect_seen[n][1]);
}}
#endif
#line 1
"#
    )
}

impl ParsedProgram {
    /// The changed files of a build that reports on the sites in `selection`. Empty if none of them
    /// is instrumented.
    pub fn instrument_sources(
        &self,
        selection: &AnnotationSelection,
    ) -> BTreeMap<PathBuf, Vec<u8>> {
        let instrument_site = |site_index: &usize| {
            let instrumentation = &self.sites[*site_index].instrumentation;
            let site_index = site_index.to_string();
            instrumentation.iter().map(move |edit| SourceEdit {
                text: edit.text.replacen(SITE_PLACEHOLDER, &site_index, 1),
                ..edit.clone()
            })
        };
        let edits = selection.keys().flat_map(instrument_site).collect_vec();
        let preludes = edits
            .iter()
            .map(|edit| edit.file_index)
            .unique()
            .map(|file_index| {
                let start = encoding_rs::Encoding::for_bom(&self.files[file_index].bytes)
                    .map_or(0, |(_, length)| length);
                SourceEdit {
                    file_index,
                    replaced_range: start..start,
                    line: 1,
                    text: format_prelude(self.sites.len()),
                }
            });
        self.apply_edits(preludes.chain(edits.iter().cloned()))
    }

    /// Whether `output` contains the report of an instrumented build.
    pub fn has_report(output: &str) -> bool {
        output.contains(REPORT_MARKER)
    }

    /// Lowers each site to the first level that is consistent with the instrumented build's
    /// `output` and with `kernel_run`. If `output` has no report, as after `_exit` or a
    /// redirection, the instrumented sites are dropped.
    pub fn lower_to_observed(
        &self,
        selection: &AnnotationSelection,
        output: &str,
        kernel_run: &KernelRun,
    ) -> AnnotationSelection {
        let has_report = ParsedProgram::has_report(output);
        let mut records_by_site = parse_records(output);
        let block_sizes = list_block_sizes(kernel_run);
        let mut lowered = AnnotationSelection::new();
        for (&site_index, &strongest_level) in selection {
            let site = &self.sites[site_index];
            if site.is_instrumented() && !has_report {
                continue;
            }
            let records = records_by_site.remove(&site_index).unwrap_or_default();
            let holds = |level: &usize| match site.levels[*level].claim {
                RuntimeClaim::Unobservable => true,
                RuntimeClaim::Aligned(bytes) => {
                    records.iter().all(|[low_bits, _]| low_bits % bytes == 0)
                }
                RuntimeClaim::NonNull => records.iter().all(|[_, was_null]| *was_null == 0),
                RuntimeClaim::BranchDirection(is_taken) => is_usual_direction(&records, is_taken),
                RuntimeClaim::MaxThreads(max_threads) => block_sizes
                    .iter()
                    .all(|(name, threads)| *threads <= max_threads || !site.is_in_function(name)),
            };
            if let Some(level) = (strongest_level..site.levels.len()).find(holds) {
                lowered.insert(site_index, level);
            }
        }
        lowered
    }
}

/// One object file's observation of a site. For a pointer: the union of its low address bits, and
/// whether it was ever null. For a branch: how often it was not taken, and how often it was.
type SiteRecord = [u64; 2];

/// The records in the instrumented build's `output`, by site index.
fn parse_records(output: &str) -> HashMap<usize, Vec<SiteRecord>> {
    let parse_record = |text: &str| {
        let fields = text
            .split_whitespace()
            .map_while(|field| field.parse().ok());
        let [site_index, first, second] = fields.take(3).collect_array()?;
        Some((site_index as usize, [first, second]))
    };
    output
        .split(REPORT_MARKER)
        .skip(1)
        .filter_map(parse_record)
        .into_group_map()
}

fn is_usual_direction(records: &[SiteRecord], is_taken: bool) -> bool {
    let sum_column = |column: usize| {
        records
            .iter()
            .map(|record| record[column])
            .fold(0, u64::saturating_add)
    };
    let [not_taken, taken] = [0, 1].map(sum_column);
    let [expected, opposite] = if is_taken {
        [taken, not_taken]
    } else {
        [not_taken, taken]
    };
    opposite <= expected / (RARE_BRANCH_PERIOD - 1)
}

/// The kernel's source name and the block's thread count, for each launch shape.
fn list_block_sizes(kernel_run: &KernelRun) -> Vec<(String, u64)> {
    let mut block_sizes = Vec::new();
    for (symbol, kernel) in &kernel_run.kernels {
        for threads in kernel
            .shapes
            .keys()
            .filter_map(|shape| parse_block_size(shape))
        {
            block_sizes.push((cuda::get_source_name(symbol), threads));
        }
    }
    block_sizes
}

/// The thread count of a block, from a launch shape such as `4096x1x1,256x1x1,0`.
fn parse_block_size(shape: &str) -> Option<u64> {
    shape
        .split(',')
        .nth(1)?
        .split('x')
        .map(|dimension| dimension.parse::<u64>().ok())
        .product()
}
