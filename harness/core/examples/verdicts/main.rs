//! `ROW` selects the rows whose title contains it.

#[path = "../../src/stats/simulation.rs"]
mod simulation;

use std::error::Error;
use std::time::Instant;

use perfbisect_core::model::{MetricDirection, Verdict};
use perfbisect_core::stats::{
    DecisionRule, TestOutcome, UnpairedSamples, find_change_points, get_min_unchanged_pairs,
    is_steady, test_paired, test_unpaired,
};
use simulation::{Noise, Slowdown, create_slowdown, simulate_run};

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type SimulatedComparison = (TestOutcome, usize);

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.as_slice() {
        [] => print_tables(1000, ""),
        [trials] => print_tables(trials.parse()?, ""),
        [steps, file] if steps == "steps" => print_change_points(file),
        [trials, title_filter] => print_tables(trials.parse()?, title_filter),
        _ => Err("usage: verdicts [TRIALS [ROW]] | verdicts steps FILE".into()),
    }
}

fn print_change_points(file: &str) -> Result<()> {
    let series_list: Vec<Vec<f64>> = serde_json::from_slice(&std::fs::read(file)?)?;
    let started = Instant::now();
    let find_indices = |series: &Vec<f64>| {
        find_change_points(series, 0.0)
            .iter()
            .map(|point| point.index)
            .collect::<Vec<_>>()
    };
    let steps: Vec<_> = series_list.iter().map(find_indices).collect();
    println!(
        "{}",
        serde_json::json!({"seconds": started.elapsed().as_secs_f64(), "steps": steps})
    );
    Ok(())
}

fn read_trace(name: &str) -> Result<Vec<f64>> {
    let path = format!(
        "{}/../../tests/data/noise/{name}.csv",
        env!("CARGO_MANIFEST_DIR")
    );
    let mut reader = csv::Reader::from_path(path)?;
    reader
        .records()
        .map(|row| Ok(row?[1].parse::<f64>()? / 1e3))
        .collect()
}

fn format_share<T>(items: &[T], predicate: impl Fn(&T) -> bool) -> String {
    format!(
        "{:.1}%",
        100.0 * items.iter().filter(|item| predicate(item)).count() as f64 / items.len() as f64
    )
}

fn format_verdict_share(trials: &[SimulatedComparison], verdict: Verdict) -> String {
    format_share(trials, |(outcome, _)| outcome.verdict == verdict)
}

/// The median and the 95th percentile of the pairs taken.
fn format_pair_counts(trials: &[SimulatedComparison]) -> String {
    let mut counts: Vec<usize> = trials.iter().map(|(_, pairs)| *pairs).collect();
    counts.sort_unstable();
    format!(
        "{} / {}",
        counts[counts.len() / 2],
        counts[counts.len() * 95 / 100]
    )
}

