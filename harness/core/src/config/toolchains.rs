//! `toolchains.yaml`.

use std::path::Path;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::workload::{join_normalized, validate_env};
use super::yaml::{ConfigError, KeyError, KeyPath, Words, YamlDocument};
use crate::model::Env;

#[derive(Debug, Clone, Default)]
pub struct ToolchainsFile {
    pub entries: IndexMap<String, ToolchainEntry>,
    document: YamlDocument,
}

/// A toolchain's definition. Each program is a name to look up or an absolute path.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct ToolchainEntry {
    pub cc: Option<String>,
    pub cxx: Option<String>,
    pub nvcc: Option<String>,
    /// The CUDA toolkit for clang: a release such as `12.4`, or a directory.
    pub cuda: Option<String>,
    pub packages: Vec<String>,
    pub image: Option<String>,
    pub env: Env,
    pub flags: Vec<String>,
}

/// Named toolchains for perfbisect.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "toolchains.yaml")]
struct ToolchainsDocument {
    #[serde(default)]
    toolchains: IndexMap<String, EntrySection>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a toolchain, such as `{cc: gcc-12, cxx: g++-12}`"
)]
struct EntrySection {
    /// The C compiler: a program, a path or a release such as `gcc@14`.
    cc: Option<String>,
    /// The C++ compiler; by default the one that matches `cc`.
    cxx: Option<String>,
    /// The CUDA compiler. `cxx` is then its host compiler.
    nvcc: Option<String>,
    /// The CUDA toolkit for clang: a release such as `12.4`, or a directory.
    cuda: Option<String>,
    /// conda-forge packages that provide the compilers.
    packages: Vec<String>,
    /// A container image that provides the compilers.
    image: Option<String>,
    /// Environment variables for builds.
    env: Env,
    /// Default flags. A cell's flags are appended to them.
    flags: Words,
}

impl ToolchainsFile {
    /// Parses `text`. `path` must be absolute; paths in the file are relative to its directory.
    pub fn parse(text: &str, path: &Path) -> Result<ToolchainsFile, ConfigError> {
        let document = YamlDocument::new(text, path);
        let directory = path.parent().unwrap_or(path);
        let mut entries = IndexMap::new();
        for (name, section) in document.deserialize::<ToolchainsDocument>()?.toolchains {
            let entry = section
                .into_entry(&name, directory)
                .map_err(|error| document.locate_error(error))?;
            entries.insert(name, entry);
        }
        Ok(ToolchainsFile { entries, document })
    }

    /// Returns an error located at `key` of the entry `name`.
    pub fn make_entry_error(&self, name: &str, key: &str, message: impl ToString) -> ConfigError {
        self.document
            .locate_error(get_entry_key_path(name).join(key).make_error(message))
    }

    pub fn generate_schema() -> serde_json::Value {
        super::generate_schema::<ToolchainsDocument>()
    }
}

fn get_entry_key_path(name: &str) -> KeyPath {
    KeyPath::root().join("toolchains").join(name)
}

impl EntrySection {
    fn into_entry(self, name: &str, directory: &Path) -> Result<ToolchainEntry, KeyError> {
        let EntrySection {
            cc,
            cxx,
            nvcc,
            cuda,
            packages,
            image,
            env,
            flags,
        } = self;
        let key_path = get_entry_key_path(name);
        if name.is_empty() || name.contains(['/', ',']) {
            return Err(
                key_path.make_error("a toolchain's name must not be empty or contain `/` or `,`")
            );
        }
        if [&cc, &cxx, &nvcc, &image].iter().all(|key| key.is_none()) && packages.is_empty() {
            return Err(key_path.make_error(format!(
                "`{name}` needs `cc`, `cxx`, `nvcc`, `packages` or an `image`"
            )));
        }
        if image.is_some() && !packages.is_empty() {
            return Err(key_path
                .join("packages")
                .make_error("give `packages` or an `image`, not both"));
        }
        if nvcc.is_some() && cuda.is_some() {
            return Err(key_path
                .join("cuda")
                .make_error("`cuda` is the toolkit for clang; `nvcc` brings its own"));
        }
        let is_local = image.is_none() && packages.is_empty();
        let resolve_relative_path = |program: Option<String>| match program {
            Some(path) if path.contains('/') && is_local => {
                Some(join_normalized(directory, path).to_string_lossy().into())
            }
            name => name,
        };
        let [cc, cxx, nvcc, cuda] = [cc, cxx, nvcc, cuda].map(resolve_relative_path);
        Ok(ToolchainEntry {
            cc,
            cxx,
            nvcc,
            cuda,
            packages,
            image,
            env: validate_env(env, &key_path.join("env"))?,
            flags: flags.0,
        })
    }
}
