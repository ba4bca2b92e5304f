//! Each step of the trail, on slowdowns that are large on any processor.

use crate::support::{CheckedReplace, Project, SPIN, get_column};
use crate::{MAIN, SUM, get_culprit_names, get_step_summary};

/// The same release of a compiler, which has "lost" an optimisation or changed a default.
const TOOLCHAINS: &str = "toolchains:
  old: {cc: clang-15, cxx: clang++-15, flags: -O2}
  new: {cc: clang-15, cxx: clang++-15, flags: -O2 -mllvm -force-vector-width=1}
";

fn create_single_file_project() -> Project {
    Project::with_files(&[
        ("sum.c", &format!("{SUM}{MAIN}")),
        ("toolchains.yaml", TOOLCHAINS),
    ])
}

#[test]
fn lost_optimisation_is_distinguished_from_harmful_pass() {
    let finding = create_single_file_project()
        .run_perfbisect("explain sum.c --good old --bad new --flags='-O2 -fno-unroll-loops' --json")
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(
        get_culprit_names(&finding, "function"),
        ["total"],
        "{finding:#}"
    );
    assert_eq!(
        get_culprit_names(&finding, "stage"),
        ["front and middle end"],
        "{finding:#}"
    );
    assert_eq!(
        get_culprit_names(&finding, "pass"),
        ["loop-vectorize"],
        "{finding:#}"
    );
    let evidence = &finding["explanation"];
    assert_eq!(get_column(&evidence["causes"], "role"), ["lost"]);
    assert!(
        evidence["diffs"][0]["diff"]
            .as_str()
            .unwrap()
            .contains("\n-paddb xmm, xmm"),
        "{evidence:#}"
    );
    assert!(
        get_column(&evidence["remarks"], "text")
            .iter()
            .any(|text| text.starts_with("vectorized loop")),
        "{evidence:#}"
    );
    assert!(
        get_column(&evidence["lines"], "text")
            .iter()
            .any(|text| text.contains("bytes[i]") || text.contains("i < count"))
    );
    assert!(get_column(&evidence["counters"], "name").contains(&"instructions"));
}

#[test]
fn culprit_file_and_function_are_found_among_32_files() {
    let project = Project::with_files(&[("main.c", MAIN), ("part17.c", SUM)]);
    for part in (0..31).filter(|part| *part != 17) {
        let unused_source = format!(
            "int idle{part}(char *x, int n) {{ char s = 0; while (n--) s += x[n] ^ {part}; \
             return s; }}\n"
        );
        project.write(&format!("part{part}.c"), unused_source);
    }
    project.write(
        "Makefile",
        "app: main.o libparts.a\n\t$(CC) $^ -o $@\nlibparts.a: $(patsubst %.c,%.o,$(wildcard \
         part*.c))\n\t$(AR) rcs $@ $^\n",
    );
    project.write(
        "perfbisect.yaml",
        "workloads:\n  - {name: app, dir: ., build: make -j2, run: ./app}\n",
    );
    let line = "explain --toolchain gcc-12 --good=-O3 --bad='-O3 -fno-tree-vectorize' --report \
         ../report --json";
    let finding = project
        .run_perfbisect(line)
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(
        get_culprit_names(&finding, "file"),
        ["part17.c"],
        "{finding:#}"
    );
    assert_eq!(
        get_culprit_names(&finding, "function"),
        ["total"],
        "{finding:#}"
    );
    assert_eq!(
        get_culprit_names(&finding, "flag"),
        ["-fno-tree-vectorize"],
        "{finding:#}"
    );
    assert!(get_culprit_names(&finding, "layout").is_empty());
    assert!(
        finding["remedies"][0]["flags"]
            .as_str()
            .unwrap()
            .contains("vectorize"),
        "{finding:#}"
    );
    // The culprit is an archive member, so its recompiled object must override that member.
    assert!(crate::report::run_reproducer(&project, "") > 2.0);
    assert!(crate::report::run_reproducer(&project, "BAD_FLAGS=-ftree-vectorize") < 2.0);
}

#[test]
fn inlined_code_is_named_and_lto_rules_out_the_file() {
    let project = Project::with_files(&[
        ("main.c", MAIN),
        ("sum.c", &SUM.replace_once("__attribute__((noinline))", "")),
    ]);
    project.write(
        "perfbisect.yaml",
        "workloads:\n  - {name: app, sources: [main.c, sum.c]}\n",
    );
    let line = "explain --toolchain gcc-12 --good='-O3 -flto' --bad='-O3 -flto -fno-tree-vectorize' \
         --json";
    let finding = project
        .run_perfbisect(line)
        .assert_exit_code(0)
        .parse_json();
    assert!(get_step_summary(&finding, "file").contains("Link-time optimisation"));
    assert!(get_culprit_names(&finding, "file").is_empty());
    assert_eq!(
        get_culprit_names(&finding, "function"),
        ["total"],
        "{finding:#}"
    );
    assert!(get_step_summary(&finding, "function").contains("inlined into main"));
}

