use std::path::Path;

use proptest::prelude::*;

use super::pairs::CellPair;
use super::*;
use crate::model::{
    Axis, BuildSteps, Family, MetricDirection, Origin, PipelineStage, Thresholds, Verify,
};

const TRANSPORT_SUITE: &str = r"
name: transport
workloads:
  - name: walk
    sources: [walk.cu, step.cu]
  - name: app
    dir: ../app
    build: make app
    run: ./app --size small
    verify: {pattern: 'checksum=(\S+)', tolerance: 1.0e-6}
    metrics: [{name: photons, pattern: 'speed: (\S+)', better: higher}]
    timeout: 60s
    exit_codes: [0]
matrix:
  toolchains: [nvcc@12.4, nvcc@12.9]
  flags:
    plain: -O3
    exact: {add: -O3, remove: -use_fast_math}
    fast: {nvcc: --use_fast_math, clang: -ffast-math}
  arch: sm_90
";

fn parse_suite(text: &str) -> Result<Suite, ConfigError> {
    Suite::parse(text, Path::new("/home/suite/perfbisect.yaml"))
}

fn parse_matrix_suite(matrix: &str) -> Suite {
    parse_suite(&format!(
        "workloads: [{{sources: [a.c]}}]\nmatrix:\n  {}",
        matrix.replace('\n', "\n  ")
    ))
    .unwrap()
}

fn list_labels(suite: &Suite) -> Vec<String> {
    suite
        .expand_cells()
        .unwrap()
        .into_iter()
        .map(|cell| cell.label)
        .collect()
}

fn list_compared_pairs(suite: &Suite) -> Vec<String> {
    let cells = suite.expand_cells().unwrap();
    let release = |cell: &Cell| {
        let (family, version) = cell.toolchain.split_once('-')?;
        Some((
            if family == "gcc" {
                Family::Gcc
            } else {
                Family::Clang
            },
            version.to_owned(),
        ))
    };
    select_cell_pairs(&cells, release)
        .iter()
        .map(|pair| {
            format!(
                "{} > {}",
                cells[pair.baseline].label, cells[pair.candidate].label
            )
        })
        .collect()
}

#[test]
fn suite_parses_into_workloads_and_cells() {
    let suite = parse_suite(TRANSPORT_SUITE).unwrap();
    let [walk, app] = &suite.workloads[..] else {
        panic!("two workloads")
    };
    assert_eq!(
        (&walk.origin, walk.run.as_str()),
        (&Origin::Directory("/home/suite".into()), "./walk")
    );
    assert_eq!(
        (get_default_flags(walk), get_default_flags(app)),
        (&["-O3"][..], &[][..])
    );
    assert_eq!(
        (&app.origin, &app.build),
        (
            &Origin::Directory("/home/app".into()),
            &BuildSteps::Command("make app".into())
        )
    );
    assert_eq!(
        app.verify,
        Verify::Pattern {
            pattern: r"checksum=(\S+)".into(),
            tolerance: 1e-6
        }
    );
    assert_eq!(
        (app.metrics[0].better, app.timeout),
        (MetricDirection::Higher, 60.0)
    );
    let cells = suite.expand_cells().unwrap();
    assert_eq!(
        (
            cells.len(),
            cells[0].label.as_str(),
            cells[0].arch.as_deref()
        ),
        (12, "nvcc@12.4/plain", Some("sm_90"))
    );
    assert_eq!(cells[1].flags.remove, ["-use_fast_math"]);
    assert_eq!(
        cells[2].flags.get_added_args(Family::Clang),
        ["-ffast-math"]
    );
}

#[test]
fn crlf_bom_and_key_case_are_ignored() {
    let clean = parse_suite(TRANSPORT_SUITE).unwrap().expand_cells();
    let uppercased = [
        "workloads:",
        "matrix:",
        "toolchains:",
        "remove:",
        "pattern:",
        "higher",
        "sm_90",
        "60s",
    ];
    let uppercased = uppercased
        .iter()
        .fold(TRANSPORT_SUITE.to_owned(), |text, word| {
            text.replace(word, &word.to_uppercase())
        });
    for text in [
        TRANSPORT_SUITE.replace('\n', "\r\n"),
        format!("\u{feff}{TRANSPORT_SUITE}"),
        uppercased.replace("exit_codes", "Exit-Codes"),
    ] {
        assert_eq!(parse_suite(&text).unwrap().expand_cells(), clean);
    }
    let stored: Suite = serde_json::from_value(
        serde_json::to_value(parse_suite(TRANSPORT_SUITE).unwrap()).unwrap(),
    )
    .unwrap();
    assert_eq!(stored.expand_cells(), clean);
}

