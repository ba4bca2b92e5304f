//! A parsed file and traversals of its syntax tree. None is recursive, since source nesting is
//! unbounded.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::iter::successors;

use tree_sitter::{Node, Parser, Tree};

use super::{AnnotationKind, AnnotationLevel, AnnotationSite, ProgramFile, SourceEdit};

pub(super) struct ParsedFile<'a> {
    pub index: usize,
    pub file: &'a ProgramFile,
    tree: Tree,
}

impl<'a> ParsedFile<'a> {
    pub(super) fn parse(index: usize, file: &'a ProgramFile) -> ParsedFile<'a> {
        let mut parser = Parser::new();
        let language = if file.is_cxx {
            tree_sitter_cuda::LANGUAGE
        } else {
            tree_sitter_c::LANGUAGE
        };
        parser
            .set_language(&language.into())
            .expect("the grammar's ABI version matches tree-sitter's");
        ParsedFile {
            index,
            file,
            tree: parser
                .parse(&file.bytes, None)
                .expect("the parser has no timeout or cancellation flag"),
        }
    }

    pub(crate) fn root_node(&self) -> Node<'_> {
        self.tree.root_node()
    }

    /// The nodes outside function bodies.
    pub(crate) fn walk_outline(&self) -> impl Iterator<Item = Node<'_>> {
        walk_tree(self.root_node(), |node| node.kind() != "compound_statement")
    }

    pub(super) fn get_text(&self, node: Node) -> Cow<'a, str> {
        String::from_utf8_lossy(&self.file.bytes[node.byte_range()])
    }

    /// The identifiers and keywords in `node` that precede `end`.
    pub(crate) fn list_identifiers_before(&self, node: Node, end: Node) -> BTreeSet<String> {
        let text = String::from_utf8_lossy(&self.file.bytes[node.start_byte()..end.start_byte()]);
        split_identifiers(&text).map(String::from).collect()
    }

    pub(crate) fn insert_before(&self, node: Node, text: impl Into<String>) -> SourceEdit {
        SourceEdit {
            replaced_range: node.start_byte()..node.start_byte(),
            ..self.replace_node(node, text)
        }
    }

    pub(crate) fn insert_after(&self, node: Node, text: impl Into<String>) -> SourceEdit {
        let line = node.end_position().row + 1;
        SourceEdit {
            replaced_range: node.end_byte()..node.end_byte(),
            line,
            ..self.replace_node(node, text)
        }
    }

    pub(crate) fn replace_node(&self, node: Node, text: impl Into<String>) -> SourceEdit {
        SourceEdit {
            file_index: self.index,
            replaced_range: node.byte_range(),
            line: get_line(node),
            text: text.into(),
        }
    }

    pub(crate) fn create_site(
        &self,
        kind: AnnotationKind,
        function: &str,
        node: Node,
        levels: Vec<AnnotationLevel>,
    ) -> AnnotationSite {
        let function = function.into();
        let path = self.file.path.clone();
        AnnotationSite {
            kind,
            function,
            path,
            line: get_line(node),
            levels,
            instrumentation: Vec::new(),
        }
    }
}

pub(super) fn get_line(node: Node) -> usize {
    node.start_position().row + 1
}

pub(super) fn split_identifiers(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|identifier| !identifier.is_empty())
}

/// `root` and its descendants in source order. The children of a node are skipped unless
/// `should_enter` accepts it.
fn walk_tree<'t>(
    root: Node<'t>,
    should_enter: impl Fn(Node) -> bool,
) -> impl Iterator<Item = Node<'t>> {
    let mut cursor = root.walk();
    let mut next = Some(root);
    std::iter::from_fn(move || {
        let node = next.take()?;
        if !(should_enter(node) && cursor.goto_first_child()) {
            while !cursor.goto_next_sibling() {
                if !cursor.goto_parent() {
                    return Some(node);
                }
            }
        }
        next = Some(cursor.node());
        Some(node)
    })
}

pub(super) fn walk_descendants(root: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    walk_tree(root, |_| true)
}

pub(super) fn list_children(node: Node<'_>) -> Vec<Node<'_>> {
    node.children(&mut node.walk()).collect()
}

pub(super) fn list_declarators(declaration: Node<'_>) -> Vec<Node<'_>> {
    declaration
        .children_by_field_name("declarator", &mut declaration.walk())
        .collect()
}

/// Nearest first, and limited in number, since each `Node::parent` call descends from the root.
pub(super) fn walk_ancestors(node: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    successors(node.parent(), Node::parent).take(32)
}

/// `declarator` and those nested in it. The last is the name, and the one before it determines the
/// name's type.
pub(super) fn list_nested_declarators(declarator: Node<'_>) -> Vec<Node<'_>> {
    let layers = successors(Some(declarator), |node| match node.kind() {
        "reference_declarator" | "parenthesized_declarator" | "attributed_declarator" => {
            node.named_child(0)
        }
        _ => node.child_by_field_name("declarator"),
    });
    layers.collect()
}

/// The lvalue that an assignment, `++` or `--` writes to.
pub(super) fn get_assignment_target(node: Node<'_>) -> Option<Node<'_>> {
    match node.kind() {
        "assignment_expression" => node.child_by_field_name("left"),
        "update_expression" => node.child_by_field_name("argument"),
        _ => None,
    }
}

/// Turns `Grid<T, 3>::at` into `Grid::at`.
pub(super) fn strip_template_arguments(name: &str) -> String {
    let (path, operator) = name.split_at(name.find("operator").unwrap_or(name.len()));
    let mut depth = 0;
    let outside = path.chars().filter(|c| {
        depth += i32::from(*c == '<') - i32::from(*c == '>');
        depth == 0 && *c != '>'
    });
    outside.chain(operator.chars()).collect()
}
