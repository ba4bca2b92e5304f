//! Code from another compiler is never attributed to a cell.

use super::*;

const MAIN: &str = "int v(void);\n#define V v()\n#include \"say.c\"";
const FILES: [(&str, &str); 3] = [
    ("main.c", MAIN),
    ("say.c", PRINT_COMPILER_SOURCE),
    ("v.c", "int v(void) { return 1; }"),
];

#[test]
fn every_compiler_name_resolves_to_cell_compiler() {
    let project = Project::with_files(&[("main.c", PRINT_COMPILER_SOURCE)]);
    for name in [
        "gcc",
        "cc",
        "gcc-12",
        "$(gcc-12 -dumpmachine | sed s/-pc-/-/)-gcc",
        "ccache gcc",
        "env -i PATH=$PATH gcc",
    ] {
        project.write(
            "perfbisect.yaml",
            format_suite(&format!("{name} main.c -o app")),
        );
        assert_eq!(
            run_suite(&project, "--toolchains clang-15").run_program(),
            "clang 0",
            "{name}"
        );
    }
}

#[test]
fn compiler_invoked_by_path_fails_cell() {
    let project = Project::with_files(&FILES);
    for (build, expected) in [
        (
            "CC=/usr/bin/gcc-12; $CC main.c v.c -o app",
            "never called clang-15",
        ),
        (
            "/usr/bin/gcc-12 -c v.c && cc main.c v.o -o app",
            "v.o was linked, but clang-15 did not compile it",
        ),
        (
            "/usr/bin/gcc-12 -c v.c && ar rc libv.a v.o && rm v.o && cc main.c -L. -lv -o app",
            "libv.a(v.o) was linked",
        ),
        (
            "cc -c main.c && /usr/bin/gcc-12 main.o v.c -o app",
            "clang-15 did not link app",
        ),
    ] {
        project.write("perfbisect.yaml", format_suite(build));
        let failure = run_suite(&project, "--toolchains clang-15").get_failure();
        assert_contains(&failure, "bypassed the compiler shim");
        assert_contains(&failure, expected);
        assert_contains(&failure, "/usr/bin/gcc-12 by its path");
    }
}

#[test]
fn foreign_program_is_not_timed() {
    let project = create_project(
        "cc main.c v.c -o other && /usr/bin/gcc-12 main.c v.c -o app",
        &FILES,
    );
    assert_contains(
        &run_suite(&project, "--toolchains clang-15").get_failure(),
        "app",
    );
}

#[test]
fn object_fingerprints_survive_binutils() {
    let build = "cc -g -c main.c v.c && strip -x v.o && as /dev/null -o none.o && ld -r main.o none.o \
         -o m.o && cc -c -xc /dev/null -o empty.o && cc m.o v.o empty.o -o built && install -s \
         built app";
    let project = create_project(build, &FILES);
    let cell = run_suite(&project, "");
    assert_eq!(
        (cell.run_program().as_str(), &cell.artifact["foreign"]),
        ("gcc 1", &serde_json::json!([]))
    );
}

#[test]
fn stale_objects_and_programs_are_not_used() {
    let makefile = "app: main.o libv.a\n\t$(CC) $^ -o $@\nlibv.a: v.o\n\tar rc $@ $^\n";
    let project = create_project("make", &FILES);
    project.write("Makefile", makefile);
    let before = project.run_shell("make -s CC=gcc-12; ls -lR --full-time");
    assert_eq!(
        run_suite(&project, "--toolchains clang-15").run_program(),
        "clang 1"
    );
    assert_eq!(project.run_shell("ls -lR --full-time"), before);

    project.write("Makefile", "app: main.o\n\t$(CC) $^ -L. -lv -o $@\n");
    assert_contains(
        &run_suite(&project, "").get_failure(),
        "libv.a was left out of the copy",
    );
}

#[test]
fn toolchain_without_cuda_rejects_nvcc() {
    let project = create_project("nvcc main.c -o app", &[("main.c", PRINT_COMPILER_SOURCE)]);
    assert_contains(
        &run_suite(&project, "--arch sm_90").get_failure(),
        "gcc-12 has no CUDA compiler",
    );
}

#[test]
fn output_outside_private_copy_fails_cell() {
    let project = Project::with_files(&[("main.c", PRINT_COMPILER_SOURCE)]);
    project.write(
        "perfbisect.yaml",
        format_suite(&format!(
            "cd {} && cc main.c -o app",
            project.root.display()
        )),
    );
    assert_contains(
        &run_suite(&project, "").get_failure(),
        "the build left its private copy",
    );
    assert_eq!(project.run_shell("ls"), "main.c\nperfbisect.yaml");
    project.write(
        "perfbisect.yaml",
        format_suite(&format!(
            "cc main.c -o {}",
            project.get_sibling_path("app").display()
        )),
    );
    assert_contains(
        &run_suite(&project, "").get_failure(),
        "where all cells would share it",
    );
}
