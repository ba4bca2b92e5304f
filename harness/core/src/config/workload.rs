//! The YAML syntax of a workload.

use std::path::{Component, Path, PathBuf};

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

use super::matrix_section::MatrixSection;
use super::yaml::{KeyError, KeyPath, Seconds, TextOr};
use crate::compiler::FileType;
use crate::model::{
    BuildSteps, CustomMetric, Env, Metric, MetricDirection, Origin, Thresholds, Verify, Workload,
};
use crate::text::join_shell_args;

const DEFAULT_TIMEOUT_SECONDS: f64 = 300.0;
const MAX_NAME_BYTES: usize = 200;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a workload, such as `{name: walk, sources: [walk.c]}`"
)]
pub(super) struct WorkloadSection {
    /// The workload's name; by default that of the first source file or of the directory.
    pub name: Option<String>,
    /// Files that perfbisect compiles and links into `./NAME`.
    pub sources: Vec<PathBuf>,
    /// The project's directory. It is built in a private copy.
    pub dir: Option<PathBuf>,
    /// The project's repository, instead of `dir`.
    pub git: Option<String>,
    /// The commit, tag or branch to build.
    pub rev: Option<String>,
    /// The project's own build, as a shell command.
    pub build: Option<String>,
    /// The shell command to time.
    pub run: Option<String>,
    /// The command that trains a profile-guided pipeline; by default `run`.
    pub train: Option<String>,
    /// How the output is checked; `false` disables the check.
    pub verify: Option<TextOr<VerifySection>>,
    /// Numbers that the program prints.
    pub metrics: Vec<MetricSection>,
    /// The time limit for one run.
    pub timeout: Option<Seconds>,
    /// The exit codes that count as success.
    pub exit_codes: Option<Vec<u8>>,
    /// Environment variables for the build and the run.
    pub env: Env,
    /// conda-forge packages that the build needs.
    pub packages: Vec<String>,
    /// The smallest change to report.
    pub threshold: Option<TextOr<ThresholdSection>>,
    /// Axes that replace the suite's, for this workload.
    pub matrix: Option<MatrixSection>,
    /// Set for a target that is one source file, whose directory is not a project.
    #[serde(skip)]
    pub is_loose: bool,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct VerifySection {
    /// A regular expression whose captures must match the baseline's.
    pattern: Option<String>,
    /// The relative tolerance for numbers.
    tolerance: Option<f64>,
    /// A shell command that reads the output on standard input and must exit 0.
    command: Option<String>,
    /// Which of the files that a run writes are checked, as `.gitignore` patterns. By default all
    /// are.
    files: Option<Vec<String>>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    expecting = "a metric, such as `{name: rate, pattern: 'rate=(\\S+)', better: higher}`"
)]
pub(super) struct MetricSection {
    name: String,
    /// A regular expression that captures the number.
    pattern: String,
    #[serde(default)]
    better: MetricDirection,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ThresholdSection {
    program: Option<String>,
    kernel: Option<String>,
}

impl WorkloadSection {
    pub(super) fn from_source_file(file: PathBuf) -> WorkloadSection {
        WorkloadSection {
            sources: vec![file],
            is_loose: true,
            ..WorkloadSection::default()
        }
    }

