//! Each case imitates the output of a kind of real program.

mod files;
mod text;

use std::assert_matches;

use super::check::OutputCheckResult;
use super::*;
use crate::model::{MetricDirection, Verify};

/// The baseline's runs, with the build information and times of both sides. All runs but the first
/// count as disturbed.
#[derive(Default)]
struct CheckFixture {
    verify: Verify,
    baseline: Vec<RunOutput>,
    builds: [BuildInfo; 2],
    times: [RunTimes; 2],
}

fn create_output(text: &str) -> RunOutput {
    RunOutput {
        text: text.into(),
        ..RunOutput::default()
    }
}

impl CheckFixture {
    fn new(baseline: &[&str]) -> CheckFixture {
        CheckFixture {
            baseline: baseline.iter().map(|text| create_output(text)).collect(),
            ..CheckFixture::default()
        }
    }

    fn with_pattern(pattern: &str, tolerance: f64, baseline: &[&str]) -> CheckFixture {
        CheckFixture {
            verify: Verify::Pattern {
                pattern: pattern.into(),
                tolerance,
            },
            ..CheckFixture::new(baseline)
        }
    }

    fn check_all(&self, candidates: &[&RunOutput]) -> Result<OutputCheckResult, Unverifiable> {
        let check = OutputChecker {
            verify: &self.verify,
            baseline: self.baseline.iter().collect(),
            disturbed: self.baseline.iter().skip(1).collect(),
            is_disturbance_impossible: false,
            builds: self.builds.each_ref(),
            times: self.times.each_ref(),
        };
        check.check_all(candidates)
    }

    fn check_output(&self, candidate: &RunOutput) -> Result<Vec<String>, OutputMismatch> {
        self.check_all(&[candidate]).unwrap().outcomes.remove(0)
    }

    fn check_text(&self, candidate: &str) -> Result<Vec<String>, OutputMismatch> {
        self.check_output(&create_output(candidate))
    }
}

#[test]
fn mismatch_shows_the_lines_and_a_setting_that_accepts_them() {
    let baseline = [
        "n=3\nenergy 1.000000 in 3 ms\n",
        "n=3\nenergy 1.000000 in 700 ms\n",
    ];
    let candidate = "n=3\nenergy 1.000400 in 9 ms\n";
    let expected = "the output differs:\n- energy 1.000000 in 3 ms\n+ energy 1.000400 in 9 ms\n\
                    `verify: {tolerance: 1.0e-3}` would accept it";
    assert_eq!(
        CheckFixture::new(&baseline)
            .check_text(candidate)
            .unwrap_err()
            .to_string(),
        expected
    );
    let tolerant = CheckFixture {
        verify: Verify::Steady { tolerance: 1e-3 },
        ..CheckFixture::new(&baseline)
    };
    assert_eq!(
        tolerant.check_text(candidate).unwrap(),
        ["- energy 1.000000 in 3 ms", "+ energy 1.000400 in 9 ms"]
    );
    let mismatch = CheckFixture::new(&["a\nPASSED"])
        .check_text("a\nFAILED")
        .unwrap_err();
    assert_eq!(mismatch.lines, ["- PASSED", "+ FAILED"]);
    assert_eq!(mismatch.accept_with, "verify: off");
}

#[test]
fn pattern_checks_its_captures_only() {
    let fixture = CheckFixture::with_pattern(
        r"sum=(\S+)",
        1e-6,
        &["a sum=1.0000000\r\nsum=123456789\r\n"],
    );
    assert_matches!(
        fixture.check_text("sum=123456789\nb sum=1.0000005\n"),
        Ok(_)
    );
    for wrong in [
        "sum=1.000002\nsum=123456789",
        "sum=1.0\nsum=123456790",
        "sum=1.0",
        "",
    ] {
        assert_matches!(fixture.check_text(wrong), Err(_), "{wrong}");
    }
    assert_matches!(
        CheckFixture::with_pattern(r"hits (\d+)", 0.01, &["hits 1000"]).check_text("hits 1004"),
        Ok(_)
    );
}

#[test]
fn pattern_that_cannot_check_is_an_error() {
    let check = |pattern, baseline: &[&str]| {
        CheckFixture::with_pattern(pattern, 0.0, baseline).check_all(&[])
    };
    assert_matches!(
        check(r"sum=(\S+)", &["total=1"]),
        Err(Unverifiable::NoMatch(_))
    );
    assert_matches!(check(r"(\d*)", &["none"]), Err(Unverifiable::NoMatch(_)));
    assert_matches!(
        check(r"sum=(\S+)", &["sum=1", "sum=2"]),
        Err(Unverifiable::Unsteady(_))
    );
    assert_matches!(check("(", &["("]), Err(Unverifiable::Syntax(_)));
}

#[test]
fn metric_is_the_last_match() {
    let read_metric = |pattern: &str, output| {
        extract_metric(
            &CustomMetric {
                name: "speed".into(),
                pattern: pattern.into(),
                better: MetricDirection::Higher,
            },
            output,
        )
    };
    assert_eq!(
        read_metric(r"speed: (\S+)", "speed: 1\nspeed: 1,234,567.5\r\n"),
        Some(1234567.5)
    );
    assert_eq!(
        read_metric(r"^speed: \S+$", "x\nspeed: -2.5e3/s\n"),
        Some(-2500.0)
    );
    assert_eq!(read_metric(r"speed: (\S+)", "speed: nan"), None);
    assert_eq!(read_metric(r"speed: (\S+)", "slow"), None);
}
