//! The effects of perfbisect: toolchains, builds, measurement, the store and the jobs made of them.

pub mod build;
pub mod bundle;
pub mod commands;
pub mod compare;
mod engine;
pub mod executor;
#[cfg(test)]
mod golden;
pub mod gpu;
mod machine;
pub mod measure;
pub mod search;
pub mod service;
pub mod store;
pub mod target;
pub mod toolchain;

pub use engine::Engine;
