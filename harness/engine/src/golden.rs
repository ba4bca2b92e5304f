//! Pins the JSON of the engine's stored types, as `perfbisect-core`'s `tests/golden.rs` does for
//! the core's. Most are private, so each has its test in its own module.

use perfbisect_system::process::ProcessOutput;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Asserts that each line of `tests/golden/{name}.jsonl` parses as `T`, and serializes back to the
/// same bytes.
#[track_caller]
pub(crate) fn assert_round_trip<T: Serialize + DeserializeOwned>(name: &str) {
    let path = format!("{}/tests/golden/{name}.jsonl", env!("CARGO_MANIFEST_DIR"));
    let fixture = fs_err::read_to_string(path).unwrap();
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

/// The output of a compiler query in a container image is cached.
#[test]
fn process_output_json_is_stable() {
    assert_round_trip::<ProcessOutput>("process_result");
}
