//! Fingerprints and source names of what real compilers emit.

use perfbisect_core::binary;
use perfbisect_core::binary::FunctionCode;

use crate::support::{CheckedReplace, Project};

/// `subject` has constants, a string, a jump table, statics, and calls into this file and the C
/// library.
const SOURCE: &str = r#"#include <stdio.h>
BEFORE
static int calls, seen[64];
static const short steps[4] = {3, 5, 8, STEP};
__attribute__((noinline)) static int helper(int x) { return x * HELP + calls++; }
double subject(int n, double x) {
    for (int i = 0; i < n; i++) {
        switch (seen[i & 63] + i) {
            case 0: x *= FACTOR; break;
            case 1: x += helper(i); break;
            case 2: CALL(TEXT); break;
            case 3: x -= steps[n & 3]; break;
            case 4: x /= 7; break;
            case 5: seen[n & 63]++; break;
        }
    }
    return x;
}
int main(int count, char **words) { return subject(count, 2) > 1e9; }
"#;

const NEIGHBOUR: &str = r#"static int more[99]; static const char names[3][9] = {"a", "b", "c"};
double other(int n, double x) { more[n]++; printf("%s %d, and so on\n", names[n], more[n / 2]); return x * 0.77 + 9.1; }"#;

const COMPILE_COMMANDS: [&str; 6] = [
    "gcc -c",
    "gcc",
    "gcc -fno-pie -no-pie",
    "clang-15 -c",
    "clang-15 -fPIC -shared",
    "clang-15 -fno-pie -no-pie",
];

fn compile_source(command: &str, source: &str) -> Vec<u8> {
    let project = Project::with_files(&[("a.c", source)]);
    project.run_shell(&format!("{command} -O2 a.c -o out"));
    std::fs::read(project.root.join("out")).unwrap()
}

fn compile_functions(command: &str, change: (&str, &str)) -> Vec<FunctionCode> {
    let default = [
        ("BEFORE", ""),
        ("STEP", "13"),
        ("HELP", "77"),
        ("FACTOR", "1.5"),
        ("CALL", "puts"),
        ("TEXT", "\"two\""),
    ];
    let (changed_name, changed_value) = change;
    let mut source = SOURCE.replace_once(changed_name, changed_value);
    for (name, value) in default {
        if name != changed_name {
            source = source.replace_once(name, value);
        }
    }
    binary::read_functions(&compile_source(command, &source))
}

#[test]
fn fingerprint_depends_only_on_its_function() {
    for command in COMPILE_COMMANDS {
        let get_fingerprint = |change| {
            binary::fingerprint_functions(&compile_functions(command, change), &["subject"])
                .unwrap()
        };
        let default = get_fingerprint(("BEFORE", ""));
        for unrelated_change in [("BEFORE", NEIGHBOUR), ("HELP", "78901")] {
            assert_eq!(
                get_fingerprint(unrelated_change),
                default,
                "{command}: {unrelated_change:?}"
            );
        }
        for subject_change in [
            ("STEP", "14"),
            ("FACTOR", "2.5"),
            ("CALL", "perror"),
            ("TEXT", "\"too\""),
        ] {
            assert_ne!(
                get_fingerprint(subject_change),
                default,
                "{command}: {subject_change:?}"
            );
        }
    }
}

#[test]
fn fingerprint_with_callees_ignores_padding() {
    let with_callees = |command, change| {
        binary::fingerprint_with_callees(&compile_functions(command, change), &["subject"]).unwrap()
    };
    let default = with_callees("gcc -c", ("BEFORE", ""));
    assert_eq!(
        with_callees(
            "gcc -c -falign-loops=64 -falign-jumps=64",
            ("BEFORE", NEIGHBOUR)
        ),
        default
    );
    assert_ne!(with_callees("gcc -c", ("HELP", "78901")), default);
}

#[test]
fn openmp_regions_take_the_name_of_their_function() {
    let source = "void scale(float *x, int n) {\n#pragma omp parallel for\n\
         for (int i = 0; i < n; i++) x[i] *= 3; }";
    for compiler in ["gcc", "clang-15", "clang-19"] {
        let functions =
            binary::read_functions(&compile_source(&format!("{compiler} -fopenmp -c"), source));
        assert_eq!(
            functions
                .iter()
                .map(|function| &function.name)
                .collect::<Vec<_>>(),
            ["scale"; 2],
            "{compiler}"
        );
    }
}

#[test]
fn listing_shows_callee_names_and_loop_labels() {
    let source =
        "int puts(const char *); int main(int n, char **words) { while (n--) puts(\"again\"); }";
    for command in ["gcc -c", "gcc", "gcc -fno-plt"] {
        let text = binary::format_listing(&binary::disassemble_symbol(
            &compile_source(command, source),
            "main",
        ));
        assert!(
            text.contains("puts") && text.contains("[\"again\"]") && text.contains(".L0:"),
            "{command}:\n{text}"
        );
    }
}
