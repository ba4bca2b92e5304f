//! Which GPUs a workload sees, and which it used. CUDA and NVML number cards differently, so UUIDs
//! connect the two.

use itertools::Itertools;
use perfbisect_core::cuda::KernelRun;
use perfbisect_core::model::{Gpu, Machine};

use super::{driver, nvml};

const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";

/// The GPUs and MIG instances that a workload sees, by CUDA ordinal. Empty without a driver.
pub(crate) fn detect_gpus() -> Vec<Gpu> {
    let gpus = nvml::list_partitions()
        .into_iter()
        .map(|partition| partition.gpu)
        .collect_vec();
    // CUDA puts faster models first, and shows a process only some MIG instances. Starting it takes
    // time.
    let is_uniform = gpus.iter().map(|gpu| &gpu.name).all_equal()
        && !gpus.iter().any(|gpu| gpu.uuid.starts_with("MIG-"));
    let uuids = if is_uniform {
        Vec::new()
    } else {
        driver::list_device_uuids()
    };
    let ordered = uuids
        .iter()
        .filter_map(|uuid| gpus.iter().find(|gpu| get_uuid_digits(gpu) == *uuid));
    match (
        ordered.cloned().collect_vec(),
        std::env::var(VISIBLE_DEVICES),
    ) {
        (ordered, _) if !ordered.is_empty() => ordered,
        (_, Ok(list)) => select_visible(&gpus, &list).cloned().collect(),
        (_, Err(_)) => gpus,
    }
}

/// The GPU that a workload gets by default if its own environment sets `CUDA_VISIBLE_DEVICES` to
/// `visible_devices`.
pub(crate) fn find_default_gpu<'a>(
    machine: &'a Machine,
    visible_devices: Option<&str>,
) -> Option<&'a Gpu> {
    // Ordinals count all of the machine's GPUs, and `machine` lacks those that perfbisect's own
    // environment hides.
    let list = visible_devices
        .filter(|list| list.contains('-') || std::env::var_os(VISIBLE_DEVICES).is_none());
    list.and_then(|list| select_visible(&machine.gpus, list).next())
        .or(machine.gpus.first())
}

/// The GPUs that `run` used. Empty if it used none, or they are not known.
pub(crate) fn find_used_gpus(run: &KernelRun) -> Vec<Gpu> {
    let partitions = if run.device.uuids.is_empty() {
        Vec::new()
    } else {
        nvml::list_partitions()
    };
    partitions
        .into_iter()
        .map(|partition| partition.gpu)
        .filter(|gpu| was_used(gpu, run))
        .collect()
}

pub(super) fn was_used(gpu: &Gpu, run: &KernelRun) -> bool {
    run.device.uuids.contains(&get_uuid_digits(gpu))
}

/// NVML writes `GPU-` or `MIG-` and five groups of digits.
fn get_uuid_digits(gpu: &Gpu) -> String {
    gpu.uuid.split('-').skip(1).collect()
}

/// `list` holds ordinals or UUID prefixes. CUDA stops at the first entry that matches no GPU.
fn select_visible<'a>(gpus: &'a [Gpu], list: &str) -> impl Iterator<Item = &'a Gpu> {
    list.split(',')
        .map(str::trim)
        .map_while(|name| match name.parse::<usize>() {
            Ok(ordinal) => gpus.get(ordinal),
            Err(_) => gpus
                .iter()
                .find(|gpu| !name.is_empty() && gpu.uuid.starts_with(name)),
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn visible_devices_are_selected_by_ordinal_or_uuid() {
        let gpus = ["GPU-aa", "MIG-bb", "GPU-cc"].map(|uuid| Gpu {
            uuid: uuid.into(),
            ..Gpu::default()
        });
        let select = |list| {
            select_visible(&gpus, list)
                .map(get_uuid_digits)
                .collect_vec()
        };
        assert_eq!(select("2, GPU-a"), ["cc", "aa"]);
        assert_eq!(select("MIG-bb,-1,2"), ["bb"]);
        assert!(select("").is_empty());
    }
}
