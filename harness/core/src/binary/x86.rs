//! Decodes x86-64 functions, with every address replaced by a description of its target.

use iced_x86::{
    ConstantOffsets, Decoder, DecoderOptions, Formatter, Instruction, IntelFormatter,
    MemorySizeOptions, Mnemonic, OpKind, Register, SymbolResolver, SymbolResult,
};
use object::RelocationKind;

use super::ListingLine;
use super::elf::{ElfFile, ElfSymbol, OperandReference, SectionAddress};
use crate::model::{Digest, DigestBuilder};

struct DecodedInstruction {
    instruction: Instruction,
    /// Its encoding, with the fields that hold addresses set to zero.
    bytes: Vec<u8>,
    displacement: Option<OperandReference>,
    /// Also the target of a call or jump that leaves the function.
    immediate: Option<OperandReference>,
    /// The target of a jump inside the function.
    target: Option<u64>,
}

/// Returns the fingerprint of `symbol`, and the symbols of the functions that it references.
pub(crate) fn fingerprint_symbol(elf: &ElfFile, symbol: &ElfSymbol) -> (Digest, Vec<String>) {
    let code = decode_symbol(elf, symbol);
    let mut hash_input = Vec::new();
    let mut referenced_symbols = Vec::new();
    for decoded in &code {
        // A branch's encoding (short or near) depends on the padding that it crosses, so only its
        // mnemonic is hashed.
        if is_branch(&decoded.instruction) {
            hash_input.extend(format!("{:?}", decoded.instruction.mnemonic()).bytes());
        } else {
            hash_input.extend(&decoded.bytes);
        }
        if let Some(target) = decoded.target {
            hash_input.extend(
                code.partition_point(|other| other.instruction.ip() < target)
                    .to_le_bytes(),
            );
        }
        for reference in decoded.displacement.iter().chain(&decoded.immediate) {
            hash_input.extend(reference.identity.bytes().chain([0]));
            referenced_symbols.extend(
                reference
                    .function
                    .clone()
                    .filter(|referenced| referenced != symbol.name),
            );
        }
    }
    referenced_symbols.sort();
    referenced_symbols.dedup();
    (
        DigestBuilder::new().add_bytes(&hash_input).finish(),
        referenced_symbols,
    )
}

pub(super) fn disassemble_symbol(elf: &ElfFile, symbol: &ElfSymbol) -> Vec<ListingLine> {
    let code = decode_symbol(elf, symbol);
    let skip_padding = |target| {
        code.iter()
            .map(|decoded| decoded.instruction.ip())
            .find(|&ip| ip >= target)
    };
    let to_line = |decoded: &DecodedInstruction| {
        let instruction = &decoded.instruction;
        let mut text = String::new();
        let get_display_text = |reference: &Option<OperandReference>| {
            reference
                .as_ref()
                .map(|reference| reference.display_text.clone())
        };
        let names = OperandNames {
            displacement: get_display_text(&decoded.displacement),
            immediate: get_display_text(&decoded.immediate),
        };
        let mut formatter = IntelFormatter::with_options(Some(Box::new(names)), None);
        let options = formatter.options_mut();
        options.set_space_after_operand_separator(true);
        options.set_show_branch_size(false);
        options.set_hex_prefix("0x");
        options.set_hex_suffix("");
        options.set_uppercase_hex(false);
        options.set_memory_size_options(MemorySizeOptions::Minimal);
        match decoded.target {
            Some(_) => formatter.format_mnemonic(instruction, &mut text),
            None => formatter.format(instruction, &mut text),
        }
        ListingLine {
            address: instruction.ip(),
            text,
            target: decoded.target.and_then(skip_padding),
        }
    };
    code.iter().map(to_line).collect()
}

struct OperandNames {
    displacement: Option<String>,
    immediate: Option<String>,
}

impl SymbolResolver for OperandNames {
    fn symbol(
        &mut self,
        instruction: &Instruction,
        _: u32,
        operand: Option<u32>,
        address: u64,
        _: u32,
    ) -> Option<SymbolResult<'_>> {
        let name = if instruction.op_kind(operand?) == OpKind::Memory {
            &self.displacement
        } else {
            &self.immediate
        };
        name.as_deref()
            .map(|name| SymbolResult::with_str(address, name))
    }
}

fn is_branch(instruction: &Instruction) -> bool {
    instruction.op0_kind() == OpKind::NearBranch64
}

