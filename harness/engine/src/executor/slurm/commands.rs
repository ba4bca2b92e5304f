//! `sbatch`, `squeue`, `scancel`, `sinfo` and `scontrol`. Accounting (`sacct`) is never needed.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use itertools::Itertools;
use perfbisect_core::config::SlurmJob;
use perfbisect_system::process::Command;
use perfbisect_system::{Error, Result};

fn create_command(program: &str) -> Command {
    // A user's listing defaults could hide our jobs, or change the format that is parsed.
    let is_listing_default = |name: &str| {
        name.starts_with("SQUEUE_") || name.starts_with("SINFO_") || name.starts_with("SCANCEL_")
    };
    let env = std::env::vars_os().filter(|(name, _)| !is_listing_default(&name.to_string_lossy()));
    Command::new(program)
        .env_clear()
        .envs(env)
        .timeout(Duration::from_secs(120))
}

/// The value of `--clusters` that `sbatch` uses for `job`. Every other command must address the
/// same clusters.
fn get_clusters(job: &SlurmJob) -> Option<String> {
    let mut options = job.options.iter();
    let mut clusters = ["SLURM_CLUSTERS", "SBATCH_CLUSTERS"]
        .iter()
        .find_map(|name| std::env::var(name).ok());
    while let Some(option) = options.next() {
        let value = match option.as_str() {
            "-M" | "--cluster" | "--clusters" => options.next().map(String::as_str),
            _ => ["-M", "--cluster=", "--clusters="]
                .iter()
                .find_map(|prefix| option.strip_prefix(prefix)),
        };
        clusters = value.map(|value| value.trim().to_owned()).or(clusters);
    }
    clusters.filter(|clusters| !clusters.is_empty())
}

fn format_clusters_option(job: &SlurmJob) -> Option<String> {
    get_clusters(job).map(|clusters| format!("--clusters={clusters}"))
}

fn format_user_option() -> String {
    format!("--user={}", nix::unistd::getuid())
}

pub(crate) fn check_installed() -> Result<()> {
    let create_error = |_| {
        Error::input("`sbatch` is not on PATH")
            .hint("use --executor slurm on a node that can submit jobs")
    };
    which::which("sbatch").map(drop).map_err(create_error)
}

/// The pending and running jobs of an array, by shard index. A pending job has its reason.
pub(super) type LiveJobs = BTreeMap<usize, Option<String>>;

pub(crate) fn list_live_jobs(name: &str, job: &SlurmJob) -> Result<LiveJobs> {
    // A job on a lost node stays COMPLETING until the node returns, so that state counts as ended.
    let states = "--states=PENDING,CONFIGURING,RUNNING,SUSPENDED";
    let options = [
        "--noheader",
        "--array",
        "--all",
        "--format=%K %T %r",
        states,
    ];
    let listing = create_command("squeue")
        .args(format_clusters_option(job))
        .args(options)
        .args([format_user_option(), format!("--name={name}")])
        .read_stdout()?;
    let parse_task = |line: &str| {
        let (index, state, reason) = line.trim().splitn(3, ' ').collect_tuple()?;
        Some((
            index.parse().ok()?,
            (state == "PENDING").then(|| reason.to_owned()),
        ))
    };
    Ok(listing.lines().filter_map(parse_task).collect())
}

pub(super) enum SubmitError {
    /// The site's limit on queued jobs is reached.
    QueueFull(String),
    /// The controller did not respond. It may still have accepted the job.
    Unreachable(String),
    Invalid(String),
}

pub(super) struct Submission<'a> {
    pub name: &'a str,
    pub job: &'a SlurmJob,
    /// Options of `sbatch` that those in `job` override.
    pub default_options: &'a [&'a str],
    pub directory: &'a Path,
    pub script: String,
}

impl Submission<'_> {
    pub(crate) fn submit_shards(&self, shard_indices: &[usize]) -> Result<Result<(), SubmitError>> {
        let SlurmJob {
            partition,
            account,
            constraint,
            gres,
            time,
            options,
        } = self.job;
        let named_options = [
            ("partition", partition),
            ("account", account),
            ("constraint", constraint),
            ("gres", gres),
            ("time", time),
        ];
        let finished = create_command("sbatch")
            .args([
                "--no-requeue",
                "--nodes=1",
                "--ntasks=1",
                "--export=ALL",
                "--output=log-%a",
            ])
            .args(self.default_options)
            .args(
                named_options
                    .iter()
                    .filter_map(|(name, value)| Some(format!("--{name}={}", value.as_ref()?))),
            )
            .args(options)
            .args(format_clusters_option(self.job))
            .args([
                format!("--job-name={}", self.name),
                format!("--array={}", shard_indices.iter().join(",")),
            ])
            .cwd(self.directory)
            .input(&self.script)
            .run()?;
        Ok(if finished.is_success() {
            Ok(())
        } else {
            Err(SubmitError::from_stderr(finished.stderr.trim()))
        })
    }
}

impl SubmitError {
    fn from_stderr(message: &str) -> SubmitError {
        let contains_any = |phrases: &[&str]| {
            phrases
                .iter()
                .any(|phrase| message.to_lowercase().contains(phrase))
        };
        if contains_any(&[
            "maxsubmit",
            "grpsubmit",
            "temporarily unable",
            "temporarily unavailable",
            "queue full",
        ]) {
            SubmitError::QueueFull(message.into())
        } else if message.is_empty()
            || contains_any(&[
                "unable to contact",
                "timed out",
                "connection",
                "standby mode",
                "zero bytes",
            ])
        {
            SubmitError::Unreachable(message.into())
        } else {
            SubmitError::Invalid(message.into())
        }
    }
}

pub(crate) fn cancel_jobs(name: &str, job: &SlurmJob) -> Result<()> {
    create_command("scancel")
        .args(format_clusters_option(job))
        .args([format_user_option(), format!("--name={name}")])
        .read_stdout()
        .map(drop)
}

/// The smallest `MaxArraySize` of the job's clusters.
pub(crate) fn get_max_array_size(job: &SlurmJob) -> Option<usize> {
    let query_cluster = |cluster: Option<&str>| {
        let option = cluster.map(|cluster| format!("--clusters={cluster}"));
        let config = create_command("scontrol")
            .args(option)
            .args(["show", "config"])
            .read_stdout()
            .ok()?;
        config.lines().find_map(|line| {
            line.strip_prefix("MaxArraySize")?
                .trim_start_matches([' ', '='])
                .parse()
                .ok()
        })
    };
    // `scontrol` addresses one cluster at a time.
    match get_clusters(job) {
        Some(clusters) => clusters
            .split(',')
            .filter_map(|cluster| query_cluster(Some(cluster)))
            .min(),
        None => query_cluster(None),
    }
}

pub(crate) fn count_idle_nodes(job: &SlurmJob) -> usize {
    let partition = job
        .partition
        .iter()
        .map(|partition| format!("--partition={partition}"));
    let listing = create_command("sinfo")
        .args([
            "--noheader",
            "--Node",
            "--responding",
            "--states=idle",
            "--format=%N",
        ])
        .args(partition);
    let nodes = listing
        .args(format_clusters_option(job))
        .read_stdout()
        .unwrap_or_default();
    nodes
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with("CLUSTER:"))
        .unique()
        .count()
}
