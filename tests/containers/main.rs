//! Compilers in container images, and the service in Docker, on a real container runtime.

mod compose;
mod image;
#[path = "../support/mod.rs"]
mod support;

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use image::TestImage;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, geteuid};
use support::{CheckedReplace, CommandOutput, Project, SPIN, get_column, wait_until};

const SUITE: &str = "workloads: [{name: spin, build: make -j2, run: ./spin}]\nthreshold: 25%\n";
const MAKEFILE: &str = "spin: spin.o idle.o\n\t$(CC) $^ $(LDLIBS) -o $@\nCFLAGS = -O1\n";

/// A make project of two files, with a toolchain for each image.
fn create_project(images: &[(&str, &TestImage)]) -> Project {
    let format_entry = |(name, image): &(&str, &TestImage)| {
        format!("  {name}: {{image: '{}', cc: /opt/vendor/cc}}\n", image.tag)
    };
    Project::with_files(&[
        ("perfbisect.yaml", SUITE),
        ("Makefile", MAKEFILE),
        ("spin.c", SPIN),
        ("idle.c", "int idle;\n"),
        (
            "toolchains.yaml",
            &format!(
                "toolchains:\n{}",
                images.iter().map(format_entry).collect::<String>()
            ),
        ),
    ])
}

#[test]
fn image_uses_one_container_and_is_identified_by_digest() {
    let image = TestImage::with_compiler("moving", 20);
    let project = create_project(&[("boxed", &image)]);
    project.write(
        "../engine",
        "#!/bin/sh\necho \"$1\" >> \"$0.log\"\nexec docker \"$@\"\n",
    );
    let run_suite = |code| {
        let mut command = project
            .build_command("run --toolchains gcc,boxed --flags=-O1 --flags='-O1 -Wall' --json");
        CommandOutput::from_command(
            command.env("PERFBISECT_CONTAINERS", project.get_sibling_path("engine")),
        )
        .assert_exit_code(code)
        .parse_json()
    };
    let count_started_containers = || {
        project
            .read("../engine.log")
            .lines()
            .filter(|line| *line == "run")
            .count()
    };
    let first_run = run_suite(1);
    assert_eq!(
        get_column(&first_run["comparisons"], "verdict"),
        ["regressed", "regressed", "identical", "identical"]
    );
    assert_eq!(
        (count_started_containers(), image.count_containers()),
        (1, 0)
    );

    assert_eq!(run_suite(1)["cost"]["compiles"], 0);
    project.write("idle.c", "int idle = 1;\n");
    assert_eq!(
        run_suite(1)["cost"]["compiles"],
        4,
        "the cache holds `spin.c` for all four cells"
    );

    let _retagged_image = TestImage::with_compiler("moving", 2);
    let retagged_run = run_suite(0);
    let get_identities =
        |run: &serde_json::Value| get_column(&run["cells"], "toolchain_identity").join(" ");
    assert_ne!(get_identities(&first_run), get_identities(&retagged_run));
    assert!(
        get_column(&retagged_run["comparisons"], "verdict").contains(&"improved"),
        "{retagged_run:#}"
    );
}

#[test]
fn bisection_mixes_images_and_host_compilers() {
    let images = [
        TestImage::with_compiler("one", 2),
        TestImage::with_compiler("two", 20),
        TestImage::with_compiler("three", 20),
    ];
    let project = create_project(&[
        ("one", &images[0]),
        ("two", &images[1]),
        ("three", &images[2]),
    ]);
    let arguments =
        "bisect versions --good gcc-11 --bad three --among gcc-11,gcc-12,one,two,three --json";
    let finding = project
        .run_perfbisect(arguments)
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(
        get_column(&finding["culprits"], "name"),
        ["two"],
        "{finding:#}"
    );
    assert_eq!(images.each_ref().map(TestImage::count_containers), [0; 3]);
}

