use std::path::Path;

use itertools::Itertools;
use jiff::Timestamp;

use super::*;
use crate::config::YamlDocument;
use crate::model::Verdict::{
    Failed, Identical, Improved, Inconclusive, Regressed, Unchanged, WrongOutput,
};
use crate::model::{ArtifactId, *};

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

/// A `baseline` of the form `@COMMIT` is the cell's anchor, built from that commit.
fn create_row(
    workload: &str,
    baseline: &str,
    candidate: &str,
    verdict: Verdict,
    ratio: f64,
) -> Comparison {
    Comparison {
        axis: if baseline.starts_with('@') {
            Axis::History
        } else {
            Axis::Toolchain
        },
        estimate: Some(Estimate {
            ratio,
            interval: [ratio * 0.99, ratio * 1.01],
        }),
        ..Comparison::new(
            workload,
            Quantity::program_time(),
            [baseline, candidate],
            verdict,
        )
    }
}

#[derive(Default)]
struct SimulatedSuite {
    regressions: Vec<Regression>,
    last_good: LastGoodBuilds,
    run_count: i64,
    /// The cells whose compiler was upgraded in place after the anchor was built.
    upgraded: Vec<&'static str>,
}

/// An artifact id is `TOOLCHAIN COMMIT VERSION`.
fn parse_endpoint(id: &ArtifactId) -> BuildEndpoint {
    let [toolchain, commit, version] = id.as_str().split(' ').collect_array().unwrap();
    BuildEndpoint {
        artifact: Some(id.clone()),
        toolchain: toolchain.into(),
        identity: Some(Digest::from_json(&(toolchain, version))),
        commit: Some(commit.into()),
    }
}

impl SimulatedSuite {
    /// Tracks one run at `commit`, and returns the titles of the items that would be notified.
    fn track_run(&mut self, commit: &str, mut comparisons: Vec<Comparison>) -> Vec<String> {
        self.run_count += 1;
        let format_id = |label: &str| {
            ArtifactId::new(format!(
                "{label} {commit} {}",
                self.upgraded.contains(&label)
            ))
        };
        let mut cells = Vec::new();
        for row in &mut comparisons {
            let anchor_id = row.baseline.strip_prefix('@').map(|anchor_commit| {
                ArtifactId::new(format!("{} {anchor_commit} false", row.candidate))
            });
            row.artifacts = Some([
                anchor_id.unwrap_or(format_id(&row.baseline)),
                format_id(&row.candidate),
            ]);
            let labels = [&row.baseline, &row.candidate]
                .into_iter()
                .filter(|label| !label.starts_with('@'));
            cells.extend(labels.map(|label| CellResult {
                workload: row.workload.clone(),
                label: label.clone(),
                artifact: Some(format_id(label)),
                ..CellResult::default()
            }));
        }
        let run = Run {
            run: RunId(self.run_count),
            suite: String::new(),
            target: String::new(),
            command: String::new(),
            started: NOW,
            finished: true,
            machine: Machine::default(),
            comparisons,
            cells: cells
                .into_iter()
                .unique_by(|cell| (cell.workload.clone(), cell.label.clone()))
                .collect(),
            notes: Vec::new(),
            cost: Cost::default(),
        };
        track_regressions(
            &mut self.regressions,
            &RunObservation::new(&run, &self.last_good, &parse_endpoint),
            NOW,
        );
        self.last_good = self.last_good.advance_to_run(&run, parse_endpoint);
        let titles = self
            .regressions
            .iter()
            .filter_map(NotificationItem::from_regression)
            .map(|item| item.title)
            .collect();
        self.regressions
            .iter_mut()
            .for_each(|regression| regression.notified_state = Some(regression.state));
        titles
    }

    fn get_good_commit(&self, index: usize) -> &str {
        self.regressions[index].cases[0].endpoints[0]
            .commit
            .as_deref()
            .unwrap()
    }

    fn accept_regression(&mut self, index: usize) {
        self.regressions[index]
            .apply_triage(
                &TriageRequest {
                    state: Some(RegressionState::Accepted),
                    ..TriageRequest::default()
                },
                NOW,
            )
            .unwrap();
    }
}

const NO_TITLES: [&str; 0] = [];

