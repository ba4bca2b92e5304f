//! The default check of printed text.

use std::assert_matches;

use proptest::prelude::*;

use super::{BuildInfo, CheckFixture, RunTimes};

/// An ordinary run of the baseline, a disturbed one, and a run of a correct candidate.
const HARMLESS: &[[&str; 3]] = &[
    ["0.00", "211.52", "0.03"],
    [
        "Lookups/s:   1,234,567",
        "Lookups/s:   3",
        "Lookups/s:   987",
    ],
    ["took 950us", "took 95.2s", "took 1.2ms"],
    [
        "done in 1 second",
        "done in 300 seconds",
        "done in 3 seconds",
    ],
    ["real 0m0.400s", "real 4m2.100s", "real 1m12.003s"],
    [
        "12.5 GFLOPS, speedup 2.0x",
        "0.1 GFLOPS, speedup 0.9x",
        "inf MFLOPS, speedup 0.7x",
    ],
    [
        "name,items,time\nsort,100,3",
        "name,items,time\nsort,100,9000",
        "name,items,time\nsort,100,9",
    ],
    ["time ****", "time 0.5", "time 0.1"],
    ["job xkq started", "job pzm started", "job 3fa9c1 started"],
    [
        "start\nend",
        "start\n10% eta 3\n55% eta 1\nend",
        "start\n7% eta 40\nend",
    ],
    ["waiting\nwaiting", "waiting", "waiting\nwaiting\nwaiting"],
    ["..", ".", "......"],
    [
        "working 10%\rworking done",
        "working done",
        "working 3%\rworking 80%\rworking done",
    ],
    [
        "\x1b[32mok\x1b[0m 3 ms\r",
        "\x1b[32mok\x1b[0m 800 ms",
        "ok 8 ms",
    ],
    [
        "left 5\nright 7\ntop 1",
        "top 1\nright 7\nleft 5",
        "right 7\nleft 5\ntop 1",
    ],
    [
        "thread 0 did 1\nthread 1 did 2",
        "thread 1 did 1\nthread 0 did 2",
        "thread 1 did 2\nthread 0 did 1",
    ],
    ["pi = 3.14211", "pi = 3.14074", "pi = 3.13902"],
    [
        "bin 0: 0\nbin 1: 17",
        "bin 0: 0\nbin 1: 25",
        "bin 0: 1\nbin 1: 19",
    ],
];

/// Differences that are harmless although no run of the baseline shows them.
const HARMLESS_STEADY: &[[&str; 2]] = &[
    ["made Jan  4 2027 22:28:00", "made Mar 14 2027 09:00:01"],
    [
        "reading /tmp/a1/tree/input.dat",
        "reading /var/store/b2/tree/input.dat",
    ],
    ["pi = 3.141592", "pi = 3.141601"],
    ["ratio 0.25", "ratio 0.26"],
    [
        "max error 1.1e-16, offset -0.000",
        "max error 4.4e-16, offset 0.000",
    ],
    [
        "r 1.5\nr 2.0e-19\nr 3.1e-40\nfinal 3.1e-40",
        "r 1.5\nr 7.0e-19\nr 9.9e-38\nfinal 9.9e-38",
    ],
    ["undefined: nan", "undefined: -nan"],
    [
        "Compiler: gcc 12.2.0",
        "Compiler: Debian Clang 19.1.7 (3~deb12u1)",
    ],
    [
        "Compiler version : GCC12.2.0",
        "Compiler version : GCCDebian Clang 19.1.7 (3~deb12u1)",
    ],
    ["built with GCC 12", "built with clang 19"],
    ["__GNUC__ = 12", "__GNUC__ = 4"],
    ["OpenMP 201511", "OpenMP 202011"],
    ["Flags: -O2 -g", "Flags: none"],
];

