//! Finds functions with evident side effects. `pure` would be false for them even if no test shows
//! it.

use std::collections::HashSet;

use itertools::Itertools;
use tree_sitter::Node;

use super::functions::FunctionDeclaration;
use super::syntax::{
    self, list_children, list_declarators, list_nested_declarators, walk_ancestors,
    walk_descendants,
};

/// Library functions that are called for their result but also change state.
const STATEFUL_FUNCTIONS: &str = "malloc calloc realloc aligned_alloc posix_memalign strdup strtok rand random drand48 \
     lrand48 fopen fclose fread fwrite fgets fgetc getc getchar fscanf scanf open read write \
     mmap time clock clock_gettime gettimeofday now omp_get_wtime MPI_Wtime atomicAdd atomicCAS";

/// The unqualified names of the functions that have side effects, directly or through a callee.
pub(super) fn find_impure_functions(functions: &[FunctionDeclaration]) -> HashSet<String> {
    let mut impure: HashSet<String> = STATEFUL_FUNCTIONS
        .split_whitespace()
        .map(String::from)
        .collect();
    let mut callers = Vec::new();
    for function in functions {
        let Some(body) = function.body else { continue };
        match StackFrame::from_function(function, body).list_callees(body) {
            Some(callees) => callers.extend(
                callees
                    .into_iter()
                    .map(|callee| (callee, function.short_name())),
            ),
            None => {
                impure.insert(function.short_name().into());
            }
        }
    }
    let callers = callers.into_iter().into_group_map();
    let mut worklist = impure.iter().cloned().collect_vec();
    while let Some(callee) = worklist.pop() {
        let new_callers = callers
            .get(&callee)
            .into_iter()
            .flatten()
            .filter(|caller| impure.insert(caller.to_string()));
        worklist.extend(new_callers.map(ToString::to_string));
    }
    impure
}

/// A function's automatic variables.
struct StackFrame<'a> {
    function: &'a FunctionDeclaration<'a>,
    variables: HashSet<String>,
    arrays: HashSet<String>,
}

impl<'a> StackFrame<'a> {
    fn from_function(function: &'a FunctionDeclaration<'a>, body: Node) -> StackFrame<'a> {
        let unit = function.unit;
        let mut frame = StackFrame {
            function,
            variables: HashSet::new(),
            arrays: HashSet::new(),
        };
        let is_static = |node: &Node| {
            list_children(*node)
                .iter()
                .any(|child| unit.get_text(*child) == "static")
        };
        let locals =
            walk_descendants(body).filter(|node| node.kind() == "declaration" && !is_static(node));
        let parameters = function
            .parameters
            .iter()
            .map(|parameter| (parameter.node, false));
        for (declaration, is_local) in parameters.chain(locals.map(|node| (node, true))) {
            for layers in list_declarators(declaration)
                .into_iter()
                .map(list_nested_declarators)
            {
                let name = layers
                    .last()
                    .map(|name| unit.get_text(*name).into_owned())
                    .unwrap_or_default();
                match layers.iter().rev().nth(1).map(Node::kind) {
                    Some("reference_declarator") => {}
                    Some("array_declarator") if is_local => {
                        frame.arrays.insert(name);
                    }
                    _ => {
                        frame.variables.insert(name);
                    }
                }
            }
        }
        frame
    }

    /// The callees whose side effects would be this function's; `None` if it has side effects
    /// itself.
    fn list_callees(&self, body: Node) -> Option<Vec<String>> {
        let mut callees = Vec::new();
        for node in walk_descendants(body) {
            match node.kind() {
                "new_expression" | "delete_expression" | "gnu_asm_expression" => return None,
                _ if syntax::get_assignment_target(node)
                    .is_some_and(|target| !self.contains_lvalue(target)) =>
                {
                    return None;
                }
                "call_expression" if !self.passes_local_address(node) => {
                    callees.push(self.get_callee_name(node));
                }
                "expression_statement" if self.discards_result(node) => return None,
                _ => {}
            }
        }
        Some(callees)
    }

    /// Whether `lvalue` is stored in this frame.
    fn contains_lvalue(&self, mut lvalue: Node) -> bool {
        let unit = self.function.unit;
        let mut is_indexed = false;
        loop {
            let by_value = lvalue
                .child_by_field_name("operator")
                .is_none_or(|operator| operator.kind() == ".");
            is_indexed |= lvalue.kind() == "subscript_expression";
            lvalue = match (lvalue.kind(), lvalue.named_child(0)) {
                (
                    "parenthesized_expression" | "subscript_expression" | "field_expression",
                    Some(inner),
                ) if by_value => inner,
                ("identifier", _) => {
                    let name = unit.get_text(lvalue);
                    return self.arrays.contains(&*name)
                        || !is_indexed && self.variables.contains(&*name);
                }
                _ => return false,
            };
        }
    }

    /// A callee that receives an address in this frame is assumed to write only there.
    fn passes_local_address(&self, call: Node) -> bool {
        let arguments = call
            .child_by_field_name("arguments")
            .map(list_children)
            .unwrap_or_default();
        let has_local_address =
            arguments
                .into_iter()
                .any(|argument| match list_children(argument)[..] {
                    [operator, lvalue] => operator.kind() == "&" && self.contains_lvalue(lvalue),
                    _ => self
                        .arrays
                        .contains(&*self.function.unit.get_text(argument)),
                });
        has_local_address
            && !STATEFUL_FUNCTIONS
                .split_whitespace()
                .contains(&self.get_callee_name(call).as_str())
    }

    fn get_callee_name(&self, call: Node) -> String {
        let callee_text = call
            .child_by_field_name("function")
            .map(|callee| self.function.unit.get_text(callee));
        syntax::split_identifiers(&syntax::strip_template_arguments(
            &callee_text.unwrap_or_default(),
        ))
        .last()
        .unwrap_or_default()
        .into()
    }

    /// Whether `statement` is a call or `<<` whose value is discarded. Inside an `if`, it is
    /// assumed to report an error that never occurs.
    fn discards_result(&self, statement: Node) -> bool {
        let is_discarded = statement
            .named_child(0)
            .is_some_and(|value| match value.kind() {
                "call_expression" => {
                    self.get_callee_name(value) != "assert" && !self.passes_local_address(value)
                }
                kind => kind == "binary_expression",
            });
        is_discarded && !walk_ancestors(statement).any(|outer| outer.kind() == "if_statement")
    }
}