#[test]
fn regression_is_notified_once_and_again_when_fixed() {
    let mut suite = SimulatedSuite::default();
    let create_rows = |verdict, ratio| vec![create_row("w", "@a", "gcc", verdict, ratio)];
    assert_eq!(
        suite.track_run("b", create_rows(Regressed, 2.0)),
        ["w is 2.00x slower at or before commit b"]
    );
    for verdict in [Regressed, Inconclusive, Failed, Regressed] {
        assert_eq!(suite.track_run("c", create_rows(verdict, 2.05)), NO_TITLES);
    }
    assert_eq!(
        suite.track_run("d", create_rows(Identical, 1.0)),
        ["Fixed: w is 2.00x slower at or before commit b"]
    );
    assert_eq!(suite.track_run("d", create_rows(Identical, 1.0)), NO_TITLES);
    assert_eq!(
        suite.track_run("e", create_rows(Regressed, 3.0)),
        ["w is 3.00x slower at or before commit e"]
    );
}

#[test]
fn multi_cell_regression_stays_open_until_all_cells_are_fixed() {
    let mut suite = SimulatedSuite::default();
    let create_rows = |verdict| {
        vec![
            create_row("w", "@a", "new", verdict, 3.0),
            create_row("w", "old", "new", verdict, 3.0),
            create_row("v", "@z", "old", Regressed, 2.0),
        ]
    };
    assert_eq!(
        suite.track_run("b", create_rows(Regressed)),
        ["w is 3.00x slower at or before commit b"]
    );
    assert_eq!(suite.regressions[0].count, 3);
    assert_eq!(suite.track_run("c", create_rows(Unchanged)), NO_TITLES);
    assert_eq!(suite.regressions[0].state, RegressionState::New);
}

#[test]
fn later_releases_inherit_accepted_regression() {
    let mut suite = SimulatedSuite::default();
    let mut rows = vec![
        create_row("w", "1", "2", Regressed, 2.0),
        create_row("w", "1", "3", Regressed, 2.0),
        create_row("w", "2", "3", Unchanged, 1.0),
    ];
    assert_eq!(
        suite.track_run("a", rows.clone()),
        ["w is 2.00x slower with 2"]
    );
    suite.accept_regression(0);
    rows.extend([
        create_row("w", "1", "4", Regressed, 2.0),
        create_row("w", "3", "4", Identical, 1.0),
    ]);
    assert_eq!(suite.track_run("a", rows.clone()), NO_TITLES);
    rows.extend([
        create_row("w", "1", "5", Regressed, 4.0),
        create_row("w", "4", "5", Regressed, 2.0),
    ]);
    assert_eq!(suite.track_run("a", rows), ["w is 4.00x slower with 5"]);
}

#[test]
fn second_slowdown_opens_second_regression() {
    let mut suite = SimulatedSuite::default();
    let create_rows = |ratio| vec![create_row("w", "@a", "gcc", Regressed, ratio)];
    suite.track_run("b", create_rows(2.0));
    suite.track_run("c", create_rows(2.0));
    assert_eq!(
        suite.track_run("d", create_rows(3.0)),
        ["w is 1.50x slower at or before commit d"]
    );
    assert_eq!(
        suite.regressions[1].cases[0].endpoints[0].commit.as_deref(),
        Some("c")
    );
    assert_eq!(suite.track_run("e", create_rows(3.0)), NO_TITLES);
    assert_eq!(
        suite.track_run("f", create_rows(2.0)),
        ["Fixed: w is 1.50x slower at or before commit d"]
    );
    assert_eq!(suite.regressions[0].state, RegressionState::New);
}

#[test]
fn wrong_output_is_notified_separately_and_keeps_slowdown_open() {
    let mut suite = SimulatedSuite::default();
    suite.track_run("b", vec![create_row("w", "@a", "gcc", Regressed, 2.0)]);
    assert_eq!(
        suite.track_run("c", vec![create_row("w", "@a", "gcc", WrongOutput, 1.0)]),
        ["w produces different output at or before commit c"]
    );
    assert_eq!(
        suite.track_run("d", vec![create_row("w", "@a", "gcc", Regressed, 2.0)]),
        ["Fixed: w produces different output at or before commit c"]
    );
}

