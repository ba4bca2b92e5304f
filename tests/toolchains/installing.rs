//! Installations from a mock channel with injected faults, and one from conda-forge.

use std::process::{Command, Stdio};

use crate::channel::{MockChannel, NetworkState};
use crate::support::{CommandOutput, Project, get_column, wait_until};

struct ChannelFixture {
    project: Project,
    channel: MockChannel,
}

impl ChannelFixture {
    fn new() -> ChannelFixture {
        ChannelFixture {
            project: Project::new(),
            channel: MockChannel::start(),
        }
    }

    fn create_command(&self, line: &str) -> Command {
        let mut command = self.project.build_command(line);
        command
            .env("PERFBISECT_CACHE", self.project.get_sibling_path("cache"))
            .env("PERFBISECT_CHANNEL", &self.channel.url);
        command
    }

    fn run_perfbisect(&self, line: &str) -> CommandOutput {
        CommandOutput::from_command(&mut self.create_command(line))
    }

    fn list_installed(&self) -> Vec<String> {
        let listed = self
            .run_perfbisect("toolchains list --offline --json")
            .assert_exit_code(0)
            .parse_json();
        get_column(&listed["toolchains"], "name")
            .into_iter()
            .filter(|name| name.contains('@'))
            .map(Into::into)
            .collect()
    }

    /// Installs `gcc@1`, and checks that it is that release and not another.
    fn assert_installs_gcc_1(&self) {
        self.channel.set_network_state(NetworkState::Healthy);
        let toolchain = self
            .run_perfbisect("toolchains install gcc@1 --json")
            .assert_exit_code(0)
            .parse_json();
        for compiler in ["cc", "cxx"] {
            let script = std::fs::read_to_string(
                toolchain["toolchains"][0][compiler]["path"]
                    .as_str()
                    .unwrap(),
            );
            assert!(script.unwrap().contains("# 1.5.0"));
        }
    }
}

#[test]
fn versions_come_from_channel_and_installed_releases_work_offline() {
    let fixture = ChannelFixture::new();
    fixture
        .run_perfbisect("toolchains install gcc@3")
        .assert_exit_code(2)
        .assert_output_contains("gcc has the versions 1, 2");
    fixture
        .run_perfbisect("toolchains install gcc@1 gcc@1.50")
        .assert_exit_code(2);
    assert_eq!(fixture.channel.get_download_count(), 0);
    assert_eq!(
        fixture
            .run_perfbisect("toolchains install GCC@latest --json")
            .assert_exit_code(0)
            .parse_json()["toolchains"][0]["name"],
        "gcc@2"
    );
    fixture
        .run_perfbisect("toolchains install gcc@2 --package nothing")
        .assert_exit_code(2)
        .assert_output_contains("nothing");

    fixture.channel.set_network_state(NetworkState::Down);
    fixture
        .run_perfbisect("toolchains install gcc@2 gcc@latest")
        .assert_exit_code(0);
    std::fs::remove_dir_all(fixture.project.get_sibling_path("cache/index")).unwrap();
    fixture
        .run_perfbisect("toolchains install gcc@2")
        .assert_exit_code(0);
    fixture
        .run_perfbisect("toolchains install gcc@1")
        .assert_exit_code(3)
        .assert_output_contains("PERFBISECT_CHANNEL");
}

#[test]
fn corrupt_download_installs_nothing() {
    for network_state in [NetworkState::Truncating, NetworkState::Swapped] {
        let fixture = ChannelFixture::new();
        fixture.channel.set_network_state(network_state);
        fixture
            .run_perfbisect("toolchains install gcc@1")
            .assert_exit_code(3)
            .assert_output_contains("cannot install gcc@1");
        assert!(fixture.list_installed().is_empty(), "{network_state:?}");
        fixture.assert_installs_gcc_1();
    }
}

#[test]
fn killed_installation_is_ignored_and_retried() {
    let fixture = ChannelFixture::new();
    fixture.channel.set_network_state(NetworkState::Stalled);
    let mut killed = fixture
        .create_command("toolchains install gcc@1")
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_until("a download begins", || {
        fixture.channel.get_download_count() > 0
    });
    killed.kill().unwrap();
    killed.wait().unwrap();
    assert!(fixture.list_installed().is_empty());
    fixture.assert_installs_gcc_1();
    assert_eq!(fixture.list_installed(), ["gcc@1"]);
}

#[test]
fn concurrent_commands_share_installation_and_repair_damage() {
    let fixture = ChannelFixture::new();
    std::thread::scope(|scope| {
        (0..4).for_each(|_| drop(scope.spawn(|| fixture.assert_installs_gcc_1())));
    });
    assert_eq!(fixture.channel.get_download_count(), 2);
    fixture
        .project
        .run_shell("rm ../cache/toolchains/gcc-1-*/bin/*-g++");
    fixture.assert_installs_gcc_1();
    fixture
        .project
        .run_shell("rm ../cache/toolchains/gcc-1-*/bin/*-g++ ../cache/packages/gxx*/bin/*");
    fixture.assert_installs_gcc_1();
    fixture
        .project
        .run_shell("truncate -s 12 ../cache/toolchains/gcc-1-*/bin/*-g++");
    fixture.assert_installs_gcc_1();
    fixture
        .project
        .run_shell("truncate -s 12 ../cache/toolchains/gcc-1-*/bin/*-gcc");
    fixture.assert_installs_gcc_1();
}

#[test]
fn conda_forge_release_has_openmp_lto_and_cxx_library() {
    let program = r#"#include <omp.h>
#include <iostream>
int twice(int);
int main() {
    int threads = 0;
#pragma omp parallel num_threads(2) reduction(+ : threads)
    threads++;
    std::cout << "answer=" << twice(threads) << " gcc=" << __GNUC__ << "\n";
}
"#;
    let suite = "
workloads:
  - build: g++ -c twice.cpp && ar rcs libtwice.a twice.o && g++ main.cpp libtwice.a -o main
    run: ./main
    verify: {command: grep -x 'answer=4 gcc=13'}
matrix: {toolchains: [gcc@13], flags: [-O2 -fopenmp, -O2 -fopenmp -flto]}
threshold: 900%";
    let twice = "int twice(int n) { return 2 * n; }\n";
    let project = Project::with_files(&[
        ("main.cpp", program),
        ("twice.cpp", twice),
        ("perfbisect.yaml", suite),
    ]);
    assert_eq!(
        get_column(
            &project
                .run_perfbisect("run --json")
                .assert_exit_code(0)
                .parse_json()["comparisons"],
            "verdict"
        ),
        ["unchanged"]
    );
}

#[test]
fn system_release_is_used_when_channel_is_unreachable() {
    let fixture = ChannelFixture::new();
    fixture.channel.set_network_state(NetworkState::Down);
    let installed = fixture
        .run_perfbisect("toolchains install gcc@12 --json")
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(installed["toolchains"][0]["cc"]["path"], "/usr/bin/gcc");
    fixture
        .run_perfbisect("toolchains install gcc@7")
        .assert_exit_code(3);
}