const WRONG: &[[&str; 2]] = &[
    ["18446744073709551614", "18446744073709551615"],
    [
        "Final temperature = 300.152871",
        "Final temperature = 912.004113",
    ],
    [
        "speed 12.345678 m/s, load 0.52",
        "speed 14.345678 m/s, load 0.52",
    ],
    ["simulated time 2.500 s", "simulated time 2.400 s"],
    ["eta = 0.25 energy = -13.605693", "eta = 0.25 energy = -nan"],
    ["version 2, remaining 17", "version 2, remaining 18"],
    ["norm 1.5", "norm inf"],
    ["size 12 kB", "size 12 MB"],
    ["state 0xdeadbeef", "state 0xdeadbeee"],
    ["hash=12e45678", "hash=12e45679"],
    ["n=4", "n=4\nVerification FAILED"],
    ["apple\nfig\npear", "pear\napple\nfig"],
    ["1\n2\n3", "1\n3\n2"],
    ["max error 1.1e-16", "max error 0.31"],
    ["cross section 1.2e-24", "cross section 3.4e-24"],
    ["step done\nstep done\nstep done", "step done"],
    [".#.\n###", ".#.\n#.#"],
    ["checksum=5 (gcc 12.2.0)", "checksum=6 (clang 19.1.7)"],
    ["gcc 12.2.0: PASSED", "clang 19.1.7: FAILED"],
    ["42", ""],
];

/// A baseline built by gcc, and a candidate built by clang.
fn create_fixture(baseline: &[&str]) -> CheckFixture {
    let create_build = |versions: &[&str], description: &str, identifiers: &[&str]| BuildInfo {
        versions: versions.iter().map(|&version| version.into()).collect(),
        description: description.into(),
        identifiers: identifiers
            .iter()
            .map(|&identifier| identifier.into())
            .collect(),
    };
    let gcc = create_build(
        &["12.2.0"],
        "gcc (Debian 12.2.0-14) 12.2.0",
        &["gcc", "-O2", "-g"],
    );
    let clang = create_build(
        &["19.1.7", "4.2.1"],
        "Debian clang version 19.1.7 (3~deb12u1)",
        &["clang"],
    );
    CheckFixture {
        builds: [gcc, clang],
        ..CheckFixture::new(baseline)
    }
}

#[test]
fn harmless_differences_pass_without_masking_wrong_results() {
    let steady = HARMLESS_STEADY.iter().map(|&[old, new]| [old, old, new]);
    for [old, disturbed, new] in HARMLESS.iter().copied().chain(steady) {
        let fixture = create_fixture(&[
            &format!("{old}\nsum=8815"),
            &format!("{disturbed}\nsum=8815"),
        ]);
        assert_matches!(
            fixture.check_text(&format!("{new}\nsum=8815")),
            Ok(_),
            "{old}"
        );
        assert_matches!(
            fixture.check_text(&format!("{new}\nsum=8816")),
            Err(_),
            "{old}"
        );
    }
}

#[test]
fn steady_values_are_checked_regardless_of_label() {
    for [old, new] in WRONG {
        let fixture = create_fixture(&[
            &format!("took 0.4 s\n{old}"),
            &format!("took 250.1 s\n{old}"),
        ]);
        assert_matches!(
            fixture.check_text(&format!("took 0.1 s\n{new}")),
            Err(_),
            "{old}"
        );
    }
}

#[test]
fn varying_values_are_checked_as_far_as_their_variation_allows() {
    for (baseline, candidate) in [
        (["seed 17 got 5", "seed 93 got 5"], "seed 4 got 6"),
        (["12345\n0.21", "12345\n25.00"], "12346\n0.25"),
        (["42\n1261", "42\n98000000"], "43\n1713"),
        (["job xkq result=5", "job pzm result=5"], "job aww result=6"),
        (["pi = 3.14211", "pi = 3.14074"], "pi = 2.09440"),
        (["mean 0.3", "mean 0.9"], "mean nan"),
        (
            ["part 0: 5\npart 1: 7", "part 1: 7\npart 0: 5"],
            "part 0: 7\npart 1: 5",
        ),
        (
            ["step 1 0.123456\nstep 2 0.234567", "step 1 0.123456"],
            "step 1 0.923456\nstep 2 0.234567",
        ),
    ] {
        assert_matches!(
            CheckFixture::new(&baseline).check_text(candidate),
            Err(_),
            "{candidate}"
        );
    }
    assert!(
        CheckFixture::new(&["", ""])
            .check_all(&[])
            .unwrap()
            .is_vacuous
    );
}

