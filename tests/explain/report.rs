//! The bug report, used as a compiler team would: without perfbisect or the project.

use crate::support::{CommandOutput, Project};
use crate::{MAIN, SUM};

/// Runs `reproduce.sh` with the environment `variables`, and returns the ratio that it prints.
pub(crate) fn run_reproducer(project: &Project, variables: &str) -> f64 {
    let stdout = project.run_shell(&format!(
        "env -i PATH=/usr/bin:/bin RUNS=5 {variables} ../report/reproduce.sh"
    ));
    stdout
        .rsplit_once("ratio ")
        .unwrap_or_else(|| panic!("{stdout}"))
        .1
        .parse()
        .unwrap()
}

#[test]
fn report_is_self_contained_and_has_no_secret() {
    const SECRET: &str = "correct_horse_battery";
    let source = format!("#include \"sum.h\"\nconst char *key = KEY;\n{MAIN}");
    let project = Project::with_files(&[
        ("src/main.c", &source),
        ("include/sum.h", SUM),
        (".env", "unrelated"),
    ]);
    let build = r#"cc -Iinclude "-DKEY=\"$SITE_TOKEN\"" src/main.c -o app"#;
    project.write(
        "perfbisect.yaml",
        format!("workloads:\n  - {{name: app, dir: ., build: '{build}', run: ./app}}\n"),
    );
    let mut command =
        project.build_command("explain --toolchain gcc-12 --good=-O3 --bad=-O1 --report ../report");
    CommandOutput::from_command(command.env("SITE_TOKEN", SECRET)).assert_exit_code(0);
    project.run_shell("rm -r src include ../store");

    let text = project.read("../report/README.md");
    assert!(
        text.starts_with("# `total`: ") && text.contains("gcc") && text.contains("## Evidence"),
        "{text}"
    );
    assert!(
        project
            .read("../report/bad/src/main.c.i")
            .contains("sum += bytes[i] ^ 0x35")
    );
    assert_eq!(
        project.run_shell(&format!(
            "grep -rl -e {} -e unrelated ../report || true",
            &SECRET[8..13]
        )),
        ""
    );
    assert!(run_reproducer(&project, "") > 2.0);
    assert!(run_reproducer(&project, "BAD_FLAGS=-O3") < 2.0);
}
