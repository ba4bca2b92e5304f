//! A revision gets an untracked file only if it requires it, and no side gets a stale generated
//! file.

use super::support::CheckedReplace;
use super::*;

const MAKEFILE: &str =
    "app: config.h\n\t$(CC) -include config.h *.c -o app\nconfig.h:\n\tcp config.in config.h\n";

fn create_project(program: &str) -> Project {
    let project = Project::with_files(&[
        ("app.c", program),
        ("Makefile", MAKEFILE),
        ("config.in", "#define DELAY 5\n"),
        (".gitignore", "config.h\napp\n*.dat\nlocal.mk\n"),
        (
            "perfbisect.yaml",
            &format_suite("build: make, run: ./app", ""),
        ),
    ]);
    project.commit_all("first");
    project
}

fn format_slow_plugin() -> String {
    format!("{HEADERS}__attribute__((constructor)) static void init(void) {{ usleep(80000); }}\n")
}

#[test]
fn untracked_source_is_part_of_the_change() {
    let project = create_project(&format_program("", "DELAY"));
    project.write("plugin.c", format_slow_plugin());
    assert_verdicts(&run_json(&project, "--against HEAD"), &["regressed"]);
}

#[test]
fn generated_header_is_stale_on_neither_side() {
    let project = create_project(&format_program("", "DELAY"));
    project.run_shell("make -s; echo '#define DELAY 80' > config.in");
    let run = run_json(&project, "--against HEAD");
    assert_verdicts(&run, &["regressed"]);
    assert_contains(&run, "the working tree's differ: config.h");

    project.run_shell("rm config.h; make -s");
    assert_verdicts(&run_json(&project, "--against HEAD"), &["regressed"]);
}

#[test]
fn commit_search_ignores_stale_header() {
    let project = create_project(&format_program("", "DELAY"));
    project.write("config.in", "#define DELAY 80\n");
    let culprit = project.commit_all("slow");
    project.commit_all("last");
    project.run_shell("make -s");
    let finding = project
        .run_perfbisect("bisect commits --good HEAD~2 --json")
        .parse_json();
    assert_eq!(
        get_column(&finding["culprits"], "name"),
        [culprit],
        "{finding:#}"
    );
}

#[test]
fn required_driver_is_supplied_alone() {
    let project = create_project("int get_delay(void) { return DELAY; }\n");
    project.write(
        "driver.c",
        format_program("int get_delay(void);", "get_delay()"),
    );
    project.run_shell("make -s");
    assert_no_change(&run_json(&project, "--against HEAD"));

    project.write("plugin.c", format_slow_plugin());
    let run = run_json(&project, "--against HEAD");
    assert_verdicts(&run, &["regressed"]);
    assert_contains(&run["cells"][1]["notes"], "untracked files: driver.c\"");
}

#[test]
fn required_data_is_supplied_and_optional_data_is_part_of_the_change() {
    let body = r#"if (!fopen("mesh.dat", "r") || !fopen("data/input.txt", "r")) return 1;"#;
    let project = create_project(&format_program(
        body,
        r#"fopen("slow.cfg", "r") ? 80 : DELAY"#,
    ));
    project.write("mesh.dat", "ignored");
    project.write("data/input.txt", "untracked");
    assert_no_change(&run_json(&project, "--against HEAD"));

    project.write("slow.cfg", "");
    let run = run_json(&project, "--against HEAD");
    assert_verdicts(&run, &["regressed"]);
    assert_contains(&run["cells"][1]["notes"], "untracked files: data\"");
}

#[test]
fn ignored_local_settings_reach_every_side() {
    let project = create_project(&format_program("", "DELAY"));
    project.write(
        "Makefile",
        format!(
            "-include local.mk\n{}",
            MAKEFILE.replace_once("*.c", "*.c $(EXTRA)")
        ),
    );
    project.commit_all("second");
    project.write("local.mk", "EXTRA = -DLOCAL\n");
    for _ in ["probed", "cached"] {
        assert_contains(&run_json(&project, "")["cells"][0]["flags"], "-DLOCAL");
    }
    assert_contains(
        &run_json(&project, "--against HEAD")["cells"][1]["flags"],
        "-DLOCAL",
    );
}
