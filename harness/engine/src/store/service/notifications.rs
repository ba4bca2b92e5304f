//! Notifications, and their deliveries to webhooks.

use jiff::Timestamp;
use perfbisect_core::nightly::{Notification, NotificationItem};
use perfbisect_system::Result;
use rusqlite::{Row, Transaction, params};

use super::regressions::{save_regression, select_live_regressions};
use crate::store::query::{get_json, select_all, select_first};
use crate::store::{Json, Store};

/// A message that has not been delivered to a webhook yet.
pub(crate) struct PendingDelivery {
    pub message: Notification,
    pub attempt_count: u32,
    /// Unix seconds.
    pub due_time: i64,
    pub error: Option<String>,
}

impl Store {
    /// Adds the suite's unnotified regressions to `message` and, unless it is empty, queues it for
    /// `webhooks`. The same transaction marks them as notified, so that a crash can neither lose
    /// nor repeat a notification.
    pub(crate) fn enqueue_notification(
        &self,
        mut message: Notification,
        with_regressions: bool,
        webhooks: &[String],
    ) -> Result<Option<Notification>> {
        self.write(|db| {
            if with_regressions {
                let mut items = take_regression_items(db, &message.suite)?;
                items.append(&mut message.items);
                message.items = items;
            }
            if message.items.is_empty() {
                return Ok(None);
            }
            message.items.sort_by_key(|item| item.event);
            db.execute(
                "INSERT INTO messages (message) VALUES (?)",
                [Json(&message)],
            )?;
            message.message = db.last_insert_rowid();
            for webhook in webhooks {
                db.execute(
                    "INSERT OR IGNORE INTO deliveries (message, hook) VALUES (?, ?)",
                    params![message.message, webhook],
                )?;
            }
            Ok(Some(message))
        })
    }

    /// At most `limit` messages, newest first.
    pub fn list_messages(&self, limit: u32) -> Result<Vec<Notification>> {
        let query = "SELECT id, message FROM messages ORDER BY id DESC LIMIT ?";
        self.read(|db| select_all(db, query, [limit], parse_message_row))
    }

    /// The oldest pending delivery, so that a "fixed" message is never delivered before its
    /// regression.
    pub(crate) fn get_next_delivery(&self, webhook: &str) -> Result<Option<PendingDelivery>> {
        let query = "SELECT id, messages.message, attempts, due, error FROM deliveries \
                     JOIN messages ON id = deliveries.message WHERE hook = ? ORDER BY id LIMIT 1";
        let parse_row = |row: &Row| {
            Ok(PendingDelivery {
                message: parse_message_row(row)?,
                attempt_count: row.get(2)?,
                due_time: row.get(3)?,
                error: row.get(4)?,
            })
        };
        self.read(|db| select_first(db, query, [webhook], parse_row))
    }

    /// Removes a completed delivery or, if `retry` has a due time and an error, reschedules it.
    pub(crate) fn record_delivery_attempt(
        &self,
        webhook: &str,
        message: i64,
        retry: Option<(Timestamp, &str)>,
    ) -> Result<()> {
        self.write(|db| {
            match retry {
                None => db.execute(
                    "DELETE FROM deliveries WHERE hook = ? AND message = ?",
                    params![webhook, message],
                ),
                Some((due_time, error)) => db.execute(
                    "UPDATE deliveries SET attempts = attempts + 1, due = ?, error = ? \
                     WHERE hook = ? AND message = ?",
                    params![due_time.as_second(), error, webhook, message],
                ),
            }?;
            Ok(())
        })
    }
}

/// Marks the unnotified regressions of `suite` as notified, and returns their items, worst first.
fn take_regression_items(db: &Transaction, suite: &str) -> Result<Vec<NotificationItem>> {
    let mut regressions = select_live_regressions(db, suite)?;
    regressions.sort_by(|a, b| b.slowdown_ratio().total_cmp(&a.slowdown_ratio()));
    let mut items = Vec::new();
    for mut regression in regressions {
        if let Some(item) = NotificationItem::from_regression(&regression) {
            items.push(item);
            regression.notified_state = Some(regression.state);
            save_regression(db, &mut regression)?;
        }
    }
    Ok(items)
}

fn parse_message_row(row: &Row) -> rusqlite::Result<Notification> {
    Ok(Notification {
        message: row.get(0)?,
        ..get_json(row, 1)?
    })
}
