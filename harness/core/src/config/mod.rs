//! Parses the configuration files: suites and `toolchains.yaml`.

mod cells;
mod counterparts;
mod flags;
mod matrix;
mod matrix_section;
mod pairs;
mod sections;
mod suite;
mod toolchains;
mod workload;
mod yaml;

#[cfg(test)]
mod tests;

pub use cells::Cell;
pub use counterparts::{describe_work_change, match_cells};
pub use matrix::{Matrix, Overrides};
pub use pairs::{parse_version_key, select_cell_pairs};
pub use sections::{CompilerSource, SlurmConfig, SlurmJob};
pub use suite::Suite;
pub use toolchains::{ToolchainEntry, ToolchainsFile};
pub use workload::{get_default_flags, is_cuda};
pub(crate) use yaml::{ConfigError, KeyError};
pub use yaml::{KeyPath, MAX_BYTES, Seconds, YamlDocument, format_unknown_name};

/// Generates the JSON Schema of a YAML file that deserializes into `T`.
pub fn generate_schema<T: schemars::JsonSchema>() -> serde_json::Value {
    // The deserializer accepts a bare number as a string and a single value as a one-element list,
    // so the schema must too.
    let allow_scalars = schemars::transform::RecursiveTransform(|schema: &mut schemars::Schema| {
        let Some(types) = schema.get("type").filter(|_| schema.get("enum").is_none()) else {
            return;
        };
        let mut types = types
            .as_array()
            .cloned()
            .unwrap_or_else(|| vec![types.clone()]);
        if types.iter().any(|name| name == "string" || name == "array") {
            types.extend(["string", "number", "boolean"].map(Into::into));
            schema.insert(
                "type".into(),
                itertools::Itertools::unique(types.into_iter()).collect(),
            );
        }
    });
    schemars::generate::SchemaSettings::draft07()
        .with_transform(allow_scalars)
        .into_generator()
        .into_root_schema_for::<T>()
        .into()
}
