//! A snapshot of the program's device memory, which tracks the allocations that the replayed
//! kernels write.

use std::collections::BTreeMap;

use super::device::{Handle, LaunchParameters, ReplayDevice};

/// Copies between aligned addresses are the fastest.
const ALIGNMENT: usize = 512;
const CHECKSUM_SIZE: usize = size_of::<u64>();

pub(super) struct MemorySnapshot<'a> {
    device: &'a ReplayDevice,
    /// The kernel of `checksum.ptx`.
    checksum_kernel: Handle,
    /// The snapshot's single allocation: one checksum per saved allocation, followed by the copies.
    base_address: Handle,
    allocations: Vec<SavedAllocation>,
}

struct SavedAllocation {
    address: Handle,
    copy_address: Handle,
    size: usize,
    /// The checksum of its contents at the time of the snapshot.
    checksum: u64,
    is_written: bool,
}

impl<'a> MemorySnapshot<'a> {
    pub(super) fn new(
        device: &'a ReplayDevice,
        checksum_kernel: Handle,
        allocation_sizes: &BTreeMap<Handle, usize>,
    ) -> Result<Self, String> {
        let align_size = |size: usize| size.max(1).next_multiple_of(ALIGNMENT);
        let checksums_size = align_size(CHECKSUM_SIZE * allocation_sizes.len());
        let copies_size: usize = allocation_sizes.values().copied().map(align_size).sum();
        let base_address = device.allocate_memory(checksums_size + copies_size)?;
        let mut allocations = Vec::new();
        let mut copy_address = base_address + checksums_size;
        for (&address, &size) in allocation_sizes {
            device.copy_memory(copy_address, address, size)?;
            // The checksum does not cover a trailing partial 32-bit word.
            allocations.push(SavedAllocation {
                address,
                copy_address,
                size,
                checksum: 0,
                is_written: size % 4 != 0,
            });
            copy_address += align_size(size);
        }
        let mut snapshot = MemorySnapshot {
            device,
            checksum_kernel,
            base_address,
            allocations,
        };
        let checksums = snapshot.compute_allocation_checksums()?;
        for (allocation, checksum) in snapshot.allocations.iter_mut().zip(checksums) {
            allocation.checksum = checksum;
        }
        Ok(snapshot)
    }

    /// The checksum of all current device memory. Marks the allocations that differ from the
    /// snapshot as written.
    pub(super) fn compute_checksum(&mut self) -> Result<u64, String> {
        let checksums = self.compute_allocation_checksums()?;
        for (allocation, checksum) in self.allocations.iter_mut().zip(&checksums) {
            allocation.is_written |= allocation.checksum != *checksum;
        }
        Ok(checksums.into_iter().fold(0, u64::wrapping_add))
    }

    /// Restores the written allocations. It precedes every launch, so all builds start from the
    /// same cache state. Inputs stay cached, as they do between the program's launches.
    pub(super) fn undo_writes(&self) -> Result<(), String> {
        self.allocations
            .iter()
            .filter(|allocation| allocation.is_written)
            .try_for_each(|allocation| self.restore_allocation(allocation))
    }

    /// Restores every allocation, regardless of its checksum, and frees the snapshot.
    pub(super) fn restore_and_free(self) -> Result<(), String> {
        self.allocations
            .iter()
            .try_for_each(|allocation| self.restore_allocation(allocation))?;
        self.device.synchronize_context()?;
        self.device.free_memory(self.base_address)
    }

    fn restore_allocation(&self, allocation: &SavedAllocation) -> Result<(), String> {
        self.device
            .copy_memory(allocation.address, allocation.copy_address, allocation.size)
    }

    fn compute_allocation_checksums(&self) -> Result<Vec<u64>, String> {
        self.device
            .clear_memory(self.base_address, CHECKSUM_SIZE * self.allocations.len())?;
        for (index, &SavedAllocation { address, size, .. }) in self.allocations.iter().enumerate() {
            let values = [
                address,
                address + size / 4 * 4,
                self.base_address + CHECKSUM_SIZE * index,
            ];
            let pointers = values.each_ref();
            let block_count = (size / 16384).clamp(1, 512) as u32;
            let launch = LaunchParameters {
                function: self.checksum_kernel,
                grid: [block_count, 1, 1],
                block: [256, 1, 1],
                shared: 0,
                stream: 0,
                parameters: pointers.as_ptr() as Handle,
                extra: 0,
            };
            // SAFETY: `values` are the parameters of checksum.ptx, and the driver copies them
            // before the call returns.
            unsafe { self.device.launch_kernel(&launch) }?;
        }
        self.device
            .read_u64_values(self.base_address, self.allocations.len())
    }
}
