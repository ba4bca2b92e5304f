//! The contents of the private copy.

use super::*;

const READ_INPUT_SOURCE: &str = r#"#include <stdio.h>
int main(int count, char **args) {
    FILE *file = fopen(count > 1 ? args[1] : "input.txt", "r+");
    printf("%c\n", fgetc(file));
    fputc('!', fopen("output.txt", "w"));
}
"#;

#[test]
fn loose_source_copies_only_referenced_files() {
    let main = format!("#include \"../shared/a.h\"\n{READ_INPUT_SOURCE}");
    let files = [
        ("x/main.c", main.as_str()),
        ("x/input.txt", "A"),
        ("x/output.txt", "mine"),
        ("x/private", "secret"),
    ];
    let project = Project::with_files(&files);
    project.write("shared/a.h", "#include \"b.h\"");
    project.write("shared/b.h", "");
    let cell = run_suite(&project, "x/main.c --toolchains gcc-12");
    assert_eq!(
        (
            cell.run_program().as_str(),
            project.read("x/output.txt").as_str()
        ),
        ("A", "mine")
    );
    assert!(!cell.get_root().join("private").exists());
}

#[test]
fn editing_one_workload_keeps_artifact_of_another() {
    let suite = "workloads: [{sources: [a.c], run: ./a data/in}, {sources: [b.c]}]\n\
         matrix: {toolchains: [gcc-12]}";
    let project = Project::with_files(&[
        ("a.c", READ_INPUT_SOURCE),
        ("b.c", PRINT_COMPILER_SOURCE),
        ("data/in", "B"),
        ("perfbisect.yaml", suite),
    ]);
    let first = run_suite(&project, "");
    project.write("b.c", PRINT_COMPILER_SOURCE.replace_once("V 0", "V 1"));
    let second = run_suite(&project, "");
    assert_eq!(
        (
            second.run_program().as_str(),
            second.get_compile_count(),
            second.get_root()
        ),
        ("B", 1, first.get_root())
    );
}

#[test]
fn ignored_data_and_links_are_copied() {
    let build = "cc main.c -o app && touch linked/new && cat absolute > seen && (git rev-parse HEAD || \
         echo none) > version";
    let project = create_project(
        build,
        &[
            ("main.c", READ_INPUT_SOURCE),
            ("../elsewhere/data", "C"),
            (".gitignore", "input.txt"),
        ],
    );
    project.run_shell(
        "ln -s ../elsewhere linked; ln -s linked/data input.txt; ln -s $PWD/main.c absolute; ln \
         -s . self",
    );
    project.commit_all("one");
    let mut command = project.build_command("run --json");
    let id = CommandOutput::from_command(command.env("PERFBISECT_STORE", "results"))
        .assert_exit_code(0)
        .parse_json()["cells"][0]["artifact"]
        .clone();
    let tree = format!("results/artifacts/{}/tree", id.as_str().unwrap());
    assert_eq!(
        project
            .run_shell(&format!("cd {tree}; ./app; cat version; ls -A"))
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" "),
        "C none .gitignore .perfbisect-objects absolute app input.txt linked main.c \
         output.txt perfbisect.yaml seen self version"
    );
    assert_eq!(project.run_shell("ls ../elsewhere"), "data");
}

#[test]
fn referenced_sibling_directories_are_copied() {
    let suite = format_suite("make").replace_once("./app", "../bin/app");
    let makefile = "TOP = ..\nall:\n\tmkdir -p $(TOP)/bin; $(CC) ../lib/main.c -o $(TOP)/bin/app\n";
    let files = [
        ("src/perfbisect.yaml", suite.as_str()),
        ("src/Makefile", makefile),
        ("lib/main.c", PRINT_COMPILER_SOURCE),
        ("x/y", ""),
    ];
    let project = Project::with_files(&files);
    let untracked = run_suite(&project, "src");
    assert_eq!(
        (
            untracked.run_program().as_str(),
            untracked.get_root().join("../x").exists()
        ),
        ("gcc 0", false)
    );
    project.write(
        "src/Makefile",
        makefile.replace_once("../lib", "$(TOP)/lib"),
    );
    project.commit_all("one");
    let tracked = run_suite(&project, "src");
    assert_eq!(
        (
            tracked.run_program().as_str(),
            tracked.get_root().join("../x/y").exists()
        ),
        ("gcc 0", true)
    );
    assert!(!project.root.join("bin").exists());
}

#[test]
fn local_and_remote_revisions_include_submodules() {
    let inner = Project::with_files(&[("value.h", "#define V 1")]);
    inner.commit_all("one");
    let project = Project::with_files(&[
        ("main.c", PRINT_COMPILER_SOURCE),
        (
            "build.sh",
            "#!/bin/sh\ncc -include inner/value.h main.c -o app",
        ),
    ]);
    project.commit_all("one");
    project.run_shell(&format!(
        "git -c protocol.file.allow=always submodule -q add {} inner",
        inner.root.display()
    ));
    let first = project.commit_all("two");
    project.run_shell(
        "git tag old; echo '#error uncommitted' > inner/value.h; echo '#error new' > main.c; \
         git commit -qm three main.c",
    );
    for url in [
        project.root.display().to_string(),
        format!("file://{}", project.root.display()),
    ] {
        project.write(
            "../suite.yaml",
            format_suite("./build.sh").replace_once(
                "name: app",
                &format!("name: app\n    git: {url}\n    rev: old"),
            ),
        );
        let cell = run_suite(&project, "../suite.yaml");
        assert_eq!(
            (
                cell.run_program().as_str(),
                cell.artifact["commit"].as_str()
            ),
            ("gcc 1", Some(first.as_str()))
        );
    }
    assert_eq!(project.run_shell("git status --porcelain"), "M inner");
}
