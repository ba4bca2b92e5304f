//! Annotations inside one definition: of its parameters, loops and branches.

use std::collections::HashSet;

use itertools::Itertools;
use tree_sitter::Node;

use super::functions::{FunctionDeclaration, FunctionParameter};
use super::observe::SITE_PLACEHOLDER;
use super::syntax::{self, get_line, list_children, walk_ancestors, walk_descendants};
use super::{AnnotationKind, AnnotationLevel, AnnotationSite, RuntimeClaim, SourceEdit};
use crate::model::Family;

pub(super) const ALIGNMENTS: [u64; 3] = [64, 32, 16];

pub(super) fn find_sites(function: &FunctionDeclaration, family: Family) -> Vec<AnnotationSite> {
    let Some(body) = function.body else {
        return Vec::new();
    };
    let subscripts = walk_descendants(body).filter(|node| node.kind() == "subscript_expression");
    let arrays = subscripts.filter_map(|node| {
        node.named_child(0)
            .filter(|array| array.kind() == "identifier")
    });
    let indexed_names: HashSet<_> = arrays.map(|array| function.unit.get_text(array)).collect();
    let mut sites = Vec::new();
    let parameters = if function.name == "main" {
        &[][..]
    } else {
        &function.parameters
    };
    for (position, parameter) in parameters.iter().enumerate() {
        let Some(pointer) = PointerParameter::from_parameter(function, parameter, body) else {
            continue;
        };
        sites.extend(pointer.find_restrict_site());
        sites.extend(pointer.find_non_null_site(position));
        if indexed_names.contains(pointer.name.as_str()) {
            sites.extend(pointer.find_alignment_site());
        }
    }
    sites.extend(walk_descendants(body).filter_map(|node| match node.kind() {
        "for_statement" => find_independence_site(function, node, family),
        "if_statement" => find_likelihood_site(function, node),
        _ => None,
    }));
    // Device code and constant expressions cannot call the instrumentation.
    if function.runs_on_device()
        || function.has_specifier("constexpr")
        || function.has_specifier("consteval")
    {
        for site in &mut sites {
            site.instrumentation.clear();
        }
    }
    sites
}

/// A pointer, array or reference parameter.
struct PointerParameter<'a> {
    function: &'a FunctionDeclaration<'a>,
    name: String,
    identifier: Node<'a>,
    indirection: Node<'a>,
    /// The brace that opens the body.
    brace: Node<'a>,
}

impl<'a> PointerParameter<'a> {
    fn from_parameter(
        function: &'a FunctionDeclaration<'a>,
        parameter: &FunctionParameter<'a>,
        body: Node<'a>,
    ) -> Option<PointerParameter<'a>> {
        let identifier = parameter.name?;
        Some(PointerParameter {
            function,
            name: function.unit.get_text(identifier).into(),
            identifier,
            indirection: parameter.indirection?,
            brace: body.child(0)?,
        })
    }

    fn has_qualifier(&self, qualifier: &str) -> bool {
        let parts = list_children(self.indirection)
            .into_iter()
            .filter(|part| *part != self.identifier);
        parts
            .into_iter()
            .any(|part| self.function.unit.get_text(part).contains(qualifier))
    }

    fn find_restrict_site(&self) -> Option<AnnotationSite> {
        if self.has_qualifier("restrict") {
            return None;
        }
        let unit = self.function.unit;
        let edit = match self.indirection.kind() {
            "array_declarator" if unit.file.is_cxx => return None,
            "array_declarator" => unit.insert_after(self.indirection.child(1)?, "__restrict "),
            _ => unit.insert_before(self.identifier, "__restrict "),
        };
        let levels = vec![AnnotationLevel::new(
            format!("restrict on {}", self.name),
            [edit],
        )];
        Some(
            self.function
                .create_site(AnnotationKind::Restrict, self.identifier, levels),
        )
    }

    fn find_non_null_site(&self, position: usize) -> Option<AnnotationSite> {
        let PointerParameter { function, name, .. } = self;
        if function.has_specifier("nonnull") {
            return None;
        }
        // The attribute's position includes `this`, and a definition does not show whether the
        // function has one.
        let edit = if function.is_member {
            self.insert_at_entry(format!("if (!{name}) __builtin_unreachable();"))
        } else {
            function.insert_prefix(&format!("__attribute__((nonnull({}))) ", position + 1))
        };
        let levels = vec![AnnotationLevel {
            claim: RuntimeClaim::NonNull,
            ..AnnotationLevel::new(format!("nonnull on {name}"), [edit])
        }];
        self.create_instrumented_site(AnnotationKind::NonNull, levels)
    }

    fn find_alignment_site(&self) -> Option<AnnotationSite> {
        // The annotation assigns to the parameter.
        if self.has_qualifier("const") || self.function.has_specifier("constexpr") {
            return None;
        }
        let name = &self.name;
        let create_level = |bytes| {
            let edit = self.insert_at_entry(format!(
                "{name} = (__typeof__({name}))__builtin_assume_aligned({name}, {bytes});"
            ));
            AnnotationLevel {
                claim: RuntimeClaim::Aligned(bytes),
                ..AnnotationLevel::new(format!("{name} aligned to {bytes} bytes"), [edit])
            }
        };

        self.create_instrumented_site(
            AnnotationKind::Alignment,
            ALIGNMENTS.map(create_level).into(),
        )
    }

    fn insert_at_entry(&self, statement: String) -> SourceEdit {
        self.function
            .unit
            .insert_after(self.brace, format!(" {statement}"))
    }

    fn create_instrumented_site(
        &self,
        kind: AnnotationKind,
        levels: Vec<AnnotationLevel>,
    ) -> Option<AnnotationSite> {
        if self.indirection.kind() == "reference_declarator" {
            return None;
        }
        let instrumentation = vec![self.insert_at_entry(format!(
            "perfbisect_pointer({SITE_PLACEHOLDER}, (unsigned long){});",
            self.name
        ))];
        Some(AnnotationSite {
            instrumentation,
            ..self.function.create_site(kind, self.identifier, levels)
        })
    }
}

