//! The errors with which CUDA rejects a launch. The driver and the runtime use the same codes.

/// A launch call's result, as the probe records it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct LaunchError(pub u64);

impl LaunchError {
    /// True if the grid, block or shared memory size is out of range. Some programs launch empty
    /// grids deliberately.
    pub(crate) fn is_invalid_configuration(self) -> bool {
        matches!(self.0, 1 | 9)
    }

    /// True if CUPTI still emits an activity record for the launch, without timestamps.
    pub(crate) fn leaves_record(self) -> bool {
        matches!(self.0, 701 | 720)
    }
}

impl std::fmt::Display for LaunchError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self.0 {
            1 | 9 => {
                "CUDA_ERROR_INVALID_VALUE (the grid, block or shared memory size is out of \
                 range)"
            }
            2 => "CUDA_ERROR_OUT_OF_MEMORY (no memory for the kernel's code or local memory)",
            98 | 209 => {
                "CUDA_ERROR_NO_BINARY_FOR_GPU (the program has no code for this GPU; check \
                 `arch`)"
            }
            222 => {
                "CUDA_ERROR_UNSUPPORTED_PTX_VERSION (the PTX is newer than the driver; check \
                 `arch`)"
            }
            701 => {
                "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES (too many resources requested for launch: \
                    registers per thread times the block size exceed the register file)"
            }
            720 => {
                "CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE (the grid's blocks do not all fit on \
                 the GPU)"
            }
            code => return write!(f, "CUDA error {code}"),
        })
    }
}
