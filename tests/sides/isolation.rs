//! No write of a build or a run reaches the user's files, another cell or the store.

use super::*;

const FAST_SLOW: &str = "flags: {fast: -DDELAY=5, slow: -DDELAY=80}";
const WRITE_RESULTS: &str =
    r#"fputs("new", fopen("data/result.txt", "w")); fputs("new", fopen("data/new.txt", "w"));"#;

#[test]
fn large_data_directory_is_not_written() {
    let program = format_program(
        &format!(r#"if (!fopen("data/mesh.bin", "r")) return 1; {WRITE_RESULTS}"#),
        "DELAY",
    );
    let suite = format_suite("sources: [app.c], run: ./app data", FAST_SLOW);
    let project = Project::with_files(&[
        ("app.c", &program),
        ("perfbisect.yaml", &suite),
        ("data/result.txt", "keep"),
    ]);
    project.run_shell("head -c 70M /dev/zero > data/mesh.bin");
    assert_verdicts(&run_json(&project, ""), &["regressed"]);
    assert_eq!(
        project.run_shell("cat data/result.txt; ls data"),
        "keepmesh.bin\nresult.txt"
    );
}

#[test]
fn sparse_file_is_copied_with_its_holes() {
    let body = r#"FILE *file = fopen("data/mesh.bin", "r+");
        if (fgetc(file) != 'a' || fseek(file, 90 << 20, SEEK_SET) || fgetc(file) != 'z') return 1;
        fseek(file, 1, SEEK_SET); fputc('!', file);"#;
    let suite = format_suite("sources: [app.c], run: ./app data", "");
    let project = Project::with_files(&[
        ("app.c", &format_program(body, "1")),
        ("perfbisect.yaml", &suite),
    ]);
    project.write("data/mesh.bin", "ab");
    project.run_shell(
        "truncate -s 90M data/mesh.bin; printf z >> data/mesh.bin; truncate -s 99M data/mesh.bin",
    );
    project.run_perfbisect("run").assert_exit_code(0);
    assert_eq!(project.run_shell("head -c 2 data/mesh.bin"), "ab");
    assert!(
        project
            .run_shell("du -sm ../store/artifacts | cut -f1")
            .parse::<u32>()
            .unwrap()
            < 10
    );
}

#[test]
fn committed_links_are_not_written_through() {
    let suite = format_suite("build: cc app.c -o app, run: ./app", "");
    let body = format!(
        r#"if (!fopen("data/result.txt", "r")) return 1; {WRITE_RESULTS} fopen("dangling", "w");"#
    );
    for (directory, link_text) in [
        ("../outside", "$PWD/../outside"),
        ("../outside", "../outside"),
        ("real", "$PWD/real"),
    ] {
        let project = Project::with_files(&[
            ("app.c", &format_program(&body, "20")),
            ("perfbisect.yaml", &suite),
        ]);
        project.write(&format!("{directory}/result.txt"), "keep");
        project.run_shell(&format!(
            "ln -s {link_text} data; ln -s $PWD/../absent.txt dangling"
        ));
        project.commit_all("first");
        assert_no_change(&run_json(&project, "--against HEAD"));
        assert_eq!(
            project.run_shell("cat data/result.txt; ls data"),
            "keepresult.txt",
            "{link_text}"
        );
        assert!(!project.get_sibling_path("absent.txt").exists());
    }
}

#[test]
fn parent_directories_are_private_to_each_cell() {
    let body = r#"int delay = 0; FILE *file = fopen("../../delay.txt", "r"); if (fscanf(file, "%d", &delay) != 1) return 1;
        fputs("damage", fopen("../artifact.json", "w"));"#;
    let build = r#"build: 'cc app.c -o app && echo DELAY | cc -E -P - > value && cp value ../../delay.txt', run: ./app"#;
    let project = Project::with_files(&[
        ("app.c", &format_program(body, "delay")),
        ("perfbisect.yaml", &format_suite(build, FAST_SLOW)),
    ]);
    assert_verdicts(&run_json(&project, ""), &["regressed"]);
    assert_eq!(
        project
            .run_shell("ls ../store/artifacts | wc -l; cut -c1 ../store/artifacts/*/artifact.json"),
        "2\n{\n{"
    );
}
