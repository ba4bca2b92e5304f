//! Operating-system services: processes, files, locks, git, secrets, errors and events.
//!
//! This crate knows nothing of toolchains, GPUs or the database.

mod cancellation;
mod dependencies;
mod error;
pub mod events;
pub mod files;
pub mod git;
pub mod layout;
pub mod lock;
pub mod paths;
pub mod process;
mod runtime;
pub mod secrets;

pub use cancellation::CancellationToken;
pub use error::{Context, Error, ErrorKind, Result};
pub use runtime::Runtime;
