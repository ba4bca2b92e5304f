//! Histories and releases in which a slowdown is reverted, lands again, or is cancelled.

use crate::support::{CheckedReplace, Project, get_column};
use crate::{SUITE, assert_found, count_probes, format_main};

/// A function that sleeps for `delay` milliseconds, which may be an expression.
fn format_sleep(name: &str, delay: impl std::fmt::Display) -> String {
    format!("int usleep(unsigned); void {name}(void) {{ usleep(({delay}) * 1000); }}\n")
}

impl Project {
    fn commit_delay(&self, name: &str, delay: u32) -> String {
        self.commit_file(&format!("{name}.c"), format_sleep(name, delay))
    }

    fn commit_revert(&self, commit: &str) -> String {
        self.run_shell(&format!(
            "git revert --no-edit {commit} > /dev/null; git rev-parse HEAD"
        ))
    }

    fn search_commits(&self) -> serde_json::Value {
        self.run_bisect("commits --good good")
    }
}

/// `first` and `second` sleep for 5 ms each.
fn create_project() -> Project {
    let project = crate::create_base_project();
    project.write("first.c", format_sleep("first", 5));
    project.commit_delay("second", 5);
    project.run_shell("git tag -f good");
    project
}

#[test]
fn reverted_slowdown_is_not_blamed_for_an_equal_later_one() {
    let project = create_project();
    let reverted = project.commit_delay("first", 65);
    project.add_empty_commits(12);
    project.commit_revert(&reverted);
    project.add_empty_commits(2);
    let culprit = project.commit_delay("second", 65);
    project.add_empty_commits(2);
    let finding = project.search_commits();
    assert_found(&finding, &[&culprit]);
    assert!(
        finding["notes"].to_string().contains(&reverted[..10]),
        "{finding:#}"
    );
}

#[test]
fn second_landing_is_named() {
    let project = create_project();
    let first_landing = project.commit_delay("first", 65);
    project.add_empty_commits(12);
    let revert = project.commit_revert(&first_landing);
    let second_landing = project.commit_revert(&revert);
    project.add_empty_commits(2);
    assert_found(&project.search_commits(), &[&second_landing]);
}

#[test]
fn second_landing_after_an_inexact_fix_is_named() {
    let project = create_project();
    project.commit_delay("first", 65);
    project.add_empty_commits(12);
    project.commit_delay("first", 4);
    let second_landing = project.commit_delay("first", 66);
    project.add_empty_commits(2);
    assert_found(&project.search_commits(), &[&second_landing]);
}

#[test]
fn slowdown_that_lands_on_the_same_line_before_the_revert_is_named() {
    let project = create_project();
    project.run_shell("git rm -q second.c");
    let commit_delays = |first: u32, second: u32| {
        project.commit_file(
            "first.c",
            format_sleep("first", first).replace_once("\n", " ") + &format_sleep("second", second),
        )
    };
    commit_delays(5, 5);
    project.run_shell("git tag -f good");
    commit_delays(65, 5);
    project.add_empty_commits(4);
    let culprit = commit_delays(65, 65);
    project.add_empty_commits(4);
    commit_delays(5, 65);
    let finding = project.search_commits();
    assert_found(&finding, &[&culprit]);
    assert_eq!(finding["culprits"][0]["share"], 1.0);
}

#[test]
fn slowdown_that_another_file_disables_is_not_blamed() {
    let project = create_project();
    project.commit_file("config.h", "#define CHECKS 1\n");
    project.commit_file(
        "first.c",
        "#include \"config.h\"\n".to_owned() + &format_sleep("first", "5 + 60 * CHECKS"),
    );
    project.add_empty_commits(12);
    project.commit_file("config.h", "#define CHECKS 0\n");
    let culprit = project.commit_delay("second", 65);
    project.add_empty_commits(2);
    assert_found(&project.search_commits(), &[&culprit]);
}

#[test]
fn commit_that_swaps_one_slowdown_for_another_is_named() {
    let project = create_project();
    project.commit_delay("first", 65);
    project.add_empty_commits(3);
    project.write("first.c", format_sleep("first", 5));
    let culprit = project.commit_delay("second", 65);
    project.add_empty_commits(3);
    assert_found(&project.search_commits(), &[&culprit]);
}

#[test]
fn partially_reverted_slowdown_is_named_beside_a_later_one() {
    let project = create_project();
    let earlier = project.commit_delay("first", 95);
    project.add_empty_commits(12);
    project.commit_delay("first", 50);
    let later = project.commit_delay("second", 50);
    project.add_empty_commits(2);
    assert_found(&project.search_commits(), &[&earlier, &later]);
}

