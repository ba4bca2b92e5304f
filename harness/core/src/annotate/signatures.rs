//! Annotations of a whole function or variable, which all its declarations must repeat.

use std::collections::{BTreeSet, HashMap, HashSet};

use itertools::Itertools;
use tree_sitter::Node;

use super::functions::FunctionDeclaration;
use super::syntax::{
    self, ParsedFile, list_children, list_declarators, list_nested_declarators, walk_ancestors,
    walk_descendants,
};
use super::{AnnotationKind, AnnotationLevel, AnnotationSite, RuntimeClaim, SourceEdit, purity};

const BLOCK_SIZES: [u64; 6] = [32, 64, 128, 256, 512, 1024];

/// The indices of the files that use each identifier.
type FilesByIdentifier = HashMap<String, HashSet<usize>>;

pub(super) fn find_sites(
    units: &[ParsedFile],
    functions: &[FunctionDeclaration],
) -> Vec<AnnotationSite> {
    let uses = index_identifier_uses(units, functions);
    let impure = purity::find_impure_functions(functions);
    let functions_by_name = functions
        .iter()
        .into_group_map_by(|function| &function.name);
    let mut sites = Vec::new();
    for function in functions
        .iter()
        .filter(|function| function.body.is_some() && function.name != "main")
    {
        let Some(declarations) =
            function.group_with_declarations(&functions_by_name[&function.name])
        else {
            continue;
        };
        let levels_by_kind = [
            (
                AnnotationKind::Linkage,
                list_linkage_levels(function, &declarations, &uses),
            ),
            (
                AnnotationKind::Purity,
                if impure.contains(function.short_name()) {
                    Vec::new()
                } else {
                    list_purity_levels(function, &declarations)
                },
            ),
            (
                AnnotationKind::Noexcept,
                list_noexcept_levels(function, &declarations),
            ),
            (
                AnnotationKind::LaunchBounds,
                list_launch_bounds_levels(function, &declarations),
            ),
        ];
        let levels_by_kind = levels_by_kind
            .into_iter()
            .filter(|(_, levels)| !levels.is_empty());
        sites.extend(
            levels_by_kind
                .map(|(kind, levels)| function.create_site(kind, function.declarator, levels)),
        );
    }
    for unit in units.iter().filter(|unit| unit.file.is_compiled) {
        let variables = list_children(unit.root_node())
            .into_iter()
            .filter(|node| node.kind() == "declaration");
        sites.extend(variables.filter_map(|node| find_variable_site(unit, node, &uses)));
    }
    sites
}

/// A function declaration does not count as a use. Every identifier in a macro's body does.
fn index_identifier_uses(
    units: &[ParsedFile],
    functions: &[FunctionDeclaration],
) -> FilesByIdentifier {
    let declared = functions.iter().filter(|function| function.body.is_none());
    let declared: HashSet<_> = declared
        .filter_map(|declaration| {
            Some(list_nested_declarators(declaration.declarator).last()?.id())
        })
        .collect();
    let mut uses = FilesByIdentifier::new();
    for unit in units {
        let names = walk_descendants(unit.root_node())
            .filter(|node| matches!(node.kind(), "identifier" | "preproc_arg"));
        for node in names.filter(|node| !declared.contains(&node.id())) {
            for identifier in syntax::split_identifiers(&unit.get_text(node)) {
                uses.entry(identifier.into())
                    .or_default()
                    .insert(unit.index);
            }
        }
    }
    uses
}

fn is_used_only_in(name: &str, unit: &ParsedFile, uses: &FilesByIdentifier) -> bool {
    uses.get(name)
        .is_some_and(|files| files.iter().all(|file| *file == unit.index))
}

/// Whether `node` already has internal linkage, or cannot get it by adding `static`.
fn has_fixed_linkage(node: Node) -> bool {
    walk_ancestors(node)
        .enumerate()
        .any(|(depth, outer)| match outer.kind() {
            "namespace_definition" => outer.child_by_field_name("name").is_none(),
            "linkage_specification" => depth == 0,
            kind => kind == "template_declaration",
        })
}

fn list_linkage_levels(
    function: &FunctionDeclaration,
    declarations: &[&FunctionDeclaration],
    uses: &FilesByIdentifier,
) -> Vec<AnnotationLevel> {
    let is_fixed = |declaration: &&FunctionDeclaration| {
        declaration.is_member
            || declaration.has_specifier("static")
            || declaration.has_specifier("__global__")
            || has_fixed_linkage(declaration.node)
    };
    if !function.unit.file.is_compiled
        || declarations.iter().any(is_fixed)
        || !is_used_only_in(function.short_name(), function.unit, uses)
    {
        return Vec::new();
    }
    let create_edit = |declaration: &&FunctionDeclaration| {
        // Without the attribute, every other file that includes the declaration would warn of it.
        let text = if declaration.unit.index == function.unit.index {
            "static"
        } else {
            "static __attribute__((unused))"
        };
        match list_children(declaration.node)
            .into_iter()
            .find(|child| declaration.unit.get_text(*child) == "extern")
        {
            Some(extern_keyword) => declaration.unit.replace_node(extern_keyword, text),
            None => declaration.insert_prefix(&format!("{text} ")),
        }
    };
    vec![AnnotationLevel::new(
        "static",
        declarations.iter().map(create_edit),
    )]
}

