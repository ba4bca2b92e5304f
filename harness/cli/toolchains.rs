//! `perfbisect toolchains`.

use std::path::Path;

use itertools::Itertools;
use perfbisect_core::model::{CommandExit, Toolchain};
use perfbisect_engine::toolchain::{
    ListedToolchain, ToolchainAvailability, ToolchainRequirements, ToolchainResolver,
};
use perfbisect_system::Result;

use crate::options::GlobalOptions;
use crate::output;

#[derive(clap::Args)]
pub(crate) struct ToolchainsArgs {
    #[command(subcommand)]
    command: ToolchainsCommand,
}

#[derive(clap::Subcommand)]
enum ToolchainsCommand {
    /// Show the toolchains on this machine and those that can be installed
    List {
        /// List only installed toolchains, without querying the package channel
        #[arg(long)]
        offline: bool,
    },
    /// Install toolchains ahead of their first use, repair damaged installations, and print their
    /// identities
    Install {
        /// Releases such as nvcc@12.4, clang@17 or gcc@latest
        #[arg(required = true, value_name = "NAME", value_delimiter = ',')]
        names: Vec<String>,
        /// Also install a CUDA toolkit for clang
        #[arg(long)]
        cuda: bool,
        /// Also install this conda-forge package, as a workload's `packages` would
        #[arg(long = "package", value_name = "NAME")]
        packages: Vec<String>,
    },
}

pub(crate) fn run(args: ToolchainsArgs, globals: &GlobalOptions) -> Result<CommandExit> {
    let engine = globals.create_engine()?;
    let toolchains = ToolchainResolver::new(&engine, Path::new("."))?;
    match args.command {
        ToolchainsCommand::List { offline } => {
            let listed = toolchains.list_toolchains(!offline)?;
            if globals.json {
                output::print_json(&serde_json::json!({"toolchains": listed}))?;
            } else {
                output::print_text(format_toolchain_list(&listed));
            }
        }
        ToolchainsCommand::Install {
            names,
            cuda,
            packages,
        } => {
            // Rejects an invalid name before any download starts.
            for name in &names {
                toolchains.check_name(name)?;
            }
            let requirements = ToolchainRequirements { cuda, packages };
            let installed: Vec<_> = names
                .iter()
                .map(|name| toolchains.install_toolchain(name, &requirements))
                .try_collect()?;
            if globals.json {
                output::print_json(&serde_json::json!({"toolchains": installed}))?;
            } else {
                let rows = installed
                    .iter()
                    .map(|toolchain| format_identity_row(toolchain));
                output::print_text(output::format_table(
                    &["toolchain", "identity", "description"],
                    rows,
                ));
            }
        }
    }
    Ok(CommandExit::Success)
}

fn format_identity_row(toolchain: &Toolchain) -> [String; 3] {
    [
        toolchain.name.clone(),
        toolchain.identity.to_short_hex(),
        toolchain.description.clone(),
    ]
}

fn format_toolchain_list(listed: &[ListedToolchain]) -> String {
    let rows = listed.iter().filter_map(|toolchain| {
        let source = match toolchain.presence {
            ToolchainAvailability::Named => "toolchains.yaml",
            ToolchainAvailability::System => "this machine",
            ToolchainAvailability::Installed => "installed",
            ToolchainAvailability::Available => return None,
        };
        Some([toolchain.name.as_str(), source, &toolchain.description])
    });
    let mut text = output::format_table(&["toolchain", "source", "description"], rows);
    let available = listed
        .iter()
        .filter(|toolchain| toolchain.presence == ToolchainAvailability::Available)
        .filter_map(|toolchain| toolchain.name.split_once('@'))
        .collect_vec();
    if !available.is_empty() {
        text += "\n\nInstalled on first use:";
    }
    for (family, releases) in &available.into_iter().chunk_by(|(family, _)| *family) {
        let prefix = format!("{family}@");
        let versions = releases.map(|(_, version)| version).join(" ");
        text += &format!("\n  {prefix:<7} {versions}");
    }
    text
}
