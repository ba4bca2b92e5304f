//! The parts of an ELF file that are loaded into memory, and so can affect performance.

use object::elf::SHF_ALLOC;
use object::{Object, ObjectKind, ObjectSection, SectionFlags, SectionKind};

use crate::model::{Digest, DigestBuilder};

/// A program, shared library or object file, apart from its debug information, symbols and build
/// id.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LoadedImage {
    /// Equal for two programs or libraries that load the same bytes at the same addresses.
    pub digest: Digest,
    /// Bytes of host and device code.
    pub code_size: u64,
    /// A program or shared library, not an object file.
    pub linked: bool,
    /// It carries CUDA device code.
    pub device_code: bool,
}

impl LoadedImage {
    /// Parses an ELF file; `None` for any other. The build directory `root` is excluded from the
    /// digest, because CMake writes it into every executable's RPATH.
    pub fn read(bytes: &[u8], root: &str) -> Option<LoadedImage> {
        let file = object::File::parse(bytes)
            .ok()
            .filter(|file| file.format() == object::BinaryFormat::Elf)?;
        let linked = file.kind() != ObjectKind::Relocatable;
        let mut digest = DigestBuilder::new();
        let mut code_size = 0;
        let mut device_code = false;
        let mut has_loaded_section = false;
        let fatbin_address = file
            .section_by_name(".nv_fatbin")
            .map(|section| section.address());
        for section in file.sections() {
            let SectionFlags::Elf { sh_flags, .. } = section.flags() else {
                continue;
            };
            let name = section.name().unwrap_or_default();
            if !sh_flags.contains(SHF_ALLOC) || name == ".note.gnu.build-id" {
                continue;
            }
            let data = section.data().ok()?;
            has_loaded_section = true;
            digest.add_text(name);
            // The options that nvcc records change the size of `.nv_fatbin`, and so move the tables
            // behind it.
            let is_table = name.starts_with(".eh_frame")
                || name.starts_with(".note.")
                || name == ".gcc_except_table";
            let is_movable =
                is_table && fatbin_address.is_some_and(|address| address < section.address());
            if !is_movable {
                digest.add_bytes(&section.address().to_le_bytes());
            }
            if name != ".nv_fatbin" {
                digest.add_bytes(&section.size().to_le_bytes());
            }
            match name {
                ".dynstr" if !root.is_empty() => {
                    digest.add_text(&String::from_utf8_lossy(data).replace(root, ""))
                }
                ".nv_fatbin" => digest.add_bytes(&crate::cuda::normalize_fatbins(data)),
                // They hold offsets from their own address to code that the digest covers.
                ".eh_frame" | ".eh_frame_hdr" if is_movable => &mut digest,
                _ => digest.add_bytes(data),
            };
            let is_device_code =
                matches!(name, ".nv_fatbin" | "__nv_relfatbin" | ".llvm.offloading");
            device_code |= is_device_code;
            if is_device_code || section.kind() == SectionKind::Text {
                code_size += section.size();
            }
        }
        digest.add_bytes(&file.entry().to_le_bytes());
        // Program headers hold what sections do not: alignment, RELRO and the executable-stack
        // flag.
        if let object::File::Elf64(elf) = &file {
            for header in elf.elf_program_headers() {
                // With a fatbin, the sections give the addresses and sizes. The type, flags and
                // alignment remain.
                let bytes = object::bytes_of(header);
                match fatbin_address {
                    Some(_) => digest.add_bytes(&bytes[..8]).add_bytes(&bytes[48..]),
                    None => digest.add_bytes(bytes),
                };
            }
        }
        // An object file also depends on its relocations, and a file may have no section headers.
        // Both are hashed whole.
        let digest = if linked && has_loaded_section {
            digest.finish()
        } else {
            Digest::from_bytes(bytes)
        };
        Some(LoadedImage {
            digest,
            code_size,
            linked,
            device_code,
        })
    }
}
