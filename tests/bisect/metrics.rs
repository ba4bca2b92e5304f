//! Metrics and counters at zero or below, and searches for a gain.

use crate::support::{CheckedReplace, Project, get_column};
use crate::{SUITE, assert_found, create_base_project, format_main};

/// A history in which the printed metric `misses` takes these values. The first is tagged `good`.
fn commit_values(values: &[&str]) -> (Project, Vec<String>) {
    let project = create_base_project();
    project.write(
        "perfbisect.yaml",
        SUITE.replace_once(
            "./app",
            "./app, verify: off, metrics: [{name: misses, pattern: 'misses (\\S+)'}]",
        ),
    );
    let commit = |(index, value)| {
        project.commit_file(
            "main.c",
            format_main(&format!("puts(\"misses {value}\"); /* {index} */")),
        )
    };
    let commits: Vec<_> = values.iter().enumerate().map(commit).collect();
    project.run_shell(&format!("git tag -f good {}", commits[0]));
    (project, commits)
}

#[test]
fn metric_that_rises_from_zero_or_below_is_bisected_without_refutations() {
    for [good, bad] in [["0", "0.5"], ["-8", "-2"]] {
        let (project, commits) = commit_values(&[good, good, bad, bad, bad]);
        let finding = project.run_bisect("commits --good good --metric misses");
        assert_found(&finding, &[&commits[2]]);
        assert!(
            !get_column(&finding["probes"], "answer")
                .iter()
                .any(|answer| ["identical", "unchanged"].contains(answer))
        );
    }
}

#[test]
fn probes_of_a_gain_are_not_displayed_as_bad() {
    let (project, _) = commit_values(&["9", "9", "1", "1", "1"]);
    let line = "commits --good good --metric misses";
    let outcome = project
        .run_perfbisect(&format!("bisect {line}"))
        .assert_exit_code(0);
    for text in [&outcome.stdout, &outcome.stderr] {
        assert!(
            text.contains(" better ") && !text.contains(" bad "),
            "{text}"
        );
    }
    assert!(get_column(&project.run_bisect(line)["probes"], "answer").contains(&"bad"));
}
