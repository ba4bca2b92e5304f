//! Multi-stage builds.

use super::*;

/// `pick` is static, so that its profile is found only if both builds give its file the same path.
const MAIN: &str = r#"#include <stdio.h>
int often(int), rarely(int);
static __attribute__((noinline)) int pick(int x, int limit) { return x < limit ? often(x) : rarely(x); }
int main(void) {
    int limit, sum = 0;
    if (fscanf(fopen("limit", "r"), "%d", &limit) != 1) return 1;
    for (int x = 0; x < 100000; x++) sum ^= pick(x, limit);
    printf("%d\n", sum);
}
"#;
const PARTS: &str =
    "int often(int x) { return x * 3; }\nint rarely(int x) { return x * 3 + (x < 0); }\n";

/// The build names its sources and objects after absolute paths, as CMake does.
fn create_pipeline_project(pipeline: &str) -> Project {
    let project = Project::with_files(&[("main.c", MAIN), ("parts.c", PARTS), ("limit", "100000")]);
    let suite = format_suite(
        "mkdir -p o/$PWD && for f in main parts; do cc -O2 -Werror -ffunction-sections -c \
         $PWD/$f.c -o o/$PWD/$f.o; cp o/$PWD/$f.o .; done && rm -r o && cc -O2 main.o \
         parts.o -o app",
    );
    project.write(
        "perfbisect.yaml",
        suite.replace_once("[gcc-12]", &format!("[gcc-12], pipelines: [{pipeline}]")),
    );
    project
}

fn run_tool(cell: &FirstCell, tool: &str) -> String {
    CommandOutput::from_command(
        Command::new("sh")
            .current_dir(cell.get_root())
            .args(["-c", tool]),
    )
    .assert_exit_code(0)
    .stdout
}

#[test]
fn lto_inlines_across_files() {
    for (pipeline, toolchain) in [
        ("lto", "gcc-12"),
        ("lto", "clang-19"),
        ("thin-lto", "clang-19"),
    ] {
        let project = create_pipeline_project(pipeline);
        let cell = run_suite(&project, &format!("--toolchains {toolchain}"));
        assert!(
            !run_tool(&cell, "objdump -d app").contains("<often>\n"),
            "{pipeline} under {toolchain}"
        );
    }
    let plain = create_pipeline_project("plain");
    assert_contains(
        &run_tool(&run_suite(&plain, ""), "objdump -d app"),
        "<often>\n",
    );
    assert_contains(
        &run_suite(&create_pipeline_project("thin-lto"), "").get_failure(),
        "ThinLTO cannot apply",
    );
}

#[test]
fn profile_is_applied_and_cached_until_input_changes() {
    for toolchain in ["gcc-12", "clang@20"] {
        let project = create_pipeline_project("pgo");
        let options = format!("--toolchains {toolchain}");
        let first = run_suite(&project, &options);
        assert_contains(
            &run_tool(&first, "readelf -SW parts.o"),
            ".text.unlikely.rarely",
        );
        assert_contains(&run_tool(&first, "readelf -SW main.o"), ".text.hot.pick");
        let second = run_suite(&project, &options);
        assert_eq!(
            (
                second.get_compile_count(),
                second.get_root(),
                &second.run["cost"]["executions"]
            ),
            (0, first.get_root(), &0.into())
        );
        project.write("limit", "0");
        assert_contains(
            &run_tool(&run_suite(&project, &options), "readelf -SW parts.o"),
            ".text.unlikely.often",
        );
    }
}

#[test]
fn bolt_runs_after_pgo() {
    let project = create_pipeline_project("pgo+bolt");
    let cell = run_suite(&project, "");
    assert_contains(&run_tool(&cell, "readelf -SW app"), ".bolt.org.text");
    assert_eq!(
        cell.run_program(),
        run_suite(&create_pipeline_project("plain"), "").run_program()
    );
}

#[test]
fn propeller_uses_supplied_profile() {
    let project = create_pipeline_project("propeller");
    assert_contains(
        &run_suite(&project, "--toolchains clang-19").get_failure(),
        "has no propeller_cc_profile.txt",
    );
    project.write("propeller_cc_profile.txt", "!pick\n!!0\n");
    project.write("propeller_ld_profile.txt", "rarely\nmain\noften\n");
    let symbols = run_tool(&run_suite(&project, "--toolchains clang-19"), "nm -n app");
    assert_contains(&symbols, "pick.cold");
    assert!(
        ["rarely", "main", "often"]
            .map(|name| symbols.find(&format!(" T {name}\n")).unwrap())
            .is_sorted()
    );
}

#[test]
fn failed_training_run_fails_cell() {
    let project = create_pipeline_project("pgo");
    project.write(
        "perfbisect.yaml",
        project
            .read("perfbisect.yaml")
            .replace_once("run:", "train: 'true'\n    run:"),
    );
    assert_contains(&run_suite(&project, "").get_failure(), "left no profile");
}

#[test]
fn inapplicable_stage_fails_before_building() {
    let cell = run_suite(
        &create_pipeline_project("pgo+propeller"),
        "--toolchains clang-19",
    );
    assert_contains(&cell.get_failure(), "has no propeller_cc_profile.txt");
    assert_eq!(cell.get_compile_count(), 0);
    for (pipeline, name) in [("pgo", "PGO"), ("bolt", "BOLT"), ("propeller", "Propeller")] {
        let suite =
            format!("workloads: [{{sources: [app.cu]}}]\nmatrix: {{pipelines: [{pipeline}]}}\n");
        let source = "__global__ void idle() {}\nint main() { idle<<<1, 1>>>(); }\n";
        let project = Project::with_files(&[("perfbisect.yaml", &suite), ("app.cu", source)]);
        let failure = run_suite(&project, "--toolchains nvcc@12.4 --arch sm_90").get_failure();
        assert_contains(
            &failure,
            &format!("{name} cannot apply: it optimises only the host's code"),
        );
    }
}
