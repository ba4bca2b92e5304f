//! `perfbisect annotate`, on real compilers with planted true and false annotations.

#[path = "../support/mod.rs"]
mod support;

use serde_json::Value;
use support::{CheckedReplace, Project, get_column};

const SUITE: &str = "workloads:\n  - {name: app, build: make, run: ./app}\nthreshold: 30%\n";
const MAKEFILE: &str = "CFLAGS = -O2 -Wall -Werror\napp: $(patsubst %.c,%.o,$(wildcard *.c))\n\
     \t$(CC) $(CFLAGS) -o $@ $^\n";

/// Only `restrict` lets the compiler hoist the divisions out of the loop. It is false for
/// `overlap`, whose caller passes the same pointer twice.
const KERNELS: &str = "void mix(unsigned char *out, const double *keys, long count) {
    while (count--) {
        double key = keys[0] / keys[1] / keys[2] / keys[1] / keys[2] / keys[1] / keys[2] / keys[1] / keys[2];
        out[count & 1023] += (int)(key / keys[1] / keys[2] / keys[1] / keys[2] / keys[1] / keys[2]);
    }
}
int overlap(int *first, int *second) {
    *first = 1;
    *second = 2;
    return *first;
}
";

fn format_main(declarations: &str, calls: &str) -> String {
    format!(
        "#include <stdio.h>\nvoid mix(unsigned char *, const double *, long);\n\
         int overlap(int *, int *);\n{declarations}\n\
         unsigned char out[1024];\nint a[64], b[64];\n\
         volatile double key = 1.01;\nint main(void) {{\n    double keys[] = {{77, key, \
         key}};\n    mix(out, keys, 3000000);\n    {calls}\n    printf(\"checksum=%d %d %d\\n\
         \", out[5], overlap(b, b), a[7]);\n}}\n"
    )
}

fn create_project() -> Project {
    let main = format_main("", "");
    Project::with_files(&[
        ("perfbisect.yaml", SUITE),
        ("Makefile", MAKEFILE),
        ("kernels.c", KERNELS),
        ("main.c", &main),
    ])
}

#[track_caller]
fn run_annotate(project: &Project, options: &str) -> Value {
    project
        .run_perfbisect(&format!("annotate {options} --json"))
        .assert_exit_code(0)
        .parse_json()
}

fn list_names(remarks: &Value) -> Vec<String> {
    let pairs = get_column(remarks, "function")
        .into_iter()
        .zip(get_column(remarks, "annotation"));
    pairs
        .map(|(function, annotation)| format!("{function}: {annotation}"))
        .collect()
}

fn find_gain<'a>(finding: &'a Value, name: &str) -> &'a Value {
    finding["annotations"]["gains"]
        .as_array()
        .unwrap()
        .iter()
        .find(|gain| gain["name"] == name)
        .unwrap()
}

#[track_caller]
fn assert_blames_mix(finding: &Value) {
    assert_eq!(finding["outcome"], "found", "{finding:#}");
    let culprits = get_column(&finding["culprits"], "name");
    assert!(
        culprits
            .iter()
            .all(|name| name.starts_with("mix: restrict on ")),
        "{finding:#}"
    );
    assert_eq!(list_names(&finding["annotations"]["remarks"]), culprits);
    assert!(
        find_gain(finding, "patch")["ratio"].as_f64().unwrap() < 0.7,
        "{finding:#}"
    );
}

#[test]
fn false_restrict_is_rejected_and_true_one_reported_among_200_sites() {
    let project = create_project();
    let step = |n| {
        format!(
            "void step{n}(int *to, const int *from, int count) {{\n    if (count < 0) return;\n    \
             for (int at = 0; at < count; at++) to[at] += from[at] + {n};\n}}\n"
        )
    };
    project.write("steps.c", (0..26).map(step).collect::<String>());
    let repeat_per_step = |text: &str| {
        (0..26)
            .map(|n| text.replace_every("#", &n.to_string()))
            .collect::<String>()
    };
    project.write(
        "main.c",
        format_main(
            &repeat_per_step("void step#(int *, const int *, int);"),
            &repeat_per_step("step#(a, b, 64); "),
        ),
    );

    let finding = run_annotate(&project, "--toolchain gcc-12 --patch ../found.patch");
    let report = &finding["annotations"];
    assert!(
        report["opportunities"].as_u64().unwrap() >= 200,
        "{report:#}"
    );
    assert!(report["builds_run"].as_u64().unwrap() <= 32, "{report:#}");
    let rejected = list_names(&report["rejected"]);
    assert!(
        !rejected.is_empty()
            && rejected
                .iter()
                .all(|name| name.starts_with("overlap: restrict on ")),
        "{report:#}"
    );
    assert!(get_column(&report["rejected"], "why")[0].contains("the output differs"));
    assert_blames_mix(&finding);
    assert_eq!(
        (&report["remarks"][0]["file"], &report["remarks"][0]["line"]),
        (&"kernels.c".into(), &1.into())
    );
    assert!(find_gain(&finding, "lto")["ratio"].is_f64());
    assert!(
        find_gain(&finding, "thin-lto")["why"]
            .as_str()
            .unwrap()
            .contains("supports only `lto`")
    );

    assert_eq!(project.read("kernels.c"), KERNELS);
    let before = project.run_shell("make -s; ./app");
    assert_eq!(
        project.run_shell("patch -sp1 < ../found.patch; make -s; ./app"),
        before
    );
    assert!(
        project
            .read("kernels.c")
            .lines()
            .next()
            .unwrap()
            .contains("__restrict")
    );
}

