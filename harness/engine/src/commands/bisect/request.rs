//! The parameters of a bisection, from the command line or the service.

use std::path::PathBuf;

use perfbisect_core::model::{SearchKind, Symptom};
use perfbisect_core::text;
use serde::{Deserialize, Serialize};

use crate::search::SearchOptions;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct BisectRequest {
    #[serde(flatten)]
    pub kind: BisectKind,
    pub target: PathBuf,
    pub workload: Option<String>,
    /// A toolchain, flags or a revision, depending on `kind`.
    pub good: String,
    /// Defaults to `HEAD` for `commits`, and to the working tree for `edits`.
    pub bad: Option<String>,
    /// The label of the cell to start from; by default the suite's first.
    pub cell: Option<String>,
    pub toolchain: Option<String>,
    pub flags: Option<String>,
    pub arch: Option<String>,
    /// The revision that `versions` and `flags` build instead of the working tree.
    pub revision: Option<String>,
    /// By default speed, or a timeout if the bad endpoint times out. Any failure symptom selects
    /// the failure that the bad endpoint has.
    #[serde(default)]
    pub symptom: Option<Symptom>,
    #[serde(flatten)]
    pub options: SearchOptions,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum BisectKind {
    Versions {
        /// The toolchains to search, in order; by default the releases between the endpoints.
        #[serde(default)]
        among: Vec<String>,
        /// Skips testing whether the newest release has fixed the slowdown.
        #[serde(default)]
        skip_newest: bool,
    },
    #[default]
    Flags,
    Commits {
        /// The revisions are those of the suite's `compiler`.
        #[serde(default)]
        compiler: bool,
    },
    Edits,
}

impl BisectKind {
    pub(crate) fn to_search_kind(&self) -> SearchKind {
        match self {
            BisectKind::Versions { .. } => SearchKind::Versions,
            BisectKind::Flags => SearchKind::Flags,
            BisectKind::Commits { .. } => SearchKind::Commits,
            BisectKind::Edits => SearchKind::Edits,
        }
    }

    pub fn name(&self) -> &'static str {
        self.to_search_kind().as_str()
    }
}

impl BisectRequest {
    /// The command line that is equivalent to this request.
    pub(crate) fn format_command(&self) -> String {
        let among = match &self.kind {
            BisectKind::Versions { among, .. } if !among.is_empty() => Some(among.join(",")),
            _ => None,
        };
        let options = [
            ("workload", &self.workload),
            ("good", &Some(self.good.clone())),
            ("bad", &self.bad),
            ("among", &among),
            ("cell", &self.cell),
            ("toolchain", &self.toolchain),
            ("flags", &self.flags),
            ("arch", &self.arch),
            ("rev", &self.revision),
            ("symptom", &self.symptom.map(|symptom| symptom.to_string())),
            ("scope", &self.options.scope),
            ("metric", &self.options.metric),
            (
                "budget",
                &self.options.budget.map(|seconds| seconds.to_string()),
            ),
        ];
        let quote = |arg: &str| text::join_shell_args(&[arg]);
        let mut args = vec![
            format!("perfbisect bisect {}", self.kind.to_search_kind()),
            quote(&self.target.to_string_lossy()),
        ];
        for (name, value) in options {
            if let Some(value) = value {
                args.push(format!("--{name}={}", quote(value)));
            }
        }
        match self.kind {
            BisectKind::Versions {
                skip_newest: true, ..
            } => args.push("--skip-newest".into()),
            BisectKind::Commits { compiler: true } => args.push("--compiler".into()),
            _ => {}
        }
        if self.options.fresh {
            args.push("--fresh".into());
        }
        args.join(" ")
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn stored_json_is_stable() {
        crate::golden::assert_round_trip::<super::BisectRequest>("bisect_request");
    }
}
