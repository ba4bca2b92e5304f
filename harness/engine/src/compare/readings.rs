//! The quantities of one side, and their values over its samples.

use perfbisect_core::cuda;
use perfbisect_core::model::{DEVICE, Measurement, Metric, MetricDirection, Quantity, ScopeKind};
use perfbisect_core::stats::median;

use super::measured_artifact::MeasuredArtifact;
use crate::gpu;
use crate::measure::Sample;

impl MeasuredArtifact {
    /// The quantities that the artifact reports, except those of kernels.
    pub(crate) fn list_quantities(&self) -> Vec<(Quantity, MetricDirection)> {
        let Some(traced_run) = &self.traced_run else {
            return Vec::new();
        };
        // A benchmark harness runs for a target duration, so its wall time is meaningless.
        let times = match &traced_run.sample.benchmarks {
            Some(benchmarks) => benchmarks
                .keys()
                .map(|name| Quantity::from_scope_time(ScopeKind::Benchmark, name))
                .collect(),
            None => vec![Quantity::program_time()],
        };
        let metrics = &self.artifact.variant.workload.metrics;
        let times = times.into_iter().filter(|time| {
            metrics.iter().all(|metric| {
                Quantity::from_program_metric(Metric::from_name(&metric.name)) != *time
            })
        });
        let metrics = metrics.iter().map(|metric| {
            (
                Quantity::from_program_metric(Metric::from_name(&metric.name)),
                metric.better,
            )
        });
        times
            .map(|time| (time, MetricDirection::Lower))
            .chain(metrics)
            .collect()
    }

    /// Computes the readings from this batch's samples. Without samples, the cached readings apply,
    /// or else those of the traced run.
    pub(crate) fn summarize_samples(&mut self) {
        let Some(traced_run) = &self.traced_run else {
            return;
        };
        let mut samples: Vec<&Sample> = self.samples.iter().flatten().collect();
        self.result.timed |= !samples.is_empty();
        if !self.result.timed {
            samples.push(&traced_run.sample);
        }
        let used_gpus = gpu::find_used_gpus(&traced_run.sample.kernels);
        if !used_gpus.is_empty() {
            self.result.machine.gpus = used_gpus;
        }
        if samples.is_empty() {
            return;
        }
        let get_values = |quantity: &Quantity| -> Vec<f64> {
            samples
                .iter()
                .filter_map(|sample| sample.get_value(quantity))
                .collect()
        };
        let mut readings = Vec::new();
        for (quantity, direction) in self.list_quantities() {
            let values = get_values(&quantity);
            readings.extend(create_reading(quantity, direction, values));
        }
        if traced_run.uses_gpu {
            let runs: Vec<_> = samples.iter().map(|sample| &sample.kernels).collect();
            let device_time = Quantity::from_scope_time(ScopeKind::Device, DEVICE);
            let busy_seconds = runs.iter().map(|run| run.device.busy_seconds).collect();
            readings.extend(create_reading(
                device_time,
                MetricDirection::Lower,
                busy_seconds,
            ));
            for kernel in cuda::pair_kernels(&runs, &runs).paired {
                let kernel_time = Quantity::from_scope_time(ScopeKind::Kernel, &kernel.scope);
                let seconds = kernel.pairs.iter().map(|pair| pair[0]).collect();
                readings.extend(create_reading(kernel_time, MetricDirection::Lower, seconds));
                let [symbols, _] = kernel.symbols;
                self.result.symbols.insert(kernel.scope, symbols);
            }
        }
        self.result.readings = readings;
        let cpu_seconds = median(&get_values(&Quantity::from_program_metric(
            Metric::CPU_TIME,
        )));
        let figures = &mut self.result.figures;
        figures.insert(Metric::CPU_TIME.to_string(), cpu_seconds);
        figures.insert(
            Metric::PEAK_MEMORY.to_string(),
            traced_run.sample.peak_memory,
        );
        self.result.notes = traced_run.sample.kernels.notes.clone();
    }
}

/// `None` without `samples`.
fn create_reading(
    quantity: Quantity,
    better: MetricDirection,
    samples: Vec<f64>,
) -> Option<Measurement> {
    if samples.is_empty() {
        return None;
    }
    Some(Measurement {
        quantity,
        better,
        value: median(&samples),
        samples,
        spread: None,
    })
}