#[test]
fn stored_report_has_remarks_patch_and_lto_gains() {
    let project = create_project();
    let command_line = "annotate --toolchain clang-19 --only restrict,non-null,likelihood";
    let output = project
        .run_perfbisect(command_line)
        .assert_exit_code(0)
        .assert_output_contains("kernels.c:1: remark: mix: restrict on ");
    output
        .assert_output_contains("kernels.c:7: rejected: overlap: restrict on ")
        .assert_output_contains("+++ b/kernels.c")
        .assert_output_contains("A person must review them");
    let exported = project
        .run_perfbisect("export")
        .assert_exit_code(0)
        .parse_json();
    let stored = &exported["searches"][0];
    assert_blames_mix(stored);
    assert_eq!(stored["annotations"]["by_kind"]["non-null"], 4);
    assert!(
        !stored["notes"].to_string().contains("not tried"),
        "{stored:#}"
    );
    assert!(
        ["lto", "thin-lto"]
            .iter()
            .all(|name| find_gain(stored, name)["ratio"].is_f64()),
        "{stored:#}"
    );
}

#[test]
fn builds_with_equal_code_are_not_run() {
    let project = create_project();
    let finding = run_annotate(
        &project,
        "--toolchain gcc-12 --flags=-O0 --only restrict --budget 1s",
    );
    assert_eq!(finding["outcome"], "no-difference");
    assert_eq!(
        (
            &finding["annotations"]["verified"],
            &finding["annotations"]["builds_run"]
        ),
        (&4.into(), &1.into())
    );
    assert_eq!(find_gain(&finding, "all-verified")["verdict"], "identical");
    assert_eq!(finding["annotations"]["patch"], "");
}

#[test]
fn workload_with_uncheckable_output_is_rejected() {
    let project = create_project();
    project.write(
        "perfbisect.yaml",
        SUITE.replace_once("./app", "./app > /dev/null"),
    );
    project
        .run_perfbisect("annotate")
        .assert_exit_code(2)
        .assert_output_contains("no `verify` and no steady output");
    let checked = "./app > result, verify: {command: grep -q ' 2 0$' result}";
    project.write("perfbisect.yaml", SUITE.replace_once("./app", checked));
    let finding = run_annotate(
        &project,
        "--toolchain gcc-12 --only restrict,alignment --budget 1s",
    );
    assert_blames_mix(&finding);
    assert!(get_column(&finding["annotations"]["rejected"], "why")[0].contains("grep"));
    assert!(
        finding["notes"]
            .to_string()
            .contains("standard output was lost"),
        "{finding:#}"
    );
}

#[test]
fn annotations_that_break_the_build_or_hang_are_rejected() {
    // `next` is not `const`, and the name `hidden` appears only in the file that defines it.
    let project = Project::with_files(&[
        (
            "perfbisect.yaml",
            "workloads:\n  - {name: app, sources: [main.cc, parts.cc], timeout: 2s}\n\
             threshold: 90%\n",
        ),
        (
            "parts.cc",
            "extern int left;\nint next(int) { return left; }\nint hidden() { return 7; }\n",
        ),
        (
            "main.cc",
            "#include <cstdio>\n#define JOIN(a, b) a##b\n\
             int left = 3;\nint next(int);\nint JOIN(hid, den)();\n\
             int main() {\n    while (next(0)) { asm volatile(\"\"); left--; }\n    \
             std::printf(\"sum=%d\\n\", JOIN(hid, den)());\n\
             }\n",
        ),
    ]);
    let finding = run_annotate(
        &project,
        "--toolchain gcc-12 --only purity,linkage,noexcept --budget 1s",
    );
    let rejected = &finding["annotations"]["rejected"];
    assert_eq!(
        list_names(rejected),
        ["next: const", "hidden: static"],
        "{finding:#}"
    );
    let reasons = get_column(rejected, "why");
    assert!(
        reasons[0].contains("timed out") && reasons[1].contains("undefined reference"),
        "{reasons:?}"
    );
}

#[test]
fn list_excludes_uncompiled_and_generated_files() {
    let project = create_project();
    project.write("unused/other.c", "void other(int *p) {}\n");
    project.write(
        "perfbisect.yaml",
        SUITE.replace_once("make", "\"echo 'void made(int *p) {}' > made.c && make\""),
    );
    let listing = run_annotate(&project, "--list --only restrict");
    let expected = [
        "mix: restrict on out",
        "mix: restrict on keys",
        "overlap: restrict on first",
        "overlap: restrict on second",
    ];
    assert_eq!(list_names(&listing["opportunities"]), expected);
    project
        .run_perfbisect("annotate --only restrikt")
        .assert_exit_code(2)
        .assert_output_contains("the kinds are restrict");
    project
        .run_perfbisect("annotate --patch missing/found.patch")
        .assert_exit_code(2)
        .assert_output_contains("cannot write the patch");
    project.write("main.c", "int main(void) { return oops; }");
    project
        .run_perfbisect("annotate")
        .assert_exit_code(3)
        .assert_output_contains("fails without annotations")
        .assert_output_contains("oops");
}

#[test]
fn slowing_annotation_does_not_mask_improving_one() {
    let project = create_project();
    // Once `trap` is `static`, gcc propagates its constant argument.
    let trap = "volatile long sink;\n__attribute__((noinline)) void trap(long count) {\n    if \
         (__builtin_constant_p(count)) while (count--) sink += sink / 3;\n    sink = 0;\n\
         }";
    project.write("main.c", format_main(trap, "trap(200000000);"));
    let finding = run_annotate(
        &project,
        "--toolchain gcc-12 --only restrict,linkage --budget 1s",
    );
    assert_eq!(
        find_gain(&finding, "all-verified")["verdict"],
        "regressed",
        "{finding:#}"
    );
    assert!(
        finding["notes"]
            .to_string()
            .contains("makes the program slower: trap: static"),
        "{finding:#}"
    );
    assert_blames_mix(&finding);
}
