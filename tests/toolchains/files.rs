//! Valid and invalid suite files.

use crate::support::{CheckedReplace, Project, SPIN, get_column, get_repository_path};

const SUITE: &str = "\
workloads:
  - sources: [spïn 1.c]
matrix:
  toolchains: [gcc]
  flags: {a: -O2, b: -O2 -DUNUSED}
";

#[test]
fn utf16_crlf_suite_is_accepted() {
    let project = Project::with_files(&[("spïn 1.c", SPIN)]);
    let saved = format!(
        "\u{feff}{}",
        SUITE.replace_once("matrix", "Matrix").replace('\n', "\r\n")
    );
    project.write(
        "perfbisect.yaml",
        saved
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    );
    let run = project
        .run_perfbisect("run --json")
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(get_column(&run["comparisons"], "workload"), ["spïn 1"]);
    assert_eq!(get_column(&run["comparisons"], "verdict"), ["identical"]);
}

#[test]
fn invalid_suite_fails_before_building() {
    let project = Project::with_files(&[("spïn 1.c", SPIN)]);
    for (valid, invalid, location, suggestion) in [
        (
            "spïn 1.c",
            "spin 1.c",
            "perfbisect.yaml:2: ",
            "did you mean `spïn 1.c`?",
        ),
        (
            "[gcc]",
            "[gcc, clnag-15]",
            "perfbisect.yaml:4: ",
            "did you mean `clang-15`?",
        ),
        (
            "sources",
            "source",
            "perfbisect.yaml:2: ",
            "did you mean `sources`?",
        ),
    ] {
        project.write("perfbisect.yaml", SUITE.replace_once(valid, invalid));
        project
            .run_perfbisect("run")
            .assert_exit_code(2)
            .assert_output_contains(location)
            .assert_output_contains(suggestion);
        assert!(!project.get_store_path().join("artifacts").exists());
    }
    project.run_shell("truncate -s 8G perfbisect.yaml");
    project
        .run_perfbisect("run")
        .assert_exit_code(2)
        .assert_output_contains("larger than the limit of 2 MiB");
}

#[test]
fn schemas_accept_shipped_files_and_reject_unknown_keys() {
    let check = r#"
import glob, json, sys, jsonschema, yaml
suite, toolchains = (jsonschema.Draft7Validator(json.load(open(name))) for name in ("suite", "toolchains"))
shipped = glob.glob(sys.argv[1] + "/suites/*/perfbisect.yaml")
assert shipped
for path in shipped:
    suite.validate(yaml.safe_load(open(path)))
toolchains.validate(yaml.safe_load(open(sys.argv[1] + "/toolchains.yaml")))
assert suite.is_valid({"workloads": [{"sources": "a.c", "name": 1.5, "verify": False}], "matrix": {"n": [1, 2]}})
assert not suite.is_valid({"workloads": [{"source": ["a.c"]}]})
assert not toolchains.is_valid({"toolchains": {"a": {"ccc": "gcc"}}})
"#;
    let project = Project::with_files(&[("check.py", check)]);
    for kind in ["suite", "toolchains"] {
        project.write(
            kind,
            project
                .run_perfbisect(&format!("schema {kind}"))
                .assert_exit_code(0)
                .stdout,
        );
    }
    project.run_shell(&format!(
        "/usr/bin/python3 check.py '{}'",
        get_repository_path("").display()
    ));
}
