//! `nightly.yaml`, validated on this machine before the service starts.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use croner::Cron;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use perfbisect_core::config::{KeyPath, YamlDocument};
use perfbisect_core::model::Retention;
use perfbisect_core::nightly::{ServiceConfig, SuiteSchedule};
use perfbisect_system::{Context, Error, ErrorKind, Result};

use super::upstream;
use super::webhook::Webhook;
use crate::executor::ExecutorKind;
use crate::target::Target;
use crate::{Engine, toolchain};

/// The default has no suites, so the service only serves the dashboard.
#[derive(Default)]
pub struct ServicePlan {
    pub suites: Vec<PlannedSuite>,
    pub url: Option<String>,
    pub public: bool,
    pub executor: ExecutorKind,
    pub(super) webhooks: Vec<Webhook>,
    pub(super) retention: Retention,
}

pub struct PlannedSuite {
    pub name: String,
    pub settings: SuiteSchedule,
    /// The git URL that `settings.target` is a clone of.
    pub(super) git_url: Option<String>,
    pub(super) cron: Option<Cron>,
    time_zone: TimeZone,
}

impl ServicePlan {
    /// `locate` finds a shipped suite by its name.
    pub fn from_file(
        engine: &Engine,
        path: &Path,
        locate: impl Fn(&Path) -> Result<PathBuf>,
    ) -> Result<ServicePlan> {
        let document = YamlDocument::new(&toolchain::read_config(path)?, path);
        let config = ServiceConfig::parse(&document).bad_input()?;
        let root = KeyPath::root();
        let time_zone = match &config.timezone {
            Some(name) => TimeZone::get(name)
                .map_err(|error| create_key_error(&document, root.join("timezone"), error))?,
            None => TimeZone::system(),
        };
        let mut plan = ServicePlan {
            url: config.url,
            public: config.public,
            retention: config.retention,
            ..ServicePlan::default()
        };
        for (index, webhook_config) in config.webhooks.iter().enumerate() {
            let key = root.join("webhooks").join(index);
            let webhook = Webhook::new(webhook_config, index)
                .map_err(|error| create_key_error(&document, key, error))?;
            plan.webhooks.push(webhook);
        }
        let config_directory = std::path::absolute(path)?.with_file_name("");
        for (index, settings) in config.suites.into_iter().enumerate() {
            let validator = SuiteValidator {
                engine,
                document: &document,
                index,
            };
            let mut suite = PlannedSuite {
                name: String::new(),
                settings,
                git_url: None,
                cron: None,
                time_zone: time_zone.clone(),
            };
            validator.resolve_target(&mut suite, &config_directory, &locate)?;
            suite.name = validator.load_suite_name(&suite)?;
            if plan.find_suite(&suite.name).is_some() {
                let reason = format!("two suites are named `{}`; give one a `name`", suite.name);
                return Err(create_key_error(&document, validator.get_key(), reason));
            }
            validator.parse_schedule(&mut suite)?;
            plan.suites.push(suite);
        }
        Ok(plan)
    }

    pub fn find_suite(&self, name: &str) -> Option<&PlannedSuite> {
        self.suites.iter().find(|suite| suite.name == name)
    }
}

impl PlannedSuite {
    pub fn find_next_occurrence(&self, time: Timestamp) -> Option<Timestamp> {
        let time = Timestamp::from_second(time.as_second())
            .ok()?
            .to_zoned_datetime(self.time_zone.clone());
        Some(
            self.cron
                .as_ref()?
                .find_next_occurrence(&time, false)
                .ok()?
                .timestamp(),
        )
    }
}

fn create_key_error(document: &YamlDocument, key: KeyPath, reason: impl Display) -> Error {
    Error::input(document.locate_error(key.make_error(&reason)))
}

/// Validates the entry `index` of `suites`, with errors that give its line in `document`.
struct SuiteValidator<'a> {
    engine: &'a Engine,
    document: &'a YamlDocument,
    index: usize,
}

impl SuiteValidator<'_> {
    fn get_key(&self) -> KeyPath {
        KeyPath::root().join("suites").join(self.index)
    }

    fn create_error(&self, field: &str, reason: impl Display) -> Error {
        create_key_error(self.document, self.get_key().join(field), reason)
    }

    /// Replaces the `target` of `suite` with a local path. A git URL is cloned.
    fn resolve_target(
        &self,
        suite: &mut PlannedSuite,
        config_directory: &Path,
        locate: impl Fn(&Path) -> Result<PathBuf>,
    ) -> Result<()> {
        let settings = &mut suite.settings;
        let local_path = config_directory.join(&settings.target);
        let is_local = local_path.exists();
        let source = if is_local {
            &local_path
        } else {
            &settings.target
        };
        if upstream::is_git_url(source) {
            let url = source.to_string_lossy().into_owned();
            settings.target =
                upstream::ensure_checkout(self.engine, &url, settings.watch.as_deref())
                    .map_err(|error| self.create_error("target", error.format_with_hint()))?;
            suite.git_url = Some(url);
        } else if is_local {
            settings.target = local_path;
        } else {
            let located = locate(&settings.target)?;
            settings.target = if located == settings.target {
                local_path
            } else {
                located
            };
        }
        Ok(())
    }

    /// Opens the suite, checks its branch and workloads, and returns the name of its history.
    fn load_suite_name(&self, suite: &PlannedSuite) -> Result<String> {
        let settings = &suite.settings;
        // The startup checks report no progress.
        let engine = Engine::new(
            self.engine.store_directory(),
            std::sync::Arc::new(|_| {}),
            self.engine.cancellation.clone(),
        )?;
        // An unreachable remote must not prevent startup.
        let tips = match upstream::fetch_tips(&engine, suite) {
            Ok(tips) => tips,
            Err(error) if error.kind == ErrorKind::BadInput => {
                return Err(self.create_error("watch", error.format_with_hint()));
            }
            Err(_) => None,
        };
        // Nor must a commit with an invalid suite file: the run reports that.
        let commit = tips.as_ref().and_then(|tips| tips.get_single_commit());
        let mut target =
            match commit.map(|commit| Target::open_at(&engine, &settings.target, commit)) {
                Some(Ok(target)) => target,
                _ => Target::open(&engine, &settings.target)
                    .map_err(|error| self.create_error("target", error.format_with_hint()))?,
            };
        // Nor must an unreachable toolchain channel.
        if let Err(error) = target.apply_selection(&settings.workloads, &Default::default())
            && error.kind == ErrorKind::BadInput
        {
            return Err(create_key_error(
                self.document,
                self.get_key(),
                error.format_with_hint(),
            ));
        }
        Ok(settings
            .name
            .clone()
            .unwrap_or_else(|| target.suite.name.clone()))
    }

    fn parse_schedule(&self, suite: &mut PlannedSuite) -> Result<()> {
        let Some(schedule) = &suite.settings.schedule else {
            return Ok(());
        };
        let cron = schedule.parse::<Cron>().map_err(|error| {
            self.create_error("schedule", format!("{error}; write it like `0 2 * * *`"))
        })?;
        suite.cron = Some(cron);
        if suite.find_next_occurrence(Timestamp::now()).is_none() {
            let reason = format!("cron expression `{schedule}` has no future occurrence");
            return Err(self.create_error("schedule", reason));
        }
        Ok(())
    }
}
