//! Accesses the conda channel through rattler: its index, the solver and downloads.

use std::path::Path;
use std::time::Duration;

use itertools::Itertools;
use perfbisect_core::config::parse_version_key;
use perfbisect_system::layout::CacheEntry;
use perfbisect_system::{Context, Error, Result, Runtime, files};
use rattler::install::Installer;
use rattler::package_cache::PackageCache;
use rattler::validation::ValidationMode;
use rattler_conda_types::{
    Channel, ChannelConfig, MatchSpec, ParseStrictness, RepoDataRecord, Subdir,
};
use rattler_repodata_gateway::{Gateway, RepoData};
use rattler_solve::{SolveError, SolverImpl, SolverTask, resolvo};
use rattler_virtual_packages::{Override, VirtualPackageOverrides, VirtualPackages};

use super::progress::DownloadProgress;
use super::{InstallRequest, PLATFORM};

/// How long a cached version list is valid, so that a nightly `@latest` sees each day's releases.
const VERSION_LIST_TTL: Duration = Duration::from_hours(1);

fn get_channel_name() -> String {
    std::env::var("PERFBISECT_CHANNEL")
        .ok()
        .filter(|name| !name.is_empty())
        .unwrap_or_else(|| "conda-forge".into())
}

fn create_http_client() -> Result<reqwest::Client> {
    // It fails only if a provider is installed already.
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds without CMake; packages are public"
    )]
    rustls::crypto::ring::default_provider()
        .install_default()
        .ok();
    let client =
        reqwest::Client::builder().user_agent(concat!("perfbisect/", env!("CARGO_PKG_VERSION")));
    Ok(client
        .connect_timeout(Duration::from_secs(20))
        .read_timeout(Duration::from_secs(120))
        .build()?)
}