fn print_tables(trial_count: u64, title_filter: &str) -> Result<()> {
    let traces = [
        read_trace("branchy")?,
        read_trace("compute")?,
        read_trace("memory")?,
    ];
    let noises = [
        ("branchy", Noise::Trace(&traces[0])),
        ("compute", Noise::Trace(&traces[1])),
        ("memory", Noise::Trace(&traces[2])),
        ("rough", Noise::Rough),
        ("bimodal", Noise::Bimodal(0.5)),
        ("alternating", Noise::Alternating),
        ("normal 5%", Noise::Normal(0.05)),
        ("normal 1%", Noise::Normal(0.01)),
        ("normal 0.05%", Noise::Normal(0.0005)),
    ];
    let print_row = |title: &str, cell: &dyn Fn(Noise) -> String| {
        if title.contains(title_filter) {
            println!(
                "| {title} | {} |",
                noises.map(|(_, noise)| cell(noise)).join(" | ")
            );
        }
    };
    let simulate_trials =
        |noise: Noise, injected: Slowdown, comparison_count: usize| -> Vec<SimulatedComparison> {
            (0..trial_count)
                .flat_map(|seed| simulate_run(noise, injected, comparison_count, 1, seed))
                .collect()
        };
    let format_false_positive_rate = |noise: Noise, comparison_count: usize, run_count: u64| {
        let has_false_positive = |seed| {
            simulate_run(
                noise,
                create_slowdown(1.0),
                comparison_count,
                comparison_count,
                seed,
            )
            .iter()
            .any(|outcome| outcome.0.verdict.is_changed())
        };
        format_share(
            &(0..run_count).map(has_false_positive).collect::<Vec<_>>(),
            |is_false_positive| *is_false_positive,
        )
    };
    println!(
        "| | {} |\n|{}",
        noises.map(|(name, _)| name).join(" | "),
        "---|".repeat(noises.len() + 1)
    );
    print_row(
        "Runs with a false positive, 1 comparison per run",
        &|noise| format_false_positive_rate(noise, 1, 5 * trial_count),
    );
    print_row(
        "Runs with a false positive, 200 comparisons per run",
        &|noise| format_false_positive_rate(noise, 200, trial_count / 2),
    );
    for (title_suffix, comparison_count) in [("", 1), (" among 200", 200)] {
        for percent in [5.0, 3.0] {
            let injected = create_slowdown(1.0 + percent / 100.0);
            print_row(&format!("+{percent}% detected{title_suffix}"), &|noise| {
                format_verdict_share(
                    &simulate_trials(noise, injected, comparison_count),
                    Verdict::Regressed,
                )
            });
        }
    }
    print_row("+5% reported as `unchanged`", &|noise| {
        format_verdict_share(
            &simulate_trials(noise, create_slowdown(1.05), 1),
            Verdict::Unchanged,
        )
    });
    print_row(
        "Final interval covers the true ratio (1, 1.02, 1.05, 2)",
        &|noise| {
            let list_coverage = |factor: f64| {
                let intervals = simulate_trials(noise, create_slowdown(factor), 1)
                    .into_iter()
                    .filter_map(|outcome| outcome.0.estimate);
                intervals.map(move |estimate| {
                    estimate.interval[0] <= factor && factor <= estimate.interval[1]
                })
            };
            format_share(
                &[1.0, 1.02, 1.05, 2.0]
                    .into_iter()
                    .flat_map(list_coverage)
                    .collect::<Vec<_>>(),
                |covered| *covered,
            )
        },
    );
    print_row("No change reported as `unchanged`", &|noise| {
        format_verdict_share(
            &simulate_trials(noise, create_slowdown(1.0), 1),
            Verdict::Unchanged,
        )
    });
    for (factor, run_share) in [(1.5, 0.25), (2.0, 0.1)] {
        print_row(
            &format!(
                "{factor}x in {}% of runs: detected / `unchanged`",
                run_share * 100.0
            ),
            &|noise| {
                let trials = simulate_trials(
                    noise,
                    Slowdown {
                        factor,
                        share: run_share,
                    },
                    1,
                );
                format!(
                    "{} / {}",
                    format_verdict_share(&trials, Verdict::Regressed),
                    format_verdict_share(&trials, Verdict::Unchanged)
                )
            },
        );
    }
    for (title, factor, comparison_count) in [
        ("2x", 2.0, 1),
        ("2x among 200", 2.0, 200),
        ("+20%", 1.2, 1),
        ("+5%", 1.05, 1),
        ("no change", 1.0, 1),
    ] {
        print_row(&format!("Pairs for {title}"), &|noise| {
            format_pair_counts(&simulate_trials(
                noise,
                create_slowdown(factor),
                comparison_count,
            ))
        });
    }

    println!("\nUnpaired false alarms, 10 runs against 10 later ones:");
    for ((name, _), times) in noises.iter().zip(&traces) {
        let false_positive_rates = [10, 200].map(|gap| {
            let verdicts = times.windows(gap + 10).map(|window| {
                let rule = DecisionRule::new(0.02, MetricDirection::Lower, 1);
                test_unpaired(
                    UnpairedSamples::Values(&window[..10]),
                    UnpairedSamples::Values(&window[gap..]),
                    &rule,
                )
                .verdict
            });
            format_share(&verdicts.collect::<Vec<_>>(), |verdict| {
                verdict.is_changed()
            })
        });
        println!(
            "{name}: {} for the next ten, {} for ten that start 200 runs later",
            false_positive_rates[0], false_positive_rates[1]
        );
    }

    let long_series: Vec<[f64; 2]> = traces[2]
        .windows(2)
        .take(2000)
        .map(|window| [window[0], window[1]])
        .collect();
    let started = Instant::now();
    let rule = DecisionRule::new(0.02, MetricDirection::Lower, 200);
    for _ in 0..100 {
        std::hint::black_box(test_paired(&long_series, &rule));
    }
    println!(
        "\nOne test of 2,000 pairs takes {:.0?}",
        started.elapsed() / 100
    );
    Ok(())
}
