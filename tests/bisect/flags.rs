//! Minimal subsets of the flags that differ.

use crate::support::{CheckedReplace, Project, get_column};
use crate::{
    MAKEFILE, SUITE, assert_found, create_base_project, format_main, format_work_function,
};

/// A project whose `first` takes longer under this preprocessor condition.
fn create_project_slow_if(condition: &str) -> Project {
    let project = create_base_project();
    let work = format!("#if {condition}\n#define WORK 9\n#else\n#define WORK 1\n#endif\n");
    project.write("first.c", work + &format_work_function("first", "WORK", 0));
    project
}

fn format_defines(count: usize) -> String {
    (0..count).map(|number| format!("-DF{number} ")).collect()
}

#[test]
fn one_flag_among_64_takes_at_most_12_builds() {
    let finding = create_project_slow_if("F41")
        .run_bisect(&format!("flags --good= '--bad={}'", format_defines(64)));
    assert_found(&finding, &["-DF41"]);
    assert!(
        finding["cost"]["builds"].as_u64().unwrap() <= 12,
        "{finding:#}"
    );
}

#[test]
fn interacting_flags_are_one_step() {
    let finding = create_project_slow_if("F3 && F41")
        .run_bisect(&format!("flags --good= '--bad={}'", format_defines(64)));
    assert_found(&finding, &["-DF3", "-DF41"]);
    assert_eq!(
        finding["culprits"][0]["step"],
        finding["culprits"][1]["step"]
    );
    assert!(
        finding["cost"]["builds"].as_u64().unwrap() <= 24,
        "{finding:#}"
    );
}

#[test]
fn removed_replaced_and_two_argument_flags_are_found() {
    let project = create_project_slow_if("!FAST || LEVEL == 2 || defined SLOW");
    project.write("slow.h", "#define SLOW\n");
    let search = |bad: &str| {
        project.run_bisect(&format!(
            "flags --good='-g -DFAST -DLEVEL=1' --bad='-Wall {bad}'"
        ))
    };
    let describe_culprits = |finding: serde_json::Value| {
        ["name", "detail"].map(|key| get_column(&finding["culprits"], key).join("|"))
    };
    assert_eq!(
        describe_culprits(search("-DLEVEL=1")),
        ["-DFAST", "removed"]
    );
    assert_eq!(
        describe_culprits(search("-DFAST -DLEVEL=2")),
        ["-DLEVEL=2", "in place of -DLEVEL=1"]
    );
    assert_eq!(
        describe_culprits(search("-DFAST -include slow.h -DLEVEL=1")),
        ["-include slow.h", "added"]
    );
}

#[test]
fn removed_project_flag_is_found() {
    let project = create_project_slow_if("!FAST");
    project.write("Makefile", MAKEFILE.replace_once("-O1", "-O1 -g -DFAST"));
    let entries = "matrix:\n  flags:\n    usual: ''\n    bare: {add: -Wall, remove: -g -DFAST}\n";
    project.write("perfbisect.yaml", format!("{SUITE}{entries}"));
    assert_found(
        &project.run_bisect("flags --good usual --bad bare"),
        &["-DFAST"],
    );
}

/// With strict aliasing, gcc does not see that the second store overwrites the first.
#[test]
fn optimization_level_is_expanded_into_settings() {
    let pick = "__attribute__((noipa)) int pick(int *a, float *b) { *a = 9; *b = 0; return *a; }\n";
    let main = format_main("int n; n = pick(&n, (float *)&n); do first(); while (n--);");
    let source = format_work_function("first", 1, 0) + pick + &main;
    let project = Project::with_files(&[("main.c", &source)]);
    let finding =
        project.run_bisect("flags main.c --toolchain gcc --good='-O1 -g' --bad='-O2 -Wall'");
    assert_found(&finding, &["-fstrict-aliasing"]);
    assert_eq!(finding["culprits"][0]["within"], "-O2");
}

#[test]
fn revision_is_built_instead_of_working_tree() {
    let project = create_project_slow_if("SLOW");
    project.commit_all("Add a slow way");
    project.write("first.c", "does not compile");
    assert_found(
        &project.run_bisect("flags --good= --bad='-g -DSLOW' --rev HEAD"),
        &["-DSLOW"],
    );
}