#[test]
fn bare_numbers_keep_their_spelling() {
    let suite = parse_suite(
        "workloads: [{name: 1.50, git: 'https://x/y', rev: 1234e10, build: make, run: x, \
             env: {V: 0x10}}]",
    )
    .unwrap();
    let workload = &suite.workloads[0];
    assert_eq!(
        (workload.name.as_str(), workload.env["V"].as_str()),
        ("1.50", "0x10")
    );
    assert_eq!(
        workload.origin,
        Origin::Git {
            url: "https://x/y".into(),
            rev: Some("1234e10".into())
        }
    );
    let suite =
        parse_matrix_suite("toolchains: [12.10, 12.1]\nargs: [010]\nflags: '-DX={x}'\nx: 1.10");
    assert_eq!(list_labels(&suite), ["12.10/-DX={x}", "12.1/-DX={x}"]);
    let cell = &suite.expand_cells().unwrap()[0];
    assert_eq!(
        (cell.flags.add[0].as_str(), cell.args[0].as_str()),
        ("-DX=1.10", "010")
    );
    let file = ToolchainsFile::parse(
        "toolchains: {a: {cc: bin/clang, cuda: 12.10}}",
        Path::new("/t/toolchains.yaml"),
    )
    .unwrap();
    assert_eq!(
        (
            file.entries["a"].cc.as_deref(),
            file.entries["a"].cuda.as_deref()
        ),
        (Some("/t/bin/clang"), Some("12.10"))
    );
}

#[test]
fn error_reports_line_and_hint() {
    for (original, replacement, line, expected_hint) in [
        ("workloads:", "worklods:", 3, "did you mean `workloads`?"),
        ("timeout:", "timout:", 12, "did you mean `timeout`?"),
        ("60s", "soon", 12, "like `90s`"),
        ("[0]", "[zero]", 13, "expected a count, but found `zero`"),
        (
            "toolchains:",
            "toolchain:",
            15,
            "did you mean `toolchains`?",
        ),
        ("  flags:", "  flag:", 16, "did you mean `flags`?"),
        ("remove:", "remov:", 18, "did you mean `remove`?"),
        ("higher", "hihger", 11, "did you mean `higher`?"),
        (
            "name: app",
            "name: walk",
            6,
            "two workloads are named `walk`",
        ),
        ("nvcc@12.9", "nvcc@12.4", 15, "listed twice"),
        ("exact:", "plain:", 18, "given twice"),
        (r"=(\S+)", r"=(\S+", 10, "unclosed group"),
        (r": (\S+)", r": \S+", 11, "parentheses"),
        ("plain: -O3", "plain: -DA='x", 17, "quote is not closed"),
        ("sm_90", "hopper", 20, "like `sm_90`"),
        ("./app --size small", "", 9, "fill in `run`"),
        (
            "arch: sm_90",
            "pipelines: [pgo+blot]",
            20,
            "did you mean `bolt`?",
        ),
        (
            "arch: sm_90",
            "exclude: [{flags: fats}]",
            20,
            "did you mean `fast`?",
        ),
        ("arch: sm_90", "unroll: [1, 2]", 20, "used as `{unroll}`"),
        ("name: transport", "threshold: 2", 2, "such as `2%`"),
        ("    dir", "\tdir", 7, "spaces, not tabs"),
    ] {
        let error = parse_suite(&TRANSPORT_SUITE.replace(original, replacement)).unwrap_err();
        let text = error.to_string();
        assert!(
            text.starts_with(&format!("/home/suite/perfbisect.yaml:{line}: "))
                && text.contains(expected_hint),
            "{replacement}: {text}"
        );
    }
}

#[test]
fn missing_file_and_toolchain_errors_have_line_numbers() {
    let suite = parse_suite(TRANSPORT_SUITE).unwrap();
    let error = suite
        .check_files(|path| path.ends_with("step.cu").then(|| vec!["Step.cu".into()]))
        .unwrap_err();
    assert_eq!(
        (error.line, error.message.as_str()),
        (
            Some(5),
            "/home/suite/step.cu does not exist; did you mean `Step.cu`?"
        )
    );
    assert_eq!(suite.make_toolchain_error("nvcc@12.9", "no").line, Some(15));
    assert_eq!(
        suite
            .make_toolchain_error("from-the-command-line", "no")
            .line,
        None
    );
}

