//! Second and later runs, `compare`, `history`, and other tools' results.

mod anchors;
mod files;
#[path = "../support/mod.rs"]
mod support;
