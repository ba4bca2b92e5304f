//! hyperfine 2, and console times with too few digits. The texts follow the tools' printers.

use serde_json::json;

use super::{
    Benchmark, Comparison, Quantity, ScopeKind, Verdict, discount_rounding, parse_results_file,
    parse_times,
};
use crate::model::MetricDirection;
use crate::stats::{DecisionRule, UnpairedSamples, test_unpaired};

#[test]
fn hyperfine_2_json_yields_each_sample() {
    let format_run = |seconds: f64, exit_code: Option<i32>| json!({"time_wall_clock": {"value": seconds, "unit": "second"}, "instructions": {"value": 9}, "exit_code": exit_code});
    let runs = [
        format_run(1.0, Some(0)),
        format_run(4.0, Some(0)),
        format_run(2.0, Some(0)),
    ];
    let report = json!({"schema_version": 2, "metadata": {"start_time": "2026-10-06T12:00:00Z"}, "results": [
        {"command": "sleep 2", "name": "wait", "measurements": runs, "summary": {"time_wall_clock": {"mean": 2.3}}},
        {"command": "crash", "measurements": [format_run(1.0, None)]},
    ]});
    assert_eq!(
        parse_times(&report.to_string()),
        ["wait: 2 s", "crash: killed by a signal"]
    );
    let benchmarks = parse_results_file(report.to_string().as_bytes()).unwrap();
    assert_eq!(benchmarks.results[0].samples, [1.0, 4.0, 2.0]);
    assert_eq!(benchmarks.started, "2026-10-06T12:00:00Z".parse().ok());
}

#[test]
fn hyperfine_2_console_yields_wall_time_in_every_layout() {
    let report = "\
Benchmark 1: sort (a) (36 runs)
                mean     ±       σ          min     …     max
  User time      0.0 µs  ±     0.0 µs       0.0 µs  …     0.0 µs
  Wall Time     81.7 ms  ±     0.5 ms      80.7 ms  …    83.7 ms          +653.4%  (7.5x slower)

Benchmark 2: once (1 run)
               Value
  Wall Time    4.000 s

Benchmark 3: narrow (10 runs)
                    mean ±     σ    min …   max
  Wall Time [min]   10.5 ±   0.1   10.4 …  10.6

Benchmark 4: counted (10 runs)
                mean     ±       σ          min     …     max
  Memory         2.0 MiB ±     0.0 MiB      2.0 MiB …     2.0 MiB
";
    let results = parse_results_file(report.as_bytes()).unwrap().results;
    let names: Vec<_> = results.iter().map(|result| result.name.as_str()).collect();
    assert_eq!(names, ["sort (a)", "once", "narrow", "counted"]);
    let milliseconds: Vec<_> = results
        .iter()
        .map(|result| Some((result.seconds? * 1e3).round()))
        .collect();
    assert_eq!(
        milliseconds,
        [Some(82.0), Some(4000.0), Some(630_000.0), None]
    );
    assert_eq!(results[0].spread, Some((0.0005, 36)));
}

fn read_repeated_row(milliseconds: &str) -> Benchmark {
    let row = format!("BM_add {milliseconds} ms {milliseconds} ms 1000\n");
    parse_results_file(format!("Benchmark Time CPU Iterations\n{}", row.repeat(10)).as_bytes())
        .unwrap()
        .results
        .remove(0)
}

/// Two printed times, the verdict on them without rounding, and the verdict that their digits
/// support.
const ROUNDED_TIMES: [([&str; 2], Verdict, Verdict); 7] = [
    (
        ["0.000", "0.000"],
        Verdict::Unchanged,
        Verdict::Inconclusive,
    ),
    (["0.001", "0.000"], Verdict::Improved, Verdict::Inconclusive),
    (
        ["0.004", "0.004"],
        Verdict::Unchanged,
        Verdict::Inconclusive,
    ),
    (["0.005", "0.004"], Verdict::Improved, Verdict::Inconclusive),
    (
        ["0.004", "0.005"],
        Verdict::Regressed,
        Verdict::Inconclusive,
    ),
    (["0.004", "0.090"], Verdict::Regressed, Verdict::Regressed),
    (["0.250", "0.250"], Verdict::Unchanged, Verdict::Unchanged),
];

#[test]
fn unpaired_verdict_accounts_for_rounding() {
    fn get_samples(benchmark: &Benchmark) -> UnpairedSamples<'_> {
        let summarize = |(deviation, count)| UnpairedSamples::Summary {
            mean: benchmark.seconds.unwrap(),
            deviation,
            count,
        };
        benchmark
            .spread
            .map_or(UnpairedSamples::Values(&benchmark.samples), summarize)
    }
    for (printed, _, expected) in ROUNDED_TIMES {
        let [old, new] = printed.map(read_repeated_row);
        let judgement = test_unpaired(
            get_samples(&old),
            get_samples(&new),
            &DecisionRule::new(0.02, MetricDirection::Lower, 1),
        );
        assert_eq!(judgement.verdict, expected, "{printed:?}");
    }
}

#[test]
fn paired_verdict_accounts_for_rounding() {
    for (printed, verdict, expected) in ROUNDED_TIMES {
        let benchmarks = printed.map(read_repeated_row);
        let mut comparison = Comparison::new(
            "app",
            Quantity::from_scope_time(ScopeKind::Benchmark, "BM_add"),
            ["", ""],
            verdict,
        );
        comparison.threshold = 0.02;
        comparison.values = Some(
            benchmarks
                .each_ref()
                .map(|benchmark| benchmark.seconds.unwrap()),
        );
        discount_rounding(
            &mut comparison,
            benchmarks.map(|benchmark| benchmark.resolution),
        );
        assert_eq!(comparison.verdict, expected, "{printed:?}");
    }
}
