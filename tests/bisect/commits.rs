//! Culprits of every kind, in a linear history.

use crate::support::{CheckedReplace, Project, get_column};
use crate::{
    MAKEFILE, SUITE, assert_found, count_probes, create_base_project, format_main,
    format_work_function,
};

/// Commits the culprit between performance-neutral edits to the hot function.
fn commit_among_decoys(project: &Project, culprit: impl FnOnce() -> String) -> String {
    project.add_empty_commits(3);
    project.commit_file("first.c", format_work_function("first", 1, 1));
    project.add_empty_commits(2);
    let culprit = culprit();
    project.add_empty_commits(2);
    project.commit_file("first.c", format_work_function("first", 1, 2));
    project.add_empty_commits(3);
    culprit
}

#[test]
fn changed_code_is_found_without_timing_intermediate_commits() {
    let project = create_base_project();
    project.add_empty_commits(20);
    project.commit_file(
        "second.c",
        format_work_function("second", 1, 0) + "int unused(void) { return 1; }\n",
    );
    let culprit = project.commit_file("second.c", format_work_function("second", 9, 0));
    project.add_empty_commits(20);
    let finding = project.run_bisect("commits --good good");
    assert_found(&finding, &[&culprit]);
    assert_eq!(
        (
            count_probes(&finding, "time"),
            count_probes(&finding, "comparison")
        ),
        (0, 2),
        "{finding:#}"
    );
    assert!(finding["cost"]["builds"].as_u64().unwrap() <= 4);
    assert!(finding["culprits"][0]["interval"][0].as_f64().unwrap() > 1.0);
    assert!(
        get_column(&finding["culprits"], "kind") == ["commit"]
            && finding["notes"].to_string().contains("`second`")
    );
}

#[test]
fn neutral_edits_to_hot_function_are_not_culprits() {
    let project = create_base_project();
    let mut culprit = String::new();
    for salt in 1..8 {
        let commit = project.commit_file(
            "first.c",
            format_work_function("first", if salt < 3 { 1 } else { 9 }, salt),
        );
        culprit = if salt == 3 { commit } else { culprit };
    }
    assert_found(&project.run_bisect("commits --good good"), &[&culprit]);
}

#[test]
fn caller_change_is_found_despite_hot_function_edits() {
    let project = create_base_project();
    let culprit = commit_among_decoys(&project, || {
        project.commit_file(
            "main.c",
            format_main("for (int n = 0; n < 9; n++) first(); second();"),
        )
    });
    assert_found(&project.run_bisect("commits --good good"), &[&culprit]);
}

#[test]
fn input_file_change_is_found() {
    let project = create_base_project();
    project.write("size.txt", "1");
    project.commit_file(
        "main.c",
        format_main("int n; fscanf(fopen(\"size.txt\", \"r\"), \"%d\", &n); while (n--) first();"),
    );
    project.run_shell("git tag -f good");
    let culprit = commit_among_decoys(&project, || project.commit_file("size.txt", "8"));
    assert_found(&project.run_bisect("commits --good good"), &[&culprit]);
}

#[test]
fn makefile_flag_change_is_found() {
    let project = create_base_project();
    project.write("second.c", format_work_function("second", "WORK", 0));
    project.commit_file("Makefile", MAKEFILE.replace_once("-O1", "-O1 -DWORK=1"));
    project.run_shell("git tag -f good");
    let culprit = commit_among_decoys(&project, || {
        project.commit_file("Makefile", MAKEFILE.replace_once("-O1", "-O1 -DWORK=9"))
    });
    assert_found(&project.run_bisect("commits --good good"), &[&culprit]);
}

/// The cost of alignment depends on the processor, so the program derives its own cost from a
/// function's address.
#[test]
fn large_layout_effect_is_found() {
    let project = create_base_project();
    project.commit_file(
        "main.c",
        format_main("for (int n = (char *)second - (char *)first > 4096 ? 9 : 1; n--;) first();"),
    );
    project.run_shell("git tag -f good");
    project.add_empty_commits(5);
    let culprit = project.commit_file("gap.c", "void gap(void) { __asm__(\".skip 8192\"); }\n");
    project.add_empty_commits(3);
    assert_found(&project.run_bisect("commits --good good"), &[&culprit]);
}