    pub(crate) fn into_workload(
        self,
        directory: &Path,
        inherited: Thresholds,
        key_path: &KeyPath,
    ) -> Result<Workload, KeyError> {
        let origin = if self.is_loose {
            Origin::Loose(directory.into())
        } else {
            parse_origin(self.dir, self.git, self.rev, directory, key_path)?
        };
        let name = self
            .name
            .unwrap_or_else(|| get_default_name(&self.sources, &origin));
        validate_name(&name, &key_path.join("name"))?;
        if let Some(file) = self.sources.iter().duplicates().next() {
            return Err(key_path
                .join("sources")
                .make_error(format!("`{}` is listed twice", file.display())));
        }
        let build = match (self.build, self.sources.is_empty()) {
            (None, false) => BuildSteps::Sources(self.sources),
            (Some(command), true) => BuildSteps::Command(command),
            (Some(_), false) => {
                let message = "give `sources` or `build`, not both";
                return Err(key_path.join("build").make_error(message));
            }
            (None, true) => {
                let message = format!("`{name}` needs `sources` or a `build` command");
                return Err(key_path.make_error(message));
            }
        };
        let run = match (self.run.filter(|run| !run.trim().is_empty()), &build) {
            (Some(run), _) => run,
            (None, BuildSteps::Sources(_)) => join_shell_args(&[format!("./{name}")]),
            (None, BuildSteps::Command(_)) => {
                let message = format!("fill in `run`: the command that starts `{name}` once built");
                return Err(key_path.join("run").make_error(message));
            }
        };
        Ok(Workload {
            name,
            origin,
            build,
            run,
            verify: parse_verify(self.verify, &key_path.join("verify"))?,
            metrics: parse_metrics(self.metrics, &key_path.join("metrics"))?,
            timeout: self
                .timeout
                .map_or(DEFAULT_TIMEOUT_SECONDS, |timeout| timeout.0),
            exit_codes: self
                .exit_codes
                .filter(|codes| !codes.is_empty())
                .unwrap_or(vec![0])
                .into_iter()
                .map(i32::from)
                .collect(),
            env: validate_env(self.env, &key_path.join("env"))?,
            packages: self.packages,
            thresholds: parse_thresholds(self.threshold, inherited, &key_path.join("threshold"))?,
            train: self.train,
        })
    }
}

/// Returns the stem of the first of `sources`, or else of the project's directory or URL.
fn get_default_name(sources: &[PathBuf], origin: &Origin) -> String {
    let path = match (sources.first(), origin) {
        (Some(path), _) | (None, Origin::Directory(path) | Origin::Loose(path)) => path.as_path(),
        (None, Origin::Git { url, .. }) => Path::new(url),
    };
    path.file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

fn validate_name(name: &str, key_path: &KeyPath) -> Result<(), KeyError> {
    if ["", ".", ".."].contains(&name.trim())
        || name.len() > MAX_NAME_BYTES
        || name.contains(|c: char| c == '/' || c.is_control())
    {
        return Err(key_path.make_error(format!(
            "a workload's `name` must be a valid file name: at most {MAX_NAME_BYTES} bytes, \
             without `/` or control characters"
        )));
    }
    Ok(())
}

/// Returns the project's source location: `dir`, `git` at the optional `rev`, or else the suite's
/// `directory`.
fn parse_origin(
    dir: Option<PathBuf>,
    git: Option<String>,
    rev: Option<String>,
    directory: &Path,
    key_path: &KeyPath,
) -> Result<Origin, KeyError> {
    match (dir, git) {
        (Some(_), Some(_)) => Err(key_path
            .join("git")
            .make_error("give `dir` or `git`, not both")),
        (None, Some(url))
            if url
                .split('/')
                .next()
                .is_some_and(|first_segment| first_segment.contains(':')) =>
        {
            Ok(Origin::Git { url, rev })
        }
        (None, Some(path)) => Ok(Origin::Git {
            url: join_normalized(directory, path).to_string_lossy().into(),
            rev,
        }),
        (_, None) if rev.is_some() => Err(key_path
            .join("rev")
            .make_error("`rev` requires `git`, which may be a local directory")),
        (dir, None) => Ok(Origin::Directory(join_normalized(
            directory,
            dir.unwrap_or_default(),
        ))),
    }
}

/// Joins `path` to `directory`, removing `.` components and resolving leading `..` components
/// lexically.
pub(super) fn join_normalized(directory: &Path, path: impl AsRef<Path>) -> PathBuf {
    let mut joined = directory.to_owned();
    let mut components = path
        .as_ref()
        .components()
        .filter(|component| *component != Component::CurDir)
        .peekable();
    while components
        .next_if(|component| *component == Component::ParentDir && joined.file_name().is_some())
        .is_some()
    {
        joined.pop();
    }
    joined.extend(components);
    joined
}

pub(super) fn validate_env(env: Env, key_path: &KeyPath) -> Result<Env, KeyError> {
    match env
        .iter()
        .find(|(name, value)| name.is_empty() || name.contains(['=', '\0']) || value.contains('\0'))
    {
        Some((name, _)) => Err(key_path
            .join(name)
            .make_error(format!("`{name}` cannot be set; write `NAME: value`"))),
        None => Ok(env),
    }
}

fn parse_verify(
    section: Option<TextOr<VerifySection>>,
    key_path: &KeyPath,
) -> Result<Verify, KeyError> {
    let section = match section {
        Some(TextOr::Full(section)) => section,
        Some(text) if text.as_bool() == Some(false) => return Ok(Verify::Off),
        Some(text) if text.as_bool().is_none() => {
            return Err(key_path.make_error(
                "`verify` takes `{pattern: ...}`, `{tolerance: ...}`, `{files: [...]}`, \
                 `{command: ...}` or `false`",
            ));
        }
        _ => return Ok(Verify::default()),
    };
    if section
        .tolerance
        .is_some_and(|tolerance| !(0.0..f64::INFINITY).contains(&tolerance))
    {
        return Err(key_path
            .join("tolerance")
            .make_error("`tolerance` is a relative error of 0 or more, such as 1.0e-6"));
    }
    if let Some(files) = section.files {
        if section.pattern.is_some() || section.command.is_some() {
            return Err(key_path.join("files").make_error(
                "`files` applies to the default check only: remove `pattern` and `command`",
            ));
        }
        return Ok(Verify::Files {
            files,
            tolerance: section.tolerance.unwrap_or(Verify::DEFAULT_TOLERANCE),
        });
    }
    match (section.pattern, section.tolerance, section.command) {
        (None, None, None) => Ok(Verify::default()),
        (None, None, Some(command)) => Ok(Verify::Command(command)),
        (None, Some(tolerance), None) => Ok(Verify::Steady { tolerance }),
        (Some(pattern), tolerance, None) => {
            count_capture_groups(&pattern, key_path)?;
            Ok(Verify::Pattern {
                pattern,
                tolerance: tolerance.unwrap_or(0.0),
            })
        }
        (.., Some(_)) => Err(key_path
            .join("command")
            .make_error("`command` replaces the other checks: remove `pattern` and `tolerance`")),
    }
}

/// Compiles `pattern` and returns its number of capture groups.
fn count_capture_groups(pattern: &str, key_path: &KeyPath) -> Result<usize, KeyError> {
    let regex = regex::Regex::new(pattern).map_err(|error| {
        let cause = error.to_string();
        let cause = cause
            .lines()
            .last()
            .unwrap_or_default()
            .trim_start_matches("error: ");
        key_path
            .join("pattern")
            .make_error(format!("`{pattern}` is not a regular expression: {cause}"))
    })?;
    Ok(regex.captures_len() - 1)
}

fn parse_metrics(
    sections: Vec<MetricSection>,
    key_path: &KeyPath,
) -> Result<Vec<CustomMetric>, KeyError> {
    let mut metrics: Vec<CustomMetric> = Vec::new();
    for (index, section) in sections.into_iter().enumerate() {
        let MetricSection {
            name,
            pattern,
            better,
        } = section;
        let key_path = key_path.join(index);
        if name.is_empty()
            || name == Metric::TIME.name()
            || metrics.iter().any(|metric| metric.name == name)
        {
            return Err(key_path.join("name").make_error(format!(
                "the metric name `{name}` is empty, reserved or already used; choose another"
            )));
        }
        if count_capture_groups(&pattern, &key_path)? == 0 {
            return Err(key_path
                .join("pattern")
                .make_error(r"put the number in parentheses, as in 'speed: (\S+)'"));
        }
        metrics.push(CustomMetric {
            name,
            pattern,
            better,
        });
    }
    Ok(metrics)
}

pub(super) fn parse_thresholds(
    section: Option<TextOr<ThresholdSection>>,
    inherited: Thresholds,
    key_path: &KeyPath,
) -> Result<Thresholds, KeyError> {
    let (program, kernel) = match section {
        None => return Ok(inherited),
        Some(TextOr::Text(shared)) => (Some(shared.clone()), Some(shared)),
        Some(TextOr::Full(section)) => (section.program, section.kernel),
    };
    let parse_fraction = |text: Option<String>, key, inherited| {
        let Some(text) = text else {
            return Ok(inherited);
        };
        let percent = text
            .strip_suffix('%')
            .and_then(|number| number.trim().parse::<f64>().ok());
        let make_error = || {
            key_path.join(key).make_error(format!(
                "write the threshold `{text}` as a percentage above 0, such as `2%`"
            ))
        };
        percent
            .filter(|percent| *percent > 0.0 && *percent <= 1e4)
            .map(|percent| percent / 100.0)
            .ok_or_else(make_error)
    };
    Ok(Thresholds {
        program: parse_fraction(program, "program", inherited.program)?,
        kernel: parse_fraction(kernel, "kernel", inherited.kernel)?,
    })
}

/// True if one of the workload's `sources` is a CUDA file. A `build` command that uses CUDA is not
/// detected here.
pub fn is_cuda(workload: &Workload) -> bool {
    let is_cuda_source = |file: &PathBuf| {
        FileType::from_path_ignoring_case(file).is_some_and(FileType::is_cuda_source)
    };
    matches!(&workload.build, BuildSteps::Sources(files) if files.iter().any(is_cuda_source))
}

/// Returns the flags that `sources` are compiled with, as they have no project flags. A cell's
/// flags override them.
pub fn get_default_flags(workload: &Workload) -> &'static [&'static str] {
    match workload.build {
        BuildSteps::Command(_) => &[],
        BuildSteps::Sources(_) if is_cuda(workload) => &["-O3"],
        BuildSteps::Sources(_) => &["-O2"],
    }
}
