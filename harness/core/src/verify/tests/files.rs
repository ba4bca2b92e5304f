//! Written files, and outputs that are too long to keep.

use std::assert_matches;

use super::{BinaryContent, BoundedCapture, CheckFixture, FileContent, RunOutput};

fn create_file_output(path: &str, content: FileContent) -> RunOutput {
    RunOutput {
        files: [(path.into(), content)].into(),
        ..RunOutput::default()
    }
}

fn create_binary_output(bytes: &[u8]) -> RunOutput {
    let content = BinaryContent::read(bytes, bytes.len() as u64, 8192).unwrap();
    create_file_output("field.bin", FileContent::Binary(content))
}

#[test]
fn text_file_gets_the_tolerance_and_must_be_written() {
    let create_output =
        |text: &str| create_file_output("result.txt", FileContent::Text(text.into()));
    let fixture = CheckFixture {
        baseline: vec![create_output("1.234567\n")],
        ..CheckFixture::default()
    };
    assert_matches!(fixture.check_output(&create_output("1.234569\n")), Ok(_));
    let mismatch = fixture.check_output(&create_output("nan\n")).unwrap_err();
    assert_eq!(
        mismatch.lines,
        ["- result.txt: 1.234567", "+ result.txt: nan"]
    );
    assert_matches!(fixture.check_output(&RunOutput::default()), Err(_));
}

#[test]
fn file_that_only_some_runs_write_is_listed_as_unchecked() {
    let create_output = |path| create_file_output(path, FileContent::Text("1\n".into()));
    let fixture = CheckFixture {
        baseline: vec![create_output("monday.log"), RunOutput::default()],
        ..CheckFixture::default()
    };
    let expected = [
        "- monday.log: a text of 1 lines",
        "+ tuesday.log: a text of 1 lines",
    ];
    assert_eq!(
        fixture.check_output(&create_output("tuesday.log")).unwrap(),
        expected
    );
}

#[test]
fn binary_floats_get_the_tolerance() {
    let encode = |factor: f64| {
        let floats = (1..5000).flat_map(|index| (f64::from(index).sin() * factor).to_ne_bytes());
        create_binary_output(&b"HDR".iter().copied().chain(floats).collect::<Vec<_>>())
    };
    let fixture = CheckFixture {
        baseline: vec![encode(1.0)],
        ..CheckFixture::default()
    };
    assert_matches!(fixture.check_output(&encode(1.000_001)), Ok(_));
    for factor in [1.01, 2.0, -1.0, f64::NAN] {
        assert_matches!(fixture.check_output(&encode(factor)), Err(_), "{factor}");
    }
}

#[test]
fn other_binary_data_must_be_equal_where_the_baseline_is() {
    let mut bytes = vec![0; 40_000];
    blake3::Hasher::new().finalize_xof().fill(&mut bytes);
    let flip_bit = |index: usize| {
        let mut changed = bytes.clone();
        changed[index] ^= 1;
        create_binary_output(&changed)
    };
    let mut fixture = CheckFixture {
        baseline: vec![create_binary_output(&bytes)],
        ..CheckFixture::default()
    };
    for index in [4, 100, 5000, 39_999] {
        assert_matches!(fixture.check_output(&flip_bit(index)), Err(_), "{index}");
    }
    // A timestamp in the header.
    fixture.baseline.push(flip_bit(5));
    assert_matches!(fixture.check_output(&flip_bit(4)), Ok(_));
    assert_matches!(fixture.check_output(&flip_bit(100)), Err(_));
}

#[test]
fn long_outputs_are_cut_at_the_same_lines_and_their_middle_is_checked() {
    let capture_rows = |seconds: &str, wrong_row: usize| {
        let mut capture = BoundedCapture::with_limit(4096);
        capture.push(format!("elapsed {seconds}\n").as_bytes());
        for row in 0..3000 {
            capture.push(
                format!("row {row} sum {}\n", row + usize::from(row == wrong_row)).as_bytes(),
            );
        }
        capture.push(format!("total {seconds}\n").as_bytes());
        capture.into_text()
    };
    let fixture = CheckFixture::new(&[
        &capture_rows("0.5", usize::MAX),
        &capture_rows("250.125", usize::MAX),
    ]);
    assert!(fixture.baseline[0].text.len() < 4200);
    assert_matches!(
        fixture.check_text(&capture_rows("10.25", usize::MAX)),
        Ok(_)
    );
    for wrong_row in [0, 1500, 2999] {
        assert_matches!(
            fixture.check_text(&capture_rows("0.5", wrong_row)),
            Err(_),
            "{wrong_row}"
        );
    }
}
