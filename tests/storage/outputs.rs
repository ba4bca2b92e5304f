//! A file that the user names keeps its kind, its mode and its other names.

use crate::create_plain_project;

#[test]
fn outputs_are_written_through_links_fifos_and_devices() {
    let project = create_plain_project();
    project.run_shell("cd ..; mkdir out; cd out; echo old > target.csv; ln -s target.csv link.csv; ln -s new.xml dangling.xml
                echo old > private.md; chmod 640 private.md; echo old > first.html; ln first.html second.html");
    let reports = "--csv ../out/link.csv --junit ../out/dangling.xml --markdown ../out/private.md --html \
         ../out/first.html";
    project
        .run_perfbisect(&format!("run {reports}"))
        .assert_exit_code(1);
    for name in ["target.csv", "new.xml", "private.md", "second.html"] {
        assert!(
            project
                .read(&format!("../out/{name}"))
                .contains("regressed"),
            "{name}"
        );
    }
    assert_eq!(
        project
            .run_shell("cd ../out; test -L link.csv; test -L dangling.xml; stat -c %a private.md"),
        "640"
    );

    let perfbisect = format!(
        "timeout 60 {} --store ../store",
        env!("CARGO_BIN_EXE_perfbisect")
    );
    // The link has the target of `/dev/stdout`, so that a failure cannot replace the system's.
    project.run_shell(&format!(
        "cd ../out; mkfifo fifo; ln -s /proc/self/fd/1 stdout
         timeout 60 cat fifo > piped.bundle & {perfbisect} pack ../project -o fifo; wait; test -p fifo; zstd -t piped.bundle
         (echo before; {perfbisect} export --format csv -o stdout; echo after) > log; test -L stdout"
    ));
    let log = project.read("../out/log");
    assert!(
        log.starts_with("before\n") && log.contains("regressed") && log.ends_with("\nafter\n"),
        "{log}"
    );
}