#[test]
fn lto_code_is_classified_by_fingerprint() {
    let project = create_base_project();
    project.add_empty_commits(6);
    let culprit = project.commit_file("second.c", format_work_function("second", 9, 0));
    project.add_empty_commits(3);
    let finding = project.run_bisect("commits --good good --toolchain gcc --flags=-flto");
    assert_found(&finding, &[&culprit]);
    assert_eq!(count_probes(&finding, "time"), 0, "{finding:#}");
}

#[test]
fn two_slowdowns_give_two_culprits_with_their_shares() {
    let project = create_base_project();
    project.add_empty_commits(4);
    let smaller = project.commit_file("first.c", format_work_function("first", 4, 0));
    project.add_empty_commits(4);
    let larger = project.commit_file("second.c", format_work_function("second", 26, 0));
    project.add_empty_commits(4);
    let finding = project.run_bisect("commits --good good");
    assert_found(&finding, &[&larger, &smaller]);
    let shares = [0, 1].map(|index| finding["culprits"][index]["share"].as_f64().unwrap());
    assert!(
        shares[1] > 0.1 && (shares[0] + shares[1] - 1.0).abs() < 0.25,
        "{shares:?}"
    );
}

#[test]
fn speedup_is_bisected() {
    let project = create_base_project();
    project.commit_file("first.c", format_work_function("first", 9, 0));
    project.run_shell("git tag -f good");
    project.add_empty_commits(3);
    let fix = project.commit_file("first.c", format_work_function("first", 1, 0));
    project.add_empty_commits(5);
    let finding = project.run_bisect("commits --good good");
    assert_found(&finding, &[&fix]);
    assert!(finding["culprits"][0]["ratio"].as_f64().unwrap() < 0.7);
    // With the endpoints swapped, the bad one lacks the fix.
    let finding = project.run_bisect("commits --good HEAD --bad good");
    assert_found(&finding, &[&fix]);
    assert!(
        finding["culprits"][0]["detail"]
            .as_str()
            .unwrap()
            .contains("lacks it")
    );
}

#[test]
fn equal_endpoints_have_no_culprit() {
    let project = create_base_project();
    project.commit_file("first.c", format_work_function("first", 1, 1));
    let finding = project.run_bisect("commits --good good");
    assert_eq!(
        (
            &finding["outcome"],
            finding["culprits"].as_array().unwrap().len()
        ),
        (&"no-difference".into(), 0)
    );
    assert_eq!(
        project.run_bisect("commits --good HEAD")["outcome"],
        "no-difference"
    );
}

#[test]
fn custom_metric_or_counter_is_bisected_instead_of_time() {
    let project = create_base_project();
    project.write(
        "perfbisect.yaml",
        SUITE.replace_once(
            "./app",
            "./app, metrics: [{name: rate, pattern: 'rate (\\d+)', better: higher}]",
        ),
    );
    project.commit_file("main.c", format_main("puts(\"rate 100\");"));
    project.run_shell("git tag -f good");
    project.add_empty_commits(2);
    let rate = project.commit_file("main.c", format_main("puts(\"rate 10\");"));
    project.add_empty_commits(2);
    let size = project.commit_file("gap.c", "void gap(void) { __asm__(\".skip 8192\"); }\n");
    let memory = project.commit_file(
        "big.c",
        "#include <string.h>\nchar big[1 << 26];\n__attribute__((constructor)) void fill(void) \
         { memset(big, 1, sizeof big); }\n",
    );
    project.add_empty_commits(1);
    assert_found(
        &project.run_bisect("commits --good good --metric rate"),
        &[&rate],
    );
    assert_found(
        &project.run_bisect("commits --good good --metric code_size"),
        &[&size],
    );
    assert_found(
        &project.run_bisect("commits --good good --metric peak_memory"),
        &[&memory],
    );
    project
        .run_perfbisect("bisect commits --good good --metric rote")
        .assert_exit_code(2)
        .assert_output_contains("rate");
    project
        .run_perfbisect("bisect commits --good good --scope kernel")
        .assert_exit_code(2)
        .assert_output_contains("program");
}

#[test]
fn differing_output_is_noted_and_search_continues() {
    let project = create_base_project();
    project.add_empty_commits(2);
    let culprit = project.commit_file(
        "main.c",
        format_main("for (int n = 0; n < 9; n++) first(); puts(\"other 7\"); return 0;"),
    );
    project.add_empty_commits(2);
    project
        .run_perfbisect("bisect commits --good good")
        .assert_exit_code(0)
        .assert_output_contains(&culprit)
        .assert_output_contains("The output differs");
}
