//! `perfbisect schema`.

use perfbisect_core::config::{Suite, ToolchainsFile, generate_schema};
use perfbisect_core::model::CommandExit;
use perfbisect_core::nightly;
use perfbisect_system::Result;

use crate::options::GlobalOptions;
use crate::output;

#[derive(clap::Args)]
pub(crate) struct SchemaArgs {
    /// The kind of YAML file
    file: SchemaKind,
}

#[derive(Clone, clap::ValueEnum)]
enum SchemaKind {
    Suite,
    Toolchains,
    Nightly,
}

pub(crate) fn run(args: SchemaArgs, _: &GlobalOptions) -> Result<CommandExit> {
    output::print_json(&match args.file {
        SchemaKind::Suite => Suite::generate_schema(),
        SchemaKind::Toolchains => ToolchainsFile::generate_schema(),
        SchemaKind::Nightly => generate_schema::<nightly::ServiceConfig>(),
    })?;
    Ok(CommandExit::Success)
}
