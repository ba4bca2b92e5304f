//! Histories with merges, submodules or untestable commits.

use crate::support::{CheckedReplace, Project, get_column};
use crate::{SUITE, assert_found, create_base_project, format_main, format_work_function};

#[test]
fn untestable_commits_are_skipped() {
    let project = create_base_project();
    project.commit_file("first.c", "does not compile");
    project.add_empty_commits(6);
    project.commit_file("first.c", "void first(void) { __builtin_trap(); }");
    project.add_empty_commits(3);
    project.commit_file("first.c", format_work_function("first", 1, 0));
    let culprit = project.commit_file("first.c", format_work_function("first", 9, 0));
    project.add_empty_commits(1);
    assert_found(&project.run_bisect("commits --good good"), &[&culprit]);
}

#[test]
fn culprit_among_untestable_commits_gives_their_range() {
    let project = create_base_project();
    project.add_empty_commits(3);
    let broken = project.commit_file("second.c", "does not compile");
    let culprit = project.commit_file("first.c", format_work_function("first", 9, 0));
    let repair = project.commit_file("second.c", format_work_function("second", 1, 0));
    project.add_empty_commits(3);
    let finding = project.run_bisect("commits --good good");
    assert_eq!(finding["outcome"], "range");
    assert_eq!(
        get_column(&finding["culprits"], "name"),
        [broken, culprit, repair]
    );
}

#[test]
fn culprit_inside_merged_branch_is_found() {
    let project = create_base_project();
    project.run_shell("git checkout -qb side");
    project.add_empty_commits(2);
    let culprit = project.commit_file("first.c", format_work_function("first", 9, 0));
    project.add_empty_commits(2);
    project.run_shell("git checkout -q main");
    project.commit_file("second.c", format_work_function("second", 1, 1));
    // `main` is merged into the branch before the branch is merged back.
    project.run_shell("git checkout -q side; git merge -q --no-edit main; git checkout -q main");
    project.commit_file("second.c", format_work_function("second", 1, 2));
    let merge = project.run_shell("git merge -q --no-edit side; git rev-parse HEAD");
    project.add_empty_commits(2);
    let finding = project.run_bisect("commits --good good");
    assert_found(&finding, &[&culprit]);
    assert!(finding["culprits"][0]["within"].is_string() && culprit != merge);
}

#[test]
fn merge_of_two_neutral_branches_is_the_culprit() {
    let project = create_base_project();
    project.write("a.h", "#define A 0\n");
    project.write("b.h", "#define B 0\n");
    project.commit_file(
        "first.c",
        format!(
            "#include \"a.h\"\n#include \"b.h\"\n{}",
            format_work_function("first", "1 + A * B", 0)
        ),
    );
    project.run_shell("git tag -f good; git checkout -qb side");
    project.commit_file("a.h", "#define A 3\n");
    project.run_shell("git checkout -q main");
    project.commit_file("b.h", "#define B 3\n");
    let merge = project.run_shell("git merge -q --no-edit side; git rev-parse HEAD");
    project.add_empty_commits(2);
    assert_found(&project.run_bisect("commits --good good"), &[&merge]);
}

#[test]
fn culprit_inside_submodule_is_found_by_commits_and_edits() {
    let library = Project::with_files(&[("second.c", &format_work_function("second", 1, 0))]);
    library.commit_all("Start");
    let project = create_base_project();
    let git = "git -c protocol.file.allow=always";
    project.run_shell(&format!(
        "git rm -q second.c; {git} submodule -q add {} lib",
        library.root.display()
    ));
    project.commit_all("Use the library");
    project.run_shell("git tag -f good");
    library.add_empty_commits(3);
    let culprit = library.commit_file("second.c", format_work_function("second", 9, 0));
    library.commit_file("notes.txt", "later\n");
    project.add_empty_commits(2);
    project.run_shell(&format!("{git} -C lib pull -q"));
    let update = project.commit_all("Update the library");
    project.add_empty_commits(2);
    let finding = project.run_bisect("commits --good good");
    assert_found(&finding, &[&culprit]);
    assert_eq!(finding["culprits"][0]["within"], update);
    assert_found(
        &project.run_bisect("edits --good good --bad HEAD"),
        &["lib/second.c:5"],
    );
}

#[test]
fn workload_in_repository_subdirectory_is_bisected() {
    let project = create_base_project();
    project.run_shell("mkdir app; git mv Makefile *.c app");
    project.commit_file(
        "perfbisect.yaml",
        SUITE.replace_once("build:", "dir: app, build:"),
    );
    project.run_shell("git tag -f good");
    project.commit_file("elsewhere.c", "does not compile");
    let culprit = project.commit_file("app/first.c", format_work_function("first", 9, 0));
    project.add_empty_commits(2);
    assert_found(&project.run_bisect("commits --good good"), &[&culprit]);
    assert_found(&project.run_bisect("edits --good good"), &["app/first.c:5"]);
}

/// The compiler is a C program that passes its arguments to the system's gcc and adds a macro
/// definition.
#[test]
fn compiler_repository_is_bisected() {
    let driver = |work: u32| {
        format!(
            "#include <unistd.h>\nint main(int count, char **given) {{\n  char *words[4096] \
             = {{\"/usr/bin/gcc\", \"-DWORK={work}\"}};\n\
             for (int n = 1; n < count; n++) words[n + 1] = given[n];\n  return \
             execv(words[0], words);\n}}\n"
        )
    };
    let compiler = Project::with_files(&[("driver.c", &driver(1))]);
    let good = compiler.commit_all("Start");
    compiler.commit_file("driver.c", "does not compile");
    compiler.commit_file("driver.c", driver(1));
    let culprit = compiler.commit_file("driver.c", driver(9));
    compiler.add_empty_commits(1);
    let suite = format!(
        "workloads: [{{name: app, sources: [main.c, first.c]}}]\nthreshold: 25%\n\
         compiler: {{dir: {}, build: cc driver.c -o my-gcc, program: my-gcc}}\n",
        compiler.root.display()
    );
    let sources = [
        ("main.c", format_main("first();")),
        ("first.c", format_work_function("first", "WORK", 0)),
        ("perfbisect.yaml", suite),
    ];
    let project = Project::new();
    for (path, text) in sources.iter() {
        project.write(path, text);
    }
    assert_found(
        &project.run_bisect(&format!("commits --compiler --good {good}")),
        &[&culprit],
    );
}
