//! Runs artifacts: samples, traced runs, kernel replays and profiles.
//!
//! Only this module can turn a [`WorkloadCommand`] into a process, and it does so only through a
//! [`Runner`].

mod command;
mod fingerprint;
pub(crate) mod isolation;
mod kernel_replay;
pub mod ncu;
pub mod profile;
mod runner;
mod sample;
mod sampling;
mod traced_run;
mod tracing;

pub(crate) use command::WorkloadCommand;
pub(crate) use kernel_replay::{KernelReplay, ReplayedBuild, replay_kernels};
pub(crate) use runner::Runner;
pub(crate) use sample::RunResult;
pub use sample::Sample;
pub(crate) use sampling::SampleRequest;
pub(crate) use traced_run::TracedRun;