fn decode_symbol(elf: &ElfFile, symbol: &ElfSymbol) -> Vec<DecodedInstruction> {
    let bytes = elf.read_bytes(symbol.location, symbol.size);
    let mut decoder = Decoder::with_ip(64, bytes, symbol.location.address, DecoderOptions::NONE);
    let mut code = Vec::new();
    while decoder.can_decode() {
        let start_offset = decoder.position();
        let instruction = decoder.decode();
        if instruction.mnemonic() == Mnemonic::Nop {
            continue;
        }
        let fields = decoder.get_constant_offsets(&instruction);
        let mut decoded = DecodedInstruction {
            instruction,
            bytes: bytes[start_offset..decoder.position()].to_vec(),
            displacement: None,
            immediate: None,
            target: None,
        };
        decoded.apply_relocations(elf, symbol.location.section, &fields);
        decoded.resolve_encoded_addresses(elf, symbol, &fields);
        decoded.clear_address_fields(&fields);
        code.push(decoded);
    }
    code
}

impl DecodedInstruction {
    /// The number of bytes that the instruction reads or writes at a constant address.
    fn get_access_size(&self) -> Option<u64> {
        let instruction = &self.instruction;
        let is_absolute = instruction.memory_base() == Register::None
            && instruction.memory_index() == Register::None;
        let is_direct = is_absolute || instruction.is_ip_rel_memory_operand();
        let size = instruction.memory_size().size() as u64;
        (is_direct && size > 0).then_some(size)
    }

    /// Describes the operands that have a relocation, as in an object file.
    fn apply_relocations(&mut self, elf: &ElfFile, section: usize, fields: &ConstantOffsets) {
        let instruction = self.instruction;
        let start = SectionAddress {
            section,
            address: instruction.ip(),
        };
        for (location, relocation) in elf.iter_relocations(start, instruction.len() as u64) {
            let field_offset = (location.address - instruction.ip()) as usize;
            let get_bias = |is_relative: bool| {
                if is_relative {
                    (instruction.len() - field_offset) as i64
                } else {
                    0
                }
            };
            if fields.has_displacement() && field_offset == fields.displacement_offset() {
                let bias = get_bias(instruction.is_ip_rel_memory_operand());
                let access_size = match relocation.kind() {
                    RelocationKind::Relative | RelocationKind::Absolute => self.get_access_size(),
                    _ => None,
                };
                self.displacement = Some(elf.describe_relocation(relocation, bias, access_size));
            } else {
                let bias = get_bias(is_branch(&instruction));
                self.immediate = Some(elf.describe_relocation(relocation, bias, None));
            }
        }
    }

    /// Describes the operands whose address is encoded in the instruction, which is in `symbol`.
    fn resolve_encoded_addresses(
        &mut self,
        elf: &ElfFile,
        symbol: &ElfSymbol,
        fields: &ConstantOffsets,
    ) {
        let instruction = self.instruction;
        let describe = |address, access_size| {
            let location = elf.resolve_address(address, symbol.location.section)?;
            // A call into a shared library targets a PLT stub, and only its GOT slot has a symbol.
            let location = find_got_slot(elf, location).unwrap_or(location);
            Some(elf.describe_address(location, access_size))
        };
        let may_be_pointer = |size: usize| elf.has_fixed_load_address() && size >= 4;
        if self.displacement.is_none() && instruction.is_ip_rel_memory_operand() {
            let reference = describe(instruction.ip_rel_memory_address(), self.get_access_size());
            self.displacement =
                Some(reference.unwrap_or_else(|| OperandReference::from_text("data")));
        } else if may_be_pointer(fields.displacement_size()) {
            self.displacement =
                describe(instruction.memory_displacement64(), self.get_access_size());
        }
        if self.immediate.is_none() && is_branch(&instruction) {
            let target = instruction.near_branch_target();
            let is_in_symbol = target.wrapping_sub(symbol.location.address) < symbol.size;
            if is_in_symbol && !instruction.is_call_near() {
                self.target = Some(target);
            } else {
                self.immediate = describe(target, None);
            }
        } else if may_be_pointer(fields.immediate_size()) {
            self.immediate = describe(u64::from(instruction.immediate32()), None);
        }
    }

    fn clear_address_fields(&mut self, fields: &ConstantOffsets) {
        if self.displacement.is_some() {
            self.bytes[fields.displacement_offset()..][..fields.displacement_size()].fill(0);
        }
        if self.immediate.is_some() {
            self.bytes[fields.immediate_offset()..][..fields.immediate_size()].fill(0);
        }
    }
}

/// The GOT slot through which the code at `location` jumps, if that is a PLT stub.
fn find_got_slot(elf: &ElfFile, location: SectionAddress) -> Option<SectionAddress> {
    if !elf.is_plt_stub(location) {
        return None;
    }
    let bytes = elf.read_bytes(location, 16);
    let decoder = Decoder::with_ip(64, bytes, location.address, DecoderOptions::NONE);
    let jump = decoder
        .into_iter()
        .find(Instruction::is_ip_rel_memory_operand)?;
    elf.resolve_address(jump.ip_rel_memory_address(), location.section)
}
