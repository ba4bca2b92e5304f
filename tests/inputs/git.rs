//! Repositories that git reads and libgit2 does not, and checkouts that must equal git's own.

use super::*;

/// `HEAD` is slower than `HEAD~1`, through line 1 of `src/app.c`.
fn create_history(init_options: &str) -> Project {
    let project = Project::with_files(&[
        ("src/app.c", &format_program(5)),
        ("docs/manual.txt", "first\n"),
    ]);
    write_suite(
        &project,
        "cc src/app.c -o app",
        json!({"toolchains": ["gcc"]}),
    );
    project.run_shell(&format!(
        "git init -qb main {init_options}; git config uploadpack.allowFilter true"
    ));
    project.commit_all("Start");
    project.write("src/app.c", format_program(100));
    project.commit_all("Slow down");
    project
}

#[track_caller]
fn assert_culprit(project: &Project, search: &str, expected: &str) {
    let finding = project
        .run_perfbisect(&format!("bisect {search} --json"))
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(
        get_column(&finding["culprits"], "name"),
        [expected],
        "{finding:#}"
    );
}

/// Replaces the repository by a clone of it.
fn replace_with_clone(project: &Project, options: &str) {
    project.run_shell(&format!(
        "cd ..; mv project upstream; git clone -q {options} file://$PWD/upstream project"
    ));
}

#[test]
fn partial_clones_are_compared_and_bisected() {
    for filter in ["blob:none", "tree:0", "tree:1"] {
        let project = create_history("");
        let culprit = project.run_shell("git rev-parse HEAD");
        project.write("docs/manual.txt", "second\n");
        project.commit_all("Edit the manual");
        replace_with_clone(&project, &format!("--filter={filter}"));
        assert_verdicts(
            &mut project.build_command("run --against HEAD~2"),
            &["regressed"],
        );
        assert_culprit(&project, "commits --good HEAD~2", &culprit);
    }
}

#[test]
fn edits_are_found_under_every_index_and_repository_format() {
    for (init_options, setup) in [
        ("", "git sparse-checkout set --sparse-index src"),
        ("", "git update-index --split-index"),
        (
            "",
            "git config core.repositoryFormatVersion 1; git config extensions.partialClone origin",
        ),
        (
            "",
            "cd ..; mv project main; git -C main worktree add -q --detach ../project",
        ),
        ("--object-format=sha256", "true"),
    ] {
        let project = create_history(init_options);
        project.run_shell(setup);
        // git updates the times of shared indexes and of objects that it uses, so contents are
        // compared.
        let list_git_files = || {
            project.run_shell("find $(git rev-parse --git-common-dir) -type f | sort | xargs cksum")
        };
        let before = list_git_files();
        assert_culprit(&project, "edits --good HEAD~1", "src/app.c:1");
        assert_eq!(list_git_files(), before, "{setup}");
    }
}

#[test]
fn line_ending_conversion_leaves_real_hunks() {
    for (setup, line_ending) in [
        ("echo '*.c text eol=crlf' > .gitattributes", "\r\n"),
        ("echo '*.c text eol=crlf' > .gitattributes", "\n"),
        ("git config core.autocrlf true", "\r\n"),
        ("git config core.autocrlf input", "\r\n"),
    ] {
        let project = create_history("");
        let write_program = |delay| {
            project.write(
                "src/app.c",
                format!("\n\n{}", format_program(delay)).replace('\n', line_ending),
            );
        };
        write_program(5);
        project.run_shell(setup);
        project.commit_all("Convert line endings");
        write_program(100);
        assert_culprit(&project, "edits --good HEAD", "src/app.c:3");
    }
}

#[test]
fn checkout_applies_attributes_and_filters() {
    let attributes =
        "*.dos text eol=crlf\n*.wide working-tree-encoding=UTF-16LE\n*.rot filter=rot\n";
    let project = create_history("");
    project.write(".gitattributes", attributes);
    project.write("data/a.dos", "a\r\n");
    project.write("data/a.wide", b"a\0\n\0");
    project.write("data/a.rot", "abc\n");
    project.run_shell(
        "for step in clean smudge; do git config filter.rot.$step 'tr a-z n-za-m'; done",
    );
    project.commit_all("Add data");
    let run = assert_verdicts(
        &mut project.build_command("run --against HEAD"),
        &["identical"],
    );
    let cells = run["cells"].as_array().unwrap();
    let baseline = cells
        .iter()
        .find(|cell| cell["commit"].is_string())
        .unwrap();
    let tree = project
        .get_store_path()
        .join("artifacts")
        .join(baseline["artifact"].as_str().unwrap())
        .join("tree");
    project.run_shell(&format!("diff -r data {}/data", tree.display()));
}

