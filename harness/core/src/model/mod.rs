//! The domain types: suite, variant, artifact, sample, comparison, verdict, culprit.

mod artifact;
mod comparison;
mod digest;
mod endpoint;
mod explanation;
mod finding;
mod ids;
mod machine;
mod metric;
mod retention;
mod run;
mod toolchain;
mod variant;
mod workload;

pub use artifact::*;
pub use comparison::*;
pub use digest::*;
pub use endpoint::*;
pub use explanation::*;
pub use finding::*;
pub use ids::*;
pub use machine::*;
pub use metric::*;
pub use retention::*;
pub use run::*;
pub use toolchain::*;
pub use variant::*;
pub use workload::*;

/// Environment variables, by name.
pub type Env = std::collections::BTreeMap<String, String>;

/// Measured values that explain a time but get no verdict: counters, registers, peak memory.
pub type Figures = indexmap::IndexMap<String, f64>;
