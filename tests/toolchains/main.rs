//! Naming, identifying and installing toolchains; the errors of the YAML files; `doctor` and
//! `schema`.

mod channel;
mod files;
mod installing;
#[path = "../support/mod.rs"]
mod support;

use serde_json::Value;
use support::{CommandOutput, Project, SPIN, get_column};

fn resolve_toolchain(project: &Project, name: &str) -> Value {
    project
        .run_perfbisect(&format!("toolchains install {name} --json"))
        .assert_exit_code(0)
        .parse_json()["toolchains"][0]
        .take()
}

#[test]
fn program_resolves_sibling_and_content_based_identity() {
    let project = Project::new();
    let clang = resolve_toolchain(&project, "clang++-15");
    let gcc = resolve_toolchain(&project, "gcc-12");
    assert_eq!(
        (&clang["family"], &clang["cc"]["path"]),
        (&"clang".into(), &"/usr/bin/clang-15".into())
    );
    assert_eq!(gcc["cxx"]["path"], "/usr/bin/g++-12");
    assert_eq!(
        gcc["identity"],
        resolve_toolchain(&project, "/usr/bin/cc")["identity"]
    );
    assert_ne!(gcc["identity"], clang["identity"]);
}

#[test]
fn modified_compiler_changes_identity() {
    let project = Project::with_files(&[(
        "my cc",
        "#!/bin/sh\nexec \"$(dirname \"$0\")/inner\" \"$@\"\n",
    )]);
    let identity = |inner: &str| {
        project.write("inner", format!("#!/bin/sh\nexec {inner} \"$@\"\n"));
        resolve_toolchain(&project, "'./my cc'")["identity"].take()
    };
    let first = identity("gcc-12");
    assert_ne!(identity("gcc-12 -fno-tree-vrp"), first);
    assert_ne!(identity("clang-15"), first);
    assert_eq!(identity("gcc-12"), first);
}

#[test]
fn ccache_on_path_is_skipped() {
    let project = Project::new();
    project.run_shell("mkdir cached; ln -s $(command -v ccache) cached/gcc");
    let mut command = project.build_command("toolchains install gcc cached/gcc --json");
    let output = CommandOutput::from_command(command.env(
        "PATH",
        format!("{}/cached:/usr/bin:/bin", project.root.display()),
    ))
    .assert_exit_code(0)
    .parse_json();
    assert_eq!(
        [0, 1].map(|index| output["toolchains"][index]["cc"]["path"].clone()),
        ["/usr/bin/gcc", "/usr/bin/gcc"]
    );
}

#[test]
fn ancestor_toolchains_file_sets_compiler_flags_and_variables() {
    let project = Project::with_files(&[
        (
            "toolchains.yaml",
            "toolchains:\n  12.10: {cc: gcc-12, flags: -DWORK=40, env: {CPATH: include}}\n",
        ),
        ("suite/spin.c", SPIN),
        (
            "suite/perfbisect.yaml",
            "workloads: [{sources: [spin.c]}]\nmatrix: {toolchains: [gcc-12, 12.10]}\n",
        ),
    ]);
    let run = project
        .run_perfbisect("run suite --json")
        .assert_exit_code(1)
        .parse_json();
    assert_eq!(
        get_column(&run["comparisons"], "candidate"),
        ["12.10/default"]
    );
    assert_eq!(
        resolve_toolchain(&project, "12.10")["env"]["CPATH"],
        "include"
    );
    let listed = project
        .run_perfbisect("toolchains list --offline --json")
        .assert_exit_code(0)
        .parse_json();
    let names = get_column(&listed["toolchains"], "name");
    assert!(
        names[0] == "12.10" && names.contains(&"clang-15"),
        "{names:?}"
    );
}

#[test]
fn unknown_name_gets_suggestion() {
    let project = Project::with_files(&[(
        "toolchains.yaml",
        "toolchains:\n  site: {cc: gcc}\n  old:\n    cc: gcc-3\n",
    )]);
    let install = |name: &str| {
        project
            .run_perfbisect(&format!("toolchains install {name}"))
            .assert_exit_code(2)
    };
    install("stie").assert_output_contains("did you mean `site`?");
    install("clang-9").assert_output_contains("write `clang@9`");
    install("clnag@17").assert_output_contains("did you mean `clang`?");
    install("gcc@fourteen").assert_output_contains("is not a version");
    install("old").assert_output_contains("toolchains.yaml:4: `gcc-3` is not on this machine");
    install("ls").assert_output_contains("does not work as a compiler");
}

#[test]
fn doctor_reports_working_and_broken_checks() {
    let project = Project::new();
    let doctor = || {
        CommandOutput::from_command(
            project
                .build_command("doctor --json")
                .env("PERFBISECT_CHANNEL", project.get_sibling_path("none")),
        )
    };
    let check = |report: &Value, name: &str| {
        report["checks"]
            .as_array()
            .unwrap()
            .iter()
            .find(|check| check["name"] == name)
            .unwrap()
            .clone()
    };
    let report = doctor().assert_exit_code(0).parse_json();
    assert!(
        check(&report, "compilers")["detail"]
            .as_str()
            .unwrap()
            .contains("clang-15")
    );
    assert_eq!(check(&report, "store")["state"], "works");
    assert!(
        check(&report, "installing")["cure"]
            .as_str()
            .unwrap()
            .contains("PERFBISECT_CHANNEL")
    );
    project.write("toolchains.yaml", "toolchain: {}");
    assert_eq!(
        check(
            &doctor().assert_exit_code(3).parse_json(),
            "toolchains.yaml"
        )["state"],
        "broken"
    );
}