#[test]
fn skipped_submodule_stays_empty() {
    let project = create_history("");
    project.write(
        ".gitmodules",
        "[submodule \"data\"]\npath = data\nurl = /nonexistent/data.git\nupdate = none\n",
    );
    project.run_shell(
        "mkdir data; git add .gitmodules; git update-index --add --cacheinfo 160000,$(git \
         rev-parse HEAD),data",
    );
    project.run_shell("git commit -qm 'Add a submodule'");
    project.write("src/app.c", format_program(5));
    assert_verdicts(
        &mut project.build_command("run --against HEAD"),
        &["improved"],
    );
}

#[test]
fn relative_submodule_is_fetched_beside_an_scp_style_remote() {
    let project = create_history("");
    project.run_shell(
        "git clone -q . ../lib.git; git rm -qr src; mkdir lib; git remote add origin git@host.invalid:app.git
         git config -f .gitmodules submodule.lib.path lib; git config -f .gitmodules submodule.lib.url ../lib.git
         sed -i s,src/app,lib/src/app, perfbisect.yaml; git add .
         for revision in HEAD~1 HEAD; do
             git update-index --add --cacheinfo 160000,$(git -C ../lib.git rev-parse $revision),lib; git commit -qm Update
         done
         git config -f ../gitconfig url.$(dirname $PWD)/.insteadOf git@host.invalid:",
    );
    let mut command = project.build_command("bisect edits --good HEAD~1 --bad HEAD --json");
    let finding = CommandOutput::from_command(
        command.env("GIT_CONFIG_GLOBAL", project.get_sibling_path("gitconfig")),
    )
    .assert_exit_code(0)
    .parse_json();
    assert_eq!(
        get_column(&finding["culprits"], "name"),
        ["lib/src/app.c:1"],
        "{finding:#}"
    );
}

#[test]
fn sha256_commit_on_no_branch_is_fetched() {
    let upstream = create_history("--object-format=sha256");
    let commit = upstream.run_shell(
        "git rev-parse HEAD; git update-ref refs/pull/1/head HEAD; git reset -q --hard HEAD~1",
    );
    let url = format!("file://{}", upstream.root.display());
    let workload =
        json!({"name": "app", "git": url, "build": "cc src/app.c -o app", "run": "./app"});
    let project = Project::with_files(&[(
        "perfbisect.yaml",
        &json!({"workloads": [workload], "threshold": "50%"}).to_string(),
    )]);
    assert_culprit(
        &project,
        &format!("commits --good main --bad {commit}"),
        &commit,
    );
    assert_eq!(
        project.run_shell(&format!(
            "cat {}/mirrors/*/config | grep -c file: || true",
            project.get_store_path().display()
        )),
        "0"
    );
}

#[test]
fn lfs_content_is_built_and_searched() {
    let project = create_history("");
    project.run_shell("git lfs install --local; git lfs track '*.c'; git add --renormalize .");
    project.write("src/app.c", format_program(5));
    project.commit_all("Move the source to LFS");
    assert!(
        project
            .run_shell("git show HEAD:src/app.c")
            .starts_with("version https://git-lfs")
    );
    project.write("src/app.c", format_program(100));
    assert_culprit(&project, "edits --good HEAD", "src/app.c:1");
}

#[test]
fn suite_file_hunk_can_be_culprit() {
    let project = Project::with_files(&[("app.c", &format_program(5))]);
    write_suite(&project, "cc app.c -o app", json!({"toolchains": ["gcc"]}));
    project.commit_all("Start");
    write_suite(
        &project,
        "cc -DDELAY=100 app.c -o app",
        json!({"toolchains": ["gcc"]}),
    );
    project.write("app.c", format_program(6));
    assert_culprit(&project, "edits --good HEAD", "perfbisect.yaml:1");
}
