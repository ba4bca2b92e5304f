//! Building on one machine, measuring on another, and importing the results.

use crate::support::{CommandOutput, Project, SPIN};
use crate::{create_slowdown_project, get_only_comparison};

#[test]
fn bundle_runs_without_compilers_and_its_results_can_be_imported() {
    let makefile = "app: main.c libspin.so\n\t$(CC) -o $@ main.c -L. -lspin -Wl,-rpath,$(CURDIR)\n\
                    libspin.so: spin.c\n\t$(CC) -shared -fPIC -Dmain=work -o $@ spin.c\n";
    let main = r#"#include <stdio.h>
        int work(void);
        int main(void) { return fopen("data/input", "r") ? work() : 1; }"#;
    let suite = "workloads: [{name: app, build: make, run: ./app}]\n\
                 matrix: {toolchains: [gcc], flags: {fast: -O2, slow: -O2 -DWORK=20}}";
    let files = [
        ("Makefile", makefile),
        ("main.c", main),
        ("spin.c", SPIN),
        ("data/input", ""),
        ("perfbisect.yaml", suite),
    ];
    let packing_project = Project::with_files(&files);
    let measuring_project = Project::new();
    packing_project
        .run_perfbisect(&format!(
            "pack -o {}/app.bundle",
            measuring_project.root.display()
        ))
        .assert_exit_code(0)
        .assert_output_contains("2 builds");
    std::fs::remove_dir_all(packing_project.get_store_path()).unwrap();

    let run = CommandOutput::from_command(
        measuring_project
            .build_command("run app.bundle --json")
            .env("PATH", "/nonexistent"),
    )
    .assert_exit_code(1)
    .parse_json();
    assert_eq!(
        [
            &get_only_comparison(&run)["verdict"],
            &run["cost"]["compiles"]
        ],
        [&serde_json::json!("regressed"), &0.into()]
    );
    measuring_project
        .run_perfbisect("run app.bundle --toolchains clang-19")
        .assert_exit_code(2)
        .assert_output_contains("it holds gcc");

    measuring_project
        .run_perfbisect("export -o results.json")
        .assert_exit_code(0);
    let import = format!("import {}/results.json", measuring_project.root.display());
    packing_project
        .run_perfbisect(&import)
        .assert_exit_code(0)
        .assert_output_contains("1 imported");
    packing_project
        .run_perfbisect(&import)
        .assert_exit_code(0)
        .assert_output_contains("0 imported, 1 already");
    assert_eq!(
        packing_project.run_perfbisect("show 1 --json").parse_json(),
        run
    );
    assert_eq!(
        packing_project.run_perfbisect("export").parse_json(),
        measuring_project.run_perfbisect("export").parse_json()
    );
}

#[test]
fn damaged_or_newer_file_is_rejected() {
    let project = create_slowdown_project(SPIN, "");
    project
        .run_perfbisect("pack -o whole.bundle")
        .assert_exit_code(0);
    let bundle_bytes = std::fs::read(project.root.join("whole.bundle")).unwrap();
    project.write("cut.bundle", &bundle_bytes[..bundle_bytes.len() - 9]);
    project
        .run_perfbisect("run cut.bundle")
        .assert_exit_code(2)
        .assert_output_contains("cut.bundle");
    project.run_shell(
        r#"echo '{"format": 99}' > bundle.json; tar --zstd -cf newer.bundle bundle.json"#,
    );
    project
        .run_perfbisect("run newer.bundle")
        .assert_exit_code(2)
        .assert_output_contains("a newer perfbisect wrote it");
    project.write("newer.json", r#"{"format": 99, "runs": 1}"#);
    project
        .run_perfbisect("import newer.json")
        .assert_exit_code(2)
        .assert_output_contains("a newer perfbisect wrote it");
    project
        .run_perfbisect("import spin.c")
        .assert_exit_code(2)
        .assert_output_contains("spin.c");
}

#[test]
fn bundle_cannot_write_outside_its_directory() {
    let project = create_slowdown_project(SPIN, "");
    project
        .run_perfbisect("pack -o whole.bundle")
        .assert_exit_code(0);
    let outside = project.get_sibling_path("elsewhere");
    project.run_shell(&format!(
        "tar --zstd -xf whole.bundle bundle.json; mkdir {outside} dir; ln -s {outside} link; echo x > dir/file
         tar --zstd -cf dots.bundle -P --transform 's,^dir,../../../elsewhere,' bundle.json dir/file
         tar --zstd -cf link.bundle --transform 's,^dir,link,' bundle.json link dir/file",
        outside = outside.display()
    ));
    project
        .run_perfbisect("run dots.bundle")
        .assert_exit_code(2)
        .assert_output_contains("outside");
    project
        .run_perfbisect("run link.bundle")
        .assert_exit_code(2)
        .assert_output_contains("outside");
    assert_eq!(std::fs::read_dir(outside).unwrap().count(), 0);
}