/// Runs `future` until it completes or the command is cancelled, and calls `tick` periodically.
fn block_on_cancellable<T>(
    runtime: &Runtime,
    future: impl Future<Output = Result<T>>,
    tick: impl Fn(),
) -> Result<T> {
    let async_runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .build()?;
    let poll_cancellation = async {
        while !runtime.cancellation.is_cancelled() {
            tick();
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    async_runtime.block_on(async {
        tokio::select! {
            result = future => result,
            () = poll_cancellation => Err(Error::cancelled()),
        }
    })
}

fn parse_specs(texts: &[String]) -> Result<Vec<MatchSpec>> {
    let parse = |text: &String| {
        MatchSpec::from_str(text, ParseStrictness::Lenient).context(format!("package `{text}`"))
    };
    texts.iter().map(parse).collect::<Result<_>>().bad_input()
}

fn query_index(
    runtime: &Runtime,
    specs: Vec<MatchSpec>,
    with_dependencies: bool,
) -> Result<Vec<RepoData>> {
    let channel = Channel::from_str(
        get_channel_name(),
        &ChannelConfig::default_with_root_dir(std::env::current_dir()?),
    );
    let channel = channel.context("PERFBISECT_CHANNEL").bad_input()?;
    let gateway = Gateway::builder()
        .with_client(create_http_client()?)
        .with_cache_dir(CacheEntry::ChannelIndex.get_path()?)
        .finish();
    let platforms = [PLATFORM.parse()?, Subdir::NoArch];
    let query = async {
        Ok(gateway
            .query([channel], platforms, specs)
            .recursive(with_dependencies)
            .await?
            .repodata)
    };
    let hint = "to use a mirror of conda-forge, set PERFBISECT_CHANNEL to its URL or directory";
    block_on_cancellable(runtime, query, || ())
        .context("cannot read the package index")
        .map_err(|error| error.hint(hint))
}

/// Fails if the channel's index cannot be read.
pub fn check_channel(runtime: &Runtime) -> Result<()> {
    query_index(runtime, parse_specs(&["cuda-version".into()])?, false).map(drop)
}

/// Forks of LLVM, such as those of ROOT and ROCm, are published under LLVM's own names and
/// versions.
fn filter_upstream_builds(repo_data: &[RepoData]) -> impl Iterator<Item = &RepoDataRecord> {
    let is_fork = |build: String| {
        ["root_", "cling_", "hcc_"]
            .iter()
            .any(|fork| build.starts_with(fork))
    };
    repo_data
        .iter()
        .flat_map(RepoData::iter)
        .filter(move |record| !is_fork(record.package_record.build.to_string()))
}

/// The versions of `package`, oldest first. Falls back to the cached list if the channel is
/// unreachable.
pub fn list_versions(runtime: &Runtime, package: &str) -> Result<Vec<String>> {
    let channel =
        perfbisect_core::model::Digest::from_bytes(get_channel_name().as_bytes()).to_short_hex();
    let path = CacheEntry::ChannelIndex
        .get_path()?
        .join(format!("{package}-{channel}.versions"));
    let cached = files::read_cached::<Vec<String>>(&path);
    let age = std::fs::metadata(&path)
        .and_then(|file| file.modified())
        .ok()
        .and_then(|time| time.elapsed().ok());
    if let Some(cached) = cached
        .clone()
        .filter(|_| age.is_some_and(|age| age < VERSION_LIST_TTL))
    {
        return Ok(cached);
    }
    runtime.emit_progress("Reading the package index", None);
    let repo_data = match (
        query_index(runtime, parse_specs(&[package.into()])?, false),
        cached,
    ) {
        (Ok(repo_data), _) => repo_data,
        (Err(error), Some(cached)) if !runtime.cancellation.is_cancelled() => {
            runtime.emit_warning(format!(
                "using an older list of the versions of {package}: {error}"
            ));
            return Ok(cached);
        }
        (Err(error), _) => return Err(error),
    };
    let versions =
        filter_upstream_builds(&repo_data).map(|record| record.package_record.version.to_string());
    let is_final = |version: &String| version.chars().all(|c| c.is_ascii_digit() || c == '.');
    let versions = versions
        .filter(is_final)
        .sorted_by_key(|version| parse_version_key(version))
        .dedup()
        .collect_vec();
    fs_err::create_dir_all(CacheEntry::ChannelIndex.get_path()?)?;
    files::write_atomic(&path, &serde_json::to_vec(&versions)?)?;
    Ok(versions)
}

/// The packages to install, and the names of the optional packages that are unavailable.
pub(super) fn solve_request(
    runtime: &Runtime,
    request: &InstallRequest,
) -> Result<(Vec<RepoDataRecord>, Vec<String>)> {
    let required = parse_specs(&request.required)?;
    let optional = parse_specs(&request.optional)?;
    let repo_data = query_index(runtime, [&required[..], &optional].concat(), true)?;
    let records = filter_upstream_builds(&repo_data).collect_vec();
    // A toolkit can build for any driver version, regardless of the installed one.
    let mut overrides = VirtualPackageOverrides::default();
    overrides.cuda = Some(Override::String("99".into()));
    let virtual_packages = VirtualPackages::detect(&overrides, None)?
        .into_generic_virtual_packages()
        .collect_vec();
    let mut constraints = parse_specs(&request.constraints)?;
    let glibc = virtual_packages
        .iter()
        .find(|package| package.name.as_normalized() == "__glibc");
    constraints.extend(parse_specs(&Vec::from_iter(
        glibc.map(|glibc| format!("sysroot_{PLATFORM} <={}", glibc.version)),
    ))?);
    let attempt = |specs: Vec<MatchSpec>| {
        let available = SolverTask::from_iter([records.iter().copied()]);
        let task = SolverTask {
            specs,
            constraints: constraints.clone(),
            virtual_packages: virtual_packages.clone(),
            ..available
        };
        resolvo::Solver.solve(task).map(|solution| solution.records)
    };
    if let Ok(complete_solution) = attempt([&required[..], &optional].concat()) {
        return Ok((complete_solution, Vec::new()));
    }
    let mut solution = attempt(required.clone()).map_err(|error| match error {
        SolveError::Unsolvable(reasons) => {
            Error::input(reasons.join("\n").lines().take(12).join("\n"))
        }
        other => other.into(),
    })?;
    let mut accepted = required;
    let mut unavailable = Vec::new();
    for (spec, text) in optional.into_iter().zip(&request.optional) {
        accepted.push(spec);
        match attempt(accepted.clone()) {
            Ok(larger) => solution = larger,
            Err(_) => {
                unavailable.extend(accepted.pop().and(text.split(' ').next().map(String::from)));
            }
        }
    }
    Ok((solution, unavailable))
}

/// Downloads are verified against their hashes and enter the package cache only when complete.
/// Cached packages are verified again before use.
pub(super) fn install_records(
    runtime: &Runtime,
    title: &str,
    records: Vec<RepoDataRecord>,
    root: &Path,
) -> Result<()> {
    let downloads = DownloadProgress::new(&records);
    let installer = Installer::new()
        .with_download_client(create_http_client()?)
        .with_package_cache(PackageCache::new_layered(
            [CacheEntry::Packages.get_path()?],
            false,
            ValidationMode::Full,
        ))
        .with_max_concurrent_requests(8)
        .with_target_platform(PLATFORM.parse()?)
        .with_reporter(downloads.clone());
    let future = async { Ok(installer.install(root, records).await.map(drop)?) };
    block_on_cancellable(runtime, future, || {
        downloads.report_progress(runtime, title);
    })
}
