//! Replaces the project's CUDA toolkit and GPU architecture with the cell's.

use std::path::Path;

use super::flag::{self, Flag};
use super::{CommandArg, CompilerCommand};
use crate::model::Toolkit;

const SYSTEM_TOOLKIT_ROOTS: [&str; 3] = ["/usr/local/cuda", "/opt/cuda", "/usr/lib/cuda"];

/// Whether `suffix`, which follows a directory name in an argument, starts outside that name.
fn starts_at_boundary(suffix: &str) -> bool {
    suffix.is_empty() || suffix.starts_with(['/', ',', ':'])
}

/// The parts of `arg` before and after a toolkit's root: one of `other_roots`, or a system-wide one
/// with any version.
fn split_at_toolkit_root<'a>(arg: &'a str, other_roots: &[String]) -> Option<(&'a str, &'a str)> {
    let other_splits = other_roots
        .iter()
        .filter_map(|root| arg.split_once(root.as_str()));
    let system_splits = SYSTEM_TOOLKIT_ROOTS.iter().filter_map(|root| {
        let (prefix, suffix) = arg.split_once(root)?;
        let suffix = suffix.trim_start_matches(|c: char| c.is_ascii_digit() || "-.".contains(c));
        (!prefix.contains('/')).then_some((prefix, suffix))
    });
    other_splits
        .chain(system_splits)
        .find(|(_, suffix)| starts_at_boundary(suffix))
}

/// Redirects paths in the system's toolkit, or in one of `other_roots`, to the corresponding paths
/// in `toolkit`.
pub(super) fn redirect_toolkit_paths(
    command: &mut CompilerCommand,
    toolkit: &Toolkit,
    other_roots: &[String],
) {
    let redirect = |arg: &mut String| {
        if let Some((prefix, suffix)) = split_at_toolkit_root(arg, other_roots) {
            *arg = format!("{prefix}{}", map_toolkit_path(suffix, toolkit));
        }
    };
    for arg in &mut command.args {
        match arg {
            CommandArg::Flag(flag) if flag[0].starts_with("-D") => {}
            CommandArg::Flag(flag) => {
                for token in flag {
                    redirect(token);
                }
            }
            CommandArg::Input(input) => redirect(&mut input.path),
        }
    }
}

/// Maps `rest`, a path relative to a toolkit's root, into `toolkit`. Toolkits differ in their
/// layout.
fn map_toolkit_path(rest: &str, toolkit: &Toolkit) -> String {
    let rest = rest.replace("//", "/");
    let rest = rest.strip_prefix("/bin/..").unwrap_or(&rest);
    let target_subpath = rest
        .strip_prefix("/targets/")
        .and_then(|target| Some(&target[target.find('/')?..]));
    let inner = target_subpath.unwrap_or(rest);
    let parts: [(&str, &Path); 3] = [
        ("/include", &toolkit.include),
        ("/lib64", &toolkit.lib),
        ("/lib", &toolkit.lib),
    ];
    let part = parts.iter().find_map(|(name, directory)| {
        let subpath = inner
            .strip_prefix(name)
            .filter(|subpath| starts_at_boundary(subpath))?;
        Some(format!("{}{subpath}", directory.display()))
    });
    part.unwrap_or_else(|| format!("{}{rest}", toolkit.root.display()))
}

pub(super) fn sets_architecture(flag: &[String]) -> bool {
    [
        "-arch",
        "-code",
        "-gencode",
        "--cuda-gpu-arch",
        "--offload-arch",
    ]
    .contains(&flag::get_name(flag))
}

/// Removes the project's architecture options from `command`, and returns the nvcc options that
/// replace them.
pub(super) fn replace_architecture(command: &mut CompilerCommand, arch: &str) -> Vec<Flag> {
    let project_options = command
        .iter_flags()
        .filter(|flag| sets_architecture(flag))
        .map(|flag| flag.join(" "))
        .collect::<String>();
    command.retain_flags(|flag| !sets_architecture(flag));
    let suffix = find_feature_suffix(&project_options, arch.trim_start_matches("sm_"));
    let mut flags = vec![vec![format!("-arch={arch}{suffix}")]];
    if project_options.contains("lto_") {
        flags.push(flag::make_flag(["-dlto"]));
    }
    flags
}

/// Code written for `sm_90a` or `sm_100f` uses instructions that the base architecture rejects. An
/// `a` target runs on the same GPUs as its base. An `f` target runs on its whole family, whose
/// numbers differ only in the last digit.
fn find_feature_suffix(project_options: &str, number: &str) -> &'static str {
    let family = number.strip_suffix(|_| true).unwrap_or_default();
    let has_family_target = |minor| project_options.contains(&format!("_{family}{minor}f"));
    if !number.bytes().all(|byte| byte.is_ascii_digit()) {
        ""
    } else if project_options.contains(&format!("_{number}a")) {
        "a"
    } else if (0..10).any(has_family_target) {
        "f"
    } else {
        ""
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn feature_suffix_is_kept_for_compatible_architecture() {
        let options = "-arch=sm_90a -gencode arch=compute_100f,code=sm_100";
        let suffixes = ["90", "89", "100", "103", "120", "100f"]
            .map(|number| find_feature_suffix(options, number));
        assert_eq!(suffixes, ["a", "", "f", "f", "", ""]);
    }
}
