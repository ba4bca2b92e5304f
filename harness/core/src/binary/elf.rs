//! Resolves addresses and relocations in an ELF file to address-independent descriptions.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use object::{
    Architecture, BinaryFormat, Object, ObjectKind, ObjectSection, ObjectSymbol, ObjectSymbolTable,
    Relocation, RelocationTarget, SectionFlags, SectionKind, SymbolKind,
};

use super::names::{strip_serial_numbers, to_source_name};
use crate::model::Digest;

/// An address with its section index. In an object file every section starts at 0, so the address
/// alone is ambiguous.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SectionAddress {
    pub section: usize,
    pub address: u64,
}

pub(super) struct ElfSymbol<'a> {
    pub name: &'a str,
    pub location: SectionAddress,
    pub size: u64,
    is_code: bool,
}

impl<'a> ElfSymbol<'a> {
    /// `None` unless `symbol` is a defined function or variable with a size.
    fn from_object_symbol(symbol: object::Symbol<'a, '_>) -> Option<ElfSymbol<'a>> {
        let name = symbol.name().ok()?;
        let size = symbol.size();
        let location = SectionAddress {
            section: symbol.section_index()?.0,
            address: symbol.address(),
        };
        let has_extent = size > 0 && location.address.checked_add(size).is_some();
        let is_code = symbol.kind() == SymbolKind::Text;
        let is_data = symbol.kind() == SymbolKind::Data;
        if !has_extent || !(is_code || is_data) || name.starts_with(".L") {
            return None;
        }
        Some(ElfSymbol {
            name,
            location,
            size,
            is_code,
        })
    }
}

struct ElfSection<'a> {
    name: &'a str,
    address: u64,
    size: u64,
    data: &'a [u8],
    is_read_only: bool,
}

/// The target of an instruction's operand.
pub(super) struct OperandReference {
    /// The text shown in listings.
    pub display_text: String,
    /// The text hashed into fingerprints.
    pub identity: String,
    /// The symbol, if it may be a function.
    pub function: Option<String>,
}

impl OperandReference {
    pub(crate) fn from_text(text: impl Into<String>) -> OperandReference {
        let text = text.into();
        OperandReference {
            display_text: text.clone(),
            identity: text,
            function: None,
        }
    }

    fn from_symbol(symbol: &str, offset: i64) -> OperandReference {
        let offset = if offset == 0 {
            String::new()
        } else {
            format!("{offset:+}")
        };
        OperandReference {
            display_text: format!("{}{offset}", to_source_name(symbol)),
            identity: format!(
                "{}{offset}",
                strip_serial_numbers(symbol.split('@').next().unwrap_or(symbol))
            ),
            function: Some(symbol.into()),
        }
    }
}

pub(super) struct ElfFile<'a> {
    file: object::File<'a>,
    sections: BTreeMap<usize, ElfSection<'a>>,
    /// Functions and variables, sorted by location. Of several aliases, the alphabetically first is
    /// kept.
    symbols: Vec<ElfSymbol<'a>>,
    /// The relocations of an object file.
    relocations: BTreeMap<SectionAddress, Relocation>,
    /// The relocations of a linked file, keyed by the address that the loader writes.
    dynamic_relocations: HashMap<u64, Relocation>,
    referrers: OnceCell<HashMap<String, usize>>,
}

