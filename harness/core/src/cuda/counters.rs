//! Parses Nsight Compute's metrics into counters with nvprof's names.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use itertools::Itertools;

use super::ProfileGroup;
use crate::model::Figures;

const DURATION_METRIC: &str = "gpu__time_duration.sum";
const EXECUTED_METRIC: &str = "smsp__inst_executed.sum";
const SHARED_LOADS_METRIC: &str = "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_ld.sum";

enum CounterFormula {
    /// The mean over the launches.
    Count(&'static str),
    /// The mean over the launches, weighted by duration.
    Rate(&'static str),
    /// The quotient of two counts, minus a constant.
    Quotient(&'static str, &'static str, f64),
}

use CounterFormula::*;

const COUNTER_FORMULAS: [(&str, CounterFormula); 20] = [
    ("inst_executed", Count(EXECUTED_METRIC)),
    (
        "warp_execution_efficiency",
        Rate("smsp__average_thread_inst_executed_per_inst_executed.pct"),
    ),
    (
        "inst_per_warp",
        Rate("smsp__average_inst_executed_per_warp.ratio"),
    ),
    (
        "branch_efficiency",
        Rate("smsp__sass_average_branch_targets_threads_uniform.pct"),
    ),
    (
        "sm_efficiency",
        Rate("smsp__cycles_active.avg.pct_of_peak_sustained_elapsed"),
    ),
    (
        "achieved_occupancy",
        Rate("sm__warps_active.avg.pct_of_peak_sustained_active"),
    ),
    (
        "gld_efficiency",
        Rate("smsp__sass_average_data_bytes_per_sector_mem_global_op_ld.pct"),
    ),
    (
        "gst_efficiency",
        Rate("smsp__sass_average_data_bytes_per_sector_mem_global_op_st.pct"),
    ),
    (
        "shared_efficiency",
        Rate("smsp__sass_average_data_bytes_per_wavefront_mem_shared.pct"),
    ),
    ("shared_load_transactions", Count(SHARED_LOADS_METRIC)),
    (
        "shared_load_transactions_per_request",
        Quotient(
            SHARED_LOADS_METRIC,
            "smsp__inst_executed_op_shared_ld.sum",
            0.0,
        ),
    ),
    ("dram_read_transactions", Count("dram__sectors_read.sum")),
    ("dram_write_transactions", Count("dram__sectors_write.sum")),
    // GB202 has these names instead.
    ("dram_read_transactions", Count("dram__sectors_op_read.sum")),
    (
        "dram_write_transactions",
        Count("dram__sectors_op_write.sum"),
    ),
    (
        "inst_replay_overhead",
        Quotient("smsp__inst_issued.sum", EXECUTED_METRIC, 1.0),
    ),
    (
        "local_load_requests",
        Count("l1tex__t_requests_pipe_lsu_mem_local_op_ld.sum"),
    ),
    (
        "local_store_requests",
        Count("l1tex__t_requests_pipe_lsu_mem_local_op_st.sum"),
    ),
    (
        "local_hit_rate",
        Rate("l1tex__t_sector_pipe_lsu_mem_local_op_ld_hit_rate.pct"),
    ),
    (
        "l2_local_load_bytes",
        Count("l1tex__t_bytes_pipe_lsu_mem_local_op_ld_lookup_miss.sum"),
    ),
];

/// The value of ncu's `--metrics` option. ncu skips metrics that the GPU does not support.
pub fn format_ncu_metrics() -> String {
    let metrics = COUNTER_FORMULAS
        .iter()
        .flat_map(|(_, formula)| match *formula {
            Count(metric) | Rate(metric) => [metric, DURATION_METRIC],
            Quotient(numerator, denominator, _) => [numerator, denominator],
        });
    metrics.unique().join(",")
}

type LaunchRow = HashMap<String, String>;

/// The counters of `group`'s kernels for a mean launch, from the output of `ncu --csv --page raw
/// --print-units base`.
pub fn parse_ncu_counters(output: &str, group: &ProfileGroup) -> BTreeMap<String, Figures> {
    let table = output
        .find("\"ID\",\"Process ID\"")
        .map_or("", |index| &output[index..]);
    let rows = csv::Reader::from_reader(table.as_bytes())
        .into_deserialize::<LaunchRow>()
        .flatten();
    let mut launches_by_symbol: HashMap<String, Vec<LaunchRow>> = HashMap::new();
    for row in rows {
        // The row that lists the units has an empty kernel name.
        if let Some(symbol) = row.get("Kernel Name").filter(|name| !name.is_empty()) {
            launches_by_symbol
                .entry(symbol.clone())
                .or_default()
                .push(row);
        }
    }
    let mut figures_by_symbol = BTreeMap::new();
    for (symbol, launches) in launches_by_symbol {
        let Some(mut weights) = group.get_weights(&symbol) else {
            continue;
        };
        // The counts differ if several processes launch the kernel, or its launch count varies
        // between runs.
        if weights.len() != launches.len() {
            weights = vec![1.0 / launches.len() as f64; launches.len()];
        }
        figures_by_symbol.insert(symbol, compute_figures(&launches, &weights));
    }
    figures_by_symbol
}

fn compute_figures(launches: &[LaunchRow], weights: &[f64]) -> Figures {
    let get_value = |launch: &LaunchRow, metric: &str| parse_number(launch.get(metric)?);
    let selected_launches = || {
        launches
            .iter()
            .zip(weights)
            .filter(|(_, weight)| **weight > 0.0)
    };
    let compute_mean = |metric| {
        selected_launches()
            .map(|(launch, weight)| Some(weight * get_value(launch, metric)?))
            .sum::<Option<f64>>()
    };
    let evaluate_formula = |formula: &CounterFormula| match *formula {
        Count(metric) => compute_mean(metric).map(f64::round),
        Rate(metric) => {
            let weighted = selected_launches().map(|(launch, weight)| {
                Some(weight * get_value(launch, metric)? * get_value(launch, DURATION_METRIC)?)
            });
            Some(weighted.sum::<Option<f64>>()? / compute_mean(DURATION_METRIC)?)
        }
        Quotient(numerator, denominator, subtrahend) => {
            let divisor = compute_mean(denominator).filter(|mean| *mean > 0.0)?;
            let quotient = compute_mean(numerator)? / divisor;
            Some((quotient - subtrahend).max(0.0))
        }
    };
    let figures = COUNTER_FORMULAS
        .iter()
        .filter_map(|(name, formula)| Some(((*name).to_owned(), evaluate_formula(formula)?)));
    figures.filter(|(_, value)| value.is_finite()).collect()
}

fn parse_number(text: &str) -> Option<f64> {
    text.replace(',', "").parse().ok()
}

/// The execution count of a source line's instructions in one launch. Inlined code counts at both
/// its own line and its caller's.
#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct LineCount {
    pub file: PathBuf,
    pub line: u32,
    /// Once for each warp.
    pub inst_executed: f64,
    /// Counted per active thread: 32 times `inst_executed` if no warp diverged.
    pub thread_inst_executed: f64,
}

/// Reads `ncu --csv --page source --print-source cuda,sass --metrics
/// inst_executed,thread_inst_executed`.
pub fn parse_ncu_line_counts(output: &str) -> Vec<LineCount> {
    let mut file = PathBuf::new();
    // The source text in the middle of a row may contain unescaped quotes, so only the first and
    // last columns are parsed.
    let parse_row = |row: &str| match row.trim_matches('"').split("\",\"").collect_vec()[..] {
        ["File Path", path] => {
            file = path.into();
            None
        }
        [line, .., warp_count, thread_count] => Some(LineCount {
            file: file.clone(),
            line: line.parse().ok()?,
            inst_executed: parse_number(warp_count)?,
            thread_inst_executed: parse_number(thread_count)?,
        }),
        _ => None,
    };
    output.lines().filter_map(parse_row).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cuda::LaunchSample;

    const REPORT: &str = include_str!("recorded/ncu-raw.csv");

    /// Reads a report of launches 1 and 2 of each kernel.
    fn read_report(report: &str, weights: [f64; 2]) -> BTreeMap<String, Figures> {
        let sample = LaunchSample {
            weights: (1..).zip(weights).collect(),
            costliest_ordinal: 1,
            launch_count: 2,
        };
        let symbols = report.lines().filter_map(|line| line.split("\",\"").nth(4));
        parse_ncu_counters(
            report,
            &ProfileGroup {
                samples: symbols
                    .map(|symbol| (symbol.into(), sample.clone()))
                    .collect(),
            },
        )
    }

    #[test]
    fn only_selected_launches_count() {
        let report = "\"ID\",\"Process ID\",\"a\",\"b\",\"Kernel Name\",\"smsp__inst_executed.sum\"\n\
             \"0\",\"7\",\"\",\"\",\"k\",\"8\"\n\"1\",\"7\",\"\",\"\",\"k\",\"23,592,960\"\n";
        assert_eq!(
            read_report(report, [0.0, 1.0])["k"]["inst_executed"],
            23_592_960.0
        );
    }

    #[test]
    fn dram_counters_are_read_under_their_gb202_names() {
        let renamed = REPORT.replace("dram__sectors_", "dram__sectors_op_");
        let [original, gb202] =
            [REPORT, &renamed].map(|report| read_report(report, [0.5; 2])["complex4x4"].clone());
        assert!(original.contains_key("dram_read_transactions"));
        assert_eq!(original, gb202);
    }

    #[test]
    fn recorded_report_yields_every_nvprof_counter() {
        let kernels = read_report(REPORT, [0.5; 2]);
        let scan = kernels
            .iter()
            .find(|(name, _)| name.contains("DeviceScanKernel"))
            .unwrap()
            .1;
        assert_eq!(
            (kernels.len(), scan.len()),
            (
                3,
                COUNTER_FORMULAS.iter().unique_by(|(name, _)| name).count()
            )
        );
        assert!((scan["warp_execution_efficiency"] - 98.785).abs() < 1e-3);
        assert!((scan["shared_load_transactions_per_request"] - 1.978).abs() < 1e-3);
        let spilling = &kernels["complex4x4"];
        assert_eq!(
            (spilling["inst_executed"], spilling["local_load_requests"]),
            (42_377_216.0, 12_730_368.0)
        );
        assert!(!spilling.contains_key("shared_load_transactions_per_request"));
    }

    #[test]
    fn unsupported_metrics_are_omitted() {
        let report = REPORT
            .replace("dram__", "other__")
            .replace("\"64.52\"", "\"n/a\"");
        let figures = &read_report(&report, [0.5; 2])["complex4x4"];
        assert!(
            !figures.contains_key("dram_read_transactions")
                && !figures.contains_key("local_hit_rate")
        );
        assert_eq!(figures["inst_per_warp"], 5173.0);
        assert!(read_report("==WARNING== No kernels were profiled.", [0.5; 2]).is_empty());
    }

    #[test]
    fn source_lines_are_read_without_their_instructions() {
        let lines = parse_ncu_line_counts(include_str!("recorded/ncu-source.csv"));
        let expected = LineCount {
            file: "flow.cu".into(),
            line: 169,
            inst_executed: 32768.0,
            thread_inst_executed: 1048576.0,
        };
        assert_eq!(lines[0], expected);
        assert!(lines.iter().map(|count| count.line).all_unique() && lines.len() > 1);
    }
}
