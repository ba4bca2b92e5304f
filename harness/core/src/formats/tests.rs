//! The data files are real output of Google Benchmark 1.7, hyperfine 1.15, and nvbench on an H200.
//! The inline texts, which add a failed and a CPU-only state, follow the format of nvbench's
//! printers.

mod versions;

use std::assert_matches;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::parse::{BenchmarkTool, ParseResultsError};
use super::*;
use crate::model::{BuildFailure, CellResult, Estimate, Quantity, ScopeKind, Verdict};

const GOOGLE_JSON: &str = include_str!("../../../../tests/data/formats/google-benchmark.json");
const GOOGLE_CONSOLE: &str = include_str!("../../../../tests/data/formats/google-benchmark.txt");
const HYPERFINE_JSON: &str = include_str!("../../../../tests/data/formats/hyperfine.json");
const HYPERFINE_CONSOLE: &str = include_str!("../../../../tests/data/formats/hyperfine.txt");
const NVBENCH_FILES: [&str; 2] = [
    include_str!("../../../../tests/data/formats/nvbench.json"),
    include_str!("../../../../tests/data/formats/nvbench.txt"),
];
const NVBENCH_CONSOLE: &str = "# Log\n\n```\n\
    Run:  [1/3] copy [Device=0 T=I32 Elements=2^20]\n\
    Pass: Cold: 0.010240ms GPU, 0.015000ms CPU, 0.50s total GPU, 2.10s total wall, 48832x \n\
    Pass: Batch: 0.004000ms GPU, 0.50s total GPU, 0.50s total wall, 125000x\n\
    Run:  [2/3] copy [Device=0 T=F64 Elements=2^20]\n\
    Fail: Unexpected error: out of memory\n\
    Run:  [3/3] empty [Device=0]\n\
    Pass: CpuOnly: 2.000000ms mean CPU, 0.50s total CPU, 0.50s total wall, 250x \n```\n";

fn make_nvbench_json() -> String {
    let summary = |tag: &str, value: &str| json!({"tag": tag, "data": [{"name": "value", "type": "float64", "value": value}]});
    let cold = [
        summary("nv/batch/time/gpu/mean", "4e-06"),
        summary("nv/cold/sample_size", "48832"),
        summary("nv/cold/time/cpu/mean", "1.5e-05"),
        summary("nv/cold/time/gpu/mean", "1.024e-05"),
        summary("nv/cold/time/gpu/stdev/relative", "0.25"),
    ];
    let report = json!({"devices": [{"name": "NVIDIA H100", "sm_version": 900}], "benchmarks": [
        {"name": "copy", "states": [
            {"name": "Device=0 T=I32 Elements=2^20", "summaries": cold},
            {"name": "Device=0 T=F64 Elements=2^20", "summaries": null, "skip_reason": "Unexpected error: out of memory"},
        ]},
        {"name": "empty", "states": [{"name": "Device=0", "summaries": [summary("nv/cpu_only/time/cpu/mean", "0.002")]}]},
    ]});
    format!("{report:#}")
}

fn parse_times(text: &str) -> Vec<String> {
    let format_result = |benchmark: &Benchmark| {
        format!(
            "{}: {}",
            benchmark.name,
            benchmark
                .seconds
                .map(text::format_seconds)
                .or(benchmark.reason.clone())
                .unwrap()
        )
    };
    parse_results_file(text.as_bytes())
        .unwrap()
        .results
        .iter()
        .map(format_result)
        .collect()
}

#[test]
fn google_benchmark_parser_keeps_repetitions_and_drops_aggregates() {
    let expected = [
        "BM_sum/64: 28.8 ns",
        "BM_sum/4096: 2.02 µs",
        "BM_fill<int, char>/repeats:3: 3.28 µs",
        "BM_broken: no device",
    ];
    assert_eq!(parse_times(GOOGLE_JSON), expected);
    let console = parse_times(GOOGLE_CONSOLE);
    assert_eq!(
        [&console[0], &console[2], &console[3]],
        [expected[0], expected[2], expected[3]]
    );
    assert_eq!(console.len(), 4);
    assert_eq!(
        parse_results_file(GOOGLE_JSON.as_bytes()).unwrap().results[2]
            .samples
            .len(),
        3
    );
}

#[test]
fn aggregate_only_report_yields_mean_and_spread() {
    let lines: Vec<_> = GOOGLE_CONSOLE
        .lines()
        .filter(|line| !line.contains("repeats:3 "))
        .collect();
    let result = &parse_results_file(lines.join("\n").as_bytes())
        .unwrap()
        .results[2];
    assert_eq!(
        (result.seconds, result.spread),
        (Some(2.93 / 1e6), Some((0.725 / 1e6, 3)))
    );
    assert_eq!(
        parse_times("Benchmark Time CPU Iterations\nBM_mean 5 ns 5 ns 100"),
        ["BM_mean: 5 ns"]
    );
}

