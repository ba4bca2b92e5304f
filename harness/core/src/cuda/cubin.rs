//! Extracts each kernel's resource usage and digest from a cubin (an ELF file).

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use object::read::elf::{ElfFile64, ElfSection64, ElfSymbol64, Sym};
use object::{
    Endianness, Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget,
    SectionIndex, SymbolIndex,
};

use super::fatbin::{Cubin, extract_cubins, read_little_endian};
use super::names::{KernelName, is_library_name};
use crate::model::{Digest, DigestBuilder, Figures, KernelCode, Metric};

type Section<'a, 'file> = ElfSection64<'a, 'file, Endianness>;

/// The `st_other` bit that marks a `__global__` function.
const STO_CUDA_ENTRY: u8 = 0x10;
/// The format code of a `.nv.info` attribute that is followed by a sized value. The attribute ids
/// below have the names that `cuobjdump -elf` prints.
const SIZED_ATTRIBUTE_FORMAT: u8 = 4;
const FRAME_SIZE: u8 = 0x11;
const MIN_STACK_SIZE: u8 = 0x12;
const KPARAM_INFO: u8 = 0x17;
const REGCOUNT: u8 = 0x2f;
const KPARAM_INFO_V2: u8 = 0x45;

/// The names of the variables that the compiler generates and no program writes.
const IMMUTABLE_SYMBOL_PREFIXES: [&str; 9] = [
    "__cudart_",
    "$str",
    "_$_str",
    "__unnamed_",
    "__const_$",
    "blockIdx",
    "blockDim",
    "gridDim",
    "threadIdx",
];

/// The kernels that have machine code in a program, shared library, object or fatbin file. These
/// files do not record spills: see [`super::Spills`].
pub fn extract_kernels(bytes: &[u8]) -> Vec<KernelCode> {
    extract_cubins(bytes)
        .iter()
        .flat_map(Cubin::list_kernels)
        .collect()
}

impl Cubin {
    pub fn list_kernels(&self) -> Vec<KernelCode> {
        CubinModule::parse(&self.bytes)
            .map(|module| module.list_kernels(&self.arch))
            .unwrap_or_default()
    }

    pub(super) fn list_interfaces(&self) -> Vec<(String, KernelInterface)> {
        CubinModule::parse(&self.bytes)
            .map(|module| module.list_interfaces())
            .unwrap_or_default()
    }
}

/// The information that another program needs to launch a kernel.
pub(super) struct KernelInterface {
    /// Sorted by position.
    pub parameters: Vec<ParameterLayout>,
    /// True if its module has no host-writable variables, no device heap and no device-side
    /// launches.
    pub is_self_contained: bool,
}

/// A field is `None` if its attribute is truncated.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ParameterLayout {
    /// The parameter's ordinal and offset, packed into one value.
    position: Option<u64>,
    size: Option<u64>,
}

impl ParameterLayout {
    /// `None` if `attribute` does not describe a parameter.
    fn parse(attribute: u8, value: &[u8]) -> Option<ParameterLayout> {
        let size = match attribute {
            KPARAM_INFO => read_little_endian(value, 8, 4).map(|bits| bits >> 18),
            KPARAM_INFO_V2 => read_little_endian(value, 8, 2),
            _ => return None,
        };
        Some(ParameterLayout {
            position: read_little_endian(value, 4, 4),
            size,
        })
    }
}

/// A set of sections, and all code that they reference.
struct ReachableCode {
    digest: Digest,
    code_size: u64,
}

/// Parses a `.nv.info` section into attribute ids and values.
fn parse_attributes(mut remaining_bytes: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let (&[format, attribute, low, high], tail) = remaining_bytes.split_first_chunk()?;
        let size = if format == SIZED_ATTRIBUTE_FORMAT {
            u16::from_le_bytes([low, high])
        } else {
            0
        };
        let (value, tail) = tail.split_at_checked(size.into())?;
        remaining_bytes = tail;
        Some((attribute, value))
    })
}

struct CubinModule<'a> {
    file: ElfFile64<'a, Endianness>,
    sections: BTreeMap<&'a str, SectionIndex>,
    attributes: HashMap<(u8, SymbolIndex), u64>,
}

