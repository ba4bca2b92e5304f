//! The `--name` spellings of gcc's and clang's options, and the short spelling of each.

use itertools::Itertools;

use crate::compiler::command_line::Flag;

#[derive(Clone, Copy, PartialEq)]
enum OptionForm {
    /// Takes no value, or a value after `=` that is appended to the short name.
    Switch,
    /// The value is the next argument or follows `=`. It is appended to the short name.
    Joined,
    /// Like `Joined`, but the value is a separate argument after the short name.
    Separate,
}

use OptionForm::{Joined, Separate, Switch};

/// All of the gcc driver's long options, since it accepts every unambiguous abbreviation of them.
#[rustfmt::skip]
const GCC: &[(&str, &str, OptionForm)] = &[
    ("--assert", "-A", Separate),
    ("--define-macro", "-D", Joined),
    ("--undefine-macro", "-U", Joined),
    ("--dump", "-d", Joined),
    ("--dumpbase", "-dumpbase", Separate),
    ("--dumpbase-ext", "-dumpbase-ext", Separate),
    ("--dumpdir", "-dumpdir", Separate),
    ("--entry", "-e", Separate),
    ("--for-assembler", "-Xassembler", Separate),
    ("--for-linker", "-Xlinker", Separate),
    ("--force-link", "-u", Separate),
    ("--imacros", "-imacros", Separate),
    ("--include", "-include", Separate),
    ("--include-directory", "-I", Joined),
    ("--include-directory-after", "-idirafter", Separate),
    ("--include-prefix", "-iprefix", Separate),
    ("--include-with-prefix", "-iwithprefix", Separate),
    ("--include-with-prefix-after", "-iwithprefix", Separate),
    ("--include-with-prefix-before", "-iwithprefixbefore", Separate),
    ("--embed-dir", "--embed-dir=", Joined),
    ("--language", "-x", Separate),
    ("--library-directory", "-L", Joined),
    ("--machine", "-m", Joined),
    ("--output", "-o", Separate),
    ("--prefix", "-B", Separate),
    ("--specs", "-specs", Separate),
    ("--print-file-name", "-print-file-name=", Joined),
    ("--print-prog-name", "-print-prog-name=", Joined),
    ("--std", "-std=", Joined),
    ("--sysroot", "--sysroot=", Joined),
    ("--all-warnings", "-Wall", Switch),
    ("--ansi", "-ansi", Switch),
    ("--assemble", "-S", Switch),
    ("--comments", "-C", Switch),
    ("--comments-in-macros", "-CC", Switch),
    ("--compile", "-c", Switch),
    ("--coverage", "--coverage", Switch),
    ("--debug", "-g", Switch),
    ("--dependencies", "-M", Switch),
    ("--extra-warnings", "-Wextra", Switch),
    ("--include-barrier", "-I-", Switch),
    ("--no-canonical-prefixes", "-no-canonical-prefixes", Switch),
    ("--no-line-commands", "-P", Switch),
    ("--no-integrated-cpp", "-no-integrated-cpp", Switch),
    ("--no-standard-includes", "-nostdinc", Switch),
    ("--no-standard-libraries", "-nostdlib", Switch),
    ("--no-sysroot-suffix", "--no-sysroot-suffix", Switch),
    ("--no-warnings", "-w", Switch),
    ("--optimize", "-O", Switch),
    ("--pass-exit-codes", "-pass-exit-codes", Switch),
    ("--pedantic", "-pedantic", Switch),
    ("--pedantic-errors", "-pedantic-errors", Switch),
    ("--pie", "-pie", Switch),
    ("--pipe", "-pipe", Switch),
    ("--preprocess", "-E", Switch),
    ("--print-missing-file-dependencies", "-MG", Switch),
    ("--profile", "-p", Switch),
    ("--shared", "-shared", Switch),
    ("--static", "-static", Switch),
    ("--static-pie", "-static-pie", Switch),
    ("--symbolic", "-symbolic", Switch),
    ("--trace-includes", "-H", Switch),
    ("--traditional", "-traditional", Switch),
    ("--traditional-cpp", "-traditional-cpp", Switch),
    ("--trigraphs", "-trigraphs", Switch),
    ("--user-dependencies", "-MM", Switch),
    ("--verbose", "-v", Switch),
    ("--version", "--version", Switch),
    ("--write-dependencies", "-MD", Switch),
    ("--write-user-dependencies", "-MMD", Switch),
];

/// Long options that cannot be abbreviated.
#[rustfmt::skip]
const EXACT: &[(&str, &str, OptionForm)] = &[
    ("--stdlib", "-stdlib=", Joined),
    ("--rtlib", "--rtlib=", Joined),
    ("--syntax-only", "-fsyntax-only", Switch),
];

fn find_option(name: &str, allow_abbreviation: bool) -> Option<(&'static str, OptionForm)> {
    let exact = GCC.iter().chain(EXACT).find(|(long, ..)| *long == name);
    let abbreviated = || {
        GCC.iter()
            .filter(|(long, ..)| long.starts_with(name))
            .exactly_one()
            .ok()
    };
    let is_long = name.len() > 2 && name.starts_with("--");
    let option = exact.or_else(|| (allow_abbreviation && is_long).then(abbreviated)?);
    option.map(|&(_, short, form)| (short, form))
}

pub(crate) fn takes_separate_value(token: &str) -> bool {
    find_option(token, true).is_some_and(|(_, form)| form != Switch)
}

/// The short spelling of the long option `token`. `next` is its separate value, if it has one.
pub(crate) fn to_short_form(token: &str, next: Option<&str>) -> Option<Flag> {
    let (name, value) = token
        .split_once('=')
        .map_or((token, next), |(name, value)| (name, Some(value)));
    match (find_option(name, name == token)?, value) {
        ((short, Switch), None) => Some(vec![short.into()]),
        ((short @ ("-O" | "-g"), Switch) | (short, Joined), Some(value)) => {
            Some(vec![format!("{short}{value}")])
        }
        ((short, Separate), Some(value)) => Some(vec![short.into(), value.into()]),
        _ => None,
    }
}
