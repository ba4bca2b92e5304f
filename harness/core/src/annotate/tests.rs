use proptest::prelude::*;

use super::*;
use crate::cuda::{KernelLaunches, KernelRun};

fn parse_program(files: &[(&str, &str)]) -> ParsedProgram {
    let file = |(path, text): &(&str, &str)| ProgramFile {
        path: path.into(),
        bytes: text.as_bytes().into(),
        is_cxx: !path.ends_with(".c") && !path.ends_with(".h"),
        is_compiled: !path.contains(".h"),
    };
    ParsedProgram::parse(files.iter().map(file).collect(), Family::Gcc)
}

/// The contents of the files that change when all sites of `kind` are selected.
fn apply_kind(kind: AnnotationKind, files: &[(&str, &str)]) -> Vec<String> {
    let program = parse_program(files);
    program
        .apply_selection(&program.select_strongest(&[kind]))
        .into_values()
        .map(|bytes| String::from_utf8(bytes).unwrap())
        .collect()
}

fn list_names(program: &ParsedProgram, selection: &AnnotationSelection) -> Vec<String> {
    selection
        .iter()
        .map(|(site_index, level)| program.create_remark(*site_index, *level).format_name())
        .collect()
}

fn list_site_names(kind: AnnotationKind, files: &[(&str, &str)]) -> Vec<String> {
    let program = parse_program(files);
    list_names(&program, &program.select_strongest(&[kind]))
}

#[test]
fn restrict_is_added_to_unqualified_data_pointers() {
    let source = "void f(float *a, char **const b, int c[4], int (*d)(int), int *restrict e, int \
         (*g)[3], int n) {}";
    let expected = "void f(float *__restrict a, char **const __restrict b, int c[__restrict 4], int \
         (*d)(int), int *restrict e, int (*__restrict g)[3], int n) {}";
    assert_eq!(
        apply_kind(AnnotationKind::Restrict, &[("a.c", source)]),
        [expected]
    );
    assert_eq!(
        apply_kind(
            AnnotationKind::Restrict,
            &[("a.cc", "void f(int &a, int b[]) {}")]
        ),
        ["void f(int &__restrict a, int b[]) {}"]
    );
}

