//! Formats a run's readings for trackers that keep their own history: LNT, Bencher and
//! github-action-benchmark.

use serde_json::{Map, Value, json};

use crate::model::{CellResult, Measurement, Metric, MetricDirection, PROGRAM, Quantity, Run};

/// Returns a name such as `libs/nvcc@12.4/plain/tile_reduce`.
fn format_test_name(cell: &CellResult, scope: &str) -> String {
    format!("{}/{}/{scope}", cell.workload, cell.label)
}

fn list_readings(run: &Run) -> impl Iterator<Item = (&CellResult, &Measurement)> {
    let readings = run
        .cells
        .iter()
        .flat_map(|cell| cell.readings.iter().map(move |reading| (cell, reading)));
    readings.filter(|(_, reading)| reading.value.is_finite())
}

/// Returns the minimum and maximum sample.
fn get_sample_range(reading: &Measurement) -> Option<[f64; 2]> {
    let samples = || reading.samples.iter().copied();
    Some([samples().reduce(f64::min)?, samples().reduce(f64::max)?])
}

/// LNT report format 2, for the `nts` schema. LNT rejects metrics that the schema lacks, so each
/// quantity becomes a separate test.
pub(crate) fn format_lnt(run: &Run) -> Value {
    let mut tests: Map<String, Value> = Map::new();
    let mut set_field = |name: String, field: &str, value: Value| {
        tests.entry(&name).or_insert_with(|| json!({"name": name}))[field] = value;
    };
    for (cell, reading) in list_readings(run) {
        let field = if reading.better == MetricDirection::Higher {
            "score"
        } else {
            "execution_time"
        };
        let samples = if reading.samples.is_empty() {
            json!(reading.value)
        } else {
            json!(reading.samples)
        };
        set_field(
            format_test_name(cell, &reading.quantity.to_string()),
            field,
            samples,
        );
    }
    for cell in &run.cells {
        for (figure_name, lnt_field) in [
            ("compile_time", "compile_time"),
            ("code_size", "code_size"),
            ("peak_memory", "mem_bytes"),
        ] {
            if let Some(value) = cell.figures.get(figure_name) {
                set_field(format_test_name(cell, PROGRAM), lnt_field, json!(value));
            }
        }
        if cell.failure.is_some() {
            set_field(
                format_test_name(cell, PROGRAM),
                if cell.artifact.is_some() {
                    "execution_status"
                } else {
                    "compile_status"
                },
                json!(1),
            );
        }
    }
    let format_time = |time: jiff::Timestamp| time.strftime("%Y-%m-%dT%H:%M:%S").to_string();
    let ended = run
        .started
        .checked_add(jiff::SignedDuration::from_secs(run.cost.seconds as i64));
    let host = Some(run.machine.host.as_str()).filter(|host| !host.is_empty());
    json!({
        "format_version": "2",
        "machine": {"name": host.unwrap_or("unknown")},
        "run": {
            "start_time": format_time(run.started),
            "end_time": format_time(ended.unwrap_or(run.started)),
            // LNT orders runs by the digits of this field, so a commit's hash would scramble them.
            "llvm_project_revision": run.started.strftime("%Y%m%d%H%M%S").to_string(),
            "commit": run.cells.iter().find_map(|cell| cell.commit.as_deref()).unwrap_or_default(),
            "suite": run.suite,
        },
        "tests": tests.into_values().collect::<Vec<_>>(),
    })
}

/// The Bencher Metric Format, in which `latency` means nanoseconds.
pub(crate) fn format_bencher(run: &Run) -> Value {
    let mut benchmarks = json!({});
    for (cell, reading) in list_readings(run) {
        let Quantity { scope, metric, .. } = &reading.quantity;
        let (measure, scale) = match metric.name() {
            _ if *metric == Metric::TIME => ("latency", 1e9),
            "latency" => ("printed-latency", 1.0),
            other => (other, 1.0),
        };
        let entry = &mut benchmarks[format_test_name(cell, scope)][measure];
        entry["value"] = json!(reading.value * scale);
        if let Some([min, max]) = get_sample_range(reading) {
            entry["lower_value"] = json!(min * scale);
            entry["upper_value"] = json!(max * scale);
        }
    }
    benchmarks
}

/// Formats only the readings whose direction is `better`.
pub(crate) fn format_github_action(run: &Run, better: MetricDirection) -> Value {
    let mut entries = Vec::new();
    for (cell, reading) in list_readings(run) {
        if reading.better != better {
            continue;
        }
        let quantity = &reading.quantity;
        let name = format_test_name(cell, &quantity.to_string());
        let unit = if quantity.metric == Metric::TIME {
            "s"
        } else {
            quantity.metric.name()
        };
        let mut entry = json!({"name": name, "unit": unit, "value": reading.value});
        if let Some([min, max]) = get_sample_range(reading) {
            entry["range"] = json!(format!("± {:.2e}", (max - min) / 2.0));
        }
        entries.push(entry);
    }
    Value::Array(entries)
}
