//! Recognises the formats of compiled code by their first bytes.

/// The number of leading bytes that the functions of this module inspect.
pub const MAGIC_LENGTH: usize = 8;

pub fn is_elf(bytes: &[u8]) -> bool {
    bytes.starts_with(&object::elf::ELFMAG)
}

/// Whether `bytes` start a static library that contains its members.
pub fn is_archive(bytes: &[u8]) -> bool {
    bytes.starts_with(&object::archive::MAGIC)
}

pub(crate) fn is_llvm_bitcode(bytes: &[u8]) -> bool {
    bytes.starts_with(b"BC\xC0\xDE")
}

/// Whether `bytes` start an ELF file, LLVM bitcode, or a regular or thin static library.
pub fn is_compiled_code(bytes: &[u8]) -> bool {
    is_elf(bytes)
        || is_llvm_bitcode(bytes)
        || is_archive(bytes)
        || bytes.starts_with(&object::archive::THIN_MAGIC)
}