#[test]
fn purity_requires_no_evident_side_effects() {
    let source = "int calls;
        int square(int x) { int t[1]; t[0] = x; x *= t[0]; return x; }
        int first(const int *p) { assert(p); if (!p) abort(); return *p++; }
        int counted(int x) { calls++; return x; }
        int next(long *seed) { return *seed += 1; }
        int hash(long seed) { return next(&seed); }
        int draw(long *seed) { return next(seed); }
        int once(void) { static int n; return ++n; }
        int store(int *p) { p[0] = 1; return 0; }
        int loud(int x) { puts(\"\"); return x; }
        double now_s(void) { struct timespec t; clock_gettime(0, &t); return t.tv_sec; }
        void *make(int n) { return malloc(n); }
        void nothing(void) {}";
    assert_eq!(
        list_site_names(AnnotationKind::Purity, &[("a.c", source)]),
        ["square: const", "first: pure", "hash: const"]
    );
}

#[test]
fn header_declarations_are_annotated_with_definitions() {
    let files = [
        (
            "a.c",
            "int own(void) { return 1; } int shared(void) { return own(); } int gain = 2, \
             *p; int size; int seen;",
        ),
        ("a.h", "extern int own(void); int shared(void);"),
        (
            "b.c",
            "extern int seen; int main(void) { return shared(); }",
        ),
    ];
    let source = "static int own(void) { return 1; } int shared(void) { return own(); } int gain = 2, \
         *p; static int size; int seen;";
    let header = "static __attribute__((unused)) int own(void); int shared(void);";
    assert_eq!(
        apply_kind(AnnotationKind::Linkage, &files),
        [source, header]
    );
    let header =
        "__attribute__((const)) extern int own(void); __attribute__((const)) int shared(void);";
    assert_eq!(apply_kind(AnnotationKind::Purity, &files)[1], header);
}

#[test]
fn noexcept_matches_overloads_and_skips_virtual_functions() {
    let header = "namespace n { struct S { int at(int i = 0) const; int at(long) const; virtual void \
         v(); ~S() {} }; }";
    let source = "namespace n { int S::at(int j) const { return j; } int S::at(long j) const { throw j; \
         } } void n::S::v() {} auto f() -> int { return 1; }";
    let expected = [
        source
            .replace("j) const { return", "j) const noexcept { return")
            .replace("f() ->", "f() noexcept ->"),
        header.replace("0) const", "0) const noexcept"),
    ];
    assert_eq!(
        apply_kind(
            AnnotationKind::Noexcept,
            &[("s.cc", source), ("s.hh", header)]
        ),
        expected
    );
}

#[test]
fn independence_requires_innermost_storing_loop_without_pragma() {
    let source = "void f(int *a, int n) {
        for (int i = 0; i < n; i++)
            for (int j = 0; j < n; j++) a[j] += i;
        for (int i = 0; i < n; i++) n += a[i];
        for (int i = 0; i < n; i++) { if (a[i]) break; a[i] = 1; }
        #pragma omp parallel for
        for (int i = 0; i < n; i++) a[i] = 0;
        #pragma omp parallel for collapse(2)
        for (int i = 0; i < n; i++) { for (int j = 0; j < n; j++) a[j] = 0; }
    }";
    assert_eq!(
        list_site_names(AnnotationKind::Independence, &[("a.c", source)]),
        ["f: independent iterations at line 3"]
    );
}

#[test]
fn likelihood_is_added_to_expression_conditions() {
    let source = "void f(int a) { if (a > 1) return; if constexpr (1) {} if (int b = a) {} if \
         (unlikely(a)) {} }";
    let expected = source.replace("(a > 1)", "(__builtin_expect(!!(a > 1), 0))");
    assert_eq!(
        apply_kind(AnnotationKind::Likelihood, &[("a.cc", source)]),
        [expected]
    );
}

#[test]
fn instrumented_run_lowers_levels() {
    let program = parse_program(&[(
        "a.c",
        "void f(int *a, int *b) {\nif (b) a[0] = b[0];\nif (a[1]) a++;\n}",
    )]);
    let selection = program.select_strongest(&[
        AnnotationKind::Alignment,
        AnnotationKind::NonNull,
        AnnotationKind::Likelihood,
    ]);
    let [_, a, b_null, b, rare, even] = selection.keys().collect_array().unwrap();
    let rows = [
        (a, 32, 0),
        (a, 16, 0),
        (b_null, 4, 1),
        (b, 4, 1),
        (rare, 99, 1),
        (even, 60, 40),
    ];
    let output = rows
        .map(|(site_index, first, second)| {
            format!("perfbisect-seen {site_index} {first} {second}\n")
        })
        .concat();
    let expected = [
        "f: nonnull on a",
        "f: a aligned to 16 bytes",
        "f: unlikely branch at line 2",
    ];
    assert_eq!(
        list_names(
            &program,
            &program.lower_to_observed(&selection, &output, &KernelRun::default())
        ),
        expected
    );
}

#[test]
fn missing_report_drops_instrumented_sites() {
    let program = parse_program(&[("a.c", "void f(int *a) { if (a[1]) a[0]++; }")]);
    let selection = program.lower_to_observed(
        &program.select_strongest(&AnnotationKind::ALL),
        "done",
        &KernelRun::default(),
    );
    assert_eq!(
        list_names(&program, &selection),
        ["f: static", "f: restrict on a"]
    );
}

/// Reduces the full selection with a test that fails with `log` if any of `false_names` is
/// selected. Also returns the test count.
fn reduce_selection(
    program: &ParsedProgram,
    false_names: &[&str],
    log: &str,
) -> (BackOffResult, usize) {
    let mut test_count = 0;
    let test = |selection: &AnnotationSelection| {
        test_count += 1;
        let fails = list_names(program, selection)
            .iter()
            .any(|name| false_names.contains(&name.as_str()));
        Ok::<_, ()>(fails.then(|| crate::model::BuildFailure::new("wrong", log.into())))
    };
    (
        program
            .find_passing_subset(&program.select_strongest(&AnnotationKind::ALL), 9, test)
            .unwrap(),
        test_count,
    )
}

fn parse_many_functions() -> ParsedProgram {
    let function = |n| format!("void f{n}(int *a, int *b) {{ if (*b) a[0] = b[0]; }}\n");
    parse_program(&[("a.c", &(0..32).map(function).join(""))])
}

#[test]
fn three_false_annotations_among_256_take_at_most_30_tests() {
    let program = parse_many_functions();
    assert_eq!(program.sites.len(), 256);
    for first in 0..30 {
        let false_names = [first, first + 1, 31].map(|n| format!("f{n}: restrict on a"));
        let (result, test_count) =
            reduce_selection(&program, &false_names.each_ref().map(String::as_str), "");
        assert_eq!(
            result
                .rejected
                .iter()
                .map(AnnotationRemark::format_name)
                .collect_vec(),
            false_names
        );
        assert_eq!(result.selection.len(), 253);
        assert!(test_count <= 30, "{test_count}");
    }
}

#[test]
fn line_in_compiler_error_is_tested_first() {
    let (result, test_count) = reduce_selection(
        &parse_many_functions(),
        &["f20: static"],
        "a.c:3:1: warning: no\na.c:21:1: error: no",
    );
    assert_eq!(
        result
            .rejected
            .iter()
            .map(AnnotationRemark::format_name)
            .collect_vec(),
        ["f20: static"]
    );
    assert!(test_count <= 6, "{test_count}");
}

#[test]
fn rejected_annotation_falls_back_to_weaker_level() {
    let program = parse_program(&[("a.c", "int g; static int f(int x) { return x + g; }")]);
    assert_eq!(
        list_names(
            &program,
            &reduce_selection(&program, &["f: const"], "").0.selection
        ),
        ["f: pure", "g: static"]
    );
}

#[test]
fn launch_bounds_follow_the_largest_block() {
    let source = "#define KERNEL __global__ void\nKERNEL plain(int n) {}\n\
         template <class T> __global__ void step(T *p) {}\n\
         __global__ void __launch_bounds__(64) bounded() {}";
    let program = parse_program(&[("a.cu", source)]);
    let shapes = ["9x1x1,16x12x1,0", "9x1x1,32x1x1,0"]
        .map(|shape| (shape.into(), Default::default()))
        .into();
    let kernel_run = KernelRun {
        kernels: [("_Z4stepIfEvPT_".into(), KernelLaunches { shapes })].into(),
        ..KernelRun::default()
    };
    let selection = program.lower_to_observed(
        &program.select_strongest(&[AnnotationKind::LaunchBounds]),
        "",
        &kernel_run,
    );
    assert_eq!(
        list_names(&program, &selection),
        [
            "plain: __launch_bounds__(32)",
            "step: __launch_bounds__(256)"
        ]
    );
}

#[test]
fn bom_line_endings_and_encoding_are_preserved() {
    let bytes = b"\xEF\xBB\xBF/* caf\xE9 */\r\nvoid f(int *a) {}\r\n".to_vec();
    let program = ParsedProgram::parse(
        vec![ProgramFile {
            path: "a.c".into(),
            bytes,
            is_cxx: false,
            is_compiled: true,
        }],
        Family::Gcc,
    );
    let edited = program
        .apply_selection(&program.select_strongest(&[AnnotationKind::Restrict]))
        .into_values()
        .collect_vec();
    assert_eq!(
        edited,
        [b"\xEF\xBB\xBF/* caf\xE9 */\r\nvoid f(int *__restrict a) {}\r\n"]
    );
    let instrumented = program.instrument_sources(&program.select_strongest(&AnnotationKind::ALL));
    assert!(
        instrumented
            .values()
            .exactly_one()
            .unwrap()
            .starts_with(b"\xEF\xBB\xBF#ifndef")
    );
}

#[test]
fn deep_nesting_does_not_overflow_the_stack() {
    let source = format!(
        "int f(int a) {{ return {}a{}; }}",
        "(".repeat(20_000),
        ")".repeat(20_000)
    );
    assert_eq!(
        list_site_names(AnnotationKind::Purity, &[("a.c", &source)]),
        ["f: const"]
    );
}

proptest! {
    #![proptest_config(crate::create_proptest_config())]

    #[test]
    fn any_text_keeps_its_lines(
        tokens in prop::collection::vec(prop::sample::select(vec![
            "int f(int *a, int b[])", "void g(T &c)", "extern", "{", "}", "if (a)", "for (;b;)", "a[0] = 1;", "(", ")",
            "\n", ";", "return 1;", "struct S", "__global__", "#if A\n", "\n#endif\n", "int v", "::", "é",
        ]), 0..30),
        path in prop::sample::select(vec!["a.c", "a.cu"]),
    ) {
        let source = tokens.join(" ");
        let program = parse_program(&[(path, &source)]);
        for edited in program
            .apply_selection(&program.select_strongest(&AnnotationKind::ALL))
            .into_values()
        {
            prop_assert_eq!(
                String::from_utf8(edited).unwrap().matches('\n').count(),
                source.matches('\n').count()
            );
        }
    }
}
