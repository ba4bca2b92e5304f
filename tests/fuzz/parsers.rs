//! No input may make a parser panic, hang or eat memory. `tests/fuzz/run` starts this.

#![no_main]

use std::path::Path;

use perfbisect_core::binary::image::LoadedImage;
use perfbisect_core::compiler::command_line::{CompilerCommand, ToolRole, steps};
use perfbisect_core::config::{Suite, ToolchainsFile};
use perfbisect_core::model::Verify;
use perfbisect_core::verify::{BuildInfo, OutputChecker, RunOutput, RunTimes};
use perfbisect_core::{binary, cuda, formats, text};

// The first byte picks the parsers.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    match input {
        [b'y', rest @ ..] => fuzz_yaml(&text::decode_bytes(rest)),
        [b'f', rest @ ..] => drop(formats::parse_results_file(rest)),
        [b'b', rest @ ..] => fuzz_binary(rest),
        [b't', rest @ ..] => fuzz_tool_output(&text::decode_bytes(rest)),
        [b'o', rest @ ..] => fuzz_program_output(&text::decode_bytes(rest)),
        _ => {}
    }
});

fn fuzz_yaml(text: &str) {
    let path = Path::new("perfbisect.yaml");
    let _ = (
        Suite::parse(text, path).and_then(|suite| suite.expand_cells()),
        ToolchainsFile::parse(text, path),
    );
}

fn fuzz_binary(bytes: &[u8]) {
    let _ = (
        cuda::extract_kernels(bytes),
        cuda::extract_ptx(bytes),
        binary::read_functions(bytes),
        LoadedImage::read(bytes, "/tree"),
    );
}

fn fuzz_tool_output(text: &str) {
    let _ = (
        cuda::parse_ncu_counters(text, &cuda::ProfileGroup::default()),
        cuda::parse_ncu_line_counts(text),
        cuda::Spills::extract_from_diagnostics(text),
        steps::parse_listing(text),
    );
    let _ = (
        cuda::KernelRun::default().add_record(text),
        binary::parse_sass_locations(text),
    );
    let args: Vec<_> = text.split_whitespace().map(String::from).collect();
    let _ = (
        CompilerCommand::parse(ToolRole::C, &args),
        CompilerCommand::parse(ToolRole::Nvcc, &args),
    );
    for arg in args.iter() {
        drop(cuda::get_source_name(arg));
    }
}

/// Also asserts that the baseline output passes the check that was derived from it.
fn fuzz_program_output(text: &str) {
    let (first, second) = text.split_once('\0').unwrap_or((text, text));
    let [first, second] = [first, second].map(|text| RunOutput {
        text: text.into(),
        ..RunOutput::default()
    });
    let build = BuildInfo::default();
    let times = RunTimes::default();
    let check = OutputChecker {
        verify: &Verify::default(),
        baseline: vec![&first],
        disturbed: Vec::new(),
        is_disturbance_impossible: false,
        builds: [&build; 2],
        times: [&times; 2],
    };
    assert!(
        check
            .check_all(&[&first, &second])
            .is_ok_and(|result| result.outcomes[0].is_ok())
    );
}
