//! Parses one option and its value into a canonical spelling, and classifies it.

use std::iter::Peekable;

use crate::compiler::gcc::long_options;
use crate::compiler::nvcc::options::{self as nvcc_options, ValueKind};
use crate::compiler::{DRIVERS, Dialect};

/// Options whose canonical spelling is one argument, such as `-DNAME`.
const JOINED_OPTIONS: &[&str] = &["-D", "-U", "-I", "-L", "-l", "-O"];

/// An option as one or two arguments.
pub type Flag = Vec<String>;

pub(crate) fn make_flag<const N: usize>(tokens: [&str; N]) -> Flag {
    tokens.map(str::to_owned).into()
}

/// Groups each option with its separate value, such as `-mllvm -inline-threshold=5`. No argument is
/// modified.
pub(crate) fn group_flags<S: AsRef<str>>(tokens: impl IntoIterator<Item = S>) -> Vec<Vec<String>> {
    let mut tokens = tokens
        .into_iter()
        .map(|token| token.as_ref().to_owned())
        .peekable();
    let mut groups = Vec::new();
    while let Some(token) = tokens.next() {
        let value = tokens.next_if(|next| takes_value(&token, next, Dialect::Nvcc));
        groups.push(std::iter::once(token).chain(value).collect());
    }
    groups
}

/// The nvcc dialect is parsed as a superset of the GNU dialect, since a cell's flags may mix both.
fn find_nvcc_option(name: &str, dialect: Dialect) -> Option<(&'static str, ValueKind)> {
    match dialect {
        Dialect::Gnu => None,
        Dialect::Nvcc => nvcc_options::find_option(name),
    }
}

fn has_separate_value(option: &str) -> bool {
    DRIVERS
        .iter()
        .any(|driver| driver.get_separate_value_options().contains(&option))
}

/// Whether `next` is the value of the option `token`.
fn takes_value(token: &str, next: &str, dialect: Dialect) -> bool {
    // `-Xlinker`, `-Xarch_device` and similar options forward the next argument.
    let forwards_next = token.starts_with("-Xopenmp-target=")
        || (token.starts_with("-X") && token.len() > 2 && !token.contains('='));
    if forwards_next || has_separate_value(token) {
        return true;
    }
    match find_nvcc_option(token, dialect) {
        None => long_options::takes_separate_value(token),
        Some((_, ValueKind::None)) => false,
        Some((_, ValueKind::Forwarded)) => true,
        Some(("-O", _)) => next.parse::<u8>().is_ok(),
        Some(("-Werror", _)) => nvcc_options::is_warning_list(next),
        Some(_) => !next.starts_with('-'),
    }
}

/// Parses the option `token`, and consumes its separate value from `rest` if it has one.
pub(crate) fn parse_flag<'a>(
    token: &str,
    rest: &mut Peekable<impl Iterator<Item = &'a String>>,
    dialect: Dialect,
) -> Vec<Flag> {
    let next = rest
        .next_if(|next| takes_value(token, next, dialect))
        .map(String::as_str);
    let (name, value) = match (next, token.split_once('=')) {
        (None, Some((name, value))) => (name, Some(value)),
        _ => (token, next),
    };
    match find_nvcc_option(name, dialect) {
        Some((short_name, kind)) => normalize_nvcc_option(short_name, kind, value),
        None => vec![normalize_gnu_option(token, next)],
    }
}

fn normalize_nvcc_option(name: &str, kind: ValueKind, value: Option<&str>) -> Vec<Flag> {
    match (name, kind, value) {
        ("-dc", ..) => vec![make_flag(["-rdc=true"]), make_flag(["-c"])],
        ("-dw", ..) => vec![make_flag(["-rdc=false"]), make_flag(["-c"])],
        ("-m", _, Some(bits)) => vec![vec![format!("-m{bits}")]],
        (.., None) => vec![make_flag([name])],
        (_, ValueKind::Forwarded, Some(list)) => {
            let items: Option<Vec<_>> = list.split([',', ' ']).map(strip_quotes).collect();
            // A quoted or escaped item may contain the separator, so such a list is not split.
            let items = items.unwrap_or_else(|| vec![list]).into_iter();
            items
                .filter(|item| !item.is_empty())
                .map(|item| format_flag(name, item))
                .collect()
        }
        (_, ValueKind::List, Some(list)) => list
            .split(',')
            .map(|item| format_flag(name, item))
            .collect(),
        (.., Some(value)) => vec![format_flag(name, value)],
    }
}

