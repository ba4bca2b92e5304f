//! Compiler releases, from this machine and from a bundle.

use crate::support::{CheckedReplace, Project, get_column};
use crate::{assert_found, format_main, format_work_function};

const RELEASES: &str = "r1,r2,r3,r4,r5,r6";

/// Six toolchains, of which the third brings a slowdown and the sixth fixes it.
fn create_release_project() -> Project {
    let source = format_work_function("first", "RELEASE >= 3 && RELEASE < 6 ? 9 : 1", 0)
        .replace_once("sink + 0", "sink + RELEASE");
    let entries =
        (1..=6).map(|number| format!("  r{number}: {{cc: gcc, flags: -DRELEASE={number}}}\n"));
    let toolchains = format!("toolchains:\n{}", entries.collect::<String>());
    let suite = "workloads: [{name: app, sources: [main.c, first.c]}]\nthreshold: 25%\n";
    let main = format_main("first();");
    Project::with_files(&[
        ("first.c", &source),
        ("main.c", &main),
        ("toolchains.yaml", &toolchains),
        ("perfbisect.yaml", suite),
    ])
}

#[test]
fn first_bad_release_is_found_and_newest_is_tested() {
    let finding = create_release_project()
        .run_bisect(&format!("versions --good r1 --bad r5 --among {RELEASES}"));
    assert_found(&finding, &["r3"]);
    assert_eq!(get_column(&finding["culprits"], "kind"), ["version"]);
    assert_eq!(
        (&finding["newest"]["name"], &finding["newest"]["fixed"]),
        (&"r6".into(), &true.into())
    );
    assert!(
        get_column(&finding["probes"], "candidate").contains(&"r4"),
        "{finding:#}"
    );
}

#[test]
fn bundle_is_searched_without_sources_or_compilers() {
    let project = create_release_project();
    project
        .run_perfbisect(&format!("pack --toolchains {RELEASES} -o ../builds.bundle"))
        .assert_exit_code(0);
    let empty_project = Project::new();
    let bundle = project.get_sibling_path("builds.bundle");
    project.run_shell("rm -r * ../store");
    let finding = empty_project.run_bisect(&format!(
        "versions {} --good r1 --bad r5 --among {RELEASES}",
        bundle.display()
    ));
    assert_found(&finding, &["r3"]);
    assert_eq!(finding["cost"]["compiles"], 0);
    empty_project
        .run_perfbisect(&format!(
            "bisect flags {} --good= --bad=-g",
            bundle.display()
        ))
        .assert_exit_code(2)
        .assert_output_contains("must compile");
}

#[test]
fn intermediate_releases_are_discovered_automatically() {
    let source = format_work_function("first", "__clang_major__ >= 15 ? 9 : 1", 0)
        + &format_main("first();");
    let project = Project::with_files(&[("main.c", &source)]);
    assert_found(
        &project.run_bisect("versions main.c --good clang-13 --bad clang-16 --skip-newest"),
        &["clang-15"],
    );
}
