//! Parses fatbins, the containers of device code in programs and objects.
//!
//! NVIDIA does not document the layout. The offsets here are valid for the output of CUDA 12.0 to
//! 13.2.

use object::{Object, ObjectKind, ObjectSection};

const MAGIC: [u8; 4] = 0xBA55_ED50_u32.to_le_bytes();
const KIND_PTX: u64 = 1;
const KIND_CUBIN: u64 = 2;
const FLAG_LZ4: u64 = 0x2000;
const FLAG_ZSTD: u64 = 0x8000;
const TOOL_OPTIONS_SECTION: &str = ".note.nv.tkinfo";
/// A larger size indicates a corrupt header.
const MAX_UNCOMPRESSED_SIZE: u64 = 1 << 31;

/// Machine code for one architecture, as an ELF file.
pub struct Cubin {
    /// Such as `sm_90`, also for `sm_90a`.
    pub arch: String,
    pub bytes: Vec<u8>,
}

/// The machine code in a program, shared library, object or fatbin file.
pub fn extract_cubins(bytes: &[u8]) -> Vec<Cubin> {
    let to_cubin = |entry: FatbinEntry| {
        Some(Cubin {
            arch: format!("sm_{}", entry.arch),
            bytes: entry.decompress_payload()?,
        })
    };
    iter_entries(bytes, LinkInputs::Skip)
        .filter(|entry| entry.kind == KIND_CUBIN)
        .filter_map(to_cubin)
        .collect()
}

/// The PTX modules in a program, shared library, object or fatbin file.
pub fn extract_ptx(bytes: &[u8]) -> Vec<String> {
    let modules = iter_entries(bytes, LinkInputs::Include)
        .filter(|entry| entry.kind == KIND_PTX)
        .filter_map(|entry| entry.decompress_payload());
    modules
        .map(|text| {
            crate::text::decode_bytes(&text)
                .trim_end_matches('\0')
                .to_owned()
        })
        .collect()
}

/// Normalizes the contents of a `.nv_fatbin` section for a fingerprint. nvcc records its options
/// even in modules without code, where they have no effect, so only the data of such modules is
/// kept.
pub(crate) fn normalize_fatbins(section: &[u8]) -> Vec<u8> {
    let mut normalized = Vec::new();
    let mut remaining_bytes = section;
    while let Some(mut body) = take_fatbin(&mut remaining_bytes) {
        while let Some(entry) = take_entry(&mut body) {
            let content = entry
                .get_data_without_code()
                .unwrap_or_else(|| [entry.header, entry.payload].concat());
            normalized.extend(
                [entry.kind, entry.arch, content.len() as u64]
                    .into_iter()
                    .flat_map(u64::to_le_bytes),
            );
            normalized.extend(content);
        }
        normalized.extend(body);
    }
    // Unparsed bytes are included verbatim.
    normalized.extend(remaining_bytes);
    normalized
}

struct FatbinEntry<'a> {
    kind: u64,
    arch: u64,
    flags: u64,
    header: &'a [u8],
    payload: &'a [u8],
}

impl FatbinEntry<'_> {
    /// `None` if the module has a kernel or function, or is of an unknown kind.
    fn get_data_without_code(&self) -> Option<Vec<u8>> {
        let bytes = self.decompress_payload()?;
        if self.kind == KIND_PTX {
            let text = crate::text::decode_bytes(&bytes);
            return (!text.contains(".entry") && !text.contains(".func")).then_some(bytes);
        }
        if self.kind != KIND_CUBIN {
            return None;
        }
        let mut data = Vec::new();
        for section in object::File::parse(&*bytes).ok()?.sections() {
            let name = section.name().ok()?;
            if name.starts_with(".text") {
                return None;
            }
            if name != TOOL_OPTIONS_SECTION {
                data.extend(name.as_bytes());
                data.extend(section.size().to_le_bytes());
                data.extend(section.data().ok()?);
            }
        }
        Some(data)
    }

    fn decompress_payload(&self) -> Option<Vec<u8>> {
        if self.flags & (FLAG_LZ4 | FLAG_ZSTD) == 0 {
            return Some(self.payload.to_vec());
        }
        let compressed = self
            .payload
            .get(..read_little_endian(self.header, 0x10, 4)? as usize)?;
        let size = read_little_endian(self.header, 0x38, 8)
            .filter(|size| *size < MAX_UNCOMPRESSED_SIZE)? as usize;
        if self.flags & FLAG_LZ4 != 0 {
            lz4_flex::block::decompress(compressed, size).ok()
        } else {
            zstd::bulk::decompress(compressed, size).ok()
        }
    }
}