fn normalize_gnu_option(token: &str, separate_value: Option<&str>) -> Flag {
    if let Some(flag) = long_options::to_short_form(token, separate_value) {
        return flag;
    }
    match separate_value {
        Some(value) if JOINED_OPTIONS.contains(&token) => vec![format!("{token}{value}")],
        Some(value) => make_flag([token, value]),
        None => split_joined_value(token).unwrap_or_else(|| make_flag([token])),
    }
}

/// Removes quotes that enclose all of `item`, as CMake's `FindCUDA` writes them. `None` if other
/// quotes or escapes remain.
fn strip_quotes(item: &str) -> Option<&str> {
    let inner = item
        .strip_prefix('"')
        .and_then(|item| item.strip_suffix('"'))
        .unwrap_or(item);
    (!inner.contains(['"', '\'', '\\'])).then_some(inner)
}

fn format_flag(name: &str, value: &str) -> Flag {
    if JOINED_OPTIONS.contains(&name) {
        vec![format!("{name}{value}")]
    } else if has_separate_value(name) || name.starts_with("-X") {
        make_flag([name, value])
    } else {
        vec![format!("{name}={value}")]
    }
}

/// Splits `-oname` into `-o name`.
fn split_joined_value(token: &str) -> Option<Flag> {
    // Intel's compilers select a processor with `-x`: `-xhost`, or an uppercase name.
    let is_processor = |name: &str| name == "host" || name.starts_with(char::is_uppercase);
    let is_other_option = token.strip_prefix("-x").is_some_and(is_processor)
        || ["-opt-", "-objc", "-object"]
            .iter()
            .any(|prefix| token.starts_with(prefix));
    if is_other_option {
        return None;
    }
    ["-o", "-x", "-MF", "-MT", "-MQ"]
        .into_iter()
        .find_map(|name| {
            let value = token.strip_prefix(name).filter(|value| !value.is_empty())?;
            Some(make_flag([name, value]))
        })
}

/// Parses a list of options, such as a cell's. An argument that is not an option, such as a library
/// path, becomes a separate flag.
pub(crate) fn parse_flags(tokens: &[String], dialect: Dialect) -> Vec<Flag> {
    let mut tokens = tokens.iter().peekable();
    let mut flags = Vec::new();
    while let Some(token) = tokens.next() {
        flags.extend(parse_flag(token, &mut tokens, dialect));
    }
    flags
}

/// The option without its value.
pub(crate) fn get_name(flag: &[String]) -> &str {
    flag[0].split('=').next().unwrap_or_default()
}

pub(crate) fn get_value(flag: &[String]) -> &str {
    flag.get(1).map_or_else(
        || flag[0].split_once('=').map_or("", |(_, value)| value),
        String::as_str,
    )
}

/// Whether only nvcc accepts `flag`.
pub(crate) fn is_nvcc_only(flag: &[String]) -> bool {
    match nvcc_options::find_option(get_name(flag)) {
        Some(("-Werror", _)) => nvcc_options::is_warning_list(get_value(flag)),
        Some((name, _)) => !nvcc_options::is_shared_with_gnu(name),
        None => false,
    }
}

/// Whether `flag` has no effect unless the command links.
pub(crate) fn is_link_only(flag: &[String]) -> bool {
    const PREFIXES: &[&str] = &["-l", "-L", "-Wl,", "-fuse-ld=", "--ld-path=", "-static-lib"];
    #[rustfmt::skip]
    const OPTIONS: &[&str] = &[
        "-Xlinker", "-Xnvlink", "-rdynamic", "-shared", "-pie", "-no-pie", "-s", "-z", "-rpath",
    ];
    let token = flag[0].as_str();
    !token.starts_with('-')
        || OPTIONS.contains(&token)
        || (PREFIXES.iter().any(|prefix| token.starts_with(prefix)) && !is_nvcc_only(flag))
}

/// Whether `flag` controls the generation of a make dependency file.
pub(crate) fn is_depfile_option(flag: &[String]) -> bool {
    ["-MD", "-MMD", "-MF", "-MT", "-MQ", "-MP", "-MJ"].contains(&flag[0].as_str())
        || flag[0].starts_with("-Wp,-M")
}

pub(crate) fn is_warning(flag: &[String]) -> bool {
    let token = get_host_option(flag);
    let is_forwarded = ["-Wl,", "-Wa,", "-Wp,"]
        .iter()
        .any(|prefix| token.starts_with(prefix));
    (token.starts_with("-W") && !is_forwarded)
        || ["-w", "-pedantic"].contains(&token)
        || token.starts_with("-diag-")
}

/// The option as the host compiler receives it.
pub(crate) fn get_host_option(flag: &[String]) -> &str {
    match flag {
        [forwarder, token] if forwarder == "-Xcompiler" => token,
        _ => &flag[0],
    }
}
