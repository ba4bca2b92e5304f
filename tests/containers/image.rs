//! Per-test images, derived from the base image that `docker/base-image` builds.

use std::process::Command;
use std::sync::LazyLock;

use crate::support::{CommandOutput, Project, get_repository_path};

pub(crate) static BASE_IMAGE: LazyLock<String> =
    LazyLock::new(|| read_stdout(&mut Command::new(get_repository_path("docker/base-image"))));

/// Debian with a compiler, and a library that the host lacks. The image is kept, so that later runs
/// need no download.
pub(crate) static TOOLS_IMAGE: LazyLock<String> = LazyLock::new(|| {
    let steps = "RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev make \
         curl tzdata\nRUN echo 'int vendor(void) { return 7; }' | gcc -shared -fPIC -xc - -o \
         /usr/lib/libvendor.so";
    build_image(
        "perfbisect-test:tools",
        &format!("FROM {}\n{steps}\n", *BASE_IMAGE),
    );
    "perfbisect-test:tools".into()
});

#[track_caller]
pub(crate) fn read_stdout(command: &mut Command) -> String {
    CommandOutput::from_command(command)
        .assert_exit_code(0)
        .stdout
        .trim()
        .into()
}

/// Returns the image's digest.
fn build_image(tag: &str, dockerfile: &str) -> String {
    Project::with_files(&[("Dockerfile", dockerfile)]).run_shell(&format!(
        "docker build --quiet --network host --tag {tag} ."
    ))
}

pub(crate) struct TestImage {
    pub tag: String,
    digest: String,
}

impl TestImage {
    /// An image with the compiler `/opt/vendor/cc`, which defines `SPIN`'s `WORK` as `work` through
    /// a variable of the image.
    pub(crate) fn with_compiler(name: &str, work: u32) -> TestImage {
        let tag = format!("perfbisect-test:{name}-{}", std::process::id());
        let compiler = r#"printf '#!/bin/sh\nexec /usr/bin/gcc -DWORK=$VENDOR_WORK "$@"\n' | install -D /dev/stdin /opt/vendor/cc"#;
        let digest = build_image(
            &tag,
            &format!(
                "FROM {}\nRUN {compiler}\nENV VENDOR_WORK={work} TAG={tag}\n",
                *TOOLS_IMAGE
            ),
        );
        TestImage { tag, digest }
    }

    /// The number of running or stopped containers of this image.
    pub(crate) fn count_containers(&self) -> usize {
        let filter = format!("ancestor={}", self.digest);
        read_stdout(Command::new("docker").args(["ps", "--all", "--quiet", "--filter", &filter]))
            .lines()
            .count()
    }
}

impl Drop for TestImage {
    fn drop(&mut self) {
        Command::new("docker")
            .args(["rmi", "--no-prune", &self.digest])
            .output()
            .ok();
    }
}
