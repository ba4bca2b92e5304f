//! Function definitions and declarations, and the grouping of each definition with its
//! declarations.

use std::collections::{BTreeSet, HashMap};

use itertools::Itertools;
use tree_sitter::Node;

use super::syntax::{
    self, ParsedFile, list_children, list_declarators, list_nested_declarators, walk_ancestors,
    walk_descendants,
};
use super::{AnnotationKind, AnnotationLevel, AnnotationSite, SourceEdit};

/// A function's definition (if it has a `body`) or declaration.
pub(super) struct FunctionDeclaration<'a> {
    pub unit: &'a ParsedFile<'a>,
    pub node: Node<'a>,
    /// The node of the name and the parameter list.
    pub declarator: Node<'a>,
    pub body: Option<Node<'a>>,
    /// The name, qualified with its namespaces and classes.
    pub name: String,
    /// The identifiers before the name, and those in the definitions of macros among them.
    specifiers: BTreeSet<String>,
    pub parameters: Vec<FunctionParameter<'a>>,
    /// It is declared in a class or has a qualified name, so it may have a `this` parameter.
    pub is_member: bool,
}

pub(super) struct FunctionParameter<'a> {
    pub node: Node<'a>,
    pub name: Option<Node<'a>>,
    /// The declarator that makes it a pointer, an array or a reference to data.
    pub indirection: Option<Node<'a>>,
}

/// The identifiers in each macro's definition, by macro name.
type MacroIdentifiers = HashMap<String, Vec<String>>;

