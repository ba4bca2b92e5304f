//! Other tools' results, as files and as a workload's output.

use serde_json::json;

use crate::support::{Project, get_column};

/// A Google Benchmark report of one day, with five repetitions around each time.
fn create_report(host: &str, day: usize, times: &[(&str, f64)]) -> String {
    let rows = times.iter().flat_map(|(name, time)| {
        [1.0, 1.002, 0.997, 1.001, 0.999]
            .map(|noise| json!({"name": name, "run_type": "iteration", "real_time": time * noise, "time_unit": "us"}))
    });
    let context = json!({"date": format!("2026-03-{day:02}T02:00:00+00:00"), "host_name": host, "executable": "./bench"});
    json!({"context": context, "benchmarks": rows.collect::<Vec<_>>()}).to_string()
}

#[test]
fn files_are_compared_unpaired_and_require_same_machine() {
    let new_times = [("sort", 15.0), ("scan", 4.0), ("added", 1.0)];
    let project = Project::with_files(&[
        (
            "old.json",
            &create_report("one", 1, &[("sort", 10.0), ("scan", 4.0), ("gone", 1.0)]),
        ),
        ("new.json", &create_report("one", 2, &new_times)),
        ("far.json", &create_report("two", 2, &new_times)),
        ("notes.txt", "nothing"),
    ]);
    let run = project
        .run_perfbisect("compare old.json new.json --json")
        .assert_exit_code(1)
        .assert_output_contains("only new.json has added")
        .parse_json();
    assert_eq!(
        get_column(&run["comparisons"], "verdict"),
        ["regressed", "failed", "unchanged"]
    );
    assert_eq!(
        get_column(&run["comparisons"], "scope"),
        ["sort", "gone", "scan"]
    );
    assert_eq!(run["comparisons"][0]["unpaired"], true);
    project
        .run_perfbisect("compare old.json far.json")
        .assert_exit_code(3)
        .assert_output_contains("two machines");
    project
        .run_perfbisect("compare old.json far.json --same-machine")
        .assert_exit_code(1);
    project
        .run_perfbisect("compare old.json notes.txt")
        .assert_exit_code(2)
        .assert_output_contains("contains no results");
    project
        .run_perfbisect("compare old.json new.json --scope none")
        .assert_exit_code(2)
        .assert_output_contains("in common");
}

#[test]
fn imported_files_form_series_ordered_by_date() {
    let project = Project::new();
    let files = (1..=24).rev().map(|day| {
        let noise_factor = 1.0 + (day * 7 % 5) as f64 / 500.0;
        let times = [
            ("sort", noise_factor * if day < 15 { 10.0 } else { 12.0 }),
            ("scan", noise_factor),
        ];
        project.write(&format!("{day}.json"), create_report("one", day, &times));
        format!("{day}.json")
    });
    let import = format!("import {}", files.collect::<Vec<_>>().join(" "));
    project.run_perfbisect(&import).assert_exit_code(0);
    project.run_perfbisect(&import).assert_exit_code(0);
    let changed = project
        .run_perfbisect("history --changed --json")
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(get_column(&changed["series"], "scope"), ["sort"]);
    assert_eq!(
        (
            &changed["series"][0]["count"],
            &changed["series"][0]["changes"][0]["index"]
        ),
        (&24.into(), &14.into())
    );
    project
        .run_perfbisect("history SCAN bench")
        .assert_exit_code(0)
        .assert_output_contains("1 of 1 series");
}

const BENCHMARK: &str = r#"#include <benchmark/benchmark.h>
static void sum(benchmark::State &state) {
    for (auto _ : state)
        for (long i = 0, total = 0; i < WORK * 1000; i++) benchmark::DoNotOptimize(total += i);
}
BENCHMARK(sum)->MinTime(0.01);
static void fragile(benchmark::State &state) {
    if (WORK > 1) state.SkipWithError("too much");
    for (auto _ : state) benchmark::ClobberMemory();
}
BENCHMARK(fragile)->Iterations(10);
BENCHMARK_MAIN();
"#;

#[test]
fn google_benchmark_workload_uses_reported_results() {
    let suite = "workloads:\n  - {name: bench, build: $CXX -O1 bench.cpp -lbenchmark -o bench, run: \
         ./bench}\nmatrix:\n  flags: {small: -DWORK=1, large: -DWORK=20}\n";
    let project = Project::with_files(&[("bench.cpp", BENCHMARK), ("perfbisect.yaml", suite)]);
    let run = project
        .run_perfbisect("run --json")
        .assert_exit_code(1)
        .parse_json();
    assert_eq!(
        get_column(&run["comparisons"], "scope"),
        ["sum/min_time:0.010", "fragile/iterations:10"]
    );
    assert_eq!(
        get_column(&run["comparisons"], "verdict"),
        ["regressed", "failed"]
    );
}
