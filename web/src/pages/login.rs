//! Exchanges the token for a browser session.

use askama::Template;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Redirect};
use perfbisect_engine::store::Store;
use serde::Deserialize;

use super::jobs::EmptyBody;
use crate::request::{HandlerResult, HtmlPage, RequestContext};

#[derive(Template)]
#[template(path = "login.html")]
pub(crate) struct LoginPage<'a> {
    next: &'a str,
    is_token_invalid: bool,
}

impl LoginPage<'_> {
    pub(crate) fn new(next: &str) -> LoginPage<'_> {
        // Any other `next` could redirect to another site.
        let is_local = next.starts_with('/')
            && !next.starts_with("//")
            && next.chars().all(|c| c.is_ascii_graphic() && c != '\\');
        LoginPage {
            next: if is_local { next } else { "/" },
            is_token_invalid: false,
        }
    }
}

impl HtmlPage for LoginPage<'_> {
    fn format_title(&self) -> String {
        "Sign in".into()
    }

    fn has_json(&self) -> bool {
        false
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct LoginForm {
    token: String,
    next: String,
}

pub(crate) fn get_login(request: &RequestContext, _: &Store) -> HandlerResult {
    let form: LoginForm = request.parse_query()?;
    request.render_page(&LoginPage::new(&form.next))
}

pub(crate) fn sign_in(request: &RequestContext, _: &Store, form: LoginForm) -> HandlerResult {
    let access = &request.app.access;
    let mut page = LoginPage::new(&form.next);
    if !access.is_token(&form.token) {
        page.is_token_invalid = true;
        return Ok((StatusCode::UNAUTHORIZED, request.render_page(&page)?).into_response());
    }
    let headers = [(header::SET_COOKIE, access.create_session_cookie())];
    Ok((headers, Redirect::to(page.next)).into_response())
}

pub(crate) fn sign_out(request: &RequestContext, _: &Store, _: EmptyBody) -> HandlerResult {
    let headers = [(
        header::SET_COOKIE,
        request.app.access.create_expired_cookie(),
    )];
    Ok((headers, Redirect::to("/")).into_response())
}
