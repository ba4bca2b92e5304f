use super::*;
use crate::model::{ArtifactId, BuildFailure, Estimate, Figures, MetricDirection};

fn create_measurement(quantity: Quantity, value: f64) -> Measurement {
    Measurement {
        quantity,
        better: MetricDirection::Lower,
        value,
        samples: Vec::new(),
        spread: None,
    }
}

/// A GPU program whose wall time is mostly driver initialization.
fn create_cell(workload: &str, limit: u32, kernel_time: f64, spills: f64) -> CellResult {
    let resources = Figures::from([
        ("registers".into(), limit.into()),
        (Metric::SPILL_BYTES.into(), spills),
    ]);
    CellResult {
        workload: workload.into(),
        label: format!("nvcc/cap/limit={limit}"),
        axes: [
            ("flags".into(), "1".into()),
            ("limit".into(), limit.to_string()),
        ]
        .into(),
        artifact: Some(ArtifactId::new(format!("{workload}{limit}"))),
        kernels: [("step".into(), resources)].into(),
        readings: vec![
            create_measurement(Quantity::program_time(), 0.3),
            create_measurement(
                Quantity::from_scope_time(ScopeKind::Kernel, "step"),
                kernel_time,
            ),
        ],
        ..CellResult::default()
    }
}

fn create_two_workload_run() -> Run {
    let cells = [
        ("a", 64, 1.0, 0.0),
        ("a", 32, 8.0, 99.0),
        ("b", 64, 2.0, 0.0),
        ("b", 32, 1.0, 0.0),
    ];
    Run {
        run: Default::default(),
        suite: String::new(),
        target: String::new(),
        command: String::new(),
        started: Default::default(),
        finished: true,
        machine: Default::default(),
        comparisons: Vec::new(),
        cells: cells
            .map(|(workload, limit, time, spills)| create_cell(workload, limit, time, spills))
            .into(),
        notes: Vec::new(),
        cost: Default::default(),
    }
}

fn create_comparison(verdict: Verdict, ratio: f64) -> Comparison {
    let labels = ["nvcc/cap/limit=64", "nvcc/cap/limit=32"];
    let estimate = Some(Estimate {
        ratio,
        interval: [ratio; 2],
    });
    Comparison {
        estimate,
        ..Comparison::new(
            "a",
            Quantity::from_scope_time(ScopeKind::Kernel, "step"),
            labels,
            verdict,
        )
    }
}

fn format_points(points: &[Option<f64>]) -> String {
    points
        .iter()
        .map(|point| point.map_or("-".into(), |point| format!("{point:.2}")))
        .join(" ")
}

#[test]
fn kernels_are_plotted_against_the_first_listed_value() {
    let [sweep] = &compute_sweeps(&create_two_workload_run())[..] else {
        panic!("expected exactly one sweep")
    };
    assert_eq!(
        (&*sweep.setting, &sweep.values[..], sweep.baseline),
        ("nvcc/cap", &[32.0, 64.0][..], 1)
    );
    let plots = sweep.plots.iter().map(|plot| {
        format!(
            "{}: {} / {}",
            plot.metric,
            format_points(&plot.mean),
            format_points(&plot.worst)
        )
    });
    let expected = [
        "time: 2.00 1.00 / 8.00 1.00",
        "registers: 0.50 1.00 / 0.50 1.00",
        "spill_bytes: 9.00 0.00 / 99.00 0.00",
    ];
    assert_eq!(plots.collect_vec(), expected);
}

#[test]
fn kernel_code_size_takes_precedence() {
    let mut run = create_two_workload_run();
    for (cell, kernel) in run
        .cells
        .iter_mut()
        .zip([Some(10.0), Some(30.0), None, None])
    {
        cell.figures.insert("code_size".into(), 5000.0);
        cell.kernels[0].extend(kernel.map(|size| ("code_size".into(), size)));
    }
    let sizes = &compute_sweeps(&run)[0].plots[1].series;
    assert_eq!(
        [
            format_points(&sizes[0].points),
            format_points(&sizes[1].measured)
        ],
        ["3.00 1.00", "5000.00 5000.00"]
    );
}

#[test]
fn paired_ratio_takes_precedence_over_medians() {
    let run = Run {
        comparisons: vec![create_comparison(Verdict::Identical, 1.0)],
        ..create_two_workload_run()
    };
    assert_eq!(
        format_points(&compute_sweeps(&run)[0].plots[0].series[0].points),
        "1.00 1.00"
    );
}

#[test]
fn wrong_or_failed_cell_has_no_mean() {
    let wrong = Run {
        comparisons: vec![create_comparison(Verdict::WrongOutput, 0.1)],
        ..create_two_workload_run()
    };
    let mut failed = create_two_workload_run();
    failed.cells[1].failure = Some(BuildFailure::from_reason("the run timed out"));
    for (run, note) in [
        (wrong, "a at 32: its output is wrong"),
        (failed, "a at 32: the run timed out"),
    ] {
        let sweep = &compute_sweeps(&run)[0];
        assert_eq!(
            [
                format_points(&sweep.plots[0].mean),
                format_points(&sweep.plots[0].worst)
            ],
            ["- 1.00", "- 1.00"]
        );
        assert_eq!(sweep.notes, [note]);
    }
}

#[test]
fn run_time_axis_plots_only_time() {
    let mut run = create_two_workload_run();
    for cell in &mut run.cells {
        cell.artifact = Some(ArtifactId::new(&cell.workload));
    }
    assert_eq!(
        compute_sweeps(&run)[0]
            .plots
            .iter()
            .map(|plot| &plot.metric)
            .collect_vec(),
        [&Metric::TIME]
    );
}