#[test]
fn removed_cell_supersedes_unaccepted_regression() {
    let mut suite = SimulatedSuite::default();
    suite.track_run(
        "b",
        vec![
            create_row("w", "@a", "gcc", Regressed, 2.0),
            create_row("v", "old", "new", Regressed, 2.0),
        ],
    );
    suite.accept_regression(0);
    let create_rows = || vec![create_row("w", "@b", "gcc", Identical, 1.0)];
    assert_eq!(
        suite.track_run("b", create_rows()),
        ["Superseded: v is 2.00x slower with new"]
    );
    assert_eq!(
        [suite.regressions[0].state, suite.regressions[1].state],
        [RegressionState::Accepted, RegressionState::Superseded]
    );
    assert_eq!(
        suite.regressions[1].reason.as_deref(),
        Some("the suite no longer has v old")
    );

    suite.regressions[1]
        .apply_triage(
            &TriageRequest {
                state: Some(RegressionState::New),
                ..TriageRequest::default()
            },
            NOW,
        )
        .unwrap();
    assert_eq!(suite.track_run("b", create_rows()), NO_TITLES);
    assert_eq!(
        (suite.regressions[1].state, &suite.regressions[1].reason),
        (RegressionState::New, &None)
    );
}

#[test]
fn cross_cell_regression_is_fixed_only_by_faster_candidate() {
    for (history_row, expected_state) in [
        (
            create_row("w", "@a", "new", Improved, 0.5),
            RegressionState::Fixed,
        ),
        (
            create_row("w", "@a", "new", Inconclusive, 0.6),
            RegressionState::New,
        ),
        (
            create_row("w", "@a", "old", Regressed, 2.0),
            RegressionState::Superseded,
        ),
        (
            create_row("w", "@a", "new", Identical, 1.0),
            RegressionState::Superseded,
        ),
    ] {
        let mut suite = SimulatedSuite::default();
        suite.track_run("a", vec![create_row("w", "old", "new", Regressed, 2.0)]);
        suite.track_run(
            "b",
            vec![create_row("w", "old", "new", Unchanged, 1.0), history_row],
        );
        assert_eq!(suite.regressions[0].state, expected_state);
    }
}

#[test]
fn raised_threshold_supersedes_regression() {
    let mut suite = SimulatedSuite::default();
    suite.track_run("b", vec![create_row("w", "@a", "gcc", Regressed, 1.3)]);
    suite.track_run("c", vec![create_row("w", "@a", "gcc", Unchanged, 1.29)]);
    assert_eq!(suite.regressions[0].state, RegressionState::Superseded);
}

#[test]
fn search_starts_at_last_good_run() {
    let mut suite = SimulatedSuite::default();
    let runs = [
        ("b", Regressed, 2.0),
        ("c", Identical, 1.0),
        ("d", Inconclusive, 1.5),
        ("e", Regressed, 2.0),
    ];
    for (commit, verdict, ratio) in runs {
        suite.track_run(commit, vec![create_row("w", "@a", "gcc", verdict, ratio)]);
    }
    assert_eq!([0, 1].map(|index| suite.get_good_commit(index)), ["a", "c"]);
}

#[test]
fn source_change_opens_single_regression_despite_compiler_upgrades() {
    let create_rows = |verdict, ratio| {
        ["gcc", "clang"]
            .map(|cell| create_row("w", "@a", cell, verdict, ratio))
            .to_vec()
    };
    let upgrades = [vec!["gcc"], vec!["gcc", "clang"]];
    for (upgraded, has_run_between) in upgrades.into_iter().cartesian_product([false, true]) {
        let mut suite = SimulatedSuite {
            upgraded,
            ..SimulatedSuite::default()
        };
        if has_run_between {
            suite.track_run("a", create_rows(Unchanged, 1.0));
        }
        assert_eq!(
            suite.track_run("b", create_rows(Regressed, 2.0)),
            ["w is 2.00x slower at or before commit b"]
        );
    }
}

