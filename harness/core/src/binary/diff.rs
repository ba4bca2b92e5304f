//! Normalises assembly listings by removing addresses and register numbers, and diffs them.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Syntax {
    /// As [`listing_text`](super::listing_text) writes it.
    X86,
    Ptx,
    /// As `cuobjdump -sass` or `nvdisasm` prints it.
    Sass,
}

type RewriteRules = LazyLock<Vec<(Regex, &'static str)>>;

fn compile_rules(compile_rules: &[(&str, &'static str)]) -> Vec<(Regex, &'static str)> {
    compile_rules
        .iter()
        .map(|&(pattern, replacement)| {
            (
                Regex::new(pattern).expect("the patterns are fixed"),
                replacement,
            )
        })
        .collect()
}

static X86: RewriteRules = LazyLock::new(|| {
    compile_rules(&[
        (r"\[rsp[^\]]*\]", "[stack]"),
        (r"\.L[0-9]+", ".L"),
        (r"(?-u)\b(r[a-d]x|r[sd]i|rbp|r[89]|r1[0-5])\b", "r64"),
        (r"(?-u)\b(e[a-d]x|e[sd]i|ebp|r[0-9]+d)\b", "r32"),
        (r"(?-u)\b([a-d]x|[sd]i|bp|r[0-9]+w)\b", "r16"),
        (r"(?-u)\b([a-d][lh]|[sd]il|bpl|r[0-9]+[bl])\b", "r8"),
        (r"(?-u)\b([xyz]mm|k)[0-9]+\b", "$1"),
    ])
});

static PTX: RewriteRules = LazyLock::new(|| {
    compile_rules(&[
        (r"//.*", ""),
        (
            r"^\s*(\.(loc|file|reg|pragma)\s.*|[{}]\s*|\$L__(tmp|func_\w+?)[0-9]+:)$",
            "",
        ),
        (r"\$?L?_*BB[0-9]+_[0-9]+", "L"),
        (r"(%[a-z]+)[0-9]+", "$1"),
        (r"\w+_param_", "param_"),
        (r"(__local_depot|param|retval|prototype_)[0-9]+", "$1"),
        (r"\s*;\s*$", ""),
    ])
});

static SASS: RewriteRules = LazyLock::new(|| {
    compile_rules(&[
        (r"/\*.*?\*/|//.*|\.reuse", ""),
        // A line without a semicolon is a header, a label or a directive.
        (r"^[^;]*$", ""),
        (r"^\s*NOP\s*;\s*$|\s*;\s*$", ""),
        (r"(?-u)\b(U?R|U?P|B|SB)[0-9]+\b", "$1"),
        (r"`\(\.L_\w+\)", "L"),
        (
            r"(?-u)\b((?:BRA|BSSY|CALL|RET|BRX|JMP|WARPSYNC\.COLLECTIVE|LEPC)\b[ -~]*?)-?0x[0-9a-f]+$",
            "${1}L",
        ),
        (r"(?-u)\b((?:LDL|STL)\b[ -~]*)\[[ -~]*\]", "$1[local]"),
    ])
});

/// Returns one instruction per line. Registers are reduced to their class, and the numbers of
/// labels and stack slots are removed.
pub fn normalise_listing(syntax: Syntax, listing: &str) -> Vec<String> {
    let rules = match syntax {
        Syntax::X86 => &X86,
        Syntax::Ptx => &PTX,
        Syntax::Sass => &SASS,
    };
    let normalise_line = |line: &str| {
        let line = rules
            .iter()
            .fold(line.to_owned(), |line, (pattern, replacement)| {
                pattern.replace_all(&line, *replacement).into()
            });
        line.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    listing
        .lines()
        .map(normalise_line)
        .filter(|line| !line.is_empty())
        .collect()
}

/// A unified diff of two normalised listings; empty if they are the same.
pub(crate) fn diff_listings(labels: [&str; 2], listings: [&[String]; 2]) -> String {
    let [old, new] = listings.map(|lines| {
        lines
            .iter()
            .map(|line| format!("{line}\n"))
            .collect::<String>()
    });
    similar::TextDiff::from_lines(&old, &new)
        .unified_diff()
        .header(labels[0], labels[1])
        .to_string()
}

/// Counts the occurrences of each operation in a normalised `listing`.
pub fn count_operations(syntax: Syntax, listing: &[String]) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for line in listing
        .iter()
        .filter(|line| !line.ends_with(':') && !line.starts_with(['.', ')']))
    {
        let Some(token) = line.split(' ').find(|token| !token.starts_with('@')) else {
            continue;
        };
        // SASS modifiers would split one operation into many; in PTX they hold the address space.
        let operation = if syntax == Syntax::Sass {
            token.split('.').next().unwrap_or(token)
        } else {
            token
        };
        *counts.entry(operation.to_owned()).or_default() += 1;
    }
    counts
}

/// Returns the body of the kernel `symbol` in the PTX `module`.
pub fn extract_ptx_kernel<'a>(module: &'a str, symbol: &str) -> Option<&'a str> {
    let rest = &module[module.find(&format!(".entry {symbol}("))?..];
    let body = &rest[rest.find("\n{")?..];
    // Inline assembly opens blocks of its own, also at the start of a line.
    let mut depth = 0;
    let end = body.find(|c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        c == '}' && depth == 0
    })?;
    Some(&body[2..end])
}

