//! `perfbisect bisect`.

use std::path::PathBuf;

use perfbisect_core::model::{CommandExit, Symptom};
use perfbisect_engine::commands::bisect;
use perfbisect_engine::commands::bisect::{BisectKind, BisectRequest};
use perfbisect_system::Result;

use crate::options::{GlobalOptions, SearchArgs};
use crate::{finding, shipped};

#[derive(clap::Args)]
pub(crate) struct BisectArgs {
    #[command(subcommand)]
    command: BisectCommand,
}

#[derive(clap::Subcommand)]
enum BisectCommand {
    /// Find the compiler release that changed the performance, installing releases as needed
    Versions {
        /// The toolchain with the good performance, such as nvcc@12.1 or clang-14
        #[arg(long, value_name = "TOOLCHAIN")]
        good: String,
        /// The toolchain with the bad performance
        #[arg(long, value_name = "TOOLCHAIN")]
        bad: String,
        /// Search only these toolchains, in this order [default: the releases between the two]
        #[arg(long, value_delimiter = ',', value_name = "A,B,...")]
        among: Vec<String>,
        /// Do not install the newest release to check whether it fixes the regression
        #[arg(long)]
        skip_newest: bool,
        /// Build this git revision instead of the working tree
        #[arg(long)]
        rev: Option<String>,
        #[command(flatten)]
        flags: FlagsOption,
        #[command(flatten)]
        common: CommonOptions,
    },
    /// Find the minimal set of differing flags that changes the performance
    Flags {
        /// The flags with the good performance, or the name of an entry of the suite's flags
        #[arg(long, allow_hyphen_values = true, value_name = "FLAGS")]
        good: String,
        /// The flags with the bad performance, or the name of an entry of the suite's flags
        #[arg(long, allow_hyphen_values = true, value_name = "FLAGS")]
        bad: String,
        /// Build this git revision instead of the working tree
        #[arg(long)]
        rev: Option<String>,
        #[command(flatten)]
        toolchain: ToolchainOption,
        #[command(flatten)]
        common: CommonOptions,
    },
    /// Find the commits that changed the performance
    Commits {
        /// The revision with the good performance
        #[arg(long, value_name = "REV")]
        good: String,
        /// The revision with the bad performance
        #[arg(long, value_name = "REV", default_value = "HEAD")]
        bad: String,
        /// Bisect the repository of the suite's `compiler` instead of the workload's
        #[arg(long, conflicts_with = "toolchain")]
        compiler: bool,
        #[command(flatten)]
        toolchain: ToolchainOption,
        #[command(flatten)]
        flags: FlagsOption,
        #[command(flatten)]
        common: CommonOptions,
    },
    /// Find the minimal set of diff hunks that changes the performance, and print it as a patch
    Edits {
        /// The revision with the good performance
        #[arg(long, value_name = "REV")]
        good: String,
        /// The revision with the bad performance [default: the working tree, including uncommitted
        /// changes]
        #[arg(long, value_name = "REV")]
        bad: Option<String>,
        #[command(flatten)]
        toolchain: ToolchainOption,
        #[command(flatten)]
        flags: FlagsOption,
        #[command(flatten)]
        common: CommonOptions,
    },
}

#[derive(clap::Args)]
struct ToolchainOption {
    /// The toolchain to build with [default: the suite's first]
    #[arg(long, conflicts_with = "cell")]
    toolchain: Option<String>,
}

#[derive(clap::Args)]
struct FlagsOption {
    /// Flags to build with, or the name of an entry of the suite's flags [default: its first]
    #[arg(long, allow_hyphen_values = true, conflicts_with = "cell")]
    flags: Option<String>,
}

#[derive(clap::Args)]
struct CommonOptions {
    /// A suite file, a directory with perfbisect.yaml, a source file, a shipped suite, or (for
    /// `versions`) a bundle
    #[arg(default_value = ".")]
    target: PathBuf,
    /// The workload, if the suite has several
    #[arg(long, value_name = "NAME")]
    workload: Option<String>,
    /// Take every setting that is not bisected from the cell with this label [default: the suite's
    /// first]
    #[arg(long, value_name = "LABEL")]
    cell: Option<String>,
    /// The GPU architecture, such as sm_90 [default: the suite's, or this machine's]
    #[arg(long)]
    arch: Option<String>,
    /// The symptom to bisect: speed, timeout, run-failure, build-failure or wrong-output [default:
    /// speed, or timeout if the --bad build times out]
    #[arg(long, value_name = "NAME")]
    symptom: Option<Symptom>,
    #[command(flatten)]
    options: SearchArgs,
}

impl CommonOptions {
    fn into_request(self, kind: BisectKind, good: String, bad: Option<String>) -> BisectRequest {
        BisectRequest {
            kind,
            target: self.target,
            workload: self.workload,
            good,
            bad,
            cell: self.cell,
            arch: self.arch,
            symptom: self.symptom,
            options: self.options.into(),
            ..BisectRequest::default()
        }
    }
}

pub(crate) fn run(args: BisectArgs, globals: &GlobalOptions) -> Result<CommandExit> {
    let mut request = match args.command {
        BisectCommand::Versions {
            good,
            bad,
            among,
            skip_newest,
            rev,
            flags,
            common,
        } => BisectRequest {
            flags: flags.flags,
            revision: rev,
            ..common.into_request(BisectKind::Versions { among, skip_newest }, good, Some(bad))
        },
        BisectCommand::Flags {
            good,
            bad,
            rev,
            toolchain: ToolchainOption { toolchain },
            common,
        } => BisectRequest {
            toolchain,
            revision: rev,
            ..common.into_request(BisectKind::Flags, good, Some(bad))
        },
        BisectCommand::Commits {
            good,
            bad,
            compiler,
            toolchain: ToolchainOption { toolchain },
            flags,
            common,
        } => BisectRequest {
            toolchain,
            flags: flags.flags,
            ..common.into_request(BisectKind::Commits { compiler }, good, Some(bad))
        },
        BisectCommand::Edits {
            good,
            bad,
            toolchain: ToolchainOption { toolchain },
            flags,
            common,
        } => BisectRequest {
            toolchain,
            flags: flags.flags,
            ..common.into_request(BisectKind::Edits, good, bad)
        },
    };
    request.target = shipped::resolve_target(&request.target)?;
    let finding = bisect::run_bisection(&globals.create_engine()?, &request)?;
    finding::print_finding(&finding, globals, "")
}
