//! A full disk, a read-only store and corrupt files.

use std::process::Command;

use crate::support::{CommandOutput, Project};
use crate::{assert_database_integrity, assert_regressed, create_regressed_project};

/// Runs `script` in a new mount namespace, where `$P` is the executable and `$S` the store
/// directory.
fn run_in_mount_namespace(project: &Project, script: &str) -> CommandOutput {
    std::fs::create_dir_all(project.get_store_path()).unwrap();
    let mut command = Command::new("unshare");
    command
        .args(["--map-root-user", "--mount", "sh", "-c", script])
        .current_dir(&project.root);
    command
        .env("P", env!("CARGO_BIN_EXE_perfbisect"))
        .env("S", project.get_store_path())
        .env("PERFBISECT_STORE", project.get_store_path());
    CommandOutput::from_command(&mut command)
}

#[test]
fn full_disk_is_reported_and_retry_succeeds() {
    for free_kibibytes in [0, 64, 260, 300, 340, 380, 420, 500] {
        let project = create_regressed_project();
        let script = format!(
            r#"mount -t tmpfs -o size=20m full "$S"; head -c $((20480 - {free_kibibytes}))k /dev/zero > "$S/filler"
               "$P" run -q > ../full 2>&1; echo $? > ../code; rm "$S/filler"; "$P" run --json"#
        );
        assert_regressed(
            &run_in_mount_namespace(&project, &script)
                .assert_exit_code(1)
                .parse_json(),
        );
        let code = project.read("../code");
        let output = project.read("../full");
        let reports_cause = ["No space left", "disk is full", "disk I/O error"]
            .iter()
            .any(|cause| output.contains(cause));
        assert!(
            (code == "3\n" && reports_cause) || (code == "1\n" && output.contains("1 regressed")),
            "{free_kibibytes} KiB: {code}{output}"
        );
    }
}

#[test]
fn read_only_store_is_readable_and_rejects_runs() {
    let project = create_regressed_project();
    let run = project
        .run_perfbisect("run --json")
        .assert_exit_code(1)
        .parse_json();
    let run_read_only = |arguments: &str| {
        run_in_mount_namespace(
            &project,
            &format!(r#"mount --bind -o ro "$S" "$S"; "$P" {arguments}"#),
        )
    };
    assert_eq!(
        run_read_only("show 1 --json")
            .assert_exit_code(0)
            .parse_json(),
        run
    );
    run_read_only("run")
        .assert_exit_code(3)
        .assert_output_contains("ead-only");
    assert_database_integrity(&project);
}

#[test]
fn corrupt_caches_and_artifacts_are_rebuilt() {
    let project = create_regressed_project();
    project.run_perfbisect("run").assert_exit_code(1);
    let store = project.get_store_path().display().to_string();
    for corruption in [
        "find cache memos -type f -exec truncate -s -7 {} +",
        "find artifacts -path '*/runs/*' -type f -exec truncate -s 9 {} +",
        "find artifacts -name spin -exec truncate -s 5000 {} +",
        "find artifacts -name artifact.json -exec truncate -s 100 {} +",
        "rm -r artifacts",
    ] {
        project.run_shell(&format!("cd {store}; {corruption}"));
        let run = project
            .run_perfbisect("run --json")
            .assert_exit_code(1)
            .parse_json();
        assert_regressed(&run);
        assert!(
            run["comparisons"]
                .as_array()
                .unwrap()
                .iter()
                .all(|comparison| comparison["verdict"] != "failed"),
            "{corruption}\n{run:#}"
        );
    }
}