impl<'a> CubinModule<'a> {
    fn parse(bytes: &'a [u8]) -> Option<CubinModule<'a>> {
        let file = ElfFile64::parse(bytes).ok()?;
        let sections = file
            .sections()
            .filter_map(|section| Some((section.name().ok()?, section.index())))
            .collect();
        let mut module = CubinModule {
            file,
            sections,
            attributes: HashMap::new(),
        };
        for (attribute, value) in parse_attributes(module.find_section(".nv.info")?.data().ok()?) {
            if let (Some(symbol), Some(value)) = (
                read_little_endian(value, 0, 4),
                read_little_endian(value, 4, 4),
            ) {
                module
                    .attributes
                    .insert((attribute, SymbolIndex(symbol as usize)), value);
            }
        }
        Some(module)
    }

    fn find_section(&self, name: &str) -> Option<Section<'a, '_>> {
        self.file.section_by_index(*self.sections.get(name)?).ok()
    }

    fn list_kernels(&self, arch: &str) -> Vec<KernelCode> {
        // Any kernel may read the module's constants and variables, or call a function whose
        // address is stored in them.
        let data = [".nv.constant2", ".nv.constant3", ".nv.global.init"]
            .map(|name| self.find_section(name));
        let data = self.hash_reachable_sections(
            data.into_iter()
                .flatten()
                .map(|section| section.index())
                .collect(),
        );
        self.iter_entry_symbols()
            .filter_map(|symbol| self.parse_kernel(&symbol, arch, data.digest))
            .collect()
    }

    fn iter_entry_symbols(&self) -> impl Iterator<Item = ElfSymbol64<'a, '_, Endianness>> {
        self.file
            .symbols()
            .filter(|symbol| symbol.elf_symbol().st_other().0 & STO_CUDA_ENTRY != 0)
    }

    fn list_interfaces(&self) -> Vec<(String, KernelInterface)> {
        let is_self_contained = !self
            .file
            .symbols()
            .any(|symbol| self.is_mutable_state(&symbol));
        let parse_interface = |symbol: ElfSymbol64<'a, '_, Endianness>| {
            let name = symbol.name().ok()?;
            let info = self
                .find_section(&format!(".nv.info.{name}"))?
                .data()
                .ok()?;
            let parameters = parse_attributes(info)
                .filter_map(|(attribute, value)| ParameterLayout::parse(attribute, value))
                .sorted()
                .collect();
            Some((
                name.to_owned(),
                KernelInterface {
                    parameters,
                    is_self_contained,
                },
            ))
        };
        self.iter_entry_symbols()
            .filter_map(parse_interface)
            .collect()
    }

    /// True for a program variable, or a reference to a stateful device runtime function.
    /// Compiler-generated tables and strings and library tag objects are immutable.
    fn is_mutable_state(&self, symbol: &ElfSymbol64<'a, '_, Endianness>) -> bool {
        let name = symbol.name().unwrap_or_default();
        let Some(section) = symbol
            .section_index()
            .and_then(|index| self.file.section_by_index(index).ok())
        else {
            return ["malloc", "free"].contains(&name)
                || name.starts_with("cuda")
                || name.starts_with("__cuda");
        };
        let is_variable = section
            .name()
            .is_ok_and(|name| name.starts_with(".nv.global") || name == ".nv.constant3");
        is_variable
            && symbol.size() > 0
            && !IMMUTABLE_SYMBOL_PREFIXES
                .iter()
                .any(|prefix| name.starts_with(prefix))
            && !is_library_name(&KernelName::from_symbol(name).source)
    }

    fn parse_kernel(
        &self,
        symbol: &ElfSymbol64<'a, '_, Endianness>,
        arch: &str,
        data_digest: Digest,
    ) -> Option<KernelCode> {
        let name = symbol.name().ok()?;
        let find_kernel_section = |prefix: &str| self.find_section(&format!("{prefix}.{name}"));
        let constants = find_kernel_section(".nv.constant2").map(|section| section.index());
        let code = self.hash_reachable_sections(
            [symbol.section_index()?]
                .into_iter()
                .chain(constants)
                .collect(),
        );
        // Before the device link, or with recursion, only the kernel's own frame size is known.
        let get_attribute = |attribute_id| {
            self.attributes
                .get(&(attribute_id, symbol.index()))
                .copied()
                .filter(|value| *value != 0xffff_ffff)
        };
        let resources = [
            (Metric::REGISTERS, get_attribute(REGCOUNT)),
            (
                Metric::STACK_BYTES,
                get_attribute(MIN_STACK_SIZE).max(get_attribute(FRAME_SIZE)),
            ),
            (
                Metric::SHARED_BYTES,
                Some(find_kernel_section(".nv.shared").map_or(0, |section| section.size())),
            ),
            (Metric::CODE_SIZE, Some(code.code_size)),
        ];
        let resources: Figures = resources
            .into_iter()
            .filter_map(|(metric, value)| Some((metric.into(), value? as f64)))
            .collect();
        let digest = DigestBuilder::new()
            .add_digest(code.digest)
            .add_digest(data_digest)
            .add_digest(Digest::from_json(&resources))
            .finish();
        Some(KernelCode {
            symbol: name.into(),
            arch: arch.into(),
            digest,
            resources,
        })
    }

    /// Hashes `sections` and all code sections that they reference, transitively.
    fn hash_reachable_sections(&self, mut sections: Vec<SectionIndex>) -> ReachableCode {
        let is_code =
            |section: &Section| section.name().is_ok_and(|name| name.starts_with(".text."));
        let mut digest = DigestBuilder::new();
        let mut code_size = 0;
        let mut next_index = 0;
        while let Some(section) = sections
            .get(next_index)
            .and_then(|index| self.file.section_by_index(*index).ok())
        {
            next_index += 1;
            digest.add_bytes(section.data().unwrap_or_default());
            if is_code(&section) {
                code_size += section.size();
            }
            for (offset, relocation) in section.relocations() {
                let RelocationTarget::Symbol(target) = relocation.target() else {
                    continue;
                };
                let Ok(target) = self.file.symbol_by_index(target) else {
                    continue;
                };
                let RelocationFlags::Elf { r_type } = relocation.flags() else {
                    continue;
                };
                let name = KernelName::from_symbol(target.name().unwrap_or_default()).signature;
                digest.add_text(&format!(
                    "{offset} {} {} {name}",
                    r_type.0,
                    relocation.addend()
                ));
                let callee = target
                    .section_index()
                    .and_then(|index| self.file.section_by_index(index).ok());
                let callee = callee.filter(is_code).map(|callee| callee.index());
                sections.extend(callee.filter(|callee| !sections.contains(callee)));
            }
        }
        ReachableCode {
            digest: digest.finish(),
            code_size,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cuda::{extract_ptx, get_source_name};

    // All are builds of `recorded/sample.cu`, whose first lines give the compiler commands.
    const LZ4: &[u8] = include_bytes!("recorded/nvcc-12.1.fatbin");
    const ZSTD: &[u8] = include_bytes!("recorded/nvcc-13.0.fatbin");
    const RELOCATABLE: [&[u8]; 2] = [
        include_bytes!("recorded/rdc-3.fatbin"),
        include_bytes!("recorded/rdc-5.fatbin"),
    ];

    fn find_kernel(bytes: &[u8], name: &str) -> KernelCode {
        extract_kernels(bytes)
            .into_iter()
            .find(|kernel| get_source_name(&kernel.symbol) == name)
            .expect(name)
    }

    #[test]
    fn resources_match_cuobjdump() {
        for (bytes, stack) in [(LZ4, 440.0), (ZSTD, 128.0)] {
            assert_eq!(extract_kernels(bytes).len(), 3);
            let spills = find_kernel(bytes, "spills");
            assert_eq!(
                (&*spills.arch, spills.resources["registers"]),
                ("sm_90", 32.0)
            );
            assert_eq!(spills.resources["stack_bytes"], stack);
            assert_eq!(find_kernel(bytes, "tile").resources["shared_bytes"], 2048.0);
            assert!(extract_ptx(bytes)[0].contains(".entry spills("));
        }
    }

    #[test]
    fn changed_callee_changes_only_caller_digest() {
        let digests = |name| RELOCATABLE.map(|bytes| find_kernel(bytes, name).digest);
        let changed = ["calls", "tile", "spills"]
            .map(digests)
            .map(|[old, new]| old != new);
        assert_eq!(changed, [true, false, false]);
    }

    proptest::proptest! {
        #![proptest_config(crate::create_proptest_config())]
        #[test]
        fn corrupt_file_yields_no_extra_kernels(
            index in 0..200usize,
            byte: u8,
            length in 200..LZ4.len() * 2,
        ) {
            let mut bytes = LZ4[..length.min(LZ4.len())].to_vec();
            bytes[index] = byte;
            proptest::prop_assert!(extract_kernels(&bytes).len() <= 3);
        }
    }
}