fn find_variable_site(
    unit: &ParsedFile,
    node: Node,
    uses: &FilesByIdentifier,
) -> Option<AnnotationSite> {
    let [outer] = list_declarators(node)[..] else {
        return None;
    };
    let layers = list_nested_declarators(outer);
    let name = layers.last().filter(|name| name.kind() == "identifier")?;
    let excluded_specifiers =
        BTreeSet::from(["static", "extern", "typedef", "const", "constexpr"].map(String::from));
    let is_eligible = unit
        .list_identifiers_before(node, outer)
        .is_disjoint(&excluded_specifiers)
        && !node.has_error()
        && layers
            .iter()
            .all(|layer| layer.kind() != "function_declarator")
        && is_used_only_in(&unit.get_text(*name), unit, uses);
    let levels = vec![AnnotationLevel::new(
        "static",
        [unit.insert_before(node, "static ")],
    )];
    is_eligible
        .then(|| unit.create_site(AnnotationKind::Linkage, &unit.get_text(*name), node, levels))
}

fn list_purity_levels(
    function: &FunctionDeclaration,
    declarations: &[&FunctionDeclaration],
) -> Vec<AnnotationLevel> {
    let is_annotated = |declaration: &&FunctionDeclaration| {
        let specifiers = declaration.unit.list_identifiers_before(
            declaration.node,
            declaration.body.unwrap_or(
                *list_children(declaration.node)
                    .last()
                    .unwrap_or(&declaration.node),
            ),
        );
        declaration.has_specifier("pure")
            || specifiers.contains("pure")
            || declaration
                .unit
                .get_text(declaration.node)
                .contains("((const")
    };
    if function.returns_void() || declarations.iter().any(is_annotated) {
        return Vec::new();
    }
    // `const` also forbids reading through a pointer.
    let takes_only_values = !function.is_member
        && function
            .parameters
            .iter()
            .all(|parameter| parameter.indirection.is_none());
    let create_level = |attribute: &str| {
        AnnotationLevel::new(
            attribute,
            declarations.iter().map(|declaration| {
                declaration.insert_prefix(&format!("__attribute__(({attribute})) "))
            }),
        )
    };
    if takes_only_values {
        vec![create_level("const"), create_level("pure")]
    } else {
        vec![create_level("pure")]
    }
}

fn list_noexcept_levels(
    function: &FunctionDeclaration,
    declarations: &[&FunctionDeclaration],
) -> Vec<AnnotationLevel> {
    let create_edit = |declaration: &&FunctionDeclaration| -> Option<SourceEdit> {
        let parts = list_children(declaration.declarator);
        // `noexcept` on a virtual function would constrain all its overrides.
        let is_excluding = |part: &Node| {
            matches!(
                part.kind(),
                "noexcept" | "throw_specifier" | "virtual_specifier"
            )
        };
        let last = parts.iter().rfind(|part| {
            matches!(
                part.kind(),
                "parameter_list" | "type_qualifier" | "ref_qualifier"
            )
        });
        let is_eligible = declaration.unit.file.is_cxx
            && !declaration.has_specifier("virtual")
            && !parts.iter().any(is_excluding);
        if !is_eligible {
            return None;
        }
        Some(declaration.unit.insert_after(*last?, " noexcept"))
    };
    let throws = walk_descendants(function.node).any(|node| node.kind() == "throw_statement");
    if throws || function.runs_on_device() || function.short_name().starts_with('~') {
        return Vec::new();
    }
    match declarations
        .iter()
        .map(create_edit)
        .collect::<Option<Vec<_>>>()
    {
        Some(edits) => vec![AnnotationLevel::new("noexcept", edits)],
        None => Vec::new(),
    }
}

fn list_launch_bounds_levels(
    function: &FunctionDeclaration,
    declarations: &[&FunctionDeclaration],
) -> Vec<AnnotationLevel> {
    if !function.has_specifier("__global__")
        || declarations
            .iter()
            .any(|declaration| declaration.has_specifier("__launch_bounds__"))
    {
        return Vec::new();
    }
    let create_level = |threads| {
        let text = format!("__launch_bounds__({threads})");
        let edits = declarations.iter().map(|declaration| {
            declaration
                .unit
                .insert_before(declaration.declarator, format!("{text} "))
        });
        AnnotationLevel {
            claim: RuntimeClaim::MaxThreads(threads),
            ..AnnotationLevel::new(&text, edits)
        }
    };
    BLOCK_SIZES.map(create_level).into()
}
