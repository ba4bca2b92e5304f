//! Every release reads the data that earlier releases stored. The fixtures in `tests/data/stored`
//! never change.

use crate::support::{Project, get_repository_path};
use crate::{assert_regressed, create_regressed_project};

fn get_fixture_path(name: &str) -> String {
    get_repository_path("tests/data/stored")
        .join(name)
        .display()
        .to_string()
}

/// Whether every value in `old` is in `new`, which may have more keys.
fn contains_json(new: &serde_json::Value, old: &serde_json::Value) -> bool {
    use serde_json::Value::{Array, Object};
    match (new, old) {
        (Object(new), Object(old)) => old
            .iter()
            .all(|(key, old)| new.get(key).is_some_and(|new| contains_json(new, old))),
        (Array(new), Array(old)) => {
            new.len() == old.len()
                && new
                    .iter()
                    .zip(old)
                    .all(|(new, old)| contains_json(new, old))
        }
        _ => new == old,
    }
}

#[track_caller]
fn assert_fixture_results_present(project: &Project) {
    let old: serde_json::Value =
        serde_json::from_slice(&std::fs::read(get_fixture_path("export-1.json")).unwrap()).unwrap();
    let new = project
        .run_perfbisect("export")
        .assert_exit_code(0)
        .parse_json();
    for key in ["runs", "searches"] {
        assert!(
            !old[key].as_array().unwrap().is_empty() && contains_json(&new[key], &old[key]),
            "{key}"
        );
    }
    project
        .run_perfbisect("history")
        .assert_exit_code(0)
        .assert_output_contains("gcc/slow");
}

#[test]
fn format_1_store_opens() {
    let project = Project::new();
    project.run_shell(&format!(
        "mkdir ../store; zstd -qd {} -o ../store/results.db",
        get_fixture_path("results-1.db.zst")
    ));
    assert_fixture_results_present(&project);
}

#[test]
fn format_1_export_imports() {
    let project = Project::new();
    project
        .run_perfbisect(&format!("import {}", get_fixture_path("export-1.json")))
        .assert_exit_code(0);
    assert_fixture_results_present(&project);
}

#[test]
fn format_1_bundle_runs() {
    assert_regressed(
        &Project::new()
            .run_perfbisect(&format!("run {} --json", get_fixture_path("spin-1.bundle")))
            .assert_exit_code(1)
            .parse_json(),
    );
}

#[test]
fn newer_store_is_rejected_unmodified() {
    let project = create_regressed_project();
    std::fs::create_dir(project.get_store_path()).unwrap();
    let path = project.get_store_path().join("results.db");
    rusqlite::Connection::open(&path)
        .unwrap()
        .execute_batch("CREATE TABLE future (x); PRAGMA user_version = 99")
        .unwrap();
    let original_content = std::fs::read(&path).unwrap();
    for arguments in ["run", "show", "gc"] {
        project
            .run_perfbisect(arguments)
            .assert_exit_code(2)
            .assert_output_contains("a newer perfbisect wrote this store");
    }
    assert_eq!(std::fs::read(&path).unwrap(), original_content);
}
