//! Paths with characters that are special in search paths, makefiles or JSON.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::*;

/// Runs in a copy of the project below `name`, with the default store inside it.
fn create_command_below(project: &Project, name: &[u8], line: &str) -> Command {
    let directory = project.get_sibling_path("").join(OsStr::from_bytes(name));
    assert!(
        Command::new("cp")
            .arg("-r")
            .args([&project.root, &directory])
            .status()
            .unwrap()
            .success()
    );
    let mut command = project.build_command(line);
    command
        .current_dir(directory)
        .env_remove("PERFBISECT_STORE");
    command
}

#[test]
fn separators_and_quotes_in_the_project_path_work() {
    let project = Project::with_files(&[
        ("app.c", &format_program(5)),
        ("Makefile", "app:\n\t$(CC) app.c -o app\n"),
    ]);
    // The user's repository is not visible to a build.
    write_suite(
        &project,
        "! git rev-parse HEAD && make",
        create_delay_matrix("gcc"),
    );
    project.commit_all("Start");
    for name in ["run-12:30", "my project", "it's $HOME, 100% a=b; é"] {
        let mut command = create_command_below(&project, name.as_bytes(), "run");
        assert_verdicts(&mut command, &["regressed"]);
        let second = assert_verdicts(
            Command::new(command.get_program())
                .arg("run")
                .current_dir(project.get_sibling_path(name)),
            &["regressed"],
        );
        assert_eq!(second["cost"]["compiles"], 0, "{name}");
    }
}

#[test]
fn cuda_home_works_below_a_path_with_separators() {
    let project = Project::with_files(&[
        ("app.cu", &format_program(5)),
        ("Makefile", "app:\n\t$(CUDA_HOME)/bin/nvcc app.cu -o app\n"),
    ]);
    write_suite(&project, "make", create_delay_matrix("nvcc@12.4"));
    assert_verdicts(
        &mut create_command_below(&project, b"it's 12:30, run", "run --arch sm_90"),
        &["regressed"],
    );
}

#[test]
fn project_path_that_is_not_utf8_is_refused() {
    let project = Project::with_files(&[("app.c", &format_program(5))]);
    write_suite(&project, "cc app.c -o app", create_delay_matrix("gcc"));
    CommandOutput::from_command(&mut create_command_below(&project, b"caf\xe9", "run"))
        .assert_exit_code(2)
        .assert_output_contains("not UTF-8");
}

#[test]
fn file_names_that_are_not_utf8_work() {
    let project = Project::new();
    std::fs::write(
        project.root.join(OsStr::from_bytes(b"caf\xe9.h")),
        format_program(5),
    )
    .unwrap();
    project.write("app.c", b"#include \"caf\xe9.h\"\n");
    write_suite(&project, "cc app.c -o app", create_delay_matrix("gcc"));
    project.commit_all("Start");
    assert_verdicts(&mut project.build_command("run"), &["regressed"]);
    assert_verdicts(
        &mut project.build_command("run --against HEAD --flags=-O1"),
        &["identical"],
    );
}
