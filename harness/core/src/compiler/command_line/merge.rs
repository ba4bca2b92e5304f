//! Merges a cell's flags into a project's command.

use super::command::is_stop_option;
use super::flag::{self, Flag, get_host_option};
use super::{CommandArg, CompilerCommand};

/// The setting that `flag` controls, if specifying it twice is an error or leaves part of the first
/// value in effect.
fn get_conflict_key(flag: &[String]) -> Option<String> {
    // gcc applies `-Wp,-DNAME` after every plain `-D`.
    let forwarded = get_host_option(flag)
        .strip_prefix("-Wp,")
        .filter(|value| !value.contains(','));
    let option = forwarded.unwrap_or(get_host_option(flag));
    let name = option.split('=').next().unwrap_or_default();
    let repeatable = [
        "-gencode",
        "-code",
        "-Werror",
        "-diag-suppress",
        "-diag-error",
        "-diag-warn",
    ];
    Some(match name {
        _ if is_stop_option(flag) => "-c".into(),
        _ if name.starts_with("-O") && name != "-Ofc" => "-O".into(),
        _ if name.starts_with("-D") || name.starts_with("-U") => format!("-D{}", &name[2..]),
        "-std" | "-march" | "-mtune" | "-mcpu" | "-fuse-ld" => name.into(),
        "-flto" | "-fno-lto" => "-flto".into(),
        // LLVM rejects a second occurrence of most of its options.
        "-mllvm" if !flag::get_value(flag).contains("opt-disable") => {
            format!(
                "-mllvm {}",
                flag::get_value(flag)
                    .trim_start_matches('-')
                    .split('=')
                    .next()?
            )
        }
        "-Xptxas" if flag::get_value(flag).starts_with("-O") => "-Xptxas -O".into(),
        _ if flag.len() == 1 && flag::is_nvcc_only(flag) && !repeatable.contains(&name) => {
            name.into()
        }
        _ if flag.len() == 1
            && name == option
            && (name.starts_with("-f") || name.starts_with("-m")) =>
        {
            let (prefix, feature) = name.split_at(2);
            format!("{prefix}{}", feature.strip_prefix("no-").unwrap_or(feature))
        }
        _ => return None,
    })
}

/// Adds `flags` with precedence: search paths are prepended, other flags are appended, and
/// conflicting flags are removed.
pub(super) fn add_flags(command: &mut CompilerCommand, flags: Vec<Flag>) {
    let mut insert_index = 0;
    for flag in flags {
        if let Some(key) = get_conflict_key(&flag) {
            // nvcc's `-std` also applies to device code, so a host-only `-std` must not remove it.
            // nvcc's `-O` applies only to the host, and follows all `-Xcompiler` options on the
            // host compiler's command line.
            let host_only = flag[0] == "-Xcompiler" && key != "-O";
            command.retain_flags(|old| {
                get_conflict_key(old).as_ref() != Some(&key) || (host_only && old[0] != flag[0])
            });
        }
        if flag[0].starts_with("-I") || flag[0].starts_with("-L") {
            command.args.insert(insert_index, CommandArg::Flag(flag));
            insert_index += 1;
        } else {
            command.args.push(CommandArg::Flag(flag));
        }
    }
}

/// Whether `entry` of a `remove` list matches `flag`. An entry without a value matches any value,
/// and a trailing `*` matches any suffix.
pub(super) fn matches_remove_entry(entry: &[String], flag: &[String]) -> bool {
    let entry = entry.join(" ");
    let matches = |text: &str| match entry.strip_suffix('*') {
        Some(prefix) => text.starts_with(prefix),
        None => text
            .strip_prefix(&entry)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(['=', ' '])),
    };
    !is_stop_option(flag) && (matches(&flag.join(" ")) || matches(get_host_option(flag)))
}
