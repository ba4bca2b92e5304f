//! Helpers that prepare a query, run it and convert its rows.

use itertools::Itertools;
use perfbisect_system::{Result, secrets};
use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ToSql, ToSqlOutput, ValueRef};
use rusqlite::{OptionalExtension, Params, Row, Transaction};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(super) fn select_all<T, C: FromIterator<T>>(
    db: &Transaction,
    query: &str,
    parameters: impl Params,
    parse_row: impl FnMut(&Row) -> rusqlite::Result<T>,
) -> Result<C> {
    let mut statement = db.prepare_cached(query)?;
    Ok(statement.query_map(parameters, parse_row)?.try_collect()?)
}

pub(super) fn select_first<T>(
    db: &Transaction,
    query: &str,
    parameters: impl Params,
    parse_row: impl FnOnce(&Row) -> rusqlite::Result<T>,
) -> Result<Option<T>> {
    let mut statement = db.prepare_cached(query)?;
    Ok(statement.query_row(parameters, parse_row).optional()?)
}

/// Deserializes the JSON in the column at `index`.
pub(super) fn get_json<T: DeserializeOwned>(row: &Row, index: usize) -> rusqlite::Result<T> {
    let Json(value) = row.get(index)?;
    Ok(value)
}

/// A value stored in a column as JSON. Its secrets are masked when it is written.
pub struct Json<T>(pub T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        let text = secrets::to_redacted_json(&self.0).map(|json| json.to_string());
        Ok(text
            .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?
            .into())
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_slice(value.as_bytes()?)
            .map(Json)
            .map_err(FromSqlError::other)
    }
}
