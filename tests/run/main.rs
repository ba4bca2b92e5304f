//! `perfbisect run` and the commands around it, with real compilers.

mod bundles;
mod faults;
mod isolation;
mod reuse;
mod shortcuts;
#[path = "../support/mod.rs"]
mod support;
mod verdicts;

use serde_json::Value;
use support::Project;

/// A project whose `slow` cell does ten times the work of its `fast` one. `workload_keys` is
/// appended to the workload's entry.
fn create_slowdown_project(source: &str, workload_keys: &str) -> Project {
    let suite = format!(
        "name: planted\nmatrix:\n  toolchains: [gcc]\n  flags: {{fast: -O2, slow: -O2 -DWORK=20}}\n\
         workloads:\n  - name: spin\n    sources: [spin.c]\n{workload_keys}"
    );
    Project::with_files(&[("spin.c", source), ("perfbisect.yaml", &suite)])
}

/// The only comparison of a run.
#[track_caller]
fn get_only_comparison(run: &Value) -> &Value {
    assert_eq!(run["comparisons"].as_array().unwrap().len(), 1, "{run:#}");
    &run["comparisons"][0]
}

/// A project whose `app.c` runs `statements` and then sleeps for `DELAY` milliseconds: 10 in the
/// cell `fast`, 100 in `slow`. `workload` holds the workload's keys in YAML's flow style.
fn create_sleeping_project(statements: &str, workload: &str) -> Project {
    let headers = ["stdio", "stdlib", "unistd", "sys/stat"]
        .map(|name| format!("#include <{name}.h>\n"))
        .concat();
    let source = format!(
        "{headers}int main(void) {{ int delay = DELAY; {statements} usleep(1000 * delay); \
         puts(\"ok\"); }}\n"
    );
    let suite = format!(
        "threshold: 30%\nmatrix: {{toolchains: [gcc], flags: {{fast: -DDELAY=10, slow: \
         -DDELAY=100}}}}\nworkloads: [{{name: app, {workload}}}]\n"
    );
    Project::with_files(&[("app.c", &source), ("perfbisect.yaml", &suite)])
}
