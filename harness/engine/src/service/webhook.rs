//! Delivers notifications to webhooks in order, with retries.

use std::time::Duration;

use jiff::Timestamp;
use perfbisect_core::model::Digest;
use perfbisect_core::nightly::{Notification, WebhookConfig, WebhookFormat, is_http_url};
use perfbisect_system::{Error, Result, secrets};
use reqwest::Url;

use super::Service;

/// The retry delay doubles from one second to one hour, so these attempts span about a day.
const MAX_ATTEMPTS: u32 = 36;

pub(super) struct Webhook {
    /// Shown in logs and pages. The URL is a secret.
    pub name: String,
    pub key: String,
    url: Url,
    format: WebhookFormat,
}

impl Webhook {
    pub(super) fn new(config: &WebhookConfig, index: usize) -> Result<Webhook> {
        let url_text = match &config.url_env {
            Some(name) => {
                std::env::var(name).map_err(|_| Error::input(format!("${name} is not set")))?
            }
            None => config.url.clone().unwrap_or_default(),
        };
        secrets::register_variables([("WEBHOOK", &url_text)]);
        let url = Url::parse(&url_text)
            .ok()
            .filter(|url| is_http_url(url.as_str()));
        let url =
            url.ok_or_else(|| Error::input("a webhook's URL must be an http:// or https:// URL"))?;
        let key = Digest::from_json(&(url.as_str(), config.format as u8)).to_string();
        Ok(Webhook {
            name: format!("webhook {}", index + 1),
            key,
            url,
            format: config.format,
        })
    }

    fn post_notification(&self, notification: &Notification, base_url: &str) -> Result<()> {
        #[expect(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds without CMake"
        )]
        rustls::crypto::ring::default_provider()
            .install_default()
            .ok();
        let client =
            reqwest::blocking::Client::builder().redirect(reqwest::redirect::Policy::none());
        let client = client.timeout(Duration::from_secs(10)).build()?;
        let request = client
            .post(self.url.clone())
            .json(&notification.to_payload(self.format, base_url));
        let status = request
            .send()
            .map_err(reqwest::Error::without_url)?
            .status();
        if status.is_success() {
            Ok(())
        } else {
            Err(Error::unfinished(format!(
                "the server responded with {status}"
            )))
        }
    }
}

pub(super) fn deliver_next(service: &Service, webhook: &Webhook) -> Result<()> {
    let due = service
        .store
        .get_next_delivery(&webhook.key)?
        .filter(|delivery| delivery.due_time <= Timestamp::now().as_second());
    let Some(delivery) = due else { return Ok(()) };
    let notification_id = delivery.message.message;
    let attempt = delivery.attempt_count + 1;
    let error = webhook
        .post_notification(&delivery.message, &service.base_url)
        .err()
        .map(|error| secrets::redact_text(&error.message).into_owned());
    match &error {
        None => tracing::info!(hook = webhook.name, number = notification_id, "delivered"),
        Some(error) if attempt < MAX_ATTEMPTS => {
            tracing::warn!(
                hook = webhook.name,
                number = notification_id,
                attempt,
                error,
                "not delivered yet"
            );
        }
        Some(error) => tracing::error!(
            hook = webhook.name,
            number = notification_id,
            attempt,
            error,
            "delivery abandoned"
        ),
    }
    let retry_time =
        Timestamp::now() + Duration::from_secs((1 << delivery.attempt_count.min(12)).min(3600));
    let retry = error
        .as_deref()
        .filter(|_| attempt < MAX_ATTEMPTS)
        .map(|error| (retry_time, error));
    service
        .store
        .record_delivery_attempt(&webhook.key, notification_id, retry)
}
