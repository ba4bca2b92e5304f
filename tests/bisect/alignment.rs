//! Small effects of code layout. The program prints a computed time, so that the effects are the
//! same on every machine.

use serde_json::Value;

use crate::assert_found;
use crate::support::Project;

/// `hot` takes 5% longer unless it starts a cache line, and `padding` bytes come before it.
fn format_program(padding: u32, work: u32) -> String {
    format!(
        "#include <stdio.h>\n__asm__(\".text\\n.balign 64\\n\
         .skip {padding}\");\nvoid hot(void) {{}}\nint main(void) {{ printf(\"took %f\\n\
         \", {work} * ((unsigned long)hot % 64 ? 1.05 : 1)); }}\n"
    )
}

fn bisect_states(states: &[(u32, u32)]) -> (Value, Vec<String>) {
    let suite = "workloads: [{sources: [main.c], metrics: [{name: took, pattern: 'took (\\S+)'}]}]\n\
         matrix: {toolchains: [gcc], flags: [-O1]}\n";
    let project = Project::with_files(&[("perfbisect.yaml", suite)]);
    let commits: Vec<_> = states
        .iter()
        .map(|&(padding, work)| project.commit_file("main.c", format_program(padding, work)))
        .collect();
    (
        project.run_bisect(&format!(
            "commits --metric took --budget 3s --good {}",
            commits[0]
        )),
        commits,
    )
}

#[test]
fn layout_only_commit_is_not_a_culprit() {
    let (finding, _) = bisect_states(&[(64, 100), (128, 100), (80, 100), (96, 100)]);
    assert_eq!(finding["outcome"], "no-difference", "{finding:#}");
    assert!(
        finding["notes"]
            .to_string()
            .contains("the endpoints' ratio is 1.050x"),
        "{finding:#}"
    );
}

#[test]
fn slowdown_masked_by_layout_is_found() {
    let (finding, commits) = bisect_states(&[(80, 100), (80, 105), (96, 105), (64, 105)]);
    assert_found(&finding, &[&commits[1]]);
}

#[test]
fn layout_change_is_not_a_second_culprit() {
    let (finding, commits) = bisect_states(&[(64, 100), (64, 115), (128, 115), (80, 115)]);
    assert_found(&finding, &[&commits[1]]);
    assert!(
        finding["notes"]
            .to_string()
            .contains("may only have moved code"),
        "{finding:#}"
    );
}
