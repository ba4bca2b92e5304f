//! The YAML syntax of a matrix.

use std::path::Path;

use indexmap::IndexMap;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

use super::flags::{FlagsSection, describe_flags, parse_flags};
use super::matrix::{Matrix, PLAIN_PIPELINE_NAME, normalize_entry_name, parse_arch};
use super::workload::{join_normalized, validate_env};
use super::yaml::{Entries, KeyError, KeyPath, TextOr, Words, format_unknown_name, normalize_key};
use crate::model::{Env, Flags, PipelineStage};

const STAGE_NAMES: [(&str, PipelineStage); 5] = [
    ("lto", PipelineStage::Lto),
    ("thin-lto", PipelineStage::ThinLto),
    ("pgo", PipelineStage::Pgo),
    ("bolt", PipelineStage::Bolt),
    ("propeller", PipelineStage::Propeller),
];

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(
    default,
    expecting = "a map of axes, such as `toolchains: [gcc-12, clang-15]`"
)]
pub(super) struct MatrixSection {
    /// Programs, paths, releases such as `nvcc@12.4`, or keys of toolchains.yaml.
    pub toolchains: Option<Vec<String>>,
    /// Sets of flags, as a list or a map of names. They override the project's own flags.
    flags: Option<Entries<TextOr<FlagsSection>>>,
    /// `plain`, or stages joined by `+`: lto, thin-lto, pgo, bolt, propeller.
    pipelines: Option<Vec<String>>,
    /// Arguments appended to `run`, as a list or by name.
    args: Option<Entries<Words>>,
    /// Variables set for the run, as a list or by name.
    env: Option<Entries<TextOr<Env>>>,
    /// Cells to exclude, such as `{toolchain: gcc-11, flags: fast}`.
    exclude: Option<Vec<IndexMap<String, Vec<String>>>>,
    /// The GPU architecture, such as `sm_90`; by default that of this machine's GPU.
    arch: Option<String>,
    /// Any other key is a sweep: a list of values, used as `{key}` in flags, args or env.
    #[serde(flatten)]
    #[schemars(with = "IndexMap<String, Vec<String>>")]
    sweeps: IndexMap<String, serde_json::Value>,
}

impl MatrixSection {
    pub(crate) const AXES: [&str; 7] = [
        "toolchains",
        "flags",
        "pipelines",
        "args",
        "env",
        "exclude",
        "arch",
    ];

    /// Returns `inherited` with the axes that this section defines replaced.
    pub(crate) fn merge_into(
        self,
        inherited: &Matrix,
        directory: &Path,
        key_path: &KeyPath,
    ) -> Result<Matrix, KeyError> {
        let mut matrix = inherited.clone();
        if let Some(names) = self.toolchains {
            matrix.toolchains = parse_axis(
                Entries::Listed(names),
                &key_path.join("toolchains"),
                |name, key_path| parse_toolchain_entry(&name, directory, key_path),
            )?;
        }
        if let Some(mut entries) = self.flags {
            if let Entries::Named(named) = &entries
                && let Some(section) = FlagsSection::from_named_entries(named)
            {
                entries = Entries::Listed(vec![TextOr::Full(section)]);
            }
            matrix.flags = parse_axis(entries, &key_path.join("flags"), parse_flags_entry)?;
        }
        if let Some(texts) = self.pipelines {
            let key_path = key_path.join("pipelines");
            matrix.pipelines = parse_axis(Entries::Listed(texts), &key_path, parse_pipeline_entry)?;
        }
        if let Some(entries) = self.args {
            matrix.args = parse_axis(entries, &key_path.join("args"), |Words(args), _| {
                Ok(AxisEntry {
                    default_name: args.join(" "),
                    value: args,
                })
            })?;
        }
        if let Some(entries) = self.env {
            matrix.env = parse_axis(entries, &key_path.join("env"), parse_env_entry)?;
        }
        for (name, values) in self.sweeps {
            let values = parse_sweep_values(&name, values, &key_path.join(&name))?;
            matrix.sweeps.insert(name, values);
        }
        if let Some(rules) = self.exclude {
            matrix.exclude = rules.into_iter().map(normalize_rule_keys).collect();
        }
        if let Some(arch) = self.arch {
            let arch =
                parse_arch(&arch).map_err(|error| key_path.join("arch").make_error(error))?;
            matrix.arch = Some(arch);
        }
        Ok(matrix)
    }
}

struct AxisEntry<T> {
    /// The entry's name if the file gives it none.
    default_name: String,
    value: T,
}

fn parse_axis<Raw, T>(
    entries: Entries<Raw>,
    key_path: &KeyPath,
    parse_entry: impl Fn(Raw, &KeyPath) -> Result<AxisEntry<T>, KeyError>,
) -> Result<IndexMap<String, T>, KeyError> {
    let mut axis = IndexMap::new();
    let mut add_entry = |key_path: KeyPath, name: Option<String>, raw: Raw| {
        let entry = parse_entry(raw, &key_path)?;
        let name = normalize_entry_name(&name.unwrap_or(entry.default_name));
        if axis.insert(name.clone(), entry.value).is_some() {
            return Err(key_path.make_error(format!("`{name}` is listed twice; keep one")));
        }
        Ok(())
    };
    match entries {
        Entries::Named(entries) => {
            for (name, raw) in entries {
                add_entry(key_path.join(&name), Some(name), raw)?;
            }
        }
        Entries::Listed(entries) => {
            for (index, raw) in entries.into_iter().enumerate() {
                add_entry(key_path.join(index), None, raw)?;
            }
        }
    }
    Ok(axis)
}

