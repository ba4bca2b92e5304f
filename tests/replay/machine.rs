//! The environment of a GPU measurement: GPU identification, containers, CUPTI installation and
//! `ncu`.

use std::process::{Command, Stdio};

use crate::image::TestImage;
use crate::recorded::{build_command, create_project, get_row};
use crate::support::{CheckedReplace, CommandOutput, Project, SPIN, get_column, wait_until};

const COPIES: [&str; 2] = ["copies-1", "copies-40"];
const RUN: &str = "run --counters none --budget 0.05s --json";

#[test]
fn gpu_that_ran_the_kernels_is_recorded_and_monitored() {
    for (gpus, name) in [("two-models", "Simulated"), ("mig", "Simulated MIG 3g")] {
        let project = create_project(COPIES);
        let run = CommandOutput::from_command(build_command(&project, RUN).env("GPUS", gpus))
            .assert_exit_code(1)
            .parse_json();
        assert_eq!(get_column(&run["machine"]["gpus"], "name"), [name]);
        assert_eq!(get_column(&run["machine"]["gpus"], "arch"), ["sm_90"]);
        assert!(!run.to_string().contains("another process"), "{run:#}");
        CommandOutput::from_command(
            build_command(&project, &format!("{RUN} --fresh"))
                .env("GPUS", gpus)
                .env("BUSY", "1"),
        )
        .assert_exit_code(3)
        .assert_output_contains("another process used the GPU");
    }
}

#[test]
fn container_starts_on_a_gpu_host_whose_runtime_refuses_gpus() {
    let image = TestImage::with_compiler("gpu-host", 1);
    let project = create_project(COPIES);
    project.write("spin.c", SPIN);
    project.write(
        "toolchains.yaml",
        format!(
            "toolchains: {{boxed: {{image: '{}', cc: /opt/vendor/cc}}}}\n",
            image.tag
        ),
    );
    project.write(
        "../engine",
        "#!/bin/sh\ncase \"$*\" in *--gpus*) touch \"$0.refused\"; exit 125; esac\n\
         exec docker \"$@\"\n",
    );
    project.run_shell("chmod +x ../engine");
    let mut command = build_command(&project, "run spin.c --toolchains boxed");
    CommandOutput::from_command(
        command.env("PERFBISECT_CONTAINERS", project.get_sibling_path("engine")),
    )
    .assert_exit_code(0);
    assert!(project.get_sibling_path("engine.refused").exists());
}

/// Writes a conda channel that offers CUPTI for the simulated driver.
const CREATE_CHANNEL: &str = r#"
mkdir -p ../channel/noarch ../package/info ../package/lib && cd ../package && echo > lib/libcupti.so.99
for name in cuda-version cuda-cupti; do
  index='{"name": "'$name'", "version": "99.0", "build": "0", "build_number": 0, "depends": [], "subdir": "noarch"}'
  echo "$index" > info/index.json
  file=lib/$([ $name = cuda-cupti ] && echo libcupti.so.99 || echo version) && touch $file
  echo '{"paths_version": 1, "paths": [{"_path": "'$file'", "path_type": "hardlink"}]}' > info/paths.json
  python3 -m tarfile -c ../channel/noarch/$name-99.0-0.tar.bz2 info $file
  packages="$packages${packages:+,} \"$name-99.0-0.tar.bz2\": $index"
done
echo "{\"packages\": {$packages}}" > ../channel/noarch/repodata.json
"#;

fn spawn_with_pipes(command: &mut Command) -> std::process::Child {
    command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

#[test]
fn first_run_installs_cupti_and_finishes() {
    let project = create_project(COPIES);
    project.run_shell(CREATE_CHANNEL);
    let mut command = build_command(&project, "run --counters none");
    command
        .env_remove("PERFBISECT_CUPTI")
        .env("PERFBISECT_CACHE", project.get_sibling_path("cache"));
    let mut child =
        spawn_with_pipes(command.env("PERFBISECT_CHANNEL", project.get_sibling_path("channel")));
    wait_until("the run ends", || child.try_wait().unwrap().is_some());
    CommandOutput::from_child(child)
        .assert_exit_code(1)
        .assert_output_contains("Installed cuda-version<=99.0, cuda-cupti=99");
}

/// A command whose `ncu` logs its locale and arguments to `ncu.log`, and then runs `script`.
fn build_command_with_ncu(project: &Project, script: &str) -> Command {
    let log = project.get_sibling_path("ncu.log");
    project.write(
        "../bin/ncu",
        format!(
            "#!/bin/sh\necho \"LC_ALL=$LC_ALL $*\" >> {}\n{script}\n",
            log.display()
        ),
    );
    project.run_shell("chmod +x ../bin/ncu");
    let mut command = build_command(project, "run --json");
    command.env(
        "PATH",
        format!(
            "{}:{}",
            project.get_sibling_path("bin").display(),
            std::env::var("PATH").unwrap()
        ),
    );
    command
}

#[test]
fn ncu_profiles_a_launch_past_the_warm_up_in_the_c_locale() {
    let project = create_project(["warm-up-1", "warm-up-33"]);
    CommandOutput::from_command(build_command_with_ncu(&project, "").env("LC_ALL", "de_DE.UTF-8"))
        .assert_exit_code(1);
    let log = project.read("../ncu.log");
    assert!(
        log.starts_with("LC_ALL=C ") && log.contains("--kernel-id ::regex:^(gather)$:20 "),
        "{log}"
    );
}

#[test]
fn interrupt_during_the_counters_keeps_the_finished_verdicts() {
    let project = create_project(["warm-up-1", "warm-up-33"]);
    let suite = project
        .read("perfbisect.yaml")
        .replace_every("}]", "}, {name: later, sources: [recorded.c]}]");
    project.write("perfbisect.yaml", suite);
    let child = spawn_with_pipes(&mut build_command_with_ncu(&project, "sleep 600"));
    wait_until("ncu starts", || {
        project.get_sibling_path("ncu.log").exists()
    });
    project.run_shell(&format!("kill -INT {}", child.id()));
    let run = CommandOutput::from_child(child)
        .assert_exit_code(1)
        .assert_output_contains("no counters: interrupted")
        .parse_json();
    assert_eq!(get_row(&run, "gather")["verdict"], "regressed");
    assert!(
        run["comparisons"]
            .to_string()
            .contains("interrupted before it was measured"),
        "{run:#}"
    );
}
