//! Common patterns of real build systems.

use super::*;

#[test]
fn cell_flags_override_and_remove_makefile_flags() {
    let makefile = "app: main.c\n\tgcc -O2 -DV=1 -ffast-math -Wall $< -o $@\n";
    let project = create_project(
        "make",
        &[("main.c", PRINT_COMPILER_SOURCE), ("Makefile", makefile)],
    );
    project.write(
        "perfbisect.yaml",
        format_suite("make").replace_once(
            "[gcc-12]",
            "[gcc-12], flags: {x: {add: -DV=2 -O1, remove: -ffast-math}}",
        ),
    );
    let cell = run_suite(&project, "");
    assert_eq!(
        (cell.run_program().as_str(), &cell.run["cells"][0]["flags"]),
        ("gcc 2", &serde_json::json!(["-DV=2", "-O1"]))
    );
}

#[test]
fn cc_variable_names_family_and_lto_archives_link() {
    let makefile = "CFLAGS = -flto -DV=$(if $(findstring clang,$(CC)),2,$(if $(findstring \
         gcc,$(CC)),1,0))\napp: libmain.a\n\t$(CC) $(CFLAGS) $< -o $@\n\
         libmain.a: main.o\n\tar rc $@ $<\n\tranlib $@\n";
    let project = create_project(
        "make",
        &[("main.c", PRINT_COMPILER_SOURCE), ("Makefile", makefile)],
    );
    assert_eq!(run_suite(&project, "").run_program(), "gcc 1");
    assert_eq!(
        run_suite(&project, "--toolchains clang-19").run_program(),
        "clang 2"
    );
}

#[test]
fn cmake_builds_through_shim_without_recording_probes() {
    let cmake_lists = "cmake_minimum_required(VERSION 3.16)\nproject(p C)\n\
         include(CheckCCompilerFlag)\ncheck_c_compiler_flag(-Wall HAS)\n\
         check_c_compiler_flag(-Wnonsense HAS_NOT)\nadd_library(v SHARED \
         ${CMAKE_SOURCE_DIR}/../v.c)\nadd_executable(app ../main.c)\n\
         target_link_libraries(app v)\nif(HAS AND NOT HAS_NOT)\n\
         target_compile_definitions(app PRIVATE V=5)\n\
         endif()\n";
    let files = [
        ("main.c", PRINT_COMPILER_SOURCE),
        ("v.c", "const char *v = __FILE__;"),
        ("cmake/CMakeLists.txt", cmake_lists),
    ];
    let project = create_project(
        "cmake -S cmake -B b -DCMAKE_BUILD_TYPE=RelWithDebInfo && cmake --build b && cp b/app .",
        &files,
    );
    project.run_shell("CC=gcc-12 cmake -S cmake -B b");
    let cell = run_suite(&project, "--toolchains clang-15");
    assert_eq!(
        (cell.run_program().as_str(), cell.get_compile_count()),
        ("clang 5", 2)
    );
    assert_eq!(
        support::get_column(&cell.artifact["binaries"], "path"),
        ["app", "b/app", "b/libv.so"]
    );
    let second = run_suite(&project, "--toolchains clang-15");
    assert_eq!(
        (second.get_compile_count(), second.get_root()),
        (0, cell.get_root())
    );
}

#[test]
fn queries_are_forwarded_to_real_compiler() {
    let build = "cc --version | grep -q 'clang version 15' && test -e $(cc -print-file-name=crtbegin.o) \
         && echo __clang_major__ | cc -E -P - | grep -qx 15 && echo 'int main(){}' | cc -xc - -o \
         probe && ! echo 'no' | cc -xc -c - -o probe.o 2> /dev/null && cc main.c -o app";
    assert_eq!(
        run_suite(
            &create_project(build, &[("main.c", PRINT_COMPILER_SOURCE)]),
            "--toolchains clang-15"
        )
        .get_compile_count(),
        1
    );
}

#[test]
fn parallel_unsafe_makefile_is_retried_serially() {
    let makefile = "all: value.h app\nvalue.h:\n\t(echo '#error half'; sleep 1) > $@; echo '#define V 3' > \
         $@\napp:\n\tsleep 0.2; $(CC) -include value.h main.c -o app\n";
    assert_eq!(
        run_suite(
            &create_project(
                "make",
                &[("main.c", PRINT_COMPILER_SOURCE), ("Makefile", makefile)]
            ),
            ""
        )
        .run_program(),
        "gcc 3"
    );
}

#[test]
fn failure_reason_is_compiler_error() {
    let makefile = "HAS := $(shell $(CC) -Wnonsense -c main.c 2> /dev/null)\n\
         app:\n\t@seq 100\n\t$(CC) -Wall main.c -o app\n";
    let project = create_project(
        "make",
        &[
            ("main.c", "int main(void) { int unused; return nothing; }"),
            ("Makefile", makefile),
        ],
    );
    let failure = run_suite(&project, "").get_failure();
    assert!(failure.starts_with("main.c:1:37: error: "), "{failure}");
    assert_eq!(
        std::fs::read_dir(project.get_store_path().join("artifacts"))
            .unwrap()
            .count(),
        0
    );
}

#[test]
fn paths_may_contain_spaces_and_non_ascii_characters() {
    let project = Project::with_files(&[
        ("мой код/a b.c", PRINT_COMPILER_SOURCE),
        (
            "мой код/perfbisect.yaml",
            &format_suite("cc -MD 'a b.c' -o app"),
        ),
    ]);
    let run_once = || {
        let mut command = project.build_command("run 'мой код'");
        CommandOutput::from_command(
            command
                .env("PERFBISECT_STORE", project.get_sibling_path("склад 1"))
                .arg("--json"),
        )
        .assert_exit_code(0)
        .parse_json()
    };
    assert_eq!(
        [run_once(), run_once()].map(|run| run["cost"]["compiles"].clone()),
        [1, 0]
    );
}
