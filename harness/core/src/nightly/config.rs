//! `nightly.yaml`.

use std::path::PathBuf;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{ConfigError, KeyError, KeyPath, Seconds, YamlDocument};
use crate::model::Retention;

/// The suites that `perfbisect serve` runs, and the webhooks that it notifies.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a map with `suites`")]
#[schemars(title = "perfbisect service")]
pub struct ServiceConfig {
    pub suites: Vec<SuiteSchedule>,
    pub webhooks: Vec<WebhookConfig>,
    /// The dashboard's external URL. Links in notifications start with it.
    pub url: Option<String>,
    /// Allow reading the dashboard without the token.
    pub public: bool,
    /// The time zone of the schedules, such as `Europe/Zurich`. Defaults to the machine's.
    pub timezone: Option<String>,
    /// What the daily `gc` keeps.
    pub retention: Retention,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map with `target`")]
pub struct SuiteSchedule {
    /// A suite file, a directory that contains one, a source file or a bundle, relative to this
    /// file; a shipped suite; or a git URL.
    pub target: PathBuf,
    /// The name under which its history is stored. Defaults to the suite's name.
    pub name: Option<String>,
    /// A cron expression, such as `0 2 * * *`.
    pub schedule: Option<String>,
    /// A git branch. Its upstream's tip is built, with that commit's suite file, and each new
    /// commit starts a run.
    pub watch: Option<String>,
    /// The interval at which the branch is polled.
    #[serde(default = "default_minutes::<5>")]
    pub poll: Seconds,
    /// Restricts the run to these workloads.
    #[serde(default)]
    pub workloads: Vec<String>,
    /// The maximum duration of a run. A longer run fails.
    #[serde(default = "default_minutes::<720>")]
    pub timeout: Seconds,
    /// Whether new regressions are bisected and explained.
    #[serde(default = "default_true")]
    pub search: bool,
    /// The total time allowed for the searches after one run.
    #[serde(default = "default_minutes::<30>")]
    pub search_budget: Seconds,
    /// The probability, from 0 to 1, that a reusable verdict is timed again.
    #[serde(default = "default_recheck_share")]
    pub recheck_share: f64,
}

fn default_recheck_share() -> f64 {
    0.02
}

fn default_minutes<const N: u32>() -> Seconds {
    Seconds(f64::from(N * 60))
}

fn default_true() -> bool {
    true
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a map with `url` or `url_env`"
)]
pub struct WebhookConfig {
    pub url: Option<String>,
    /// The environment variable that contains the URL. Its name must start with `PERFBISECT_`.
    pub url_env: Option<String>,
    pub format: WebhookFormat,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum WebhookFormat {
    #[default]
    Json,
    Slack,
}

/// True for `http` and `https` only. Another scheme could make a link execute a script.
pub fn is_http_url(text: &str) -> bool {
    let rest = text
        .split_once("://")
        .filter(|(scheme, _)| ["http", "https"].contains(&&*scheme.to_lowercase()));
    rest.is_some_and(|(_, rest)| {
        !rest.is_empty() && !rest.contains(|c: char| c.is_whitespace() || c.is_control())
    })
}

impl ServiceConfig {
    pub fn parse(document: &YamlDocument) -> Result<ServiceConfig, ConfigError> {
        let config: ServiceConfig = document.deserialize()?;
        config
            .validate_settings()
            .map_err(|error| document.locate_error(error))?;
        Ok(config)
    }

    fn validate_settings(&self) -> Result<(), KeyError> {
        let root = KeyPath::root();
        if self.url.as_deref().is_some_and(|url| !is_http_url(url)) {
            return Err(root
                .join("url")
                .make_error("`url` must start with http:// or https://"));
        }
        if let Some(index) = self
            .suites
            .iter()
            .position(|suite| !(0.0..=1.0).contains(&suite.recheck_share))
        {
            return Err(root
                .join("suites")
                .join(index)
                .join("recheck_share")
                .make_error("`recheck_share` must be from 0 to 1"));
        }
        for (index, webhook) in self.webhooks.iter().enumerate() {
            let webhook_path = root.join("webhooks").join(index);
            if webhook
                .url
                .iter()
                .chain(&webhook.url_env)
                .exactly_one()
                .is_err()
            {
                return Err(webhook_path.make_error("a webhook needs either `url` or `url_env`"));
            }
            if webhook
                .url_env
                .as_ref()
                .is_some_and(|name| !name.starts_with("PERFBISECT_"))
            {
                let reason = "the name must start with PERFBISECT_, since builds and workloads can read \
                     other variables";
                return Err(webhook_path.join("url_env").make_error(reason));
            }
        }
        Ok(())
    }
}
