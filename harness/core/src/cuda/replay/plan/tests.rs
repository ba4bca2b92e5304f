use super::*;
use crate::cuda::extract_cubins;

const PLAIN: &[u8] = include_bytes!("../../recorded/plain.fatbin");
const WIDER: &[u8] = include_bytes!("../../recorded/wider.fatbin");
const WITH_CONSTANT: &[u8] = include_bytes!("../../recorded/nvcc-13.0.fatbin");
const RECORD: &str = "kernel\tspills\tlarge\t12\t12000000\nkernel\tspills\tsmall\t9\t9000\nend\n";

fn create_plan(builds: &[(&[u8], &str)], wall_seconds: f64) -> ReplayPlan {
    let parse_build = |(fatbin, record): &(&[u8], &str)| {
        let mut run = KernelRun::default();
        run.add_record(record).unwrap();
        (run, extract_cubins(fatbin))
    };
    let builds = builds.iter().map(parse_build).collect_vec();
    ReplayPlan::new(
        &builds
            .iter()
            .map(|(run, cubins)| ReplayBuild {
                run: Some(run),
                cubins,
            })
            .collect_vec(),
        wall_seconds,
    )
}

pub(crate) fn create_three_build_plan() -> ReplayPlan {
    create_plan(&[(PLAIN, RECORD); 3], 0.5)
}

#[test]
fn plan_selects_early_and_late_launch_of_dominant_shape() {
    let mut plan = create_three_build_plan();
    plan.exclude_build(1);
    let expected = "budget\t3\ncode\tspills\t0\tspills\t0-0\ncode\tspills\t2\tspills\t2-0\n\
             launch\tspills\tlarge\t3\t0\t5\tshort\nlaunch\tspills\tlarge\t9\t1\t5\tshort\n";
    assert_eq!(
        plan.format_for_probe(|CubinId { build, index }| format!("{build}-{index}").into()),
        expected
    );
}

#[test]
fn library_kernels_match_across_releases_only_with_whole_run() {
    let create_run = |symbols: &str| KernelRun {
        kernels: symbols
            .split_whitespace()
            .map(|symbol| (symbol.into(), KernelLaunches::default()))
            .collect(),
        ..KernelRun::default()
    };
    let [old, new] = [
        include_str!("../../recorded/nvcc-12.1.symbols"),
        include_str!("../../recorded/nvcc-13.0.symbols"),
    ]
    .map(create_run);
    let find_scan_kernel = |symbol_map: HashMap<String, String>| {
        symbol_map.into_iter().find(|(host_symbol, _)| {
            host_symbol.contains("DeviceScanKernel") && host_symbol.contains("7Compose")
        })
    };
    let symbol_map = match_host_symbols(&old, Some(&new), new.kernels.keys());
    let (_, build_symbol) = find_scan_kernel(symbol_map).unwrap();
    assert!(build_symbol.contains("7Compose"));
    assert_eq!(
        find_scan_kernel(match_host_symbols(&old, None, new.kernels.keys())),
        None
    );
    let [old, new] = ["_Z1kILi128EEvPf", "_Z1kILi256EEvPf"].map(create_run);
    assert!(match_host_symbols(&old, Some(&new), new.kernels.keys()).is_empty());
}

#[test]
fn unsound_or_expensive_replay_is_refused() {
    let other_shape = RECORD.replace("large", "huge");
    let get_refusal = |plan: ReplayPlan| {
        assert!(plan.is_empty());
        plan.refusals[&BuildKernel::new(1, "spills")]
    };
    let others = [
        (WIDER, RECORD),
        (WITH_CONSTANT, RECORD),
        (PLAIN, &other_shape),
        (b"", RECORD),
    ];
    let refusals = others.map(|other| get_refusal(create_plan(&[(PLAIN, RECORD), other], 0.5)));
    assert_eq!(
        refusals,
        [PARAMETER_MISMATCH, HAS_STATE, LAUNCH_MISMATCH, NO_CODE]
    );
    assert_eq!(
        get_refusal(create_plan(&[(PLAIN, RECORD); 2], 0.005)),
        TOO_SLOW
    );
}
