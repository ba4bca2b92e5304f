//! The service's notifications as an Atom feed.

use askama::Template;
use axum::http::header;
use axum::response::IntoResponse;
use jiff::Timestamp;
use perfbisect_core::nightly::Notification;
use perfbisect_engine::store::Store;
use perfbisect_system::Error;

use crate::request::{HandlerResult, RequestContext};

#[derive(Template)]
#[template(path = "feed.xml")]
struct AtomFeed<'a> {
    base_url: &'a str,
    updated: Timestamp,
    notifications: Vec<Notification>,
}

pub(crate) fn get_feed(request: &RequestContext, store: &Store) -> HandlerResult {
    let notifications = store.list_messages(50)?;
    let updated = notifications
        .first()
        .map_or(Timestamp::UNIX_EPOCH, |notification| notification.time);
    let xml = AtomFeed {
        base_url: &request.service().base_url,
        updated,
        notifications,
    }
    .render()
    .map_err(Error::from)?;
    // XML cannot contain these characters even when escaped, and a compiler's log may.
    let xml = xml.replace(
        |c: char| (c < ' ' && !"\t\n\r".contains(c)) || "\u{fffe}\u{ffff}".contains(c),
        "",
    );
    Ok((
        [(header::CONTENT_TYPE, "application/atom+xml; charset=utf-8")],
        xml,
    )
        .into_response())
}