#[test]
fn slowdown_whose_code_was_moved_is_still_named() {
    let project = create_project();
    let culprit = project.commit_delay("first", 65);
    project.add_empty_commits(2);
    project.run_shell("cat first.c >> second.c; echo 'int unused;' > first.c");
    project.commit_all("Move first");
    project.add_empty_commits(2);
    assert_found(&project.search_commits(), &[&culprit]);
}

#[test]
fn part_of_a_merged_branch_that_was_reverted_later_is_not_blamed() {
    let project = create_project();
    project.run_shell("git checkout -qb side");
    let reverted = project.commit_delay("first", 65);
    let culprit = project.commit_delay("second", 305);
    project.run_shell("git checkout -q main; git merge -q --no-ff --no-edit side");
    project.commit_revert(&reverted);
    let finding = project.search_commits();
    let names = get_column(&finding["culprits"], "name");
    assert!(
        names.contains(&culprit.as_str()) && !names.contains(&reverted.as_str()),
        "{finding:#}"
    );
}

#[test]
fn lasting_culprit_costs_one_quick_check_at_the_bad_end() {
    let project = create_project();
    let culprit = project.commit_delay("first", 65);
    project.commit_file("notes.txt", "later\n");
    let finding = project.search_commits();
    assert_found(&finding, &[&culprit]);
    assert_eq!(
        (
            count_probes(&finding, "comparison"),
            &finding["cost"]["builds"]
        ),
        (2, &4.into()),
        "{finding:#}"
    );
}

#[test]
fn flag_that_another_flag_cancels_is_not_blamed() {
    let project = create_project();
    let delay = "#if defined A && !defined B\n#define DELAY 65\n#elif defined C\n#define DELAY 65\n\
                 #else\n#define DELAY 5\n#endif\n";
    project.write(
        "first.c",
        delay.to_owned() + &format_sleep("first", "DELAY"),
    );
    assert_found(
        &project.run_bisect("flags --good= '--bad=-DA -DX -DB -DC'"),
        &["-DC"],
    );
}

/// Searches the releases r1 to r8, whose two functions sleep for these expressions of `RELEASE`.
fn search_releases(first_delay: &str, second_delay: &str) -> serde_json::Value {
    let entries =
        (1..=8).map(|number| format!("  r{number}: {{cc: gcc, flags: -DRELEASE={number}}}\n"));
    let source = format_sleep("first", first_delay) + &format_sleep("second", second_delay);
    let project = Project::with_files(&[
        ("work.c", &source),
        ("main.c", &format_main("first(); second();")),
        (
            "toolchains.yaml",
            &format!("toolchains:\n{}", entries.collect::<String>()),
        ),
        (
            "perfbisect.yaml",
            &SUITE.replace_once("build: make, run: ./app", "sources: [main.c, work.c]"),
        ),
    ]);
    project
        .run_perfbisect("bisect versions --good r1 --bad r8 --among r1,r2,r3,r4,r5,r6,r7,r8 --json")
        .parse_json()
}

#[test]
fn release_that_brings_a_fixed_slowdown_back_is_named() {
    assert_found(
        &search_releases("RELEASE >= 2 && RELEASE != 6 ? 65 : 5", "5"),
        &["r7"],
    );
}

#[test]
fn release_whose_slowdown_overlaps_a_fixed_one_is_named() {
    assert_found(
        &search_releases(
            "RELEASE >= 2 && RELEASE < 7 ? 65 : 5",
            "RELEASE >= 5 ? 65 : 5",
        ),
        &["r5"],
    );
}

#[test]
fn overlapping_slowdowns_are_inconclusive_if_every_release_changes_the_code() {
    let finding = search_releases(
        "(RELEASE >= 2 && RELEASE < 7 ? 65 : 5) + RELEASE / 100.0",
        "RELEASE >= 5 ? 65 : 5",
    );
    assert_eq!(finding["outcome"], "inconclusive", "{finding:#}");
}

#[test]
fn second_landing_in_data_is_named_although_the_hot_code_changed_with_the_first() {
    let project = crate::create_base_project();
    project.write("size.txt", "1\n");
    project.commit_file(
        "main.c",
        format_main("int n; fscanf(fopen(\"size.txt\", \"r\"), \"%d\", &n); while (n--) first();"),
    );
    project.run_shell("git tag -f good");
    project.write("first.c", crate::format_work_function("first", 1, 1));
    project.commit_file("size.txt", "9\n");
    project.commit_file("size.txt", "1\n");
    let second_landing = project.commit_file("size.txt", "9\n");
    assert_found(&project.search_commits(), &[&second_landing]);
}
