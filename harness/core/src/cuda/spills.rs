//! Register spills. No binary records them: only ptxas reports them, during compilation.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::{KernelCode, Metric};

/// Bytes of spill stores by function and architecture.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spills(BTreeMap<String, BTreeMap<String, u64>>);

impl Spills {
    /// Parses ptxas's report from a compiler's `diagnostics`, and returns it with the remaining
    /// lines.
    pub fn extract_from_diagnostics(diagnostics: &str) -> (Spills, String) {
        let mut spills = Spills::default();
        let mut other_diagnostics = String::new();
        let mut kernel = "";
        let mut arch = "";
        let mut function = "";
        for line in diagnostics.split_inclusive('\n') {
            let info = line
                .strip_prefix("ptxas info")
                .map(|info| info.trim_start_matches([' ', ':']).trim_end());

            match (info, line.split_once(" bytes spill stores")) {
                (Some(info), _) if info.starts_with("Compiling entry function") => {
                    let mut quoted_names = line.split('\'').skip(1).step_by(2);
                    kernel = quoted_names.next().unwrap_or_default();
                    arch = quoted_names.next().unwrap_or_default();
                }
                (Some(info), _) => {
                    function = info
                        .strip_prefix("Function properties for ")
                        .unwrap_or_default();
                }
                (None, Some((before, _))) if !function.is_empty() && line.starts_with(' ') => {
                    let bytes = before
                        .rsplit(' ')
                        .next()
                        .and_then(|bytes| bytes.parse().ok());
                    if let Some(bytes) = bytes.filter(|_| function == kernel) {
                        spills.insert_max(kernel, arch.trim_end_matches(['a', 'f']), bytes);
                    }
                }
                (None, _) => other_diagnostics.push_str(line),
            }
        }
        (spills, other_diagnostics)
    }

    pub fn merge(&mut self, other: Spills) {
        for (kernel, sizes) in other.0 {
            for (arch, bytes) in sizes {
                self.insert_max(&kernel, &arch, bytes);
            }
        }
    }

    /// Sets `spill_bytes` of the kernels that ptxas reported on.
    pub fn apply_to_kernels(&self, kernels: &mut [KernelCode]) {
        for kernel in kernels {
            if let Some(bytes) = self
                .0
                .get(&kernel.symbol)
                .and_then(|sizes| sizes.get(&kernel.arch))
            {
                kernel
                    .resources
                    .insert(Metric::SPILL_BYTES.into(), *bytes as f64);
            }
        }
    }

    fn insert_max(&mut self, kernel: &str, arch: &str, bytes: u64) {
        let max_bytes = self
            .0
            .entry(kernel.into())
            .or_default()
            .entry(arch.into())
            .or_default();
        *max_bytes = bytes.max(*max_bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ptxas_report_is_parsed_and_other_diagnostics_are_preserved() {
        let warning = "ptxas warning : Registers are spilled to local memory in function 'f', 8 bytes \
             spill stores\n";
        let (spills, other_diagnostics) = Spills::extract_from_diagnostics(&format!(
            "{warning}{}",
            include_str!("recorded/nvcc-13.0.ptxas")
        ));
        assert_eq!(other_diagnostics, warning);
        let mut kernels = crate::cuda::extract_kernels(include_bytes!("recorded/nvcc-13.0.fatbin"));
        spills.apply_to_kernels(&mut kernels);
        let bytes = |name| {
            kernels
                .iter()
                .find(|kernel| kernel.symbol == name)
                .unwrap()
                .resources["spill_bytes"]
        };
        assert_eq!((bytes("spills"), bytes("calls")), (228.0, 0.0));
    }
}
