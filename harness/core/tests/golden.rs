//! Pins the JSON of the types that are stored in SQLite, bundles, exports and caches, and the
//! digests made from it.
//!
//! Each line of a fixture in `golden/` is one stored value. Field order matters, because the JSON
//! is hashed. A failure here means that existing stores would become unreadable, or would lose
//! their artifacts and history.

use perfbisect_core::config::{Cell, Overrides, Suite, ToolchainEntry};
use perfbisect_core::cuda::{KernelRun, Spills};
use perfbisect_core::formats::BenchmarkReport;
use perfbisect_core::history::{Anchor, PointSetting, SeriesDescriptor, SeriesTrend};
use perfbisect_core::model::{
    Artifact, Comparison, Digest, DigestBuilder, Finding, Run, Toolchain, Variant, Verdict,
    Workload,
};
use perfbisect_core::nightly::{Job, JobLogLine, LastGoodBuilds, Notification, Regression};
use perfbisect_core::verify::{BuildInfo, Disturbance, RunOutput, RunTimes};
use serde::Serialize;
use serde::de::DeserializeOwned;

fn read_fixture(name: &str) -> String {
    let path = format!("{}/tests/golden/{name}.jsonl", env!("CARGO_MANIFEST_DIR"));
    std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("cannot read {path}: {error}"))
}

/// Parses the first line of the fixture `name`, in which every optional field is set.
fn load_fixture<T: DeserializeOwned>(name: &str) -> T {
    serde_json::from_str(read_fixture(name).lines().next().unwrap()).unwrap()
}

#[track_caller]
fn assert_round_trip<T: Serialize + DeserializeOwned>(name: &str) {
    let fixture = read_fixture(name);
    assert!(!fixture.is_empty(), "fixture `{name}` is empty");
    for line in fixture.lines() {
        let value: T =
            serde_json::from_str(line).unwrap_or_else(|error| panic!("fixture `{name}`: {error}"));
        assert_eq!(
            serde_json::to_string(&value).unwrap(),
            line,
            "fixture `{name}`"
        );
    }
}

#[test]
fn build_types_round_trip() {
    assert_round_trip::<Workload>("workload");
    assert_round_trip::<Toolchain>("toolchain");
    assert_round_trip::<Variant>("variant");
    assert_round_trip::<Artifact>("artifact");
    assert_round_trip::<Spills>("spills");
}

#[test]
fn result_types_round_trip() {
    assert_round_trip::<Comparison>("comparison");
    assert_round_trip::<Run>("run");
    assert_round_trip::<BenchmarkReport>("benchmarks");
}

#[test]
fn search_types_round_trip() {
    assert_round_trip::<Finding>("finding");
}

#[test]
fn service_types_round_trip() {
    assert_round_trip::<Regression>("regression");
    assert_round_trip::<Job>("job");
    assert_round_trip::<JobLogLine>("job_log_line");
    assert_round_trip::<Notification>("notification");
    assert_round_trip::<LastGoodBuilds>("last_good");
}

#[test]
fn history_types_round_trip() {
    assert_round_trip::<Anchor>("anchor");
    assert_round_trip::<SeriesDescriptor>("series_name");
    assert_round_trip::<PointSetting>("series_setting");
    assert_round_trip::<SeriesTrend>("series_summary");
}

#[test]
fn configuration_types_round_trip() {
    assert_round_trip::<Suite>("suite");
    assert_round_trip::<Cell>("cell");
    assert_round_trip::<Overrides>("matrix_overrides");
}

#[test]
fn measurement_types_round_trip() {
    assert_round_trip::<KernelRun>("kernel_run");
    assert_round_trip::<RunOutput>("run_output");
    assert_round_trip::<BuildInfo>("build_info");
    assert_round_trip::<RunTimes>("run_times");
    assert_round_trip::<Disturbance>("disturbance");
}

#[test]
fn serialize_only_types_keep_their_json() {
    assert_eq!(
        serde_json::to_string(&ToolchainEntry::default()).unwrap(),
        r#"{"cc":null,"cxx":null,"nvcc":null,"cuda":null,"packages":[],"image":null,"env":{},"flags":[]}"#
    );
}

#[test]
fn verdicts_keep_their_stored_integers() {
    let names = [
        "regressed",
        "wrong-output",
        "failed",
        "inconclusive",
        "improved",
        "unchanged",
        "identical",
        "new",
        "removed",
    ];
    for (stored_integer, name) in names.into_iter().enumerate() {
        let verdict: Verdict = serde_json::from_value(name.into()).unwrap();
        assert_eq!(verdict as usize, stored_integer, "{name}");
        assert_eq!(verdict.to_string(), name);
    }
}

#[test]
fn digests_are_stable() {
    let variant: Variant = load_fixture("variant");
    let run: Run = load_fixture("run");
    let cell = &run.cells[0];
    let mut builder = DigestBuilder::new();
    builder
        .add_text("ab")
        .add_bytes(b"c")
        .add_digest(Digest::from_bytes(b""));
    let digests = [
        ("build key", variant.build_key(), "53069334325db587"),
        (
            "workload",
            Digest::from_json(&variant.workload),
            "7bfe55b144ff24da",
        ),
        (
            "toolchain",
            Digest::from_json(&variant.recipe.toolchain),
            "58bf5e7a2ae0371d",
        ),
        (
            "flags",
            Digest::from_json(&variant.recipe.flags),
            "d5d19fd32405f2a1",
        ),
        (
            "machine",
            Digest::from_json(&run.machine),
            "7aaf6091e982373b",
        ),
        (
            "quantity",
            Digest::from_json(&run.comparisons[0].quantity),
            "ed8e6b82b74b1041",
        ),
        (
            "series",
            Digest::from_json(&(&run.suite, &cell.workload, &cell.axes)),
            "551e738c58015d6e",
        ),
        ("field sequence", builder.finish(), "3001b2e3e089f795"),
    ];
    for (name, digest, expected) in digests {
        assert_eq!(digest.to_short_hex(), expected, "digest of the {name}");
    }
}
