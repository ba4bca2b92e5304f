//! Compares perfbisect's verdicts on generated projects with brute force, which builds and times
//! both revisions directly.
//!
//! `GENERATED_SEEDS=0..1000 cargo test --test generated random -- --nocapture` runs more than the
//! default seeds.

mod project;
#[path = "../support/mod.rs"]
mod support;

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Instant;

use project::{GeneratedProject, InputKind, Revision};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use support::{CommandOutput, Project};

const FAST: Revision = Revision {
    delay_ms: 4,
    answer: 42,
    comment: 0,
};
const SLOW: Revision = Revision {
    delay_ms: 40,
    ..FAST
};

#[derive(Debug, Clone, Copy)]
enum Change {
    Nothing,
    Comment,
    Slower,
    Faster,
    WrongAnswer,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Interface {
    AgainstUncommitted,
    AgainstParent,
    /// Two runs on one store, with the change between them.
    History,
    /// `--against` for a harmless edit, and then for the change, so that the store has cache
    /// entries that must not be reused.
    AgainstTwice,
    BisectCommits,
}

struct TestCase {
    generated: GeneratedProject,
    revisions: [Revision; 2],
    interface: Interface,
}

impl TestCase {
    fn new(generated: GeneratedProject, change: Change, interface: Interface) -> TestCase {
        let revisions = match change {
            Change::Nothing => [FAST, FAST],
            Change::Comment => [FAST, Revision { comment: 1, ..FAST }],
            Change::Slower => [FAST, SLOW],
            Change::Faster => [SLOW, FAST],
            Change::WrongAnswer => [SLOW, Revision { answer: 41, ..FAST }],
        };
        TestCase {
            generated,
            revisions,
            interface,
        }
    }

    /// The true verdict, from plain builds and the fastest of several runs.
    fn run_brute_force(&self) -> &'static str {
        let [(old_seconds, old_output), (new_seconds, new_output)] =
            self.revisions.map(|revision| {
                let directory = tempfile::tempdir().unwrap();
                let commands = self.generated.write_revision(directory.path(), revision);
                let run_line = |line: &str| {
                    let mut shell = Command::new("sh");
                    shell
                        .args(["-c", line])
                        .current_dir(&directory)
                        .env("CC", format!("gcc {}", commands.flags));
                    let started = Instant::now();
                    let output = CommandOutput::from_command(&mut shell)
                        .assert_exit_code(0)
                        .stdout;
                    (started.elapsed().as_secs_f64(), output)
                };
                run_line(&commands.build);
                run_line(&commands.run);
                (0..8)
                    .map(|_| run_line(&commands.run))
                    .min_by(|a, b| a.0.total_cmp(&b.0))
                    .unwrap()
            });
        // Half of the difference between `FAST` and `SLOW`.
        match new_seconds - old_seconds {
            _ if new_output != old_output => "wrong-output",
            ..-0.018 => "improved",
            0.018.. => "regressed",
            _ => "unchanged",
        }
    }

    /// perfbisect's verdict. A search's is `regressed` or `improved` only if it names the right
    /// commit.
    fn run_perfbisect(&self) -> (String, String) {
        let mut project = Project::new();
        project.root = project
            .get_sibling_path(self.generated.directory_name)
            .join("project");
        let run_json = |line: &str| {
            let mut command = project.build_command(&format!("{line} --json"));
            // The programs sleep, so tests can measure concurrently.
            CommandOutput::from_command(
                command.env("PERFBISECT_LOCK", project.get_sibling_path("lock")),
            )
            .parse_json()
        };
        let check_out = |revision| self.generated.write_revision(&project.root, revision);
        let [old, new] = self.revisions;
        check_out(old);
        let base = project.commit_all("base");
        match self.interface {
            Interface::History => drop(run_json("run")),
            Interface::AgainstTwice => {
                check_out(Revision { comment: 2, ..old });
                run_json("run --against HEAD");
            }
            Interface::BisectCommits => {
                check_out(Revision { comment: 2, ..old });
                project.commit_all("before");
            }
            _ => {}
        }
        check_out(new);
        let report = match self.interface {
            Interface::History => run_json("run"),
            Interface::AgainstUncommitted | Interface::AgainstTwice => {
                run_json("run --against HEAD")
            }
            Interface::AgainstParent => {
                project.commit_all("change");
                run_json("run --against HEAD~1")
            }
            Interface::BisectCommits => {
                let culprit = project.commit_all("change");
                check_out(Revision { comment: 3, ..new });
                project.commit_all("after");
                let finding = run_json(&format!("bisect commits --good {base}"));
                let verdict = match finding["outcome"].as_str().unwrap_or("failed") {
                    "found" if support::get_column(&finding["culprits"], "name") != [culprit] => {
                        "wrong culprit"
                    }
                    "found" if finding["effect"]["ratio"].as_f64() < Some(1.0) => "improved",
                    "found" => "regressed",
                    "no-difference" => "unchanged",
                    outcome => outcome,
                };
                return (verdict.into(), format!("{finding:#}"));
            }
        };
        let verdict = match report["comparisons"]
            .as_array()
            .map(|comparisons| comparisons.first())
        {
            Some(Some(comparison)) => comparison["verdict"].as_str().unwrap(),
            // Outputs for different inputs cannot be compared, so history gives no verdict.
            Some(None)
                if report["notes"]
                    .to_string()
                    .contains("series restarted: its input") =>
            {
                "restarted"
            }
            // A cell that kept its artifact is not compared with itself.
            Some(None) if report["cells"][0]["failure"].is_null() => "identical",
            _ => "failed",
        };
        (verdict.into(), format!("{report:#}"))
    }