#[test]
fn hyperfine_parser_yields_one_result_per_command() {
    assert_eq!(
        parse_times(HYPERFINE_JSON),
        ["tiny: 14.7 ms", "true: 678 µs"]
    );
    assert_eq!(
        parse_times(HYPERFINE_CONSOLE),
        ["tiny: 14.9 ms", "true: 1.30 ms"]
    );
    let edge_cases = json!({"results": [
        {"command": "a", "mean": 0, "stddev": null, "times": [0], "exit_codes": [0]},
        {"command": "a", "mean": 1, "times": [1], "exit_codes": [null]},
    ]});
    assert_eq!(
        parse_times(&edge_cases.to_string()),
        ["a: 0 ns", "a #2: killed by a signal"]
    );
}

#[test]
fn nvbench_json_and_console_yield_equal_cold_times() {
    let expected = [
        "copy/T=I32 Elements=2^20: 10.2 µs",
        "copy/T=F64 Elements=2^20: Unexpected error: out of memory",
        "empty: 2 ms",
    ];
    for file in NVBENCH_FILES {
        assert_eq!(
            parse_times(file),
            [
                "mixing/Rounds=2^12: 303 µs",
                "mixing/Rounds=2^14: too long",
                "steady: 149 µs"
            ]
        );
    }
    assert_eq!(parse_times(NVBENCH_CONSOLE), expected);
    assert_eq!(parse_times(&make_nvbench_json()), expected);
    assert_eq!(
        parse_results_file(make_nvbench_json().as_bytes())
            .unwrap()
            .results[0]
            .spread,
        Some((2.56e-6, 48832))
    );
}

fn list_sample_reports() -> Vec<String> {
    let files = [
        GOOGLE_JSON,
        GOOGLE_CONSOLE,
        HYPERFINE_JSON,
        HYPERFINE_CONSOLE,
        NVBENCH_CONSOLE,
    ]
    .map(String::from);
    files
        .into_iter()
        .chain(NVBENCH_FILES.map(String::from))
        .chain([make_nvbench_json()])
        .collect()
}

