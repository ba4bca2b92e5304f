//! Fault injection: perfbisect is killed at random times, runs out of disk space, or finds a
//! corrupt store.

#[expect(dead_code, reason = "only a channel that works is needed here")]
#[path = "../toolchains/channel.rs"]
mod channel;
mod disk;
mod kills;
mod stored;
#[path = "../support/mod.rs"]
mod support;

use support::{Project, SPIN};

const SUITE: &str = "workloads: [{name: spin, sources: [spin.c]}]\n\
                     matrix: {toolchains: [gcc], flags: {fast: -O2, slow: -O2 -DWORK=12}}\n";

fn create_regressed_project() -> Project {
    Project::with_files(&[("spin.c", SPIN), ("perfbisect.yaml", SUITE)])
}

/// Asserts that `slow` regressed against `fast`.
#[track_caller]
fn assert_regressed(run: &serde_json::Value) {
    let comparison = run["comparisons"]
        .as_array()
        .unwrap()
        .iter()
        .find(|comparison| comparison["axis"] == "flags")
        .unwrap();
    assert_eq!(comparison["verdict"], "regressed", "{run:#}");
}

#[track_caller]
fn assert_database_integrity(project: &Project) {
    let path = project.get_store_path().join("results.db");
    if path.exists() {
        let database = rusqlite::Connection::open(path).unwrap();
        assert_eq!(
            database
                .query_one("PRAGMA integrity_check", [], |row| row.get::<_, String>(0))
                .unwrap(),
            "ok"
        );
        assert!(
            !database
                .prepare("PRAGMA foreign_key_check")
                .unwrap()
                .exists([])
                .unwrap()
        );
    }
}