#[test]
fn unchecked_differences_are_listed() {
    let fixture = create_fixture(&["gcc 12.2.0\nn=4\ntime 0.40", "gcc 12.2.0\nn=4\ntime 91.00"]);
    let expected = [
        "- gcc 12.2.0",
        "+ clang 19.1.7",
        "- time 0.40",
        "+ time 0.10",
    ];
    assert_eq!(
        fixture.check_text("clang 19.1.7\nn=4\ntime 0.10").unwrap(),
        expected
    );
}

#[test]
fn steady_gpu_timings_are_recognised_by_the_kernel_times() {
    let times = [1.5e-4, 3e-4].map(|seconds| RunTimes {
        program: Some(0.5),
        kernels: [("k".into(), seconds)].into(),
    });
    let fixture = CheckFixture {
        times,
        ..CheckFixture::new(&["median_us=152.48 sum=5.000000\n0.15 812 GB/s"])
    };
    assert_matches!(
        fixture.check_text("median_us=298.05 sum=5.000000\n0.30 410 GB/s"),
        Ok(_)
    );
    assert_matches!(
        fixture.check_text("median_us=298.05 sum=2.500000\n0.30 410 GB/s"),
        Err(_)
    );
}

#[test]
fn harness_report_is_not_checked_but_other_lines_are() {
    let old = format!(
        "{}checksum=1\n",
        include_str!("../../../../../tests/data/formats/google-benchmark.txt")
    );
    assert_matches!(
        CheckFixture::new(&[&old]).check_text(&old.replace("1058927", "7")),
        Ok(_)
    );
    assert_matches!(
        CheckFixture::new(&[&old]).check_text(&old.replace("checksum=1", "checksum=2")),
        Err(_)
    );
}

const FRAGMENTS: &str = "([0-9]{1,3}|[-.,e:=/ \n\r]|µs|é|sum|nan|gcc|0x|\x1b\\[m){0,20}";

proptest! {
    #![proptest_config(crate::create_proptest_config())]
    #[test]
    fn every_run_of_the_baseline_passes(runs in prop::collection::vec(FRAGMENTS, 1..4)) {
        let runs: Vec<&str> = runs.iter().map(String::as_str).collect();
        let fixture = create_fixture(&runs);
        for run in &runs {
            prop_assert_eq!(fixture.check_text(&format!("{run}\n")).err(), None);
        }
    }

    #[test]
    fn unordered_rows_may_move_and_drift_but_not_change(
        rows in prop::collection::vec(1.0..1e6f64, 2..40).prop_map(|values| values.into_iter().enumerate().collect::<Vec<_>>()).prop_shuffle(),
    ) {
        let format_rows = |rows: &[(usize, f64)], factor: f64| -> String {
            rows.iter()
                .map(|(row, value)| format!("part {row}: {:.9}\n", value * factor))
                .collect()
        };
        let mut rows = rows;
        let first_run = format_rows(&rows, 1.0);
        rows.rotate_left(1);
        let fixture = CheckFixture::new(&[&first_run, &format_rows(&rows, 1.0)]);
        rows.reverse();
        prop_assert_eq!(fixture.check_text(&format_rows(&rows, 1.00005)).err(), None);
        rows[0].1 *= 1.001;
        prop_assert!(fixture.check_text(&format_rows(&rows, 1.0)).is_err());
    }
}
