//! The cache of finished measurements, keyed by the digest of all their inputs.

use std::path::PathBuf;
use std::time::SystemTime;

use perfbisect_core::model::Digest;
use perfbisect_system::layout::StoreDirectory;
use perfbisect_system::{Result, Runtime, files, secrets};
use serde::Serialize;
use serde::de::DeserializeOwned;

fn get_cache_path(runtime: &Runtime, key: Digest) -> Result<PathBuf> {
    let key = Digest::from_json(&(key, runtime.get_machine(), env!("CARGO_PKG_VERSION")));
    Ok(runtime
        .ensure_directory(StoreDirectory::Memos)?
        .join(key.to_string()))
}

pub(crate) fn load_cached<T: DeserializeOwned>(runtime: &Runtime, key: Digest) -> Option<T> {
    let path = get_cache_path(runtime, key).ok()?;
    // `gc` removes entries by their modification time.
    std::fs::File::open(&path)
        .ok()?
        .set_modified(SystemTime::now())
        .ok();
    files::read_cached(&path)
}

pub(crate) fn store_cached(runtime: &Runtime, key: Digest, value: &impl Serialize) -> Result<()> {
    files::write_atomic(
        &get_cache_path(runtime, key)?,
        secrets::to_json(value)?.as_bytes(),
    )
}
