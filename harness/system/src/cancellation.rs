//! Cancellation of a command or job.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::{Error, Result};

/// Cancelled by a signal or from the dashboard. Running processes are then killed, and the
/// operation returns an error.
#[derive(Debug, Clone, Default)]
pub struct CancellationToken(Arc<AtomicBool>);

impl CancellationToken {
    /// A token that SIGINT, SIGTERM and SIGHUP cancel. A second signal terminates the process
    /// immediately.
    pub fn from_signals() -> Result<CancellationToken> {
        let cancellation = CancellationToken::default();
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
            signal_hook::flag::register_conditional_default(signal, cancellation.0.clone())?;
            signal_hook::flag::register(signal, cancellation.0.clone())?;
        }
        Ok(cancellation)
    }

    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    pub fn check_cancelled(&self) -> Result<()> {
        if self.is_cancelled() {
            Err(Error::cancelled())
        } else {
            Ok(())
        }
    }
}