impl<'a> FunctionDeclaration<'a> {
    pub(crate) fn collect_all(units: &'a [ParsedFile<'a>]) -> Vec<FunctionDeclaration<'a>> {
        let nodes = || {
            units
                .iter()
                .flat_map(|unit| unit.walk_outline().map(move |node| (unit, node)))
        };
        let mut macros = MacroIdentifiers::new();
        for (unit, node) in nodes().filter(|(_, node)| node.kind() == "preproc_def") {
            if let Some(name) = node.child_by_field_name("name")
                && let Some(value) = node.child_by_field_name("value")
            {
                let value = unit.get_text(value);
                macros
                    .entry(unit.get_text(name).into())
                    .or_default()
                    .extend(syntax::split_identifiers(&value).map(String::from));
            }
        }
        let mut functions = Vec::new();
        for (unit, node) in nodes() {
            if matches!(
                node.kind(),
                "function_definition" | "declaration" | "field_declaration"
            ) {
                for declarator in list_declarators(node) {
                    functions.extend(FunctionDeclaration::from_node(
                        unit, node, declarator, &macros,
                    ));
                }
            }
        }
        functions
    }

    fn from_node(
        unit: &'a ParsedFile<'a>,
        node: Node<'a>,
        outer: Node<'a>,
        macros: &MacroIdentifiers,
    ) -> Option<FunctionDeclaration<'a>> {
        let [.., declarator, name] = list_nested_declarators(outer)[..] else {
            return None;
        };
        let parameter_list = declarator.child_by_field_name("parameters")?;
        let body = node.child_by_field_name("body");
        if body.is_some_and(|body| body.kind() != "compound_statement") {
            return None;
        }
        let mut specifiers = unit.list_identifiers_before(node, name);
        specifiers.extend(
            specifiers
                .iter()
                .filter_map(|name| macros.get(name))
                .flatten()
                .cloned()
                .collect_vec(),
        );
        let scopes = walk_ancestors(node)
            .filter(|scope| is_class(scope) || scope.kind() == "namespace_definition");
        let scopes = scopes.collect_vec();
        let path = scopes
            .iter()
            .rev()
            .filter_map(|scope| scope.child_by_field_name("name"))
            .chain([name]);
        let parameter_nodes = list_children(parameter_list)
            .into_iter()
            .filter(|child| child.kind().ends_with("parameter_declaration"));
        Some(FunctionDeclaration {
            name: syntax::strip_template_arguments(
                &path.map(|part| unit.get_text(part)).join("::"),
            ),
            is_member: name.kind() == "qualified_identifier" || scopes.iter().any(is_class),
            parameters: parameter_nodes
                .filter(|child| unit.get_text(*child) != "void")
                .map(FunctionParameter::from_node)
                .collect(),
            unit,
            node,
            declarator,
            body,
            specifiers,
        })
    }

    pub(crate) fn has_specifier(&self, specifier: &str) -> bool {
        self.specifiers.contains(specifier)
    }

    pub(crate) fn runs_on_device(&self) -> bool {
        self.has_specifier("__global__") || self.has_specifier("__device__")
    }

    pub(crate) fn returns_void(&self) -> bool {
        let is_direct = list_declarators(self.node).contains(&self.declarator);
        self.node.child_by_field_name("type").is_none() || is_direct && self.has_specifier("void")
    }

    /// The unqualified name, as used in a call.
    pub(super) fn short_name(&self) -> &str {
        self.name.rsplit("::").next().unwrap_or_default()
    }

    /// Inserts `text` before the specifiers and after any `[[attributes]]`, which must come first.
    pub(crate) fn insert_prefix(&self, text: &str) -> SourceEdit {
        let first = list_children(self.node)
            .into_iter()
            .find(|child| child.kind() != "attribute_declaration");
        self.unit.insert_before(first.unwrap_or(self.node), text)
    }

    pub(crate) fn create_site(
        &self,
        kind: AnnotationKind,
        node: Node,
        levels: Vec<AnnotationLevel>,
    ) -> AnnotationSite {
        self.unit.create_site(kind, &self.name, node, levels)
    }

    /// This definition and its declarations among `same_name_functions`. `None` if one of them also
    /// declares another name.
    pub(crate) fn group_with_declarations<'s>(
        &'s self,
        same_name_functions: &[&'s FunctionDeclaration<'a>],
    ) -> Option<Vec<&'s FunctionDeclaration<'a>>> {
        let is_visible = |other: &&FunctionDeclaration| {
            let same_file = other.unit.index == self.unit.index;
            let is_file_local = |function: &FunctionDeclaration| {
                function.has_specifier("static")
                    && !function.is_member
                    && function.unit.file.is_compiled
            };
            same_file || !is_file_local(self) && !is_file_local(other)
        };
        let has_same_arity = |other: &&FunctionDeclaration| {
            !self.unit.file.is_cxx || other.parameters.len() == self.parameters.len()
        };
        let others = same_name_functions
            .iter()
            .copied()
            .filter(is_visible)
            .filter(has_same_arity);
        let (definitions, declarations): (Vec<_>, Vec<_>) =
            others.partition(|other| other.body.is_some());
        // Two spellings may mean one type, so types are compared only where overloads make that
        // necessary.
        let is_overloaded = self.unit.file.is_cxx && definitions.len() > 1;
        let matching = declarations
            .into_iter()
            .filter(|other| !is_overloaded || other.list_type_tokens() == self.list_type_tokens());
        matching
            .chain([self])
            .map(|function| (list_declarators(function.node).len() == 1).then_some(function))
            .collect()
    }

    /// The tokens of the parameters without their names, followed by the function's qualifiers.
    fn list_type_tokens(&self) -> Vec<String> {
        let list_parameter_tokens = |parameter: &FunctionParameter<'a>| {
            let end = parameter
                .node
                .child_by_field_name("default_value")
                .map_or(usize::MAX, |value| value.start_byte());
            let tokens = walk_descendants(parameter.node)
                .filter(|node| node.child_count() == 0 && node.end_byte() <= end);
            tokens
                .filter(|node| {
                    Some(*node) != parameter.name && !matches!(node.kind(), "=" | "comment")
                })
                .collect_vec()
        };
        let qualifiers = list_children(self.declarator)
            .into_iter()
            .filter(|node| node.kind().ends_with("_qualifier"));
        let tokens = self
            .parameters
            .iter()
            .flat_map(list_parameter_tokens)
            .chain(qualifiers);
        tokens.map(|node| self.unit.get_text(node).into()).collect()
    }
}

impl<'a> FunctionParameter<'a> {
    fn from_node(node: Node<'a>) -> FunctionParameter<'a> {
        let layers = node
            .child_by_field_name("declarator")
            .map(list_nested_declarators)
            .unwrap_or_default();
        let name = layers
            .last()
            .copied()
            .filter(|name| name.kind() == "identifier");
        let is_function = layers
            .iter()
            .any(|layer| layer.kind() == "function_declarator");
        let indirection = layers.iter().rev().nth(1).copied().filter(|layer| {
            !is_function
                && matches!(
                    layer.kind(),
                    "pointer_declarator" | "array_declarator" | "reference_declarator"
                )
        });
        FunctionParameter {
            node,
            name,
            indirection,
        }
    }
}

fn is_class(node: &Node) -> bool {
    matches!(
        node.kind(),
        "class_specifier" | "struct_specifier" | "union_specifier"
    )
}