/// Parses a toolchain `name`. A path is resolved relative to the suite's `directory`.
fn parse_toolchain_entry(
    name: &str,
    directory: &Path,
    key_path: &KeyPath,
) -> Result<AxisEntry<String>, KeyError> {
    let name = name.trim();
    if name.is_empty() {
        return Err(key_path.make_error("a toolchain's name is empty"));
    }
    let value = if name.contains('/') {
        join_normalized(directory, name).to_string_lossy().into()
    } else {
        name.into()
    };
    Ok(AxisEntry {
        default_name: name.into(),
        value,
    })
}

fn parse_flags_entry(
    entry: TextOr<FlagsSection>,
    key_path: &KeyPath,
) -> Result<AxisEntry<Flags>, KeyError> {
    match entry {
        TextOr::Text(text) => Ok(AxisEntry {
            value: parse_flags(&text).map_err(|error| key_path.make_error(error))?,
            default_name: text,
        }),
        TextOr::Full(section) => {
            let flags = section.into_flags();
            Ok(AxisEntry {
                default_name: describe_flags(&flags),
                value: flags,
            })
        }
    }
}

/// Parses `plain`, or stage names joined by `+`.
fn parse_pipeline_entry(
    text: String,
    key_path: &KeyPath,
) -> Result<AxisEntry<Vec<PipelineStage>>, KeyError> {
    let is_lto =
        |stage: &PipelineStage| matches!(stage, PipelineStage::Lto | PipelineStage::ThinLto);
    let mut stages = Vec::new();
    for token in text.split('+').map(str::trim) {
        let key = normalize_key(token);
        if key == PLAIN_PIPELINE_NAME {
            continue;
        }
        let Some((_, stage)) = STAGE_NAMES
            .into_iter()
            .find(|(name, _)| normalize_key(name) == key)
        else {
            let names = STAGE_NAMES
                .map(|(name, _)| name)
                .into_iter()
                .chain([PLAIN_PIPELINE_NAME]);
            return Err(key_path.make_error(format_unknown_name("pipeline", token, names)));
        };
        if stages.contains(&stage) || (is_lto(&stage) && stages.iter().any(is_lto)) {
            return Err(key_path.make_error(format!("`{text}` has the same stage twice")));
        }
        stages.push(stage);
    }
    Ok(AxisEntry {
        default_name: text.to_lowercase().replace(' ', ""),
        value: stages,
    })
}

fn parse_env_entry(entry: TextOr<Env>, key_path: &KeyPath) -> Result<AxisEntry<Env>, KeyError> {
    let env = match entry {
        TextOr::Full(env) => env,
        TextOr::Text(text) => parse_assignments(&text, key_path)?,
    };
    Ok(AxisEntry {
        default_name: env
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .join(" "),
        value: validate_env(env, key_path)?,
    })
}

/// Parses `NAME=value` assignments that are separated by shell rules.
fn parse_assignments(text: &str, key_path: &KeyPath) -> Result<Env, KeyError> {
    let mut env = Env::new();
    for assignment in Words::split(text).map_err(|error| key_path.make_error(error))? {
        let Some((name, value)) = assignment.split_once('=') else {
            return Err(key_path.make_error(
                "each entry of `env` is a set of variables, as in `env: [{THREADS: 1}, \
                 {THREADS: 4}]`",
            ));
        };
        env.insert(name.into(), value.into());
    }
    Ok(env)
}

fn parse_sweep_values(
    name: &str,
    values: serde_json::Value,
    key_path: &KeyPath,
) -> Result<Vec<String>, KeyError> {
    let values: Vec<String> = match values {
        serde_json::Value::String(value) => vec![value],
        values => serde_json::from_value(values).unwrap_or_default(),
    };
    // A key that cannot be a sweep is most likely a mistyped axis.
    let is_reserved = ["workload", "toolchain", "pipeline"].contains(&name);
    if is_reserved || values.is_empty() {
        return Err(key_path.make_error(format_unknown_name("key", name, MatrixSection::AXES)));
    }
    if let Some(value) = values.iter().duplicates().next() {
        return Err(key_path.make_error(format!("`{value}` is listed twice; keep one")));
    }
    Ok(values)
}

/// Converts the keys of an `exclude` rule to the singular names that `Cell::axes` uses.
fn normalize_rule_keys(rule: IndexMap<String, Vec<String>>) -> IndexMap<String, Vec<String>> {
    let mut normalized = IndexMap::new();
    for (key, names) in rule {
        let mut key = normalize_key(&key);
        if ["workloads", "toolchains", "pipelines"].contains(&key.as_str()) {
            key.pop();
        }
        normalized.insert(key, names);
    }
    normalized
}
