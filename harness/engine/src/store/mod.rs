//! The SQLite database of results. Each submodule has the tables and queries of one subject.

mod connection;
pub(crate) mod format;
pub mod history;
pub mod output_file;
mod progress_lock;
mod query;
mod retention;
mod runs;
mod schema;
pub mod searches;
pub mod service;

use std::path::Path;
use std::sync::Mutex;

use perfbisect_system::{Context, Result};
pub use query::Json;
pub use runs::RunSummary;
use rusqlite::{Connection, Transaction, TransactionBehavior};

pub struct Store {
    connection: Mutex<Connection>,
}

impl Store {
    /// Opens or creates the database, and migrates an older schema. A newer schema is rejected
    /// without modification.
    pub fn open(path: &Path) -> Result<Store> {
        let connection =
            connection::open(path).context(format_args!("cannot open {}", path.display()))?;
        Ok(Store {
            connection: Mutex::new(connection),
        })
    }

    /// Runs queries against one snapshot.
    pub fn read<T>(&self, queries: impl FnOnce(&Transaction) -> Result<T>) -> Result<T> {
        self.run_transaction(TransactionBehavior::Deferred, queries)
    }

    /// Applies `changes` atomically.
    pub fn write<T>(&self, changes: impl FnOnce(&Transaction) -> Result<T>) -> Result<T> {
        self.run_transaction(TransactionBehavior::Immediate, changes)
    }

    fn run_transaction<T>(
        &self,
        behavior: TransactionBehavior,
        operation: impl FnOnce(&Transaction) -> Result<T>,
    ) -> Result<T> {
        // A panic inside a transaction rolls it back, so the connection is still usable.
        let mut connection = self
            .connection
            .lock()
            .unwrap_or_else(std::sync::PoisonError::into_inner);
        let transaction = connection
            .transaction_with_behavior(behavior)
            .context("cannot use the store")?;
        let value = operation(&transaction)?;
        transaction.commit().context("cannot write to the store")?;
        Ok(value)
    }
}
