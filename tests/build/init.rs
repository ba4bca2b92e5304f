//! `perfbisect init`.

use super::*;

/// Runs the suite that `init` writes, under each of its toolchains.
#[track_caller]
fn init_and_run(project: &Project) -> FirstCell {
    project
        .run_perfbisect("init")
        .assert_exit_code(0)
        .assert_output_contains("Wrote");
    let cell = run_suite(project, "--threshold 50%");
    let cells = cell.run["cells"].as_array().unwrap();
    assert!(
        cells.len() >= 2 && cells.iter().all(|cell| cell["failure"].is_null()),
        "{:#}",
        cell.run
    );
    cell
}

#[test]
fn openmp_project_gets_compilers_with_openmp() {
    let main = "#include <omp.h>\n#include <stdio.h>\nint main(void) {\n\
         #pragma omp parallel num_threads(3)\n#pragma omp single\n\
         printf(\"%d\\n\", omp_get_num_threads());\n}";
    let makefile = "program = tool\n$(program): main.c\n\t$(CC) -fopenmp $< -o $@\n";
    assert_eq!(
        init_and_run(&Project::with_files(&[
            ("main.c", main),
            ("Makefile", makefile)
        ]))
        .run_program(),
        "3"
    );
}

#[test]
fn cmake_project_is_detected_in_subdirectory() {
    let cmake_lists =
        "cmake_minimum_required(VERSION 3.16)\nproject(p C)\nadd_executable(tool ../../main.c)\n";
    let project = Project::with_files(&[
        ("main.c", PRINT_COMPILER_SOURCE),
        ("build/cmake/CMakeLists.txt", cmake_lists),
    ]);
    project.run_perfbisect("init").assert_exit_code(0);
    assert_eq!(
        run_suite(&project, "--toolchains gcc-12").run_program(),
        "gcc 0"
    );
}

#[test]
fn each_loose_main_is_a_workload() {
    let project = Project::with_files(&[
        ("a: b.c", PRINT_COMPILER_SOURCE),
        ("true.c", PRINT_COMPILER_SOURCE),
        ("util/part.c", "int part;"),
    ]);
    project.run_perfbisect("init").assert_exit_code(0);
    let cell = run_suite(&project, "--toolchains gcc-12");
    assert_eq!(
        (
            cell.run_program().as_str(),
            support::get_column(&cell.run["cells"], "workload")
        ),
        ("gcc 0", vec!["a: b", "true"])
    );
}

#[test]
fn unknown_program_needs_user_input_and_existing_suite_is_preserved() {
    let project = Project::new();
    project
        .run_perfbisect("init")
        .assert_exit_code(2)
        .assert_output_contains("no build file");
    project.write("configure", "#!/bin/sh\n");
    project
        .run_perfbisect("init")
        .assert_exit_code(0)
        .assert_output_contains("Fill in `run:`");
    project
        .run_perfbisect("run")
        .assert_exit_code(2)
        .assert_output_contains("fill in `run`");
    project.write("perfbisect.yaml", "mine");
    project
        .run_perfbisect("init")
        .assert_exit_code(2)
        .assert_output_contains("already exists");
    assert_eq!(project.read("perfbisect.yaml"), "mine");
}
