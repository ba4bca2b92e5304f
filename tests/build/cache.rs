//! A stale object gives a wrong result, so a change to any input of a compiler must invalidate the
//! cache.

use super::*;

const MAIN: &str = "#include <value.h>\n#include \"say.c\"\n";

#[test]
fn unchanged_project_reuses_cache_and_artifact() {
    let project = create_project(
        "cc -g a.c b.c -o app",
        &[
            ("a.c", PRINT_COMPILER_SOURCE),
            ("b.c", "#warning kept\nint b;"),
        ],
    );
    let first = run_suite(&project, "");
    let second = run_suite(&project, "");
    assert_eq!(
        (
            first.get_compile_count(),
            second.get_compile_count(),
            second.get_root()
        ),
        (2, 0, first.get_root())
    );
    assert_eq!(
        std::fs::read_dir(project.get_store_path().join("artifacts"))
            .unwrap()
            .count(),
        1
    );
    assert!(
        second.artifact["compiles"]
            .as_array()
            .unwrap()
            .iter()
            .all(|compile| compile["cached"] == true)
    );

    project.write("b.c", "int c;");
    assert_eq!(run_suite(&project, "").get_compile_count(), 1);
    project.write("b.c", "#warning kept\nint b;");
    project.write(
        "perfbisect.yaml",
        format_suite("cc -g a.c b.c -o app 2> said"),
    );
    let reverted = run_suite(&project, "");
    assert_eq!(reverted.get_compile_count(), 0);
    assert_contains(
        &std::fs::read_to_string(reverted.get_root().join("said")).unwrap(),
        "#warning kept",
    );
}

#[test]
fn external_and_previously_missing_headers_invalidate_cache() {
    let project = Project::with_files(&[
        ("main.c", MAIN),
        ("say.c", PRINT_COMPILER_SOURCE),
        ("../outside/value.h", "#define V 1"),
    ]);
    let outside = project.get_sibling_path("outside");
    project.write(
        "perfbisect.yaml",
        format_suite(&format!("cc -Ifirst -I{} main.c -o app", outside.display())),
    );
    assert_eq!(run_suite(&project, "").run_program(), "gcc 1");
    project.write("../outside/value.h", "#define V 2");
    assert_eq!(run_suite(&project, "").run_program(), "gcc 2");
    project.write("first/value.h", "#define V 3");
    assert_eq!(run_suite(&project, "").run_program(), "gcc 3");
    project.run_shell("rm first/value.h");
    let reverted = run_suite(&project, "");
    assert_eq!(reverted.run_program(), "gcc 2");
}

#[test]
fn generated_files_and_response_files_invalidate_cache() {
    let build = "sed 's/^/#define V /' number > value.h && cc @options main.c -o app";
    let project = create_project(
        build,
        &[
            ("main.c", MAIN),
            ("say.c", PRINT_COMPILER_SOURCE),
            ("number", "N"),
            ("options", "-I. -DN=1"),
        ],
    );
    assert_eq!(run_suite(&project, "").run_program(), "gcc 1");
    project.write("options", "-I.\r\n'-DN=1 + 1'\r\n");
    assert_eq!(run_suite(&project, "").run_program(), "gcc 2");
    project.write("number", "(N) * 5");
    assert_eq!(run_suite(&project, "").run_program(), "gcc 10");
    assert_eq!(run_suite(&project, "--flags=-DN=3").run_program(), "gcc 15");
}

#[test]
fn compiler_and_its_variables_invalidate_cache() {
    let files = [
        ("main.c", MAIN),
        ("say.c", PRINT_COMPILER_SOURCE),
        ("a/value.h", "#define V N"),
        ("b/value.h", "#define V -N"),
    ];
    let project = create_project("cc main.c -o app", &files);
    project.write("../tools/cc", "#!/bin/sh\nexec ${0%/*}/inner \"$@\"\n");
    project.write(
        "../tools/inner",
        "#!/bin/sh\nexec gcc-12 -DN=$Knob \"$@\"\n",
    );
    let line = format!(
        "run --toolchains {}",
        project.get_sibling_path("tools/cc").display()
    );
    let run_with = |path: &str, value: &str| {
        FirstCell::from_command(
            &project,
            project
                .build_command(&line)
                .env("CPATH", path)
                .env("Knob", value),
        )
    };
    assert_eq!(run_with("a", "1").run_program(), "gcc 1");
    assert_eq!(run_with("b", "1").run_program(), "gcc -1");
    assert_eq!(run_with("b", "2").run_program(), "gcc -2");
    assert_eq!(run_with("a", "1").get_compile_count(), 0);
    project.write(
        "../tools/inner",
        "#!/bin/sh\nexec gcc-12 -DN=7+$Knob \"$@\"\n",
    );
    assert_eq!(run_with("a", "1").run_program(), "gcc 8");
}

#[test]
fn changed_library_is_relinked() {
    let project = Project::with_files(&[
        ("main.c", "int v(void);\n#define V v()\n#include \"say.c\""),
        ("say.c", PRINT_COMPILER_SOURCE),
    ]);
    let build_library = |value: u8| {
        project.run_shell(&format!(
            "cd ..; echo 'int v(void) {{ return {value}; }}' | cc -xc -c - -o v.o; ar rc libv.a v.o"
        ))
    };
    project.write(
        "perfbisect.yaml",
        format_suite(&format!(
            "cc main.c -L{} -lv -o app",
            project.get_sibling_path("").display()
        )),
    );
    build_library(1);
    assert_eq!(run_suite(&project, "").run_program(), "gcc 1");
    build_library(2);
    let rerun = run_suite(&project, "");
    assert_eq!(
        (rerun.run_program().as_str(), rerun.get_compile_count()),
        ("gcc 2", 0)
    );
}

#[test]
fn object_with_embedded_tree_path_is_not_reused() {
    let main = "#include <stdio.h>\nint main(void) { puts(HERE); }";
    let project = create_project(
        r#"cc -O2 -DHERE="\"$PWD\"" main.c b.c -o app"#,
        &[("main.c", main), ("b.c", "int b;")],
    );
    let first = run_suite(&project, "");
    assert_eq!(run_suite(&project, "").get_root(), first.get_root());
    project.write("data", "new");
    let second = run_suite(&project, "");
    assert_ne!(second.get_root(), first.get_root());
    assert_eq!(second.get_compile_count(), 1, "b.c does not use the macro");
    assert_eq!(PathBuf::from(second.run_program()), second.get_root());
}

#[test]
fn corrupt_cache_entries_and_artifacts_are_rebuilt() {
    let project = create_project("cc main.c -o app", &[("main.c", PRINT_COMPILER_SOURCE)]);
    let first = run_suite(&project, "");
    for damage in [
        "printf XXXX | dd of=$f conv=notrunc bs=1 seek=$(($(stat -c %s $f) - 900))",
        "truncate -s 99 $f",
    ] {
        project.run_shell(&format!(
            "for f in {}/cache/compiles/*/*; do {damage}; done",
            project.get_store_path().display()
        ));
        let rerun = run_suite(&project, "");
        assert_eq!(
            (rerun.run_program().as_str(), rerun.get_compile_count()),
            ("gcc 0", 1)
        );
    }
    std::fs::write(first.get_root().join("app"), "").unwrap();
    assert_eq!(run_suite(&project, "").run_program(), "gcc 0");
}