/// Only an innermost counted loop that stores to memory can gain from the pragma.
fn find_independence_site(
    function: &FunctionDeclaration,
    node: Node,
    family: Family,
) -> Option<AnnotationSite> {
    let unit = function.unit;
    let body = node.child_by_field_name("body")?;
    node.child_by_field_name("condition")?;
    let is_loop = |node: Node| {
        matches!(
            node.kind(),
            "for_statement" | "for_range_loop" | "while_statement" | "do_statement"
        )
    };
    let is_memory = |lvalue: Node| {
        matches!(
            lvalue.kind(),
            "subscript_expression" | "pointer_expression" | "call_expression"
        )
    };
    // OpenMP allows nothing between its pragma and the loops that it governs.
    let get_preceding_pragma = |node: Node| {
        Some(unit.get_text(node.prev_named_sibling()?)).filter(|text| text.starts_with("#pragma"))
    };
    let is_eligible = !function.runs_on_device()
        && !walk_descendants(body).any(|inner| is_loop(inner) || is_jump(inner))
        && walk_descendants(body)
            .filter_map(syntax::get_assignment_target)
            .any(|target| walk_descendants(target).any(is_memory))
        && get_preceding_pragma(node).is_none()
        && !walk_ancestors(node)
            .filter_map(get_preceding_pragma)
            .any(|text| text.contains("collapse"));
    let pragma = family.get_driver().get_independent_loop_pragma();
    let text = format!("independent iterations at line {}", get_line(node));
    let levels = vec![AnnotationLevel::new(
        text,
        [unit.insert_before(node, format!("_Pragma(\"{pragma}\") "))],
    )];
    is_eligible.then(|| function.create_site(AnnotationKind::Independence, node, levels))
}

fn is_jump(node: Node) -> bool {
    matches!(
        node.kind(),
        "return_statement" | "break_statement" | "goto_statement" | "throw_statement"
    )
}

fn find_likelihood_site(function: &FunctionDeclaration, node: Node) -> Option<AnnotationSite> {
    let unit = function.unit;
    let condition = node.child_by_field_name("condition")?;
    let parts = list_children(condition)
        .into_iter()
        .filter(|part| part.kind() != "comment")
        .collect_vec();
    let [open_paren, value, close_paren] = parts[..] else {
        return None;
    };
    let is_annotated = syntax::split_identifiers(&unit.get_text(value).to_lowercase())
        .any(|identifier| identifier.ends_with("likely") || identifier == "__builtin_expect");
    let is_constexpr = list_children(node)
        .iter()
        .any(|part| part.kind() == "constexpr");
    if is_annotated || is_constexpr || value.kind() == "declaration" || condition.has_error() {
        return None;
    }
    let wrap_condition = |start: &str, end: &str| {
        [
            unit.insert_after(open_paren, format!("{start}!!(")),
            unit.insert_before(close_paren, format!("){end}")),
        ]
    };
    let create_level = |taken: bool| {
        let text = format!(
            "{} branch at line {}",
            if taken { "likely" } else { "unlikely" },
            get_line(node)
        );
        let edits = wrap_condition("__builtin_expect(", &format!(", {})", u8::from(taken)));
        AnnotationLevel {
            claim: RuntimeClaim::BranchDirection(taken),
            ..AnnotationLevel::new(text, edits)
        }
    };
    // Without an instrumented run, a branch that contains a jump is assumed to be rare.
    let is_rare = walk_descendants(node.child_by_field_name("consequence")?).any(is_jump);
    let instrumentation =
        wrap_condition(&format!("perfbisect_branch({SITE_PLACEHOLDER}, "), ")").into();
    Some(AnnotationSite {
        instrumentation,
        ..function.create_site(
            AnnotationKind::Likelihood,
            node,
            vec![create_level(!is_rare), create_level(is_rare)],
        )
    })
}
