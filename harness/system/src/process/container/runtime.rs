//! Detects Docker or Podman, and inspects its images.

use std::path::PathBuf;
use std::sync::OnceLock;

use perfbisect_core::model::Env;
use perfbisect_core::text;
use serde::Deserialize;

use crate::process::Command;
use crate::{Error, Result};

/// Docker or Podman, with the options that make a container's files belong to the calling user.
#[derive(Debug, Clone)]
pub struct ContainerRuntime {
    pub program: PathBuf,
    pub(super) is_podman: bool,
    pub(super) user_args: Vec<String>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ContainerImage {
    /// The digest of its configuration and layers.
    pub id: String,
    config: Option<ImageConfig>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ImageConfig {
    env: Option<Vec<String>>,
}

impl ContainerImage {
    /// The variables that the image defines, with the runtime's default `PATH` if it has none.
    pub(super) fn get_env(&self) -> Env {
        const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
        let assignments = self.config.iter().flat_map(|config| &config.env).flatten();
        let mut env: Env = assignments
            .filter_map(|assignment| assignment.split_once('='))
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        env.entry("PATH".into()).or_insert(DEFAULT_PATH.into());
        env
    }
}

impl ContainerRuntime {
    /// The runtime that `$PERFBISECT_CONTAINERS` names, or else the first of Docker and Podman that
    /// responds.
    pub fn detect() -> Result<&'static ContainerRuntime> {
        static DETECTED_RUNTIME: OnceLock<ContainerRuntime> = OnceLock::new();
        if let Some(runtime) = DETECTED_RUNTIME.get() {
            return Ok(runtime);
        }
        let names = std::env::var("PERFBISECT_CONTAINERS")
            .map_or(vec!["docker".into(), "podman".into()], |name| vec![name]);
        let mut failure = Error::input(format!(
            "containers need {}, which is not installed",
            names.join(" or ")
        ))
        .hint("install Docker or Podman, or name one in PERFBISECT_CONTAINERS");
        for program in names.iter().filter_map(|name| which::which(name).ok()) {
            match ContainerRuntime::from_program(program) {
                Ok(runtime) => return Ok(DETECTED_RUNTIME.get_or_init(|| runtime)),
                Err(error) => {
                    failure = error.hint("start its daemon, and check that this user may use it");
                }
            }
        }
        Err(failure)
    }

    fn from_program(program: PathBuf) -> Result<ContainerRuntime> {
        let is_podman = Command::new(&program)
            .arg("--version")
            .read_stdout()?
            .starts_with("podman");
        let user = nix::unistd::geteuid();
        let group = nix::unistd::getegid();
        let query_security_options = || {
            Command::new(&program)
                .args(["info", "--format", "{{.SecurityOptions}}"])
                .read_stdout()
        };
        // With a rootless runtime, the container's root user maps to the calling user.
        let user_args = if is_podman || query_security_options()?.contains("rootless") {
            vec!["--user=0:0".into()]
        } else {
            let groups = nix::unistd::getgroups()?
                .into_iter()
                .map(|group| format!("--group-add={group}"));
            groups.chain([format!("--user={user}:{group}")]).collect()
        };
        Ok(ContainerRuntime {
            program,
            is_podman,
            user_args,
        })
    }

    pub fn inspect_image(&self, name: &str) -> Result<ContainerImage> {
        let output = Command::new(&self.program)
            .args(["image", "inspect", "--", name])
            .run()?;
        let image = serde_json::from_str::<Vec<ContainerImage>>(&output.stdout)
            .ok()
            .and_then(|images| images.into_iter().next());
        image.ok_or_else(|| {
            let runtime = if self.is_podman { "podman" } else { "docker" };
            Error::input(format!(
                "this machine has no image `{name}`: {}",
                text::last_lines(&output.stderr, 1)
            ))
            .hint(format!(
                "build it, or fetch it with `{runtime} pull {name}`"
            ))
        })
    }
}