/// The source file and line of each instruction in a listing of `nvdisasm --print-line-info`.
pub fn parse_sass_locations(listing: &str) -> Vec<(&str, u32)> {
    let mut location = None;
    let mut locations = Vec::new();
    for line in listing.lines().map(str::trim) {
        if let Some((file, rest)) = line
            .strip_prefix("//## File \"")
            .and_then(|rest| rest.split_once("\", line "))
        {
            location = rest
                .split(' ')
                .next()
                .and_then(|number| number.parse().ok())
                .map(|number| (file, number));
        } else if line.starts_with("/*") && line.contains(';') && !line.contains("NOP") {
            locations.extend(location.filter(|(_, number)| *number > 0));
        }
    }
    locations
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn register_and_label_numbers_are_ignored() {
        let a = normalise_listing(
            Syntax::X86,
            ".L0:\nmov eax, [rdi+r9*4]\nmovups [rsp+0x10], xmm3\njne .L0\n",
        );
        let b = normalise_listing(
            Syntax::X86,
            ".L4:\nmov r10d, [rsi+rcx*4]\nmovups [rsp+8], xmm12\njne .L4\n",
        );
        assert_eq!(
            a,
            [
                ".L:",
                "mov r32, [r64+r64*4]",
                "movups [stack], xmm",
                "jne .L"
            ]
        );
        assert_eq!(diff_listings(["a", "b"], [&a, &b]), "");
    }

    #[test]
    fn changed_instruction_appears_in_diff() {
        let [a, b] = ["cmp eax, ebx\njle .L1\n", "cmp ecx, edx\ncmovg eax, ecx\n"]
            .map(|text| normalise_listing(Syntax::X86, text));
        let expected = "--- a\n+++ b\n@@ -1,2 +1,2 @@\n cmp r32, r32\n-jle .L\n+cmovg r32, r32\n";
        assert_eq!(diff_listings(["a", "b"], [&a, &b]), expected);
    }

    #[test]
    fn sass_keeps_only_its_instructions() {
        let sass = "\t\tFunction : _Z1kPf\n\t.headerflags\t@\"EF_CUDA_SM90\"\n\
             /*0000*/      LDC R1, c[0x0][0x28] ;   /* 0x00000a00ff017b82 */\n   /* \
             0x000ff00000000800 */\n/*0010*/  @!P0 BRA 0x1a0 ;  /* 0x0000000000e48947 */\n\
             /*0020*/      STL.64 [R1+0x18], R4.reuse ;\n\
             /*0030*/ NOP;\n";
        let lines = normalise_listing(Syntax::Sass, sass);
        assert_eq!(
            lines,
            ["LDC R, c[0x0][0x28]", "@!P BRA L", "STL.64 [local], R"]
        );
        assert_eq!(
            count_operations(Syntax::Sass, &lines)
                .into_keys()
                .collect::<Vec<_>>(),
            ["BRA", "LDC", "STL"]
        );
    }

    #[test]
    fn sass_instruction_takes_preceding_source_location() {
        let sass = "/*0000*/ LDC R1, c[0x0][0x28] ;\n\t//## File \"a.cu\", line 12\n\
             /*0010*/ S2R R0, SR_TID.X ;\n.L_x_0:\n/*0020*/ EXIT ;\n\
             \t//## File \"b.h\", line 3 inlined at \"a.cu\", line 12\n\
             /*0030*/ BRA `(.L_x_0);\n";
        assert_eq!(
            parse_sass_locations(sass),
            [("a.cu", 12), ("a.cu", 12), ("b.h", 3)]
        );
    }

    #[test]
    fn kernel_body_is_extracted_from_ptx_module() {
        let ptx = ".visible .entry _Z1kPf(\n\t.param .u64 _Z1kPf_param_0\n\
             )\n{\n\t.reg .b64 %rd<3>;\n\tld.param.u64 \t%rd1, [_Z1kPf_param_0];\n\
             \t.loc 1 2 3\n{\n\t@%p1 bra $L__BB0_2; // far\n\
             }\n$L__BB0_2:\n\tret;\n}\n.visible .entry other()\n\
             {\n\texit;\n}\n";
        let lines = normalise_listing(Syntax::Ptx, extract_ptx_kernel(ptx, "_Z1kPf").unwrap());
        assert_eq!(
            lines,
            ["ld.param.u64 %rd, [param_0]", "@%p bra L", "L:", "ret"]
        );
    }
}