#[test]
fn parser_ignores_encoding_and_surrounding_output() {
    for sample in list_sample_reports() {
        let expected = parse_results_file(sample.as_bytes()).unwrap();
        let windows = format!("\u{feff}{}", sample.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(parse_results_file(&utf16).unwrap(), expected);
        assert_eq!(
            find_benchmarks(&format!("{{set up}}\n{sample}\ndone\n"), "warning"),
            Some(expected)
        );
    }
}

#[test]
fn unrelated_text_is_rejected() {
    for text in [
        "",
        "checksum=42",
        r#"{"results": [1, 2]}"#,
        "Benchmark 1: sort\nTime: 3 ms",
        "{\"benchmarks\": []}",
    ] {
        assert_matches!(
            parse_results_file(text.as_bytes()),
            Err(ParseResultsError::Unknown),
            "{text}"
        );
    }
    assert_matches!(
        parse_results_file(&GOOGLE_JSON.as_bytes()[..2000]),
        Err(ParseResultsError::Syntax(_))
    );
    let invalid_unit = GOOGLE_JSON.replace("\"us\"", "\"weeks\"");
    assert_matches!(
        parse_results_file(invalid_unit.as_bytes()),
        Err(ParseResultsError::Shape(BenchmarkTool::GoogleBenchmark, _))
    );
}

/// Returns a run whose names would be interpreted as markup or formulas unless escaped.
fn make_run() -> Run {
    let mut run = parse_results_file(HYPERFINE_JSON.as_bytes())
        .unwrap()
        .into_run("/results.json", jiff::Timestamp::UNIX_EPOCH);
    let labels = ["=cmd|' /C calc'!A0", "-O3 `x` <b>&\"\x07"];
    let comparison = |scope, verdict, ratio: f64| Comparison {
        estimate: Some(Estimate {
            ratio,
            interval: [ratio - 0.01, ratio + 0.01],
        }),
        values: Some([0.001, 0.001 * ratio]),
        ..Comparison::new(
            "libs",
            Quantity::from_scope_time(ScopeKind::Kernel, scope),
            labels,
            verdict,
        )
    };
    run.comparisons = vec![
        Comparison {
            notes: vec!["```\n@everyone".into()],
            ..comparison("reduce<int>", Verdict::Regressed, 1.5)
        },
        comparison("scan", Verdict::Unchanged, 1.0),
    ];
    let failure = Some(BuildFailure::new("it did not build", "a.c:1: error".into()));
    run.cells.push(CellResult {
        workload: "libs".into(),
        label: "gcc".into(),
        failure,
        ..CellResult::default()
    });
    run
}

#[test]
fn markdown_escapes_names_and_fits_comment_limit() {
    let markdown = format_run(ReportFormat::Markdown, &make_run());
    let row = "| **regressed** | `libs` | `reduce<int>` | `=cmd\\|' /C calc'!A0` | `` -O3 `x` <b>&\"  \
         `` | 1.500x [1.490, 1.510] | 1 ms → 1.50 ms |";
    assert!(
        markdown.contains(row) && markdown.contains("````text\n```\n@everyone\n````"),
        "{markdown}"
    );
    assert!(markdown.contains("1 regressed, 1 unchanged") && markdown.contains("a.c:1: error"));
    let mut large = make_run();
    large.comparisons = large
        .comparisons
        .iter()
        .cycle()
        .take(5000)
        .cloned()
        .collect();
    assert!(format_run(ReportFormat::Markdown, &large).len() < 65_536);
}

#[test]
fn junit_counts_and_escapes() {
    let xml = format_run(ReportFormat::Junit, &make_run());
    assert!(
        xml.contains(r#"<testsuite name="libs" tests="3" failures="1" errors="1" skipped="0">"#),
        "{xml}"
    );
    assert!(xml.contains(r#"name="reduce&lt;int&gt;: -O3 `x` &lt;b&gt;&amp;&quot; against"#));
    assert!(xml.contains(r#"<failure message="regressed 1.500x [1.490, 1.510]"#));
}

#[test]
fn csv_escapes_formulas() {
    let text = format_run(ReportFormat::Csv, &make_run());
    let rows: Vec<_> = csv::Reader::from_reader(text.as_bytes())
        .records()
        .map(Result::unwrap)
        .collect();
    assert_eq!(
        rows.iter().map(|row| &row[6]).collect::<Vec<_>>(),
        ["regressed", "unchanged", "", "", "failed"]
    );
    assert_eq!(
        (&rows[0][4], &rows[0][7], &rows[2][11]),
        ("'=cmd|' /C calc'!A0", "1.5", "0.014733560000000001")
    );
    assert!(
        rows.iter()
            .flatten()
            .all(|field| !field.starts_with(['=', '+', '-', '@']))
    );
}

#[test]
fn tracker_formats_convert_units() {
    let parse_output =
        |format| serde_json::from_str::<Value>(&format_run(format, &make_run())).unwrap();
    let name = "hyperfine/imported/tiny";
    let seconds = 0.014733560000000001;
    assert_eq!(
        parse_output(ReportFormat::Bencher)[name]["latency"]["value"],
        seconds * 1e9
    );
    let entry = json!({"name": name, "unit": "s", "value": seconds, "range": "± 3.76e-3"});
    assert_eq!(parse_output(ReportFormat::GithubActionBenchmark)[0], entry);
    assert_eq!(
        parse_output(ReportFormat::GithubActionBenchmarkHigher),
        json!([])
    );
    let lnt = parse_output(ReportFormat::Lnt);
    assert_eq!(
        (&lnt["format_version"], &lnt["run"]["llvm_project_revision"]),
        (&json!("2"), &json!("19700101000000"))
    );
    assert_eq!(lnt["tests"][0]["execution_time"][2], seconds);
    assert_eq!(
        lnt["tests"][2],
        json!({"name": "libs/gcc/program", "compile_status": 1})
    );
}

proptest! {
    #![proptest_config(crate::create_proptest_config())]
    #[test]
    fn corrupt_files_yield_an_error_message_or_valid_results(
        sample in prop::sample::select(list_sample_reports()),
        edits in prop::collection::vec(
            (any::<prop::sample::Index>(), 0..12usize, "[-0-9e.,\"{}\\[\n]{0,3}|NaN|null|1e999|µ"),
            1..4,
        ),
    ) {
        let mut bytes = sample.into_bytes();
        // Without this, a parser that rejected every file would pass.
        assert_valid_results(parse_results_file(&bytes).unwrap());
        for (position, length, replacement) in edits {
            let start = position.index(bytes.len());
            let end = (start + length).min(bytes.len());
            bytes.splice(start..end, replacement.bytes());
        }
        match parse_results_file(&bytes) {
            Ok(benchmarks) => assert_valid_results(benchmarks),
            Err(error) => prop_assert!(!error.to_string().trim().is_empty()),
        }
    }
}

#[track_caller]
fn assert_valid_results(benchmarks: BenchmarkReport) {
    let mut names = benchmarks.results.iter().map(|result| &result.name);
    assert!(itertools::Itertools::all_unique(&mut names));
    let run = benchmarks.into_run("file", jiff::Timestamp::UNIX_EPOCH);
    for measurement in &run.cells[0].readings {
        assert!(
            measurement.value.is_finite() && measurement.value >= 0.0,
            "{measurement:?}"
        );
    }
    for format in ReportFormat::ALL {
        assert!(!format_run(format, &run).is_empty(), "{format:?}");
    }
}
