//! Evidence for host code: counters, disassembly, and the sampled time of each source line.

use perfbisect_core::binary::Syntax;
use perfbisect_core::model::{Endpoint, Figures, Unit};
use perfbisect_core::report;
use perfbisect_system::Result;

use super::Evidence;
use super::lines::LineTable;
use crate::commands::explain::context::ExplainContext;
use crate::commands::explain::profile::SourceProfiles;
use crate::commands::explain::slow_code::{SlowCode, disassemble_function};
use crate::executor::CpuCountersTask;
use crate::measure::profile::SourceFrame;

/// With one run per endpoint, these counters reflect the scheduler and not the code.
const SCHEDULER_COUNTERS: [&str; 2] = ["cpu_migrations", "context_switches"];

pub(super) fn collect_host_evidence(
    slow_code: &SlowCode,
    profiles: Option<&SourceProfiles>,
) -> Result<Evidence> {
    let context = slow_code.context();
    let mut evidence = Evidence::default();
    if !context.has_fixed_duration() {
        add_counters(context, &mut evidence)?;
    }
    for name in slow_code.functions() {
        add_disassembly(context, name, &mut evidence)?;
    }
    if let Some(profiles) = profiles {
        evidence.lines = collect_sampled_lines(slow_code, profiles);
    }
    Ok(evidence)
}

fn add_counters(context: &ExplainContext, evidence: &mut Evidence) -> Result<()> {
    let comparison = context.comparison();
    let is_time = comparison.quantity.metric.unit() == Unit::Seconds;
    let task = CpuCountersTask {
        artifacts: context.artifacts().clone(),
        run_seconds: comparison
            .values
            .filter(|_| is_time)
            .map(|values| values[Endpoint::Bad]),
    };
    let counts = context.engine().run_task(task)?;
    let mut figures = <[Figures; 2]>::default();
    for (figures, result) in figures.iter_mut().zip(counts.measured) {
        figures.extend(
            evidence
                .record_failure("counters", result)
                .unwrap_or_default(),
        );
        figures.retain(|name, _| !SCHEDULER_COUNTERS.contains(&name.as_str()));
    }
    for (figures, result) in figures
        .iter_mut()
        .zip(counts.simulated.into_iter().flatten())
    {
        figures.extend(
            evidence
                .record_failure("instruction counts", result)
                .unwrap_or_default(),
        );
    }
    let [good, bad] = &figures;
    evidence.counters = report::rank_counter_changes(good, bad);
    evidence.readings =
        report::interpret_cpu_counters(&evidence.counters, context.get_slowdown_ratio());
    Ok(())
}

fn add_disassembly(context: &ExplainContext, name: &str, evidence: &mut Evidence) -> Result<()> {
    let [good_label, bad_label] = context.get_labels();
    match Endpoint::try_map(|endpoint| disassemble_function(&context.artifacts()[endpoint], name))?
    {
        [Some(good), Some(bad)] if !bad.is_empty() => {
            evidence.add_listings(context, name, Syntax::X86, [&good, &bad]);
        }
        [None, Some(_)] => evidence.readings.push(format!(
            "{name} is a separate function only under {bad_label}: it is no longer inlined."
        )),
        [Some(_), None] => evidence.readings.push(format!(
            "{name} is a separate function only under {good_label}: it is now inlined."
        )),
        _ => {}
    }
    Ok(())
}

fn collect_sampled_lines(slow_code: &SlowCode, profiles: &SourceProfiles) -> LineTable {
    let mut lines = LineTable::default();
    for endpoint in Endpoint::BOTH {
        let instructions = profiles
            .get_source_map(endpoint)
            .iter_frames(slow_code.functions());
        let mut has_line_info = false;
        for frame in instructions.filter_map(|frames| find_innermost_line(frames)) {
            lines
                .get_entry(&frame.file, frame.line, &frame.function)
                .instructions[endpoint] += 1;
            has_line_info = true;
        }
        // If only one endpoint had line information, every line would appear to have changed.
        if !has_line_info {
            return LineTable::default();
        }
        for (location, seconds) in profiles.profiles().iter_samples(endpoint) {
            if slow_code.contains_function(&location.function)
                && let Some(frame) = find_innermost_line(profiles.get_frames(endpoint, location))
            {
                let line = lines.get_entry(&frame.file, frame.line, &frame.function);
                line.seconds.get_or_insert_default()[endpoint] += seconds;
            }
        }
    }
    lines
}

fn find_innermost_line(frames: &[SourceFrame]) -> Option<&SourceFrame> {
    frames.iter().find(|frame| frame.line > 0)
}
