//! The registers and the memory of a thread that is stopped under ptrace.

use libc::{c_int, c_long, user_regs_struct};
use nix::sys::ptrace::{self, AddressType};
use nix::unistd::Pid;

/// A thread's id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Tracee(pub Pid);

/// How far a resumed thread runs.
#[derive(Clone, Copy)]
pub(super) enum ResumeMode {
    UntilNextEvent,
    UntilSyscallExit,
}

pub(super) struct Registers(user_regs_struct);

#[cfg(target_arch = "x86_64")]
impl Registers {
    pub(crate) fn get_call_number(&self) -> c_long {
        self.0.orig_rax as c_long
    }

    pub(crate) fn get_stack_pointer(&self) -> u64 {
        self.0.rsp
    }

    pub(crate) fn argument_mut(&mut self, index: usize) -> &mut u64 {
        match index {
            0 => &mut self.0.rdi,
            1 => &mut self.0.rsi,
            2 => &mut self.0.rdx,
            3 => &mut self.0.r10,
            _ => panic!("system call argument {index} is not supported"),
        }
    }

    pub(crate) fn result_mut(&mut self) -> &mut u64 {
        &mut self.0.rax
    }
}

#[cfg(target_arch = "aarch64")]
impl Registers {
    pub(crate) fn get_call_number(&self) -> c_long {
        self.0.regs[8] as c_long
    }

    pub(crate) fn get_stack_pointer(&self) -> u64 {
        self.0.sp
    }

    pub(crate) fn argument_mut(&mut self, index: usize) -> &mut u64 {
        &mut self.0.regs[index]
    }

    pub(crate) fn result_mut(&mut self) -> &mut u64 {
        &mut self.0.regs[0]
    }
}

/// Every method returns `None` if the thread has been killed or an address is invalid.
impl Tracee {
    /// Resumes the thread, and delivers `signal` to it unless that is 0.
    pub(crate) fn resume_execution(self, mode: ResumeMode, signal: c_int) {
        let request = match mode {
            ResumeMode::UntilNextEvent => libc::PTRACE_CONT,
            ResumeMode::UntilSyscallExit => libc::PTRACE_SYSCALL,
        };
        // nix's `ptrace::cont` cannot deliver real-time signals.
        // SAFETY: these requests ignore the address and read the data argument as an integer.
        unsafe { libc::ptrace(request, self.0.as_raw(), 0usize, signal as usize) };
    }

    pub(crate) fn read_word(self, address: u64) -> Option<u64> {
        Some(
            ptrace::read(self.0, address as AddressType)
                .ok()?
                .cast_unsigned(),
        )
    }

    pub(crate) fn write_word(self, address: u64, word: u64) -> Option<()> {
        ptrace::write(self.0, address as AddressType, word.cast_signed()).ok()
    }

    /// The thread that a clone event started.
    pub(crate) fn get_new_thread(self) -> Option<Tracee> {
        let thread_id = ptrace::getevent(self.0).ok()?;
        Some(Tracee(Pid::from_raw(thread_id as libc::pid_t)))
    }

    pub(crate) fn read_registers(self) -> Option<Registers> {
        ptrace::getregset::<ptrace::regset::NT_PRSTATUS>(self.0)
            .ok()
            .map(Registers)
    }

    pub(crate) fn write_registers(self, registers: Registers) -> Option<()> {
        ptrace::setregset::<ptrace::regset::NT_PRSTATUS>(self.0, registers.0).ok()
    }

    /// Hides the vDSO from a program that was just loaded, so that it reads clocks through system
    /// calls.
    pub(crate) fn hide_vdso(self) -> Option<()> {
        // The stack holds `argc`, then `argv` and `envp`, each ended by a null pointer, then the
        // auxiliary vector.
        let mut address = self.read_registers()?.get_stack_pointer();
        for _ in ["argv", "envp"] {
            address += 8;
            while self.read_word(address)? != 0 {
                address += 8;
            }
        }
        address += 8;
        loop {
            match self.read_word(address)? {
                libc::AT_SYSINFO_EHDR => return self.write_word(address, libc::AT_IGNORE),
                libc::AT_NULL => return None,
                _ => address += 16,
            }
        }
    }

    /// If the thread faulted on `rdtsc` or `rdtscp`, completes that instruction with `get_offset()`
    /// seconds added.
    #[cfg(target_arch = "x86_64")]
    pub(crate) fn emulate_counter_read(self, get_offset: impl FnOnce() -> f64) -> Option<()> {
        const TICKS_PER_SECOND: f64 = 3e9;
        let Registers(mut registers) = self.read_registers()?;
        match self.read_word(registers.rip)?.to_le_bytes() {
            [0x0f, 0x31, ..] => registers.rip += 2,
            [0x0f, 0x01, 0xf9, ..] => {
                registers.rip += 3;
                registers.rcx = 0;
            }
            _ => return None,
        }
        // SAFETY: every x86-64 processor has the instruction, and it is disabled for the tracees
        // only.
        let ticks = unsafe { std::arch::x86_64::_rdtsc() }
            .wrapping_add((get_offset() * TICKS_PER_SECOND) as u64);
        registers.rdx = ticks >> 32;
        registers.rax = ticks & 0xffff_ffff;
        self.write_registers(Registers(registers))
    }

    /// Other processors cannot trap reads of their cycle counter.
    #[cfg(not(target_arch = "x86_64"))]
    pub(crate) fn emulate_counter_read(self, _get_offset: impl FnOnce() -> f64) -> Option<()> {
        None
    }
}
