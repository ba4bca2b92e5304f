//! Kernel replay: selects the launches to run with other builds' code, and derives verdicts from
//! their times.

mod plan;
mod results;
mod selection;
mod verdict;

pub use plan::{BuildKernel, CubinId, ReplayBuild, ReplayPlan};
pub use results::{ReplayFault, ReplayResults};
pub use verdict::{MAX_REPLAY_ROUNDS, ReplayRule};
