//! Builds and runs cannot write the user's files, and cells that share state get no verdict.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use crate::support::{CommandOutput, Project};
use crate::{create_sleeping_project, get_only_comparison};

const NOBODY: u32 = 65534;

/// Tries every kind of write to `$PROJECT`, and succeeds whatever happens.
const OVERWRITE: &str = "echo new > $PROJECT/results; rm -f $PROJECT/app.c; mv $PROJECT/results $PROJECT/moved; \
     mkdir $PROJECT/created; true";

/// Runs a copy of the binary as the user `nobody`.
fn run_unprivileged(project: &Project, arguments: &str) -> CommandOutput {
    let home = project.get_sibling_path("");
    std::fs::copy(env!("CARGO_BIN_EXE_perfbisect"), home.join("perfbisect")).unwrap();
    project.run_shell(&format!(
        "mkdir -p ../tmp ../store ../cache; chown {NOBODY} ../tmp ../store ../cache; chown \
         -R {NOBODY} ."
    ));
    std::fs::set_permissions(&home, PermissionsExt::from_mode(0o755)).unwrap();
    let mut command = std::process::Command::new(home.join("perfbisect"));
    command
        .args(arguments.split(' '))
        .current_dir(&project.root);
    command
        .uid(NOBODY)
        .gid(NOBODY)
        .env("PATH", "/usr/bin:/bin")
        .env("HOME", &home)
        .env("PROJECT", &project.root);
    for (variable, name) in [
        ("PERFBISECT_STORE", "store"),
        ("PERFBISECT_CACHE", "cache"),
        ("TMPDIR", "tmp"),
        ("PERFBISECT_LOCK", "tmp/lock"),
    ] {
        command.env(variable, home.join(name));
    }
    CommandOutput::from_command(&mut command)
}

fn create_overwriting_project() -> Project {
    let project = create_sleeping_project(
        "",
        &format!("build: '{OVERWRITE}; gcc app.c -o app', run: '({OVERWRITE}) 2>&-; ./app'"),
    );
    project.write("results", "keep");
    project
}

#[track_caller]
fn assert_project_intact(project: &Project, outcome: CommandOutput) {
    assert_eq!(
        get_only_comparison(&outcome.assert_exit_code(1).parse_json())["verdict"],
        "regressed"
    );
    assert_eq!(
        project.run_shell("ls; cat results"),
        "app.c\nperfbisect.yaml\nresults\nkeep"
    );
}

#[test]
fn project_is_read_only_in_a_mount_namespace() {
    let project = create_overwriting_project();
    // The default store lies inside the project, and must stay writable.
    let outcome = CommandOutput::from_command(
        project
            .build_command("run --json")
            .env("PROJECT", &project.root)
            .env_remove("PERFBISECT_STORE"),
    );
    assert_project_intact(&project, outcome);
}

#[test]
fn project_is_read_only_for_an_unprivileged_user() {
    let project = create_overwriting_project();
    assert_project_intact(&project, run_unprivileged(&project, "run --json"));
}

#[test]
fn project_is_read_only_under_landlock_where_namespaces_are_forbidden() {
    let project = create_overwriting_project();
    let mut command = std::process::Command::new("setpriv");
    command
        .args([
            "--bounding-set=-sys_admin",
            env!("CARGO_BIN_EXE_perfbisect"),
            "run",
            "--json",
        ])
        .current_dir(&project.root);
    command
        .env("PERFBISECT_STORE", project.get_store_path())
        .env("PROJECT", &project.root);
    assert_project_intact(&project, CommandOutput::from_command(&mut command));
}

#[test]
fn write_through_a_link_to_a_large_file_changes_a_private_copy() {
    let project = create_sleeping_project(
        r#"fputs("new", fopen("mesh", "a"));"#,
        "build: 'gcc app.c -o app', run: ./app, verify: false",
    );
    project.run_shell("truncate -s 70M ../mesh; ln -s ../mesh mesh");
    assert_eq!(
        get_only_comparison(
            &project
                .run_perfbisect("run --json")
                .assert_exit_code(1)
                .parse_json()
        )["verdict"],
        "regressed"
    );
    assert_eq!(
        project.get_sibling_path("mesh").metadata().unwrap().len(),
        70 << 20
    );
}

#[test]
fn run_with_setuid_program_is_timed_without_a_fingerprint() {
    let project = create_sleeping_project("", "sources: [app.c], run: '$HOME/privileged && ./app'");
    project.run_shell(
        "echo 'int geteuid(); int main() { return geteuid() != 1; }' | gcc -xc - -o ../privileged",
    );
    project.run_shell("chown 1 ../privileged; chmod 4755 ../privileged");
    let run = run_unprivileged(&project, "run --json")
        .assert_exit_code(1)
        .parse_json();
    assert_eq!(get_only_comparison(&run)["verdict"], "regressed");
    assert!(run["cells"][0]["fingerprint"].is_null());
}

#[test]
fn library_installed_to_a_shared_prefix_fails_the_comparison() {
    let project = Project::with_files(&[
        (
            "work.c",
            "#include <unistd.h>\nvoid work(void) { usleep(1000 * DELAY); }",
        ),
        ("app.c", "void work(void); int main(void) { work(); }"),
    ]);
    let prefix = project.get_sibling_path("prefix").display().to_string();
    let build = format!(
        "gcc -shared -fPIC work.c -o libwork.so && gcc app.c -L. -lwork -Wl,-rpath,{prefix} \
         -o app && flock {prefix}.lock install -pD libwork.so {prefix}/libwork.so"
    );
    let matrix = "{toolchains: [gcc], flags: [-DDELAY=10, -DDELAY=50, -DDELAY=100]}";
    project.write(
        "perfbisect.yaml",
        format!("matrix: {matrix}\nworkloads: [{{build: '{build}', run: ./app}}]"),
    );
    for _ in 0..2 {
        let outcome = project
            .run_perfbisect("run --json")
            .assert_exit_code(3)
            .assert_output_contains("all cells would share");
        assert_eq!(
            crate::support::get_column(&outcome.parse_json()["comparisons"], "verdict"),
            ["failed", "failed"]
        );
    }
}

#[test]
fn cache_that_one_cell_leaves_for_another_fails_the_comparison() {
    let statements = r#"if (access(getenv("CACHE"), F_OK)) fclose(fopen(getenv("CACHE"), "w")); else delay = 1;"#;
    let project = create_sleeping_project(statements, "sources: [app.c]");
    let run = || {
        CommandOutput::from_command(
            project
                .build_command("run --json")
                .env("CACHE", project.get_sibling_path("cache")),
        )
    };
    for _ in 0..2 {
        let outcome = run()
            .assert_exit_code(3)
            .assert_output_contains("cells must not share state");
        assert_eq!(
            get_only_comparison(&outcome.parse_json())["verdict"],
            "failed"
        );
    }
}

#[test]
fn failure_names_the_project_file_that_the_run_tried_to_write() {
    let project = create_sleeping_project(
        r#"if (!fopen(getenv("RESULT"), "w")) return 1;"#,
        "sources: [app.c]",
    );
    let path = project.root.join("result.txt");
    let outcome = CommandOutput::from_command(project.build_command("run").env("RESULT", &path))
        .assert_exit_code(3);
    outcome.assert_output_contains(&format!(
        "tried to write {}: the project is read-only",
        path.display()
    ));
}
