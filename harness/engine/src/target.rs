//! The target of a command: a suite, a directory, one source file or a bundle.

mod catalog;
mod revision;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use perfbisect_core::compiler::FileType;
use perfbisect_core::config::{Cell, Overrides, Suite};
use perfbisect_core::model::{Toolchain, Variant, Workload};
use perfbisect_system::{Context, Error, Result, lock};

use self::catalog::ToolchainCatalog;
use crate::Engine;
use crate::bundle::{self, BundleContents};
use crate::executor::BundleExecutor;
use crate::toolchain::{self, ToolchainRequirements, ToolchainResolver};

const SUITE_NAMES: [&str; 2] = ["perfbisect.yaml", "perfbisect.yml"];
const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";

pub struct Target<'a> {
    /// The engine that opened the target.
    base_engine: &'a Engine,
    engine: Engine,
    bundle: Option<Arc<BundleContents>>,
    /// The suite file, source file or bundle; absolute.
    pub path: PathBuf,
    pub suite: Suite,
    pub toolchains: ToolchainResolver<'a>,
    /// The suite was read from a commit, so the working tree need not have the files that it names.
    is_committed: bool,
    /// What [`Target::apply_selection`] applied; it applies to the suite at other revisions too.
    overrides: Overrides,
    deselected_workloads: Vec<String>,
    _store_lock: lock::LockGuard,
}

impl<'a> Target<'a> {
    /// Reads and checks the target at `path`. A bundle is unpacked.
    pub fn open(engine: &'a Engine, path: &Path) -> Result<Target<'a>> {
        let path = locate_target(path)?;
        let toolchains = ToolchainResolver::new(engine, path.parent().unwrap_or(&path))?;
        if bundle::is_bundle(&path).bad_input()? {
            let mut target = Target::from_suite(engine, path, Suite::default(), toolchains)?;
            target.load_bundle()?;
            return Ok(target);
        }
        let suite = if is_source_file(&path) {
            Suite::from_source_file(&path).bad_input()?
        } else {
            Suite::parse(&toolchain::read_config(&path)?, &path).bad_input()?
        };
        Target::from_suite(engine, path, suite, toolchains)
    }

    fn from_suite(
        engine: &'a Engine,
        path: PathBuf,
        mut suite: Suite,
        toolchains: ToolchainResolver<'a>,
    ) -> Result<Self> {
        suite.set_default_toolchains(|workload| {
            toolchains.choose_default(&ToolchainRequirements::from_workload(workload))
        });
        let executor = engine.executor_kind().create_executor(&suite.slurm);
        Ok(Target {
            base_engine: engine,
            engine: engine.clone().with_executor(executor),
            bundle: None,
            path,
            suite,
            toolchains,
            is_committed: false,
            overrides: Overrides::default(),
            deselected_workloads: Vec::new(),
            _store_lock: lock::acquire_shared_store_lock(engine)?,
        })
    }

    /// Takes the suite, the toolchains and the builds from the bundle at `self.path`. The target
    /// already holds the store's lock, so `gc` cannot remove what is unpacked.
    fn load_bundle(&mut self) -> Result<()> {
        let engine = self.base_engine;
        let contents = bundle::unpack_bundle(engine, &self.path).context(self.path.display())?;
        let contents = Arc::new(contents);
        let executor = BundleExecutor {
            contents: contents.clone(),
            task_executor: engine
                .executor_kind()
                .create_executor(&contents.suite.slurm),
        };
        self.engine = engine.clone().with_executor(Arc::new(executor));
        self.suite = contents.suite.clone();
        self.bundle = Some(contents);
        Ok(())
    }

    /// The engine that builds and measures this target: with its Slurm settings, and with its
    /// builds if it is a bundle.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    fn get_catalog(&self) -> &dyn ToolchainCatalog {
        match &self.bundle {
            Some(contents) => &**contents,
            None => &self.toolchains,
        }
    }

    /// Keeps the named `workloads` (all, if empty), replaces the suite's axes by `overrides`, and
    /// checks every remaining file and toolchain, so that a typo fails before any build.
    pub fn apply_selection(&mut self, workloads: &[String], overrides: &Overrides) -> Result<()> {
        if !workloads.is_empty() {
            let names = self.suite.workloads.iter().map(|workload| &workload.name);
            self.deselected_workloads
                .extend(names.filter(|name| !workloads.contains(name)).cloned());
            self.suite.workloads = workloads
                .iter()
                .unique()
                .map(|name| self.find_workload(Some(name)))
                .try_collect()?;
        }
        self.suite.apply_overrides(overrides).bad_input()?;
        self.overrides = overrides.clone();
        if self.bundle.is_some() || self.is_committed {
            return Ok(());
        }
        self.toolchains.prepare_suite(&mut self.suite)
    }

