//! `perfbisect init`.

use std::io::Write;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use perfbisect_core::config::parse_version_key;
use perfbisect_core::model::{CommandExit, Family};
use perfbisect_engine::build::project::{
    self, CompilerRequirements, DetectedBuild, DetectedProgram,
};
use perfbisect_engine::toolchain::{
    ToolchainAvailability, ToolchainRequirements, ToolchainResolver,
};
use perfbisect_system::{Context, Error, Result};

use crate::options::GlobalOptions;
use crate::output;

const SUITE_FILE_NAME: &str = "perfbisect.yaml";

#[derive(clap::Args)]
pub(crate) struct InitArgs {
    /// The project's directory
    #[arg(default_value = ".")]
    directory: PathBuf,
    /// The build system to use, if the project has several
    #[arg(long, value_parser = project::BUILD_SYSTEMS, value_name = "SYSTEM")]
    using: Option<String>,
}

/// The `workloads` section of the new suite.
struct WorkloadsSection {
    yaml: String,
    uses_cuda: bool,
    /// False if the user must fill in `run:`.
    is_runnable: bool,
}

pub(crate) fn run(args: InitArgs, globals: &GlobalOptions) -> Result<CommandExit> {
    let engine = globals.create_engine()?;
    let directory = fs_err::canonicalize(&args.directory).bad_input()?;
    let path = args.directory.join(SUITE_FILE_NAME);
    if [SUITE_FILE_NAME, "perfbisect.yml"]
        .iter()
        .any(|name| directory.join(name).symlink_metadata().is_ok())
    {
        return Err(Error::input(format!("{} already exists", path.display()))
            .hint("edit it, or move it away first"));
    }
    let name = directory
        .iter()
        .rfind(|name| *name != "src" && *name != "/")
        .map_or("project".into(), |name| name.to_string_lossy().into_owned());
    let mut builds = project::detect_builds(&directory);
    builds.sort_by_key(|build| {
        args.using
            .as_ref()
            .is_some_and(|system| system != build.system)
    });
    let workloads = create_workloads(&directory, &name, &builds, args.using.as_deref())?;
    let resolver = ToolchainResolver::new(&engine, &directory)?;
    let requirements = CompilerRequirements::detect(&directory, builds.first());
    let mut matrix = format_toolchains(&resolver, requirements, &workloads)?;
    if workloads.uses_cuda && engine.get_machine().gpus.is_empty() {
        matrix += "  # This machine has no GPU. Set the architecture of the GPU that will run the \
                   code.\n  arch: sm_90\n";
    }
    let fast_flags = if workloads.uses_cuda {
        "--use_fast_math"
    } else {
        "-O3 -march=native"
    };
    matrix += &format!("  # flags: {{plain: \"\", fast: {fast_flags}}}\n");
    let suite = format!(
        "name: {}\nworkloads:\n{}matrix:\n{matrix}",
        format_yaml_scalar(&name),
        workloads.yaml
    );

    fs_err::File::create_new(directory.join(SUITE_FILE_NAME))?.write_all(suite.as_bytes())?;
    if globals.json {
        output::print_json(
            &serde_json::json!({"suite": directory.join(SUITE_FILE_NAME), "ready": workloads.is_runnable}),
        )?;
    } else {
        output::print_text(format_next_step(&args.directory, &workloads));
    }
    Ok(CommandExit::Success)
}

/// Uses the first of `builds`, which must belong to `build_system` if that is given. Without a
/// build, each source file with `main` is a workload.
fn create_workloads(
    directory: &Path,
    name: &str,
    builds: &[DetectedBuild],
    build_system: Option<&str>,
) -> Result<WorkloadsSection> {
    if let Some((build, alternatives)) = builds.split_first()
        && build_system.is_none_or(|system| system == build.system)
    {
        return Ok(WorkloadsSection {
            yaml: format_build_workload(name, build, alternatives),
            uses_cuda: build.cuda,
            is_runnable: build.programs.len() == 1,
        });
    }
    if build_system.is_some() {
        return Err(Error::input(
            "the project has no build file for the build system given with --using",
        ));
    }
    let programs = project::detect_programs(directory);
    if programs.is_empty() {
        let message = format!(
            "{} contains no build file and no source file with `main`",
            directory.display()
        );
        return Err(Error::input(message)
            .hint("run `perfbisect init` in the top directory of a C, C++ or CUDA project"));
    }
    Ok(WorkloadsSection {
        yaml: programs.iter().map(format_sources_workload).join(""),
        uses_cuda: programs.iter().any(DetectedProgram::is_cuda),
        is_runnable: true,
    })
}

fn format_next_step(directory: &Path, workloads: &WorkloadsSection) -> String {
    let instruction = if workloads.is_runnable {
        "Check its `run:`"
    } else {
        "Fill in `run:`"
    };
    let mut command = "perfbisect run".to_owned();
    if directory != Path::new(".") {
        command += &format!(" {}", directory.display());
    }
    let path = directory.join(SUITE_FILE_NAME);
    format!(
        "Wrote {}. {instruction}, then run `{command}`.",
        path.display()
    )
}

