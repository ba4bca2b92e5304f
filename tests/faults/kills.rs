//! SIGKILL at seeded random times. `PERFBISECT_KILLS` sets the number of kills per command (default
//! 3).

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use crate::channel::MockChannel;
use crate::support::{CheckedReplace, CommandOutput, Project, SPIN, wait_until};
use crate::{assert_database_integrity, assert_regressed, create_regressed_project};

/// No command completes its work in less time.
const MIN_DELAY: Duration = Duration::from_micros(100);

/// Repeatedly calls `prepare`, kills the command at a random time, runs it again and passes the
/// output to `check`.
fn assert_recovers_from_kills(
    project: &Project,
    arguments: &str,
    prepare: impl Fn(),
    check: impl Fn(CommandOutput),
) {
    kill_and_rerun(
        project,
        || project.build_command(arguments),
        prepare,
        |mut command| check(CommandOutput::from_command(&mut command)),
    );
}

fn kill_and_rerun(
    project: &Project,
    command: impl Fn() -> Command,
    prepare: impl Fn(),
    complete: impl Fn(Command),
) {
    let command = || {
        let mut command = command();
        // With a private lock, the command's duration excludes waiting for other tests.
        command
            .env("PERFBISECT_LOCK", project.get_sibling_path("lock"))
            .env("PERFBISECT_CACHE", project.get_sibling_path("cache"));
        command
    };
    prepare();
    let start_time = Instant::now();
    complete(command());
    let mut max_delay = start_time.elapsed();
    let mut rng = StdRng::seed_from_u64(command().get_args().len() as u64);
    let mut remaining_kills: u32 =
        std::env::var("PERFBISECT_KILLS").map_or(3, |count| count.parse().unwrap());
    while remaining_kills > 0 {
        prepare();
        let delay = max_delay.mul_f64(rng.random());
        if !kill_after_delay(command(), delay) {
            // The command is faster than `delay`. This attempt does not count as a kill.
            assert!(delay > MIN_DELAY, "the command exited within {delay:?}");
            max_delay = delay;
            continue;
        }
        remaining_kills -= 1;
        wait_until("all descendant processes have exited", || {
            project.count_leftover_processes() == 0
        });
        assert_database_integrity(project);
        complete(command());
    }
}

/// Returns true if SIGKILL terminated `command`, and false if it had already exited.
fn kill_after_delay(mut command: Command, delay: Duration) -> bool {
    let mut child = command
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    std::thread::sleep(delay);
    child.kill().unwrap();
    child.wait().unwrap().signal() == Some(Signal::SIGKILL as i32)
}

fn export_runs(project: &Project) -> Vec<Value> {
    let export = project
        .run_perfbisect("export")
        .assert_exit_code(0)
        .parse_json();
    export["runs"].as_array().unwrap().clone()
}

fn remove_store(project: &Project) {
    std::fs::remove_dir_all(project.get_store_path()).ok();
}

#[test]
fn run_recovers_from_sigkill() {
    let project = create_regressed_project();
    assert_recovers_from_kills(
        &project,
        "run --json",
        || remove_store(&project),
        |output| assert_regressed(&output.assert_exit_code(1).parse_json()),
    );
}

#[test]
fn bisect_recovers_from_sigkill() {
    let project = create_regressed_project();
    let commits: Vec<_> = (0..8)
        .map(|number| {
            let work = if number < 5 { "WORK 2" } else { "WORK 12" };
            project.write(
                "spin.c",
                format!(
                    "{}int version = {number};\n",
                    SPIN.replace_once("WORK 2", work)
                ),
            );
            project.commit_all("Change")
        })
        .collect();
    let arguments = format!("bisect commits --good {} --bad HEAD --json", commits[0]);
    let check = |output: CommandOutput| {
        assert_eq!(
            output.assert_exit_code(0).parse_json()["culprits"][0]["name"],
            commits[5]
        );
    };
    assert_recovers_from_kills(&project, &arguments, || remove_store(&project), check);
}

#[test]
fn import_recovers_from_sigkill() {
    let project = create_regressed_project();
    let format_result =
        |n| format!(r#"{{"results": [{{"command": "a", "mean": {n}, "times": [{n}, {n}.5]}}]}}"#);
    let files: Vec<_> = (1..=60).map(|n| format!("{n}.json")).collect();
    for (name, n) in files.iter().zip(1..) {
        project.write(name, format_result(n));
    }
    assert_recovers_from_kills(
        &project,
        &format!("import --json {}", files.join(" ")),
        || remove_store(&project),
        |output| {
            assert_eq!(
                output.assert_exit_code(0).parse_json()["runs"],
                serde_json::json!((1..=60).collect::<Vec<_>>())
            );
            assert_eq!(export_runs(&project).len(), 60);
        },
    );
}

#[test]
fn gc_recovers_from_sigkill() {
    let project = create_regressed_project();
    let first_run = project
        .run_perfbisect("run --json")
        .assert_exit_code(1)
        .parse_json();
    let flags: String = (1..=6).map(|n| format!(" --flags=-DUNUSED={n}")).collect();
    let fill_store = || {
        project
            .run_perfbisect(&format!("pack -o ../unused.bundle{flags}"))
            .assert_exit_code(0);
    };
    assert_recovers_from_kills(&project, "gc --keep 0", fill_store, |output| {
        output.assert_exit_code(0);
        assert_eq!(
            project
                .run_perfbisect("show 1 --json")
                .assert_exit_code(0)
                .parse_json(),
            first_run
        );
        assert_regressed(
            &project
                .run_perfbisect("run --json")
                .assert_exit_code(1)
                .parse_json(),
        );
    });
}

#[test]
fn toolchain_installation_recovers_from_sigkill() {
    let project = create_regressed_project();
    let channel = MockChannel::start();
    let install = || {
        let mut command = project.build_command("toolchains install gcc@1 --json");
        command.env("PERFBISECT_CHANNEL", &channel.url);
        command
    };
    let remove_cache = || {
        std::fs::remove_dir_all(project.get_sibling_path("cache")).ok();
    };
    kill_and_rerun(&project, install, remove_cache, |mut command| {
        let installed = CommandOutput::from_command(&mut command)
            .assert_exit_code(0)
            .parse_json();
        project.run_shell(&format!(
            "{} spin.c -o ../spin",
            installed["toolchains"][0]["cxx"]["path"]
        ));
    });
}

#[test]
fn service_recovers_from_sigkill() {
    let project = create_regressed_project();
    project.write(
        "nightly.yaml",
        "suites: [{target: ., watch: main, search: false}]",
    );
    project.commit_all("Start");
    let serve = || project.build_command("serve --config nightly.yaml --listen 127.0.0.1:0");
    kill_and_rerun(
        &project,
        serve,
        || remove_store(&project),
        |mut command| {
            let mut service = command
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap();
            wait_until("the nightly job has finished", || {
                !export_runs(&project).is_empty()
            });
            project.run_shell(&format!("kill {}", service.id()));
            wait_until("the service has exited", || {
                service.try_wait().unwrap().is_some()
            });
            assert!(service.wait().unwrap().success());
            assert_regressed(export_runs(&project).last().unwrap());
        },
    );
}
