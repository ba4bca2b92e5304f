//! Secrets reach neither the store nor a report, and masking them changes no result.

use serde_json::json;

use crate::support::{CommandOutput, Project};
use crate::{SECRET, create_project, find_files_containing, run_with_env};

const RUN_WITH_REPORTS: &str =
    "run --markdown ../out/r.md --junit ../out/r.xml --csv ../out/r.csv --html ../out/r.html";

/// Everything in the store except the private copies of the project, and every form of output.
#[track_caller]
fn assert_not_leaked(project: &Project, run: &CommandOutput, secrets: &[&str]) {
    project.write("../out/terminal", format!("{}{}", run.stdout, run.stderr));
    project.write(
        "../out/show.json",
        project
            .run_perfbisect("show 1 --json")
            .assert_exit_code(0)
            .stdout,
    );
    project
        .run_perfbisect("export -o ../out/export.json")
        .assert_exit_code(0);
    for secret in secrets {
        assert_eq!(
            find_files_containing(project, secret, "--exclude-dir=tree ../store ../out"),
            "",
            "{secret}"
        );
    }
}

#[test]
fn secrets_in_a_failure_log_are_masked() {
    let statements = r#"char *names[] = {"API_TOKEN", "DB_PASSWORD", "GH_PAT", "MYSQL_PWD", "PROXY", "LOGIN", "NESTED_TOKEN"};
        for (int i = 0; i < 7; i++) fprintf(stderr, "rejected %s\n", getenv(names[i]));
        return 1;"#;
    let project = create_project(
        statements,
        json!({"run": "./start.sh", "env": {"API_TOKEN": SECRET}}),
    );
    let outside = project.get_sibling_path("credentials.sh");
    project.write("../credentials.sh", "export NESTED_TOKEN='n3sted value'\n");
    project.write(
        "start.sh",
        format!("#!/bin/sh\n. ./.env; . {}; ./app\n", outside.display()),
    );
    project.write(".env", "export LOGIN=tr0ub4dor\n");
    project.run_shell("chmod 600 .env; mkdir ../out");
    let variables = [
        ("DB_PASSWORD", "hunter2"),
        ("GH_PAT", "pat-1a2b3c"),
        ("MYSQL_PWD", "sword<fish"),
        ("PROXY", "http://me:opensesame@localhost"),
    ];
    let run = run_with_env(&project, RUN_WITH_REPORTS, &variables).assert_exit_code(3);
    assert!(project.read("../out/r.md").contains("rejected ***"));
    assert_not_leaked(
        &project,
        &run,
        &[
            SECRET,
            "hunter2",
            "1a2b3c",
            "sword",
            "opensesame",
            "tr0ub4dor",
            "n3sted",
        ],
    );
}

#[test]
fn secrets_in_flags_and_output_are_not_stored_and_results_are_still_reused() {
    let settings = json!({"build": "gcc -DLICENSE=$LICENSE_TOKEN app.c -o app", "env": {"DB_PASSWORD": "hunter2"}});
    let project = create_project(r#"printf("login %s\n", getenv("DB_PASSWORD"));"#, settings);
    project.run_shell("mkdir ../out");
    let variables = [("LICENSE_TOKEN", SECRET)];
    let run = run_with_env(&project, RUN_WITH_REPORTS, &variables).assert_exit_code(1);
    assert_not_leaked(&project, &run, &[SECRET, "hunter2"]);
    assert!(project.read("../out/export.json").contains("-DLICENSE=***"));

    let second_run = run_with_env(&project, "run --json", &variables)
        .assert_exit_code(1)
        .parse_json();
    assert_eq!(
        (
            &second_run["cost"]["compiles"],
            &second_run["comparisons"][0]["reused"]
        ),
        (&json!(0), &json!(true))
    );
}

#[test]
fn masking_changes_no_metric_name_or_path() {
    let metrics = json!([{"name": "cost", "pattern": r"cost=(\d+)", "better": "lower"}]);
    let statements = r#"printf("cost=%d\n", DELAY > 10 ? 310000000 : 95000000);"#;
    let project = create_project(statements, json!({"verify": false, "metrics": metrics}));
    let variables = [
        ("NUM_KEYS", "10000000"),
        ("PIN_PASSWORD", "310000000"),
        ("FIRST_PASSWORD", "app"),
        ("SECOND_PASSWORD", "project"),
        ("THIRD_PASSWORD", "regressed"),
    ];
    run_with_env(&project, "run --csv ../report.csv", &variables).assert_exit_code(1);
    let run = project
        .run_perfbisect("show 1 --json")
        .assert_exit_code(0)
        .parse_json();
    let cost = run["comparisons"]
        .as_array()
        .unwrap()
        .iter()
        .find(|row| row["metric"] == "cost")
        .unwrap();
    assert_eq!(cost["values"], json!([95000000.0, 310000000.0]));
    assert_eq!([&cost["workload"], &cost["verdict"]], ["app", "regressed"]);
    assert_eq!(
        run["target"],
        project.root.join("perfbisect.yaml").to_str().unwrap()
    );
    assert!(!project.read("../report.csv").contains("***"));
}

#[test]
fn bug_report_omits_credential_files_and_still_reproduces() {
    let statements = r#"if (strcmp(getenv("SIZE"), "64") || !getenv("API_TOKEN")) return 1;
        fclose(fopen("input.txt", "r"));
        fopen("deploy_key", "r");
        puts("ok");"#;
    let project = create_project(statements, json!({"run": ". ./.env && ./app"}));
    project.write(
        ".env",
        format!("export API_TOKEN={SECRET}\nexport SIZE=64\n"),
    );
    project.write("deploy_key", "opensesame and more\n");
    project.write("input.txt", "data\n");
    project.run_shell("chmod 600 deploy_key; mkdir ../published; ln -s published ../report");
    project.run_perfbisect("explain --good fast --bad slow --report ../report");

    let readme = project.read("../published/README.md");
    assert!(
        readme.contains("bad/.env, which holds credentials") && readme.contains("only its owner"),
        "{readme}"
    );
    for secret in [SECRET, "opensesame"] {
        assert_eq!(
            find_files_containing(&project, secret, "../published ../store/reports"),
            ""
        );
    }
    assert!(
        project
            .run_shell("RUNS=1 ../report/reproduce.sh")
            .contains("ratio")
    );
}