/// Whether to read the inputs of a device link, which a linked file still contains but never
/// executes.
#[derive(Clone, Copy, PartialEq)]
enum LinkInputs {
    Skip,
    Include,
}

fn iter_entries(bytes: &[u8], link_inputs: LinkInputs) -> impl Iterator<Item = FatbinEntry<'_>> {
    let sections = match object::File::parse(bytes) {
        Ok(file) => {
            let include_link_inputs =
                link_inputs == LinkInputs::Include || file.kind() == ObjectKind::Relocatable;
            let is_fatbin_section =
                |name| name == ".nv_fatbin" || (include_link_inputs && name == "__nv_relfatbin");
            let sections = file
                .sections()
                .filter(|section| section.name().is_ok_and(is_fatbin_section));
            sections.filter_map(|section| section.data().ok()).collect()
        }
        Err(_) => vec![bytes],
    };
    let bodies = sections.into_iter().flat_map(|mut remaining_bytes| {
        std::iter::from_fn(move || take_fatbin(&mut remaining_bytes))
    });
    bodies.flat_map(|mut remaining_bytes| {
        std::iter::from_fn(move || take_entry(&mut remaining_bytes))
    })
}

/// Consumes the next fatbin and returns the bytes of its entries. A section has one fatbin per
/// source file, separated by zero padding.
fn take_fatbin<'a>(remaining_bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    *remaining_bytes = &remaining_bytes[remaining_bytes.iter().position(|byte| *byte != 0)?..];
    if !remaining_bytes.starts_with(&MAGIC) {
        return None;
    }
    let header_size = read_little_endian(remaining_bytes, 6, 2)?;
    Some(take_block(remaining_bytes, header_size)?.body)
}

fn take_entry<'a>(remaining_bytes: &mut &'a [u8]) -> Option<FatbinEntry<'a>> {
    let mut tail = *remaining_bytes;
    let header_size = read_little_endian(tail, 4, 4)?;
    let Block { header, body } = take_block(&mut tail, header_size)?;
    let entry = FatbinEntry {
        kind: read_little_endian(header, 0, 2)?,
        arch: read_little_endian(header, 0x1c, 4)?,
        flags: read_little_endian(header, 0x28, 8)?,
        header,
        payload: body,
    };
    *remaining_bytes = tail;
    Some(entry)
}

/// A fatbin or one of its entries.
struct Block<'a> {
    header: &'a [u8],
    body: &'a [u8],
}

/// Consumes a header of `header_size` bytes and its body, whose size is stored at offset 8.
fn take_block<'a>(remaining_bytes: &mut &'a [u8], header_size: u64) -> Option<Block<'a>> {
    let (header, tail) = remaining_bytes.split_at_checked(header_size as usize)?;
    let (body, tail) = tail.split_at_checked(read_little_endian(header, 8, 8)? as usize)?;
    *remaining_bytes = tail;
    Some(Block { header, body })
}

/// Reads the little-endian integer of `width` bytes at `offset`.
pub(super) fn read_little_endian(bytes: &[u8], offset: usize, width: usize) -> Option<u64> {
    Some(
        bytes
            .get(offset..offset + width)?
            .iter()
            .rev()
            .fold(0, |value, byte| value << 8 | u64::from(*byte)),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_affect_only_modules_with_code() {
        let plain = include_bytes!("recorded/no-code.fatbin");
        let with_option = include_bytes!("recorded/no-code-ptxas-O1.fatbin");
        assert_ne!(plain[..], with_option[..]);
        assert_eq!(normalize_fatbins(plain), normalize_fatbins(with_option));
        let with_code = [
            &include_bytes!("recorded/plain.fatbin")[..],
            include_bytes!("recorded/wider.fatbin"),
        ];
        assert_ne!(
            normalize_fatbins(with_code[0]),
            normalize_fatbins(with_code[1])
        );
        assert_eq!(normalize_fatbins(b"not a fatbin"), b"not a fatbin");
    }
}
