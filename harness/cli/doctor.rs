//! `perfbisect doctor`.

use perfbisect_core::model::CommandExit;
use perfbisect_engine::commands::doctor;
use perfbisect_engine::commands::doctor::{CheckState, DoctorCheck};
use perfbisect_system::Result;

use crate::options::GlobalOptions;
use crate::output;

#[derive(clap::Args)]
pub(crate) struct DoctorArgs {}

pub(crate) fn run(_: DoctorArgs, globals: &GlobalOptions) -> Result<CommandExit> {
    let engine = globals.create_engine()?;
    let checks = doctor::run_checks(&engine)?;
    let machine = engine.get_machine();
    if globals.json {
        output::print_json(&serde_json::json!({"machine": machine, "checks": checks}))?;
    } else {
        let lines: String = checks.iter().map(format_check).collect();
        output::print_text(format!("{machine}\n\n{lines}"));
    }
    if checks.iter().any(|check| check.state == CheckState::Broken) {
        return Ok(CommandExit::Unfinished);
    }
    Ok(CommandExit::Success)
}

fn format_check(check: &DoctorCheck) -> String {
    let state = match check.state {
        CheckState::Works => console::style("works").green(),
        CheckState::Limited => console::style("limited").yellow(),
        CheckState::Broken => console::style("broken").red(),
    };
    let mut text = check.detail.clone();
    if let Some(hint) = &check.hint {
        text += &format!("\n-> {hint}");
    }
    // Aligns continuation lines with the third column.
    let text = output::strip_control_characters(&text).replace('\n', &format!("\n{:25}", ""));
    format!("{state:<8} {:<15} {text}\n", check.name)
}