impl<'a> ElfFile<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Option<ElfFile<'a>> {
        let file = object::File::parse(bytes)
            .ok()
            .filter(|file| file.format() == BinaryFormat::Elf)?;
        let mut sections = BTreeMap::new();
        let mut relocations = BTreeMap::new();
        for section in file.sections() {
            let SectionFlags::Elf { sh_flags, .. } = section.flags() else {
                continue;
            };
            // `.tbss` occupies no address space, so its addresses overlap another section's.
            if !sh_flags.contains(object::elf::SHF_ALLOC)
                || section.kind() == SectionKind::UninitializedTls
            {
                continue;
            }
            let index = section.index().0;
            if file.kind() == ObjectKind::Relocatable {
                for (address, relocation) in section.relocations() {
                    relocations.insert(
                        SectionAddress {
                            section: index,
                            address,
                        },
                        relocation,
                    );
                }
            }
            let parsed_section = ElfSection {
                name: section.name().unwrap_or_default(),
                address: section.address(),
                size: section.size(),
                data: section.data().ok()?,
                is_read_only: matches!(
                    section.kind(),
                    SectionKind::ReadOnlyData | SectionKind::ReadOnlyString
                ),
            };
            sections.insert(index, parsed_section);
        }
        let symbols = file
            .symbols()
            .chain(file.dynamic_symbols())
            .filter_map(ElfSymbol::from_object_symbol)
            .sorted_by_key(|symbol| (symbol.location, symbol.name))
            .dedup_by(|a, b| a.location == b.location)
            .collect();
        let dynamic_relocations = file.dynamic_relocations().into_iter().flatten().collect();
        Some(ElfFile {
            file,
            sections,
            symbols,
            relocations,
            dynamic_relocations,
            referrers: OnceCell::new(),
        })
    }

    pub(crate) fn is_x86_64(&self) -> bool {
        self.file.architecture() == Architecture::X86_64
    }

    /// True for a non-PIE executable, in which an immediate operand may be a pointer.
    pub(crate) fn has_fixed_load_address(&self) -> bool {
        self.file.kind() == ObjectKind::Executable
    }

    pub(crate) fn iter_functions(&self) -> impl Iterator<Item = &ElfSymbol<'a>> {
        self.symbols.iter().filter(|symbol| symbol.is_code)
    }

    /// Finds a function that references the symbol `name`. The first call builds an index, calling
    /// `list_references` once per function.
    pub(crate) fn find_referrer(
        &self,
        name: &str,
        list_references: impl Fn(&ElfSymbol) -> Vec<String>,
    ) -> Option<&ElfSymbol<'a>> {
        let referrers = self.referrers.get_or_init(|| {
            let functions = self
                .symbols
                .iter()
                .enumerate()
                .filter(|(_, symbol)| symbol.is_code);
            functions
                .flat_map(|(index, referrer)| {
                    list_references(referrer)
                        .into_iter()
                        .map(move |target_name| (target_name, index))
                })
                .collect()
        });
        referrers.get(name).map(|&index| &self.symbols[index])
    }

    /// Returns up to `size` bytes at `location`.
    pub(super) fn read_bytes(&self, location: SectionAddress, size: u64) -> &'a [u8] {
        let section = self.sections.get(&location.section);
        let rest = section.and_then(|section| {
            section
                .data
                .get(location.address.checked_sub(section.address)? as usize..)
        });
        let rest = rest.unwrap_or_default();
        &rest[..rest.len().min(size as usize)]
    }

    pub(crate) fn iter_relocations(
        &self,
        start: SectionAddress,
        size: u64,
    ) -> impl Iterator<Item = (&SectionAddress, &Relocation)> {
        self.relocations.range(
            start..SectionAddress {
                address: start.address + size,
                ..start
            },
        )
    }

    /// Resolves an `address` that an instruction in `section` encodes without a relocation.
    pub(crate) fn resolve_address(&self, address: u64, section: usize) -> Option<SectionAddress> {
        if self.file.kind() == ObjectKind::Relocatable {
            return Some(SectionAddress { section, address });
        }
        let containing_section = self
            .sections
            .iter()
            .find(|(_, section)| address.wrapping_sub(section.address) < section.size);
        containing_section.map(|(&section, _)| SectionAddress { section, address })
    }

    pub(crate) fn is_plt_stub(&self, location: SectionAddress) -> bool {
        self.sections
            .get(&location.section)
            .is_some_and(|section| section.name.starts_with(".plt"))
    }

    /// `bias` is the distance from the relocated field to the address that it is relative to.
    pub(crate) fn describe_relocation(
        &self,
        relocation: &Relocation,
        bias: i64,
        access_size: Option<u64>,
    ) -> OperandReference {
        let RelocationTarget::Symbol(index) = relocation.target() else {
            return OperandReference::from_text("absolute");
        };
        let Ok(symbol) = self.file.symbol_by_index(index) else {
            return OperandReference::from_text("unknown");
        };
        let offset = relocation.addend().wrapping_add(bias);
        match symbol.section_index() {
            Some(section) if symbol.kind() != SymbolKind::Tls => self.describe_address(
                SectionAddress {
                    section: section.0,
                    address: symbol.address().wrapping_add_signed(offset),
                },
                access_size,
            ),
            _ => OperandReference::from_symbol(symbol.name().unwrap_or_default(), offset),
        }
    }

    /// `access_size` is the number of bytes that the instruction reads or writes at `location`;
    /// `None` if it only takes the address.
    pub(crate) fn describe_address(
        &self,
        location: SectionAddress,
        access_size: Option<u64>,
    ) -> OperandReference {
        let Some(section) = self.sections.get(&location.section) else {
            return OperandReference::from_text("data");
        };
        if let Some(name) = self
            .resolve_got_slot(location)
            .filter(|_| section.name.starts_with(".got"))
        {
            return OperandReference::from_symbol(name, 0);
        }
        let offset = |symbol: &ElfSymbol| (location.address - symbol.location.address) as i64;
        match (self.find_symbol(location), access_size) {
            (Some(symbol), _) if symbol.is_code => {
                OperandReference::from_symbol(symbol.name, offset(symbol))
            }
            (_, Some(size)) if section.is_read_only => {
                describe_constant(self.read_bytes(location, size))
            }
            (Some(symbol), None) if section.is_read_only => {
                let identity = format!(
                    "{}+{}",
                    Digest::from_bytes(self.read_bytes(symbol.location, symbol.size)),
                    offset(symbol)
                );
                OperandReference {
                    identity,
                    function: None,
                    ..OperandReference::from_symbol(symbol.name, offset(symbol))
                }
            }
            (None, None) if section.is_read_only => self
                .describe_string(location)
                .unwrap_or_else(|| OperandReference::from_text("table")),
            (Some(symbol), Some(_)) => OperandReference {
                function: None,
                ..OperandReference::from_symbol(symbol.name, offset(symbol))
            },
            // Loop bounds point just before or after an array, into an unrelated neighbouring
            // symbol.
            (Some(symbol), None) => OperandReference {
                display_text: to_source_name(symbol.name),
                ..OperandReference::from_text("data")
            },
            (None, _) => OperandReference::from_text("data"),
        }
    }

    fn find_symbol(&self, location: SectionAddress) -> Option<&ElfSymbol<'a>> {
        let symbol = self.symbols[..self
            .symbols
            .partition_point(|symbol| symbol.location <= location)]
            .last()?;
        (symbol.location.section == location.section
            && location.address - symbol.location.address < symbol.size)
            .then_some(symbol)
    }

    /// Returns the symbol whose address the loader writes at `location`.
    fn resolve_got_slot(&self, location: SectionAddress) -> Option<&'a str> {
        let relocation = self.dynamic_relocations.get(&location.address)?;
        match relocation.target() {
            RelocationTarget::Symbol(index) => self
                .file
                .dynamic_symbol_table()?
                .symbol_by_index(index)
                .ok()?
                .name()
                .ok(),
            _ => self
                .find_symbol(self.resolve_address(relocation.addend() as u64, location.section)?)
                .map(|symbol| symbol.name),
        }
    }

    /// Describes the C string at `location`. Returns `None` for a jump table, whose entries are
    /// code addresses.
    fn describe_string(&self, location: SectionAddress) -> Option<OperandReference> {
        let pointer = self
            .read_bytes(location, 8)
            .try_into()
            .map(u64::from_le_bytes);
        let target = pointer
            .ok()
            .filter(|_| self.has_fixed_load_address())
            .and_then(|address| self.resolve_address(address, location.section));
        if target
            .and_then(|target| self.find_symbol(target))
            .is_some_and(|symbol| symbol.is_code)
        {
            return None;
        }
        let text = std::str::from_utf8(
            self.read_bytes(location, 4096)
                .split(|&byte| byte == 0)
                .next()?,
        )
        .ok()?;
        let display_text = format!("{:?}", text.chars().take(24).collect::<String>());
        (!text.is_empty()).then(|| OperandReference {
            display_text,
            identity: format!("{text:?}"),
            function: None,
        })
    }
}

fn describe_constant(bytes: &[u8]) -> OperandReference {
    let digits: String = bytes
        .iter()
        .rev()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    let display_text = if bytes.len() > 8 {
        "const".into()
    } else {
        format!("const 0x{digits}")
    };
    OperandReference {
        display_text,
        identity: digits,
        function: None,
    }
}
