//! Describes the machine that this process runs on.

use perfbisect_core::model::Machine;

pub(crate) fn describe_machine() -> Machine {
    let read_trimmed = |path| {
        std::fs::read_to_string(path)
            .unwrap_or_default()
            .trim()
            .to_owned()
    };
    let cpuinfo = read_trimmed("/proc/cpuinfo");
    let find_field = |name: &str| {
        let mut fields = cpuinfo.lines().filter_map(|line| line.split_once(':'));
        fields
            .find(|(key, _)| key.trim() == name)
            .map(|(_, value)| value.trim())
    };
    // Cloud providers give many processor models one name, such as "AMD EPYC".
    let cpu = match [
        find_field("model name"),
        find_field("cpu family"),
        find_field("model"),
        find_field("CPU part"),
    ] {
        [Some(name), Some(family), Some(model), _] => format!("{name} {family}/{model}"),
        [name, _, _, part] => name.or(part).unwrap_or(std::env::consts::ARCH).to_owned(),
    };
    Machine {
        // A container gets a new host name each time it is created.
        host: std::env::var("PERFBISECT_MACHINE")
            .unwrap_or_else(|_| read_trimmed("/proc/sys/kernel/hostname")),
        cpu,
        cores: std::thread::available_parallelism().map_or(1, usize::from),
        kernel: read_trimmed("/proc/sys/kernel/osrelease"),
        gpus: crate::gpu::detect_gpus(),
    }
}
