//! The pure part of perfbisect: model, configuration, statistics, searches and code analysis.
//!
//! Nothing here starts a process, opens a database or reads a clock.

#![forbid(unsafe_code)]

pub mod advice;
pub mod annotate;
pub mod binary;
pub mod compiler;
pub mod config;
pub mod cuda;
pub mod formats;
pub mod history;
pub mod model;
pub mod nightly;
pub mod report;
pub mod search;
pub mod stats;
pub mod sweep;
pub mod text;
pub mod verify;

/// The configuration of every property test: a fixed seed, and no persisted failures.
#[cfg(test)]
pub(crate) fn create_proptest_config() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}