    /// The verdict, or a description of how it is wrong.
    fn check_verdict(&self) -> Result<String, String> {
        let expected = self.run_brute_force();
        let (verdict, report) = self.run_perfbisect();
        let is_equivalent = matches!(
            (verdict.as_str(), expected),
            ("identical", "unchanged") | ("restarted", "wrong-output")
        );
        if verdict == expected || verdict == "inconclusive" || is_equivalent {
            return Ok(verdict);
        }
        let TestCase {
            generated,
            revisions,
            interface,
        } = self;
        Err(format!(
            "{generated:?} {revisions:?} {interface:?}: expected {expected}, got {verdict}\n\
             {report}"
        ))
    }
}

#[test]
fn slowdown_through_every_kind_of_input_is_found() {
    let mut rng = StdRng::seed_from_u64(0);
    let test_cases = InputKind::ALL.map(|input| {
        TestCase::new(
            GeneratedProject::new(input, &mut rng),
            Change::Slower,
            Interface::AgainstTwice,
        )
    });
    let results = test_cases
        .iter()
        .map(|test_case| (test_case.generated.input, test_case.check_verdict()));
    let failures: Vec<_> = results
        .filter(|(_, verdict)| verdict.as_deref() != Ok("regressed"))
        .collect();
    assert!(
        failures.is_empty(),
        "{}",
        failures
            .iter()
            .map(|(input, verdict)| format!(
                "{input:?}: {}\n",
                verdict.as_ref().unwrap_or_else(|error| error)
            ))
            .collect::<String>()
    );
}

#[test]
fn random_projects_get_no_wrong_verdict() {
    let seeds = std::env::var("GENERATED_SEEDS").unwrap_or("0..20".into());
    let (first_seed, end_seed) = seeds
        .split_once("..")
        .expect("GENERATED_SEEDS is FIRST..END");
    let mut verdict_counts = BTreeMap::<String, usize>::new();
    for seed in first_seed.parse::<u64>().unwrap()..end_seed.parse().unwrap() {
        use Change::*;
        use Interface::*;
        let mut rng = StdRng::seed_from_u64(seed);
        let generated = GeneratedProject::new(*InputKind::ALL.choose(&mut rng).unwrap(), &mut rng);
        let interface = *[
            AgainstUncommitted,
            AgainstParent,
            History,
            AgainstTwice,
            BisectCommits,
        ]
        .choose(&mut rng)
        .unwrap();
        let changes = [WrongAnswer, Nothing, Comment, Slower, Slower, Faster];
        let change = *changes[usize::from(interface == BisectCommits)..]
            .choose(&mut rng)
            .unwrap();
        let verdict = TestCase::new(generated, change, interface)
            .check_verdict()
            .unwrap_or_else(|error| {
                println!("seed {seed}: {error}");
                "WRONG".into()
            });
        *verdict_counts.entry(verdict).or_default() += 1;
    }
    println!("{verdict_counts:?}");
    assert!(!verdict_counts.contains_key("WRONG"), "{verdict_counts:?}");
    let inconclusive_count = verdict_counts.get("inconclusive").copied().unwrap_or(0);
    assert!(
        inconclusive_count * 5 <= verdict_counts.values().sum(),
        "{verdict_counts:?}"
    );
}
