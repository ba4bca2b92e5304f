//! What perfbisect stores, deletes and exports: secrets, bundles, the store's files and the user's
//! output files.

mod bundles;
mod outputs;
mod secrets;
mod slurm;
mod store;
#[path = "../support/mod.rs"]
mod support;

use serde_json::{Value, json};
use support::{CommandOutput, Project};

const SECRET: &str = "s3cr3t-9f8e7d6c5b4a";

/// A project whose program runs `statements` and then sleeps, ten times longer in the cell `slow`
/// than in `fast`. `settings` are added to its workload.
fn create_project(statements: &str, settings: Value) -> Project {
    let includes: String = ["stdio", "stdlib", "string", "unistd"]
        .map(|name| format!("#include <{name}.h>\n"))
        .concat();
    let source = format!(
        "{includes}int main(int argc, char **argv) {{\n{statements}\nusleep(1000 * DELAY);\n}}\n"
    );
    let mut workload = json!({"name": "app", "build": "gcc app.c -o app", "run": "./app"});
    workload
        .as_object_mut()
        .unwrap()
        .extend(settings.as_object().unwrap().clone());
    let matrix = json!({"toolchains": ["gcc"], "flags": {"fast": "-O1 -DDELAY=10", "slow": "-O1 -DDELAY=100"}});
    let suite = json!({"name": "suite", "budget": "5s", "threshold": "20%", "workloads": [workload], "matrix": matrix});
    Project::with_files(&[
        ("app.c", &source),
        ("perfbisect.yaml", &format!("{suite:#}")),
    ])
}

fn create_plain_project() -> Project {
    create_project(r#"puts("ok");"#, json!({}))
}

fn run_with_env(project: &Project, arguments: &str, variables: &[(&str, &str)]) -> CommandOutput {
    CommandOutput::from_command(
        project
            .build_command(arguments)
            .envs(variables.iter().copied()),
    )
}

/// The files below `paths` that contain `text`, one on each line.
fn find_files_containing(project: &Project, text: &str, paths: &str) -> String {
    project.run_shell(&format!(
        "grep -rlaF -e {} {paths} || test $? = 1",
        shlex::try_quote(text).unwrap()
    ))
}
