//! The classic BPF instructions that seccomp filters are made of.

use std::mem::offset_of;

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, seccomp_data,
    sock_filter,
};

fn make_statement(code: u32, operand: u32) -> sock_filter {
    sock_filter {
        code: code as u16,
        jt: 0,
        jf: 0,
        k: operand,
    }
}

fn load_word(offset: usize) -> sock_filter {
    make_statement(BPF_LD | BPF_W | BPF_ABS, offset as u32)
}

pub(super) fn load_syscall_number() -> sock_filter {
    load_word(offset_of!(seccomp_data, nr))
}

pub(super) fn load_architecture() -> sock_filter {
    load_word(offset_of!(seccomp_data, arch))
}

/// Loads the low 32 bits of the argument at `index`, on a little-endian machine.
pub(super) fn load_argument(index: usize) -> sock_filter {
    load_word(offset_of!(seccomp_data, args) + index * size_of::<u64>())
}

pub(super) fn apply_mask(mask: u32) -> sock_filter {
    make_statement(BPF_ALU | BPF_AND | BPF_K, mask)
}

/// Skips `true_offset` instructions if the loaded word equals `value`, and `false_offset`
/// otherwise.
pub(super) fn jump_if_equal(value: u32, true_offset: usize, false_offset: usize) -> sock_filter {
    sock_filter {
        jt: true_offset as u8,
        jf: false_offset as u8,
        ..make_statement(BPF_JMP | BPF_JEQ | BPF_K, value)
    }
}

pub(super) fn return_action(action: u32) -> sock_filter {
    make_statement(BPF_RET | BPF_K, action)
}
