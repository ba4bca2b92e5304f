//! The store shares its directory with the user's files, and is safe on any file system.

use std::process::Command;

use rusqlite::Connection;
use serde_json::json;

use crate::create_plain_project;
use crate::support::{CheckedReplace, CommandOutput, Project};

const USER_FILES: [&str; 8] = [
    "artifacts/release/a.txt",
    "cache/compiles/notes.txt",
    "memos/monday",
    "mirrors/site/HEAD",
    "reports/summary.md",
    "slurm/job.sh",
    "table.csv",
    "tmp/notes.txt",
];

fn write_user_files(project: &Project, names: &[&str]) {
    for name in names {
        project.write(&format!("results/{name}"), "keep");
    }
}

/// After a full collection, git lists exactly `names` in `results`, and they are unchanged.
#[track_caller]
fn assert_user_files_survive(project: &Project, names: &[&str]) {
    project
        .run_perfbisect("gc --store results --keep 0 --keep-results 0")
        .assert_exit_code(0);
    let mut expected: Vec<_> = names.iter().map(|name| format!("results/{name}")).collect();
    expected.sort();
    assert_eq!(
        project.run_shell("git init -q; git ls-files --others --exclude-standard results"),
        expected.join("\n")
    );
    for path in &expected {
        assert_eq!(project.read(path), "keep");
    }
}

#[test]
fn directory_with_conflicting_names_is_not_modified() {
    let project = create_plain_project();
    let names = [
        &USER_FILES[..],
        &["lock", ".gitignore", "results.db", "token"],
    ]
    .concat();
    write_user_files(&project, &names);
    project
        .run_perfbisect("run --store results")
        .assert_exit_code(1);
    project
        .run_perfbisect("show 1 --store results")
        .assert_exit_code(0);
    assert_user_files_survive(&project, &names);
}

#[test]
fn files_added_to_a_store_are_neither_ignored_nor_collected() {
    let project = create_plain_project();
    project
        .run_perfbisect("run --store results")
        .assert_exit_code(1);
    write_user_files(&project, &USER_FILES);
    assert_user_files_survive(&project, &USER_FILES);
}

#[test]
fn legacy_store_is_collected_and_stops_hiding_files() {
    let project = create_plain_project();
    project
        .run_perfbisect("pack --store results -o ../app.bundle")
        .assert_exit_code(0);
    project.run_shell("echo '*' > results/.gitignore; touch results/lock");
    write_user_files(&project, &USER_FILES);
    assert_user_files_survive(&project, &USER_FILES);
    assert_eq!(project.run_shell("ls results/artifacts"), "release");
}

#[test]
fn gc_removes_old_reports_mirrors_searches_jobs_and_messages() {
    let project = create_plain_project();
    project.commit_all("initial");
    let remote_settings = format!(r#""git": "file://{}", "run":"#, project.root.display());
    project.write(
        "../remote.yaml",
        project
            .read("perfbisect.yaml")
            .replace_once(r#""run":"#, &remote_settings),
    );
    project.run_perfbisect("explain ../remote.yaml --good fast --bad slow");
    let database = Connection::open(project.get_store_path().join("results.db")).unwrap();
    database
        .execute_batch(
            r#"INSERT INTO jobs VALUES (1, 1, '{"ended": "2020-01-01T00:00:00.123456789Z"}'),
                                       (2, 0, '{"queued": "2020-01-01T00:00:00Z"}');
               INSERT INTO job_log VALUES (1, '{}');
               INSERT INTO messages VALUES (1, '{"time": "2020-01-01T00:00:00Z"}'), (2, '{"time": "2020-01-01T00:00:00Z"}');
               INSERT INTO deliveries (message, hook) VALUES (2, 'hook');
               INSERT INTO searches SELECT 77, key, finished, finding FROM searches LIMIT 1;
               INSERT INTO regressions (suite, state, live, harm, head, cases)
                   VALUES ('suite', 'fixed', 0, 1, '{"leads": [{"search": 77}]}', '[]');"#,
        )
        .unwrap();
    let collect = |options: &str| {
        let counts = project
            .run_perfbisect(&format!("gc --json {options}"))
            .assert_exit_code(0)
            .parse_json();
        json!(["reports", "mirrors", "searches", "jobs", "messages"].map(|kind| &counts[kind]))
    };
    assert_eq!(collect(""), json!([0, 0, 0, 0, 0]));
    assert_eq!(collect("--keep 0"), json!([1, 1, 0, 0, 0]));
    assert_eq!(collect("--keep-results 0"), json!([0, 0, 1, 1, 1]));
    let query = "SELECT concat_ws(' ', searches.id, jobs.id, messages.id, (SELECT count(*) FROM \
         job_log)) FROM searches, jobs, messages";
    assert_eq!(
        database
            .query_one(query, [], |row| row.get::<_, String>(0))
            .unwrap(),
        "77 2 2 0"
    );
}

fn get_journal_mode(project: &Project, store: &str) -> String {
    let database = Connection::open(project.get_sibling_path(store).join("results.db")).unwrap();
    database
        .pragma_query_value(None, "journal_mode", |row| row.get(0))
        .unwrap()
}

/// ramfs represents any file system that is not known to be local.
#[test]
fn wal_is_used_only_on_known_local_file_systems() {
    let project = create_plain_project();
    project.run_perfbisect("run").assert_exit_code(1);
    assert_eq!(get_journal_mode(&project, "store"), "wal");
    // While this connection is open, the transaction exists only in the log.
    let writer = Connection::open(project.get_store_path().join("results.db")).unwrap();
    writer
        .execute(
            "UPDATE runs SET head = json_set(head, '$.suite', 'only-in-wal')",
            [],
        )
        .unwrap();

    let script = r#"cd ..; mkdir mount; mount -t ramfs none mount; cp -r store mount/moved
                    "$0" show --store mount/moved; "$0" show --store mount/new; cp -r mount/moved mount/new ."#;
    let mut command = Command::new("unshare");
    command.args([
        "--map-root-user",
        "--mount",
        "sh",
        "-ec",
        script,
        env!("CARGO_BIN_EXE_perfbisect"),
    ]);
    CommandOutput::from_command(command.current_dir(&project.root))
        .assert_exit_code(0)
        .assert_output_contains("only-in-wal");
    for store in ["moved", "new"] {
        project
            .run_perfbisect(&format!("show --store ../{store}"))
            .assert_exit_code(0);
        assert_eq!(get_journal_mode(&project, store), "delete");
    }
}
