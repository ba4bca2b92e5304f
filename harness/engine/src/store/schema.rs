//! The database schema and its migrations.

use std::sync::LazyLock;

use rusqlite_migration::{M, Migrations};

/// One entry for each format version. A released entry never changes.
pub(super) static MIGRATIONS: LazyLock<Migrations<'static>> = LazyLock::new(|| {
    Migrations::new(vec![M::up(concat!(
        include_str!("runs.sql"),
        include_str!("history.sql"),
        include_str!("searches.sql"),
        include_str!("service.sql"),
    ))])
});
