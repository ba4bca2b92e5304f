//! Enforces the engine's layers: a module imports only from the layers below it.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

/// The top-level modules, lowest layer first. Modules of one layer do not import each other.
const ENGINE_LAYERS: &[&[&str]] = &[
    &["golden"],
    &["store", "toolchain"],
    &["gpu"],
    &["machine"],
    &["measure"],
    &["build"],
    &["compare"],
    &["bundle"],
    &["executor"],
    &["engine"],
    &["target"],
    &["search"],
    &["commands"],
    &["service"],
];

/// The modules inside `commands`, in the same order.
const COMMAND_LAYERS: &[&[&str]] = &[
    &["doctor", "gc", "history"],
    &["import_export", "run"],
    &["bisect"],
    &["annotate", "explain"],
    &["pack"],
];

/// One path that a source file refers to. Both paths start at the crate root.
struct Import {
    importer: Vec<String>,
    target: Vec<String>,
}

#[test]
fn engine_modules_import_only_lower_layers() {
    assert_layered(&[], ENGINE_LAYERS);
}

#[test]
fn commands_import_only_lower_commands() {
    assert_layered(&["commands"], COMMAND_LAYERS);
}

#[test]
fn grouped_relative_and_inline_paths_are_resolved() {
    let source = "use crate::{a, b::{c, d::E as F}};\n\
                  // crate::comment\n\
                  pub(crate) fn f() { super::super::g::h(); }\n\
                  mod tests { use super::*; }";
    let imports = parse_imports(source, &["top".into(), "file".into()]);
    let targets: Vec<_> = imports.iter().map(|it| it.target.join("::")).collect();
    assert_eq!(targets, ["a", "b::c", "b::d::E", "g::h", "top::file"]);
}

/// Checks the imports between the child modules of `parent`.
fn assert_layered(parent: &[&str], layers: &[&[&str]]) {
    let source_directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let imports = collect_imports(&source_directory, &[]);
    assert!(!imports.is_empty(), "no imports in {source_directory:?}");

    let get_child = |path: &[String]| {
        let child = path.get(parent.len())?;
        // The crate root exports `engine::Engine` under a shorter path.
        (path[..parent.len()] == *parent).then(|| child.to_lowercase())
    };
    let find_layer = |name: &str| layers.iter().position(|layer| layer.contains(&name));

    let mut violations = BTreeSet::new();
    for import in &imports {
        let (Some(from), Some(to)) = (get_child(&import.importer), get_child(&import.target))
        else {
            continue;
        };
        let importer = import.importer.join("::");
        let target = import.target.join("::");
        match (find_layer(&from), find_layer(&to)) {
            (None, _) => violations.insert(format!("module `{from}` has no layer")),
            (_, None) => {
                violations.insert(format!("{importer} imports {target}, which has no layer"))
            }
            (Some(from_layer), Some(to_layer)) if to_layer >= from_layer && from != to => {
                violations.insert(format!("{importer} imports {target}"))
            }
            _ => continue,
        };
    }
    let report = Vec::from_iter(violations).join("\n");
    assert!(
        report.is_empty(),
        "imports that do not go to a lower layer:\n{report}"
    );
}

fn collect_imports(directory: &Path, module: &[String]) -> Vec<Import> {
    let mut imports = Vec::new();
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let mut child = module.to_vec();
        if name != "mod" && name != "lib" {
            child.push(name.to_owned());
        }
        if path.is_dir() {
            imports.extend(collect_imports(&path, &child));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            imports.extend(parse_imports(&fs::read_to_string(&path).unwrap(), &child));
        }
    }
    imports
}

/// Finds every path that starts with `crate::` or `super::`, in `use` items and in expressions.
fn parse_imports(source: &str, module: &[String]) -> Vec<Import> {
    let tokens = tokenize(source);
    let mut scope = module.to_vec();
    let mut targets = Vec::new();
    let mut remaining = tokens.as_slice();
    while !remaining.is_empty() {
        remaining = match remaining {
            ["crate" | "super", "::", ..] => parse_path(remaining, scope.clone(), &mut targets),
            // An inline test module is the last item of its file.
            ["mod", "tests", "{", rest @ ..] => {
                scope.push("tests".to_owned());
                rest
            }
            _ => &remaining[1..],
        };
    }
    let create_import = |target| Import {
        importer: module.to_vec(),
        target,
    };
    targets.into_iter().map(create_import).collect()
}

/// Resolves the path or `use` tree at the start of `tokens`, and returns the tokens after it.
fn parse_path<'a>(
    mut tokens: &'a [&'a str],
    mut path: Vec<String>,
    targets: &mut Vec<Vec<String>>,
) -> &'a [&'a str] {
    loop {
        match tokens[0] {
            "{" => {
                tokens = &tokens[1..];
                while tokens[0] != "}" {
                    tokens = match tokens {
                        [",", rest @ ..] | ["as", _, rest @ ..] => rest,
                        _ => parse_path(tokens, path.clone(), targets),
                    };
                }
                return &tokens[1..];
            }
            "crate" => path.clear(),
            "super" => path.truncate(path.len() - 1),
            "self" | "*" | "<" => {}
            segment => path.push(segment.to_owned()),
        }
        if tokens[1] != "::" {
            targets.push(path);
            return &tokens[1..];
        }
        tokens = &tokens[2..];
    }
}

/// Splits `source` into identifiers, `::` and single characters, without its comment lines.
fn tokenize(source: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    for line in source.lines() {
        let mut rest = line.trim();
        if rest.starts_with("//") {
            continue;
        }
        while !rest.is_empty() {
            let identifier_end = rest.find(|c: char| !c.is_alphanumeric() && c != '_');
            let length = match identifier_end.unwrap_or(rest.len()) {
                0 if rest.starts_with("::") => 2,
                0 => rest.ceil_char_boundary(1),
                length => length,
            };
            tokens.push(&rest[..length]);
            rest = rest[length..].trim_start();
        }
    }
    tokens
}