#[test]
fn oversized_files_are_rejected() {
    let mut alias_expansion = String::from("a0: &a0 [x, x, x, x, x, x, x, x, x]\n");
    (1..12).for_each(|n| {
        alias_expansion += &format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    });
    let long = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(1000));
    let values: Vec<String> = (0..400).map(|n| n.to_string()).collect();
    let wide = format!(
        "workloads: [{{sources: a.c}}]\nmatrix: {{toolchains: {values:?}, args: {values:?}}}"
    );
    let nested: String = (0..200).map(|n| format!("{}a:\n", " ".repeat(n))).collect();
    for text in [
        alias_expansion,
        long,
        wide,
        nested,
        "[".repeat(100_000),
        "#".repeat(MAX_BYTES + 1),
        "a: &a [*a]".into(),
    ] {
        let error = parse_suite(&text).unwrap_err().to_string();
        assert!(error.contains("limit"), "{error}");
    }
}

#[test]
fn matrix_expands_to_ten_thousand_cells() {
    let values: Vec<String> = (0..5000).map(|n| n.to_string()).collect();
    let suite = parse_matrix_suite(&format!(
        "toolchains: [a, b]\nflags: '-DN={{n}}'\nn: {values:?}"
    ));
    assert_eq!(
        (list_labels(&suite).len(), list_compared_pairs(&suite).len()),
        (10_000, 5000 + 2 * 4999)
    );
}

#[test]
fn cells_pair_with_baseline_and_previous_version() {
    let suite = parse_matrix_suite("toolchains: [gcc-12, clang-9, clang-15, clang-14]");
    let expected = [
        "gcc-12 > clang-9",
        "gcc-12 > clang-15",
        "clang-14 > clang-15",
        "gcc-12 > clang-14",
        "clang-9 > clang-14",
    ];
    assert_eq!(
        list_compared_pairs(&suite)
            .iter()
            .map(|text| text.replace("/default", ""))
            .collect::<Vec<_>>(),
        expected
    );

    let suite = parse_matrix_suite("toolchains: [a, b]\nflags: [-O2, -O3]");
    assert_eq!(
        list_compared_pairs(&suite),
        [
            "a/-O2 > a/-O3",
            "a/-O2 > b/-O2",
            "a/-O3 > b/-O3",
            "b/-O2 > b/-O3"
        ]
    );

    let suite = parse_matrix_suite(
        "toolchains: [a, b, c]\nflags: [-O2, -O3]\n\
         exclude: [{toolchain: a, flags: -O3}, {toolchains: [c], flags: -O2}]",
    );
    assert_eq!(
        list_compared_pairs(&suite),
        ["a/-O2 > b/-O2", "b/-O2 > b/-O3", "b/-O3 > c/-O3"]
    );
}

#[test]
fn cells_with_different_args_are_not_compared() {
    assert!(list_compared_pairs(&parse_matrix_suite("args: {small: 1, large: 9}")).is_empty());
    assert!(
        list_compared_pairs(&parse_matrix_suite("args: '--size {size}'\nsize: [1, 9]")).is_empty()
    );
}

#[test]
fn sweep_expands_only_entries_that_use_it() {
    let suite = parse_matrix_suite(
        "flags: {plain: -O3, inline: '-O3 -inline={threshold}'}\nthreshold: [1, 5]",
    );
    assert_eq!(
        list_compared_pairs(&suite),
        [
            "cc/plain > cc/inline/threshold=1",
            "cc/plain > cc/inline/threshold=5",
            "cc/inline/threshold=1 > cc/inline/threshold=5"
        ]
    );
    assert_eq!(
        suite.expand_cells().unwrap()[2].flags.add,
        ["-O3", "-inline=5"]
    );
    let cells = parse_matrix_suite("env: 'THREADS={n}'\nn: [1, 2]")
        .expand_cells()
        .unwrap();
    assert_eq!(
        select_cell_pairs(&cells, |_| None::<(Family, String)>),
        [CellPair {
            baseline: 0,
            candidate: 1,
            axis: Axis::Env
        }]
    );
}

