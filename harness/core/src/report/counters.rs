//! Ranks the changes of counters, and interprets them as sentences.

use itertools::Itertools;

use crate::model::{CounterChange, Figures, Metric};
use crate::text;

/// A counter whose change has a fixed interpretation.
struct CounterMeaning {
    name: &'static str,
    /// The subject of the sentence.
    subject: &'static str,
    meaning: &'static str,
}

const KERNEL_EFFICIENCIES: [CounterMeaning; 4] = [
    CounterMeaning {
        name: "branch_efficiency",
        subject: "Uniform branches",
        meaning: "more warps diverge",
    },
    CounterMeaning {
        name: "gld_efficiency",
        subject: "The used part of global loads",
        meaning: "they coalesce less",
    },
    CounterMeaning {
        name: "gst_efficiency",
        subject: "The used part of global stores",
        meaning: "they coalesce less",
    },
    CounterMeaning {
        name: "shared_efficiency",
        subject: "The used part of shared-memory transactions",
        meaning: "bank conflicts or narrower accesses",
    },
];

const CPU_EVENTS: [CounterMeaning; 5] = [
    CounterMeaning {
        name: "branch_misses",
        subject: "Mispredicted branches",
        meaning: "the code branches on unpredictable data",
    },
    CounterMeaning {
        name: "simulated_branch_misses",
        subject: "Branches that a simulated predictor misses",
        meaning: "the code may branch on unpredictable data",
    },
    CounterMeaning {
        name: "l1d_misses",
        subject: "Misses of the first-level cache",
        meaning: "the order of memory accesses changed",
    },
    CounterMeaning {
        name: "cache_misses",
        subject: "Misses of the last-level cache",
        meaning: "more data comes from memory",
    },
    CounterMeaning {
        name: "page_faults",
        subject: "Page faults",
        meaning: "more memory is touched, or it is unmapped and mapped again",
    },
];

/// The counters that both endpoints have, the largest relative change first.
pub fn rank_counter_changes(good: &Figures, bad: &Figures) -> Vec<CounterChange> {
    // The additive floor keeps a change from 0 to 2 from ranking as infinite.
    let get_log_change = |counter: &CounterChange| {
        let is_count = counter.good.fract() == 0.0 && counter.bad.fract() == 0.0;
        let floor = if is_count { 20.0 } else { 0.1 };
        ((counter.bad + floor) / (counter.good + floor)).ln().abs()
    };
    good.iter()
        .filter_map(|(name, &good)| {
            Some(CounterChange {
                name: name.clone(),
                good,
                bad: *bad.get(name)?,
            })
        })
        .filter(|counter| counter.good != 0.0 || counter.bad != 0.0)
        .sorted_by(|a, b| get_log_change(b).total_cmp(&get_log_change(a)))
        .collect()
}

pub fn interpret_kernel_counters(counters: &[CounterChange]) -> Vec<String> {
    let table = CounterTable(counters);
    let mut readings = Vec::new();
    readings.extend(interpret_kernel_instructions(&table));
    readings.extend(interpret_local_memory(&table));
    readings.extend(interpret_occupancy(&table));
    for CounterMeaning {
        name,
        subject,
        meaning,
    } in KERNEL_EFFICIENCIES
    {
        if let Some(counter) = table.find_decrease(name, 1.15) {
            readings.push(format!(
                "{subject} fell {}: {meaning}.",
                format_change(counter)
            ));
        }
    }
    for (name, subject) in [
        ("dram_read_transactions", "Reads of"),
        ("dram_write_transactions", "Writes to"),
    ] {
        if let Some(counter) = table.find_increase(name, 1.5, 1e5) {
            readings.push(format!(
                "{subject} device memory rose {}.",
                format_change(counter)
            ));
        }
    }
    readings
}

fn interpret_kernel_instructions(table: &CounterTable) -> Option<String> {
    let increase = table
        .find_increase("inst_executed", 1.1, 1.0)
        .filter(|counter| counter.good > 0.0);
    let lanes = table.find_decrease("warp_execution_efficiency", 1.15);
    Some(match (increase, lanes) {
        (Some(increase), Some(lanes)) => format!(
            "{} the instructions at {:.0}% of lanes active, down from {:.0}%: divergence.",
            format_ratio(increase),
            lanes.bad,
            lanes.good
        ),
        (None, Some(lanes)) => format!("Active lanes fell {}: divergence.", format_change(lanes)),
        (Some(increase), None) => format!(
            "{} the instructions were executed: the code does more work.",
            format_ratio(increase)
        ),
        (None, None) => format!(
            "The instructions executed went {}: {STALLS}.",
            format_change(table.get("inst_executed")?)
        ),
    })
}

const STALLS: &str = "each takes longer, so it is stalls and not more work";

fn interpret_local_memory(table: &CounterTable) -> Vec<String> {
    let mut readings = Vec::new();
    let spills = table.find_increase(Metric::SPILL_BYTES.name(), 1.2, 1.0);
    if let Some(loads) = table.find_increase("local_load_requests", 1.2, 1.0) {
        let verb = if loads.good == 0.0 {
            "appeared"
        } else {
            "rose"
        };
        let cause = spills.map_or("spills or calls", |_| "spills");
        readings.push(format!(
            "Local loads {verb}, {}: {cause}.",
            format_change(loads)
        ));
    }
    if let Some(spills) = spills {
        let change = format_change(spills);
        readings.push(format!(
            "Spills went {change}: values no longer fit in registers."
        ));
    } else if let Some(stack) = table.find_increase(Metric::STACK_BYTES.name(), 1.2, 1.0) {
        let change = format_change(stack);
        readings.push(format!(
            "The stack frame went {change}: spills, calls or an array in local memory."
        ));
    }
    readings
}