#[test]
fn layout_slowdown_has_no_pass_culprit() {
    // The program does more work when `spin` is at offset 40 of a cache line, which the padding
    // before it causes.
    let source = SPIN
        .replace_once("WORK * 1000000L", "(where % 64 == 40 ? 12 : 2) * 1000000L")
        .replace_once(
            "volatile unsigned long sink;",
            "volatile unsigned long sink, where;",
        );
    let source = source.replace_once(
        "    spin();",
        "    where = (unsigned long)spin;\n    spin();",
    );
    let source = source.replace_once(
        "__attribute__((noinline))",
        "__attribute__((noinline, section(\".text.spin\")))",
    );
    let padding =
        "__asm__(\".section .text.spin,\\\"ax\\\"\\n.balign 64\\n.skip \" PAD \"\\n.text\");\n";
    let project = Project::with_files(&[("spin.c", &format!("{padding}{source}"))]);
    let line = r#"explain spin.c --toolchain gcc-12 --good="-O1 -DPAD='\"0\"'" --bad="-O1 -DPAD='\"40\"'" --json"#;
    let finding = project
        .run_perfbisect(line)
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(
        get_culprit_names(&finding, "layout"),
        ["layout"],
        "{finding:#}"
    );
    assert!(get_culprit_names(&finding, "pass").is_empty());
    assert!(
        finding["remedies"][0]["flags"]
            .as_str()
            .unwrap()
            .contains("-falign-functions"),
        "{finding:#}"
    );
}

#[test]
fn remedy_that_changes_output_is_rejected() {
    // Every optimisation level except `-O0` is fast, and prints a different checksum.
    let source = SPIN.replace_once(
        "#ifndef WORK",
        "#if defined SLOW && !defined __OPTIMIZE__\n#define WORK 12\n#endif\n#ifndef WORK",
    );
    let source = source.replace_once(
        "printf(\"checksum=42\\n\");",
        "#ifdef __OPTIMIZE__\nputs(\"checksum=41\");\n#else\nputs(\"checksum=42\");\n#endif",
    );
    let project = Project::with_files(&[("spin.c", &source)]);
    let finding = project
        .run_perfbisect("explain spin.c --toolchain gcc-12 --good=-O0 --bad='-O0 -DSLOW' --json")
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(finding["remedies"], serde_json::json!([]), "{finding:#}");
    assert!(
        finding["notes"].to_string().contains("changes the output"),
        "{finding:#}"
    );
    assert!(get_culprit_names(&finding, "pass").is_empty());
}

#[test]
fn stored_comparison_and_bundle_are_explained() {
    let project = create_single_file_project();
    let run = project
        .run_perfbisect("run sum.c --toolchains old,new --json")
        .assert_exit_code(1)
        .parse_json();
    let line = format!("explain --comparison {}", run["comparisons"][0]["id"]);
    project
        .run_perfbisect(&line)
        .assert_exit_code(0)
        .assert_output_contains("function total")
        .assert_output_contains("The bug report");

    project
        .run_perfbisect("pack sum.c --toolchains old,new --explain -o sum.bundle")
        .assert_exit_code(0);
    let finding = project
        .run_perfbisect("explain sum.bundle --good old --bad new --store ../elsewhere --json")
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(
        get_culprit_names(&finding, "function"),
        ["total"],
        "{finding:#}"
    );
    assert_eq!(
        get_culprit_names(&finding, "stage"),
        ["front and middle end"],
        "{finding:#}"
    );
    assert_eq!(finding["cost"]["compiles"], 0);
}

#[test]
fn no_slowdown_has_no_culprit() {
    let project = create_single_file_project();
    for endpoints in ["--good old --bad old", "--good new --bad old"] {
        let finding = project
            .run_perfbisect(&format!("explain sum.c {endpoints} --json"))
            .assert_exit_code(0)
            .parse_json();
        assert_eq!(
            (&finding["outcome"], &finding["culprits"]),
            (&"no-difference".into(), &serde_json::json!([]))
        );
    }
}

#[test]
fn invalid_input_is_rejected_before_building() {
    let project = create_single_file_project();
    project
        .run_perfbisect("explain sum.c --good old")
        .assert_exit_code(2)
        .assert_output_contains("--bad");
    project
        .run_perfbisect("explain sum.c --good old --bad no-such-compiler")
        .assert_exit_code(2)
        .assert_output_contains("no-such-compiler");
    project
        .run_perfbisect("explain --comparison 7")
        .assert_exit_code(2)
        .assert_output_contains("no comparison 7");
    project
        .run_perfbisect("explain sum.c --good old --bad new --metric code_size")
        .assert_exit_code(2)
        .assert_output_contains("code_size");
    project
        .run_perfbisect("explain sum.c --good old --bad new --report .")
        .assert_exit_code(2)
        .assert_output_contains("not empty");
    project
        .run_perfbisect("explain sum.c --good old --bad new --report sum.c")
        .assert_exit_code(2)
        .assert_output_contains("sum.c");
    assert!(project.read("sum.c").contains("total"));
}