#[test]
fn program_needing_image_library_runs_in_container_as_caller() {
    let image = TestImage::with_compiler("library", 2);
    let project = create_project(&[("boxed", &image)]);
    project.write("Makefile", format!("{MAKEFILE}LDLIBS = -lvendor\n"));
    project.write(
        "idle.c",
        "int vendor(void);\nint idle(void) { return vendor(); }\n",
    );
    std::fs::copy(
        env!("CARGO_BIN_EXE_perfbisect"),
        project.get_sibling_path("perfbisect"),
    )
    .unwrap();
    let mut command = Command::new(project.get_sibling_path("perfbisect"));
    command.args(
        "run --toolchains boxed --flags=-O1 --flags=-DMORE --store ../store --json".split(' '),
    );
    command
        .current_dir(&project.root)
        .env("HOME", project.get_sibling_path(""))
        .env("PERFBISECT_LOCK", project.get_sibling_path("lock"));
    let user = if geteuid().is_root() {
        12345
    } else {
        geteuid().as_raw()
    };
    if geteuid().is_root() {
        // An unprivileged member of the Docker socket's group.
        project.run_shell(&format!("chown -R {user} .."));
        command
            .uid(user)
            .gid(std::fs::metadata("/var/run/docker.sock").unwrap().gid());
    }
    project.write(
        "spin.c",
        SPIN.replace_once(
            "    spin();",
            "    spin();\n#ifdef MORE\nfor (int n = 9; n--;) spin();\n#endif",
        ),
    );
    let run = CommandOutput::from_command(&mut command)
        .assert_exit_code(1)
        .parse_json();
    let [baseline_seconds, _] =
        [0, 1].map(|index| run["comparisons"][0]["values"][index].as_f64().unwrap());
    assert!(
        baseline_seconds < 0.1,
        "starting a container takes longer than this, and is not timed: {run:#}"
    );
    assert_eq!(
        project.run_shell(&format!("find ../store ! -uid {user}")),
        ""
    );
    assert_ne!(project.run_shell("find ../store -name spin.o"), "");
}

#[test]
fn container_is_removed_after_sigint_or_sigkill() {
    let image = TestImage::with_compiler("stopped", 2);
    let project = create_project(&[("boxed", &image)]);
    project.write("Makefile", "spin:\n\ttouch begun; sleep 600\n");
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        project.run_shell("rm -rf ../store");
        let mut command = project.build_command("run --toolchains boxed");
        let child = command
            .process_group(0)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        wait_until("the build begins", || {
            !project.run_shell("find .. -name begun || true").is_empty()
        });
        assert_eq!(image.count_containers(), 1);
        killpg(Pid::from_raw(child.id() as i32), signal).unwrap();
        CommandOutput::from_child(child);
        assert!(signal == Signal::SIGKILL || image.count_containers() == 0);
        wait_until("the container is removed", || image.count_containers() == 0);
    }
}

#[test]
fn missing_runtime_image_or_compiler_is_reported() {
    let image = TestImage::with_compiler("errors", 2);
    let project = create_project(&[]);
    let assert_rejected = |entry: &str, variable: (&str, &str), expected_message: &str| {
        project.write(
            "toolchains.yaml",
            format!("toolchains:\n  boxed: {entry}\n"),
        );
        CommandOutput::from_command(
            project
                .build_command("run --toolchains boxed")
                .env(variable.0, variable.1),
        )
        .assert_exit_code(2)
        .assert_output_contains(expected_message);
    };
    let docker = ("PERFBISECT_CONTAINERS", "docker");
    let valid_entry = format!("{{image: '{}'}}", image.tag);
    assert_rejected(
        "{image: 'perfbisect-test:absent'}",
        docker,
        "has no image `perfbisect-test:absent`",
    );
    assert_rejected(
        &format!("{{image: '{}', cc: icx}}", image.tag),
        docker,
        "icx",
    );
    assert_rejected(
        &valid_entry,
        ("PERFBISECT_CONTAINERS", "no-engine"),
        "no-engine, which is not installed",
    );
    let socket = format!(
        "unix://{}",
        project.get_sibling_path("stopped.sock").display()
    );
    project.write(
        "toolchains.yaml",
        format!("toolchains:\n  boxed: {valid_entry}\n"),
    );
    let mut command = project.build_command("run --toolchains boxed");
    CommandOutput::from_command(command.env("DOCKER_HOST", socket).env(docker.0, docker.1))
        .assert_output_contains("start its daemon");
}