/// Quotes `text` if it is not a valid plain YAML scalar, including inside a flow sequence.
fn format_yaml_scalar(text: &str) -> String {
    let is_plain = text
        .chars()
        .all(|c| c.is_alphanumeric() || " _-+=./@&".contains(c))
        && text.starts_with(|c: char| c.is_alphabetic() || c == '.')
        && !["null", "true", "false"].contains(&text.to_lowercase().as_str());
    if is_plain {
        text.into()
    } else {
        serde_json::Value::from(text).to_string()
    }
}

fn format_build_workload(
    name: &str,
    build: &DetectedBuild,
    alternatives: &[DetectedBuild],
) -> String {
    let alternative_lines = alternatives
        .iter()
        .take(8)
        .map(|other| format!("    # or: {}\n", format_yaml_scalar(&other.command)))
        .join("");
    let run = match build.programs.as_slice() {
        [program] => format!("run: {}", format_yaml_scalar(program)),
        _ => "run:".into(),
    };
    let detected_programs = build
        .programs
        .iter()
        .take(6)
        .map(|program| format_yaml_scalar(program))
        .join(", ");
    let detected_programs = if build.programs.len() > 1 {
        format!(" The build appears to produce {detected_programs}.")
    } else {
        String::new()
    };
    format!(
        "  - name: {}\n    build: {}\n{alternative_lines}    # The command to time, \
         relative to this directory.{detected_programs}\n    {run}\n",
        format_yaml_scalar(name),
        format_yaml_scalar(&build.command)
    )
}

fn format_sources_workload(program: &DetectedProgram) -> String {
    let sources = program
        .sources
        .iter()
        .map(|source| format_yaml_scalar(source))
        .join(", ");
    format!(
        "  - name: {}\n    sources: [{sources}]\n",
        format_yaml_scalar(&program.name)
    )
}

/// Formats the `toolchains` key with two or three compilers: the newest installed one of each
/// family, then the next newest, then releases that are installed on first use.
fn format_toolchains(
    resolver: &ToolchainResolver,
    requirements: CompilerRequirements,
    workloads: &WorkloadsSection,
) -> Result<String> {
    let cuda = workloads.uses_cuda;
    let meets_requirements = |name: &str| {
        resolver
            .resolve_toolchain(name, &ToolchainRequirements::default())
            .is_ok_and(|toolchain| requirements.is_met_by(&toolchain))
    };
    let mut installed = list_system_compilers(resolver)?;
    installed.retain(|name| {
        parse_family(name).is_some_and(|family| family.get_info().needs_host_compiler == cuda)
            && (cuda || meets_requirements(name))
    });
    let newest = installed.iter().unique_by(|name| parse_family(name));
    let mut selected = newest
        .chain(&installed)
        .unique()
        .take(3)
        .cloned()
        .collect_vec();
    selected.sort_by_key(|name| (parse_family(name), parse_version_key(name)));

    let mut comment = "The first is the baseline.".to_owned();
    let unused_names = installed
        .iter()
        .filter(|name| !selected.contains(name))
        .join(", ");
    if !unused_names.is_empty() {
        comment += &format!(" Also installed: {unused_names}.");
    }
    if selected.len() < 2 {
        let baseline = if cuda { "nvcc@12.4" } else { "clang@19" };
        let packages = Vec::new();
        selected.insert(0, baseline.to_owned());
        selected.push(resolver.choose_default(&ToolchainRequirements { cuda, packages }));
        selected.truncate(2);
    }
    let names = selected
        .iter()
        .map(|name| format_yaml_scalar(name))
        .join(", ");
    Ok(format!("  # {comment}\n  toolchains: [{names}]\n"))
}

/// The distinct compilers on this machine, newest first. `gcc` and `gcc-12` are often the same
/// compiler. The versioned name is kept, as it is more informative.
fn list_system_compilers(resolver: &ToolchainResolver) -> Result<Vec<String>> {
    let parse_version = |banner: &str| {
        banner
            .split(' ')
            .rfind(|token| token.contains('.'))
            .map(String::from)
    };
    Ok(resolver
        .list_toolchains(false)?
        .into_iter()
        .filter(|listed| listed.presence == ToolchainAvailability::System)
        .sorted_by_key(|listed| std::cmp::Reverse(parse_version_key(&listed.name)))
        .unique_by(|listed| {
            (
                parse_family(&listed.name),
                parse_version(&listed.description),
            )
        })
        .map(|listed| listed.name)
        .collect())
}

/// The family of a program such as `gcc-12`.
fn parse_family(program: &str) -> Option<Family> {
    Family::from_alias(program.split('-').next()?)
}