#[test]
fn label_includes_only_varying_axes() {
    let suite = parse_matrix_suite(
        "pipelines: [plain, PGO + bolt]\nargs: big\n\
         env: [{T: 1}, T=2]\nflags: {add: -O3, remove: -g}",
    );
    assert_eq!(list_labels(&suite)[3], "cc/-O3, without -g/pgo+bolt/T=2");
    assert_eq!(
        suite.expand_cells().unwrap()[3].pipeline,
        [PipelineStage::Pgo, PipelineStage::Bolt]
    );
}

#[test]
fn workload_matrix_and_overrides_replace_axes() {
    let text = "threshold: {kernel: 3%}
workloads:
  - &a {sources: a.c, verify: false}
  - {<<: *a, name: b, threshold: 5%, matrix: {toolchains: [./bin/cc]}}
matrix: {toolchains: [gcc], flags: {fast: -O3}}";
    let mut suite = parse_suite(text).unwrap();
    assert_eq!(list_labels(&suite), ["gcc/fast", "./bin/cc/fast"]);
    assert_eq!(
        suite.expand_cells().unwrap()[1].toolchain,
        "/home/suite/bin/cc"
    );
    assert_eq!(
        suite.workloads[0].thresholds,
        Thresholds {
            program: 0.02,
            kernel: 0.03
        }
    );
    assert_eq!(
        (
            suite.workloads[1].thresholds.kernel,
            &suite.workloads[1].verify
        ),
        (0.05, &Verify::Off)
    );
    let overrides = Overrides {
        toolchains: vec!["x".into()],
        flags: vec!["fast".into(), "".into()],
        arch: Some("8.6".into()),
    };
    suite.apply_overrides(&overrides).unwrap();
    assert_eq!(
        list_labels(&suite),
        ["x/fast", "x/default", "x/fast", "x/default"]
    );
    assert_eq!(suite.expand_cells().unwrap()[2].flags.add, ["-O3"]);
    assert_eq!(
        suite.expand_cells().unwrap()[2].arch.as_deref(),
        Some("sm_86")
    );
}

#[test]
fn slurm_build_job_omits_gres() {
    let slurm = parse_suite(
        "workloads: [{sources: a.c}]\nslurm: {account: lab, gres: 'gpu:1', builds: {partition: \
         cpu}}",
    )
    .unwrap()
    .slurm;
    assert_eq!(
        slurm.get_build_job(),
        SlurmJob {
            account: Some("lab".into()),
            partition: Some("cpu".into()),
            ..SlurmJob::default()
        }
    );
    assert_eq!(slurm.get_measurement_job().gres.as_deref(), Some("gpu:1"));
}

proptest! {
    #![proptest_config(crate::create_proptest_config())]

    #[test]
    fn corrupted_suite_parses_or_reports_its_path(edits in prop::collection::vec((0..TRANSPORT_SUITE.len(), "[-:,&*!{}\\[\\]'\" \n\t0a~<]"), 1..4)) {
        let mut text = TRANSPORT_SUITE.to_owned();
        for (index, replacement) in edits {
            text.replace_range(index..=index, &replacement);
        }
        match parse_suite(&text).and_then(|suite| suite.expand_cells()) {
            Ok(cells) => prop_assert!(!cells.is_empty()),
            Err(error) => {
                prop_assert!(error.to_string().starts_with("/home/suite/perfbisect.yaml"));
            }
        }
    }

    #[test]
    fn compared_cells_differ_on_one_axis(sizes in [1..4_usize, 1..4, 1..3, 1..3]) {
        let [toolchains, flags, args, env] =
            sizes.map(|size| (0..size).map(|n| format!("X={n}")).collect::<Vec<_>>());
        let suite = parse_matrix_suite(&format!(
            "toolchains: {toolchains:?}\nflags: {flags:?}\nargs: {args:?}\nenv: {env:?}"
        ));
        let cells = suite.expand_cells().unwrap();
        let pairs = select_cell_pairs(&cells, |_| None::<(Family, String)>);
        let expected: usize = [0, 1, 3]
            .iter()
            .map(|&axis| cells.len() / sizes[axis] * (sizes[axis] - 1))
            .sum();
        prop_assert_eq!(pairs.len(), expected);
        for pair in pairs {
            let candidate_entries = &cells[pair.candidate].axes;
            let differing_entries = cells[pair.baseline]
                .axes
                .iter()
                .filter(|(axis, name)| candidate_entries[*axis] != **name);
            prop_assert_eq!(differing_entries.count(), 1);
        }
    }
}