fn interpret_occupancy(table: &CounterTable) -> Option<String> {
    let mut change = format_change(table.find_decrease("achieved_occupancy", 1.15)?);
    if let Some(registers) = table.find_increase(Metric::REGISTERS.name(), 1.01, 1.0) {
        change += &format!(" as registers rose {}", format_change(registers));
    }
    Some(format!(
        "Occupancy fell {change}: fewer warps hide latency."
    ))
}

pub fn interpret_cpu_counters(counters: &[CounterChange], slowdown_ratio: f64) -> Vec<String> {
    let table = CounterTable(counters);
    let mut readings = Vec::new();
    let instructions = table
        .get("instructions")
        .filter(|counter| counter.good > 0.0);
    if let Some(counter) = instructions {
        let meaning = match (counter.bad / counter.good).ln() / slowdown_ratio.ln() {
            0.6.. => "the code does more work",
            0.3.. => "more work explains only a part",
            _ => STALLS,
        };
        let ratio = format_ratio(counter);
        readings.push(format!(
            "{ratio} the instructions for {slowdown_ratio:.2}x the time: {meaning}."
        ));
    }
    // A miss costs about as much as 40 instructions, so fewer than one in a thousand cannot matter.
    let min_miss_count = instructions.map_or(1e6, |counter| counter.bad / 1000.0);
    for CounterMeaning {
        name,
        subject,
        meaning,
    } in CPU_EVENTS
    {
        let min_count = match name {
            "cache_misses" => min_miss_count / 10.0,
            "page_faults" => 2000.0,
            _ => min_miss_count,
        };
        if let Some(counter) = table.find_increase(name, 2.0, min_count) {
            readings.push(format!(
                "{subject} rose {}: {meaning}.",
                format_change(counter)
            ));
        }
    }
    readings
}

struct CounterTable<'a>(&'a [CounterChange]);

impl CounterTable<'_> {
    fn get(&self, name: &str) -> Option<&CounterChange> {
        self.0.iter().find(|counter| counter.name == name)
    }

    /// The counter `name`, if it increased by `factor` and reached `min_value`.
    fn find_increase(&self, name: &str, factor: f64, min_value: f64) -> Option<&CounterChange> {
        self.get(name)
            .filter(|counter| counter.bad >= counter.good * factor && counter.bad >= min_value)
    }

    /// The counter `name`, if it decreased by `factor`.
    fn find_decrease(&self, name: &str, factor: f64) -> Option<&CounterChange> {
        self.get(name)
            .filter(|counter| counter.bad * factor <= counter.good && counter.good > 0.0)
    }
}

fn format_change(counter: &CounterChange) -> String {
    let metric = Metric::from_name(&counter.name);
    format!(
        "from {} to {}",
        metric.format_value(counter.good),
        metric.format_value(counter.bad)
    )
}

fn format_ratio(counter: &CounterChange) -> String {
    format!("{}x", text::format_number(counter.bad / counter.good))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each row is a name, a good value and a bad value.
    fn create_counters(rows: &[(&str, f64, f64)]) -> Vec<CounterChange> {
        let good = rows
            .iter()
            .map(|&(name, good, _)| (name.into(), good))
            .collect();
        let bad = rows
            .iter()
            .map(|&(name, _, bad)| (name.into(), bad))
            .collect();
        rank_counter_changes(&good, &bad)
    }

    #[test]
    fn divergence_requires_inactive_lanes() {
        let divergent = create_counters(&[
            ("warp_execution_efficiency", 46.0, 3.0),
            ("inst_executed", 1e6, 15e6),
        ]);
        assert_eq!(
            interpret_kernel_counters(&divergent),
            ["15x the instructions at 3% of lanes active, down from 46%: divergence."]
        );
        let work = create_counters(&[
            ("warp_execution_efficiency", 46.0, 45.0),
            ("inst_executed", 1e6, 2e6),
        ]);
        assert_eq!(
            interpret_kernel_counters(&work),
            ["2x the instructions were executed: the code does more work."]
        );
    }

    #[test]
    fn local_loads_are_attributed_to_spills_only_with_spill_bytes() {
        let calls = create_counters(&[
            ("local_load_requests", 0.0, 52e6),
            ("spill_bytes", 0.0, 0.0),
        ]);
        assert_eq!(
            interpret_kernel_counters(&calls),
            ["Local loads appeared, from 0 to 52M: spills or calls."]
        );
        let spills = create_counters(&[
            ("local_load_requests", 0.0, 52e6),
            ("spill_bytes", 0.0, 684.0),
        ]);
        assert_eq!(
            interpret_kernel_counters(&spills)[0],
            "Local loads appeared, from 0 to 52M: spills."
        );
    }

    #[test]
    fn small_counts_rank_last_and_are_not_interpreted() {
        let ranked = create_counters(&[
            ("cpu_migrations", 0.0, 2.0),
            ("branch_misses", 100.0, 900.0),
            ("instructions", 1e9, 3e9),
        ]);
        assert_eq!(ranked[2].name, "cpu_migrations");
        assert_eq!(
            interpret_cpu_counters(&ranked, 3.0),
            ["3x the instructions for 3.00x the time: the code does more work."]
        );
    }

    #[test]
    fn empty_counters_give_no_readings() {
        assert!(
            interpret_kernel_counters(&[]).is_empty()
                && interpret_cpu_counters(&[], 2.0).is_empty()
        );
    }
}