#[test]
fn slowdown_with_changed_output_is_notified_as_slowdown() {
    let mut suite = SimulatedSuite::default();
    let create_rows = || {
        vec![Comparison {
            timing: Regressed,
            ..create_row("w", "@a", "gcc", WrongOutput, 6.9)
        }]
    };
    assert_eq!(
        suite.track_run("b", create_rows()),
        ["w is 6.90x slower at or before commit b"]
    );
    assert_eq!(suite.track_run("c", create_rows()), NO_TITLES);
    assert_eq!(
        (suite.regressions[0].state, suite.regressions[0].count),
        (RegressionState::New, 2)
    );
    let faster = Comparison {
        timing: Unchanged,
        ..create_row("w", "@a", "gcc", WrongOutput, 1.0)
    };
    assert_eq!(
        suite.track_run("d", vec![faster]),
        ["Fixed: w is 6.90x slower at or before commit b"]
    );
    assert_eq!(
        (
            suite.regressions[1].state,
            &*suite.regressions[1].format_title()
        ),
        (
            RegressionState::New,
            "w produces different output at or before commit b"
        )
    );
}

#[test]
fn cases_are_split_by_culprit_commit() {
    let mut suite = SimulatedSuite::default();
    suite.track_run(
        "z",
        ["u", "v", "w"]
            .map(|workload| create_row(workload, "@a", "gcc", Regressed, 2.0))
            .into(),
    );
    let mut regression = suite.regressions.remove(0);
    for (index, commit) in ["m", "n", "m"].into_iter().enumerate() {
        let culprits = vec![Culprit::new(CulpritKind::Commit, commit)];
        let finding = Finding {
            search: SearchId(index as i64),
            outcome: SearchOutcome::Found,
            culprits,
            ..Finding::default()
        };
        regression
            .findings
            .push(CaseFinding::new(&regression.cases[index], &finding));
    }
    let others = regression.split_by_culprit();
    assert_eq!(
        (regression.format_title(), regression.count),
        ("u is 2.00x slower since commit m".into(), 2)
    );
    assert_eq!(
        others
            .iter()
            .map(Regression::format_title)
            .collect::<Vec<_>>(),
        ["v is 2.00x slower since commit n"]
    );
}

#[test]
fn invalid_triage_leaves_regression_unchanged() {
    let mut suite = SimulatedSuite::default();
    suite.track_run("b", vec![create_row("w", "@a", "gcc", Regressed, 2.0)]);
    let before = suite.regressions[0].clone();
    let note = Some("seen".to_owned());
    for (state, link) in [
        (None, Some("javascript:alert(1)".into())),
        (Some(RegressionState::Fixed), None),
    ] {
        assert!(
            suite.regressions[0]
                .apply_triage(
                    &TriageRequest {
                        state,
                        link,
                        note: note.clone()
                    },
                    NOW
                )
                .is_err()
        );
        assert_eq!(suite.regressions[0], before);
    }
    suite.regressions[0]
        .apply_triage(
            &TriageRequest {
                note,
                ..TriageRequest::default()
            },
            NOW,
        )
        .unwrap();
    assert_eq!(
        (suite.regressions[0].state, &*suite.regressions[0].note),
        (RegressionState::Triaged, "seen")
    );
}

#[test]
fn slack_payload_escapes_mentions() {
    let item = NotificationItem::new(
        NotificationEvent::Regression,
        "a > b".into(),
        vec!["<!channel> & co".into()],
        "/regressions/1".into(),
    );
    let message = Notification {
        message: 1,
        time: NOW,
        suite: "s".into(),
        job: None,
        run: None,
        items: vec![item],
    };
    assert_eq!(
        message.to_payload(WebhookFormat::Slack, "http://h")["text"],
        "<http://h/regressions/1|s: a &gt; b>\n&lt;!channel&gt; &amp; co"
    );
    assert_eq!(
        message.to_payload(WebhookFormat::Json, "http://h")["url"],
        "http://h/regressions/1"
    );
}

#[test]
fn config_is_validated() {
    let parse = |text| ServiceConfig::parse(&YamlDocument::new(text, Path::new("n.yaml")));
    let config = parse("\u{feff}Suites:\r\n  - {target: a.yaml, Search-Budget: 2m}\r\n").unwrap();
    assert_eq!(
        (
            config.suites[0].target.to_str(),
            config.suites[0].search_budget.0
        ),
        (Some("a.yaml"), 120.0)
    );
    let get_error = |text| parse(text).unwrap_err().to_string();
    assert!(
        get_error("suites:\n  - target: a\n    shedule: x")
            .starts_with("n.yaml:3: unknown key `shedule`")
    );
    assert!(get_error("webhooks: [{format: slack}]").contains("either `url` or `url_env`"));
    assert!(get_error("webhooks: [{url_env: HOOK}]").contains("must start with PERFBISECT_"));
}
