//! Named values that the service keeps across restarts.

use perfbisect_system::Result;
use rusqlite::params;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::store::query::{get_json, select_first};
use crate::store::{Json, Store};

impl Store {
    pub(crate) fn get_marker<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let query = "SELECT value FROM marks WHERE name = ?";
        self.read(|db| select_first(db, query, [name], |row| get_json(row, 0)))
    }

    pub(crate) fn set_marker(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let statement = "INSERT OR REPLACE INTO marks VALUES (?, ?)";
        self.write(|db| {
            db.execute(statement, params![name, Json(value)])?;
            Ok(())
        })
    }

    /// Records that a service tracks the regressions of `suite`.
    pub(crate) fn set_suite_tracked(&self, suite: &str) -> Result<()> {
        self.set_marker(&format!("tracked {suite}"), &true)
    }

    pub(crate) fn is_suite_tracked(&self, suite: &str) -> Result<bool> {
        Ok(self
            .get_marker(&format!("tracked {suite}"))?
            .unwrap_or(false))
    }
}