    /// The named workload, or the only one.
    pub(crate) fn find_workload(&self, name: Option<&str>) -> Result<Arc<Workload>> {
        let workloads = &self.suite.workloads;
        let selected = match name {
            Some(name) => workloads.iter().find(|workload| workload.name == name),
            None => workloads.iter().exactly_one().ok(),
        };
        selected.cloned().ok_or_else(|| {
            let message = name.map_or("the suite has several workloads".into(), |name| {
                format!("no workload is named `{name}`")
            });
            Error::input(message).hint(format!(
                "choose with --workload: {}",
                workloads.iter().map(|workload| &workload.name).join(", ")
            ))
        })
    }

    pub(crate) fn list_cells(&self) -> Result<Vec<Cell>> {
        self.suite.expand_cells().bad_input()
    }

    /// Resolves a toolchain for `workload`, and installs it if necessary.
    pub fn resolve_toolchain(&self, name: &str, workload: &Workload) -> Result<Arc<Toolchain>> {
        self.get_catalog().resolve_name(name, workload)
    }

    /// Fails if `name` is no available toolchain. It installs nothing.
    pub(crate) fn check_toolchain(&self, name: &str, workload: &Workload) -> Result<()> {
        self.get_catalog().check_available(name, workload)
    }

    /// The available releases from `good` to `bad`, both included.
    pub(crate) fn list_releases_between(
        &self,
        good: &str,
        bad: &str,
        workload: &Workload,
    ) -> Result<Vec<String>> {
        self.get_catalog()
            .list_releases_between(good, bad, workload)
    }

    /// The name of the newest available release of the compiler `name`. `None` if a bundle holds
    /// none that is newer than `name`.
    pub(crate) fn find_newest_toolchain(
        &self,
        name: &str,
        workload: &Workload,
    ) -> Result<Option<String>> {
        self.get_catalog().find_newest_release(name, workload)
    }

    /// The GPU architecture that the workload is built for: the suite's, or else this machine's.
    fn find_arch(&self, workload: &Workload, visible_devices: Option<&String>) -> Option<String> {
        if let Some(arch) = &self.suite.get_matrix(workload).arch {
            return Some(arch.clone());
        }
        let visible_devices = visible_devices.map(String::as_str);
        self.get_catalog()
            .get_default_arch(&self.engine, visible_devices)
    }

    pub(crate) fn resolve_variant(&self, cell: &Cell) -> Result<Variant> {
        let toolchain = self.resolve_toolchain(&cell.toolchain, &cell.workload)?;
        let visible_devices = cell
            .env
            .get(VISIBLE_DEVICES)
            .or(cell.workload.env.get(VISIBLE_DEVICES));
        Ok(Variant {
            arch: cell
                .arch
                .clone()
                .or_else(|| self.find_arch(&cell.workload, visible_devices)),
            pipeline: cell.pipeline.clone(),
            args: cell.args.clone(),
            env: cell.env.clone(),
            ..Variant::new(
                &cell.label,
                cell.workload.clone(),
                toolchain,
                cell.flags.clone(),
            )
        })
    }
}

fn is_source_file(path: &Path) -> bool {
    FileType::from_path_ignoring_case(path).is_some_and(FileType::is_source)
}

fn locate_target(path: &Path) -> Result<PathBuf> {
    let path = path
        .canonicalize()
        .context(format_args!("cannot open {}", path.display()))
        .bad_input()?;
    if !path.is_dir() {
        return Ok(path);
    }
    let names: Vec<_> = fs_err::read_dir(&path)
        .bad_input()?
        .flatten()
        .map(|entry| entry.file_name())
        .sorted()
        .collect();
    let name = SUITE_NAMES.iter().find_map(|default_name| {
        names
            .iter()
            .find(|name| name.eq_ignore_ascii_case(default_name))
    });
    name.map(|name| path.join(name)).ok_or_else(|| {
        Error::input(format!("{} has no {}", path.display(), SUITE_NAMES[0]))
            .hint("`perfbisect init` writes one; or name a suite file, a source file or a bundle")
    })
}
