//! Expands response files, so that their flags are overridden, recorded and hashed like any others.

use std::path::Path;

use perfbisect_core::compiler::command_line::ToolRole;
use perfbisect_core::text;
use perfbisect_system::{Error, Result};

const MAX_DEPTH: usize = 16;

/// Replaces each `@file` in `args`, and each of nvcc's `-optf` options, with the file's arguments.
pub(super) fn expand_args(role: ToolRole, args: &[String], cwd: &Path) -> Result<Vec<String>> {
    expand_at_depth(role, args, cwd, 0)
}

fn expand_at_depth(
    role: ToolRole,
    args: &[String],
    cwd: &Path,
    depth: usize,
) -> Result<Vec<String>> {
    if depth > MAX_DEPTH {
        return Err(Error::input(format!(
            "response files are nested more than {MAX_DEPTH} deep"
        )));
    }
    let mut expanded = Vec::new();
    let mut args = args.iter().map(String::as_str);
    while let Some(arg) = args.next() {
        let (option, joined_value) = match arg.split_once('=') {
            Some((option, value)) => (option, Some(value)),
            None => (arg, None),
        };
        let files = match arg.strip_prefix('@') {
            Some(file) if cwd.join(file).is_file() => vec![file],
            _ if role == ToolRole::Nvcc && ["-optf", "--options-file"].contains(&option) => {
                let list = joined_value.or_else(|| args.next()).unwrap_or_default();
                list.split(',').collect()
            }
            _ => {
                expanded.push(arg.to_owned());
                continue;
            }
        };
        for file in files {
            let content = text::decode_bytes(&fs_err::read(cwd.join(file))?).replace('\r', " ");
            let file_args = shlex::split(&content)
                .ok_or_else(|| Error::input(format!("{file} has an unterminated quote")))?;
            expanded.extend(expand_at_depth(role, &file_args, cwd, depth + 1)?);
        }
    }
    Ok(expanded)
}
