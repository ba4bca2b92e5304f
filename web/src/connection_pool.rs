//! A pool of store connections. Its size bounds the memory that concurrent requests use.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use perfbisect_engine::store::Store;
use perfbisect_system::Result;

const CONNECTION_COUNT: usize = 3;

pub(crate) struct ConnectionPool {
    path: PathBuf,
    idle: Mutex<Vec<Store>>,
    pub permits: std::sync::Arc<tokio::sync::Semaphore>,
}

impl ConnectionPool {
    pub(crate) fn new(store_directory: &Path) -> ConnectionPool {
        ConnectionPool {
            path: store_directory.join(perfbisect_system::layout::DATABASE_FILE),
            idle: Mutex::default(),
            permits: tokio::sync::Semaphore::new(CONNECTION_COUNT).into(),
        }
    }

    pub(crate) fn with_store<T>(&self, operation: impl FnOnce(&Store) -> T) -> Result<T> {
        let lock_idle = || self.idle.lock().expect("no holder of the lock panics");
        let store = lock_idle().pop();
        let store = store.map_or_else(|| Store::open(&self.path), Ok)?;
        let value = operation(&store);
        lock_idle().push(store);
        Ok(value)
    }
}
