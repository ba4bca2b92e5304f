//! `perfbisect completions` and `perfbisect man`.

use perfbisect_core::model::CommandExit;
use perfbisect_system::Result;

use crate::output;

#[derive(clap::Args)]
pub(crate) struct CompletionsArgs {
    shell: clap_complete::Shell,
}

#[derive(clap::Args)]
pub(crate) struct ManArgs {
    /// Write a page for each subcommand into this directory instead of printing the main page
    #[arg(long, short, value_name = "DIR")]
    output: Option<std::path::PathBuf>,
}

pub(crate) fn print_completions(
    args: CompletionsArgs,
    mut command: clap::Command,
) -> Result<CommandExit> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "perfbisect", &mut script);
    output::print_unmasked(String::from_utf8(script)?);
    Ok(CommandExit::Success)
}

pub(crate) fn write_man_pages(args: ManArgs, command: clap::Command) -> Result<CommandExit> {
    if let Some(directory) = args.output {
        fs_err::create_dir_all(&directory)?;
        clap_mangen::generate_to(command, directory)?;
    } else {
        let mut page = Vec::new();
        clap_mangen::Man::new(command).render(&mut page)?;
        output::print_unmasked(String::from_utf8(page)?);
    }
    Ok(CommandExit::Success)
}
