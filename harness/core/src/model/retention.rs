//! The retention periods of a store.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::Seconds;

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    /// How long unused artifacts and cache entries stay; by default 14 days. Anchors always stay.
    pub artifacts: Option<Seconds>,
    /// How long runs stay; by default for ever.
    pub results: Option<Seconds>,
}
