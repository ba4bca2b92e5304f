//! The context of one request, and its two response formats: HTML, and JSON under `/api`.

use std::sync::Arc;

use askama::Template;
use axum::extract::Query;
use axum::http::{StatusCode, Uri, header};
use axum::response::{Html, IntoResponse, Redirect, Response};
use itertools::Itertools;
use perfbisect_engine::service::Service;
use perfbisect_system::{Error, ErrorKind};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::AppState;
use crate::display::encode_url_component;
use crate::pages::login::LoginPage;

/// Rows on one page of a list.
pub(crate) const PAGE_SIZE: u32 = 100;

pub(crate) type HandlerResult = Result<Response, HttpError>;

#[derive(Debug)]
pub(crate) struct HttpError {
    pub status: StatusCode,
    pub message: String,
    pub hint: Option<String>,
}

impl HttpError {
    pub(crate) fn new(status: StatusCode, message: impl ToString) -> HttpError {
        HttpError {
            status,
            message: message.to_string(),
            hint: None,
        }
    }

    pub(crate) fn bad_request(message: impl ToString) -> HttpError {
        HttpError::new(StatusCode::BAD_REQUEST, message)
    }
}

impl From<Error> for HttpError {
    fn from(error: Error) -> HttpError {
        let Error {
            kind,
            message,
            hint,
            ..
        } = error;
        let status = if kind == ErrorKind::BadInput {
            StatusCode::BAD_REQUEST
        } else {
            StatusCode::INTERNAL_SERVER_ERROR
        };
        let redact = |text: String| perfbisect_system::secrets::redact_text(&text).into_owned();
        HttpError {
            status,
            message: redact(message),
            hint: hint.map(redact),
        }
    }
}

#[derive(Clone)]
pub(crate) struct RequestContext {
    pub app: Arc<AppState>,
    pub uri: Uri,
    /// The request has the token or a valid session.
    pub is_authenticated: bool,
    /// The `{id}` segment of the path.
    pub id: String,
}

/// The path and the label of each entry of the navigation bar.
const SECTIONS: [(&str, &str); 5] = [
    ("/regressions", "Regressions"),
    ("/runs", "Runs"),
    ("/series", "History"),
    ("/searches", "Searches"),
    ("/jobs", "Jobs"),
];

/// The content of a page, without the shared layout.
pub(crate) trait HtmlPage: Template {
    fn format_title(&self) -> String;

    /// Whether the browser should refresh the page periodically.
    fn is_live(&self) -> bool {
        false
    }

    /// Whether the page has a JSON endpoint under `/api`.
    fn has_json(&self) -> bool {
        true
    }
}

#[derive(Template)]
#[template(path = "layout.html")]
struct PageLayout<'a> {
    request: &'a RequestContext,
    title: String,
    is_live: bool,
    has_json: bool,
    body: String,
}

#[derive(Template)]
#[template(path = "error.html")]
struct ErrorPage<'a> {
    error: &'a HttpError,
}

/// Links to a list's other pages.
#[derive(Template, Default)]
#[template(path = "pager.html")]
pub(crate) struct Pager {
    pub previous: Option<String>,
    pub next: Option<String>,
    pub text: String,
}

impl askama::filters::HtmlSafe for Pager {}

impl RequestContext {
    pub(crate) fn service(&self) -> &Service {
        &self.app.service
    }

    pub(crate) fn is_api_request(&self) -> bool {
        self.uri.path() == "/api" || self.uri.path().starts_with("/api/")
    }

    pub(crate) fn path_and_query(&self) -> &str {
        self.uri
            .path_and_query()
            .map_or("/", |value| value.as_str())
    }

    /// The URL of the login form, which redirects back to this page.
    pub(crate) fn get_login_url(&self) -> String {
        format!(
            "/login?next={}",
            encode_url_component(self.path_and_query())
        )
    }

    fn get_feed_url(&self) -> String {
        self.app.access.format_feed_url(self.is_authenticated)
    }

    /// Loads the resource that the path's `{id}` identifies, or fails with 404.
    pub(crate) fn load_resource<I: std::str::FromStr, T>(
        &self,
        kind: &str,
        load: impl FnOnce(I) -> Result<Option<T>, Error>,
    ) -> Result<T, HttpError> {
        let resource = self.id.parse().ok().map(load).transpose()?.flatten();
        resource.ok_or_else(|| {
            HttpError::new(
                StatusCode::NOT_FOUND,
                format!("the store has no such {kind}"),
            )
        })
    }

    pub(crate) fn parse_query<T: DeserializeOwned>(&self) -> Result<T, HttpError> {
        Query::try_from_uri(&self.uri)
            .map(|Query(query)| query)
            .map_err(|rejection| HttpError::bad_request(rejection.body_text()))
    }

    /// The URL of this page with `changes` applied to its query. `page` is reset unless it is in
    /// `changes`.
    pub(crate) fn get_url_with(&self, changes: &[(&str, &str)]) -> String {
        let current_pairs: Vec<(String, String)> = self.parse_query().unwrap_or_default();
        let retained_pairs = current_pairs
            .iter()
            .map(|(name, value)| (&**name, &**value));
        let retained_pairs = retained_pairs.filter(|(name, _)| {
            *name != "page" && changes.iter().all(|(changed, _)| changed != name)
        });
        let pairs = retained_pairs
            .chain(changes.iter().copied())
            .filter(|(_, value)| !value.is_empty());
        let query = pairs
            .map(|(name, value)| {
                format!(
                    "{}={}",
                    encode_url_component(name),
                    encode_url_component(value)
                )
            })
            .join("&");
        format!(
            "{}{}{query}",
            self.uri.path(),
            if query.is_empty() { "" } else { "?" }
        )
    }

    /// How many rows come before this page.
    pub(crate) fn parse_offset(&self) -> Result<u32, HttpError> {
        #[derive(serde::Deserialize)]
        struct PageQuery {
            page: Option<std::num::NonZeroU16>,
        }
        Ok(self
            .parse_query::<PageQuery>()?
            .page
            .map_or(0, |page| (u32::from(page.get()) - 1) * PAGE_SIZE))
    }

    pub(crate) fn create_offset_pager(&self, offset: u32, total: u32) -> Pager {
        let get_url =
            |offset: u32| self.get_url_with(&[("page", &(offset / PAGE_SIZE + 1).to_string())]);
        Pager {
            previous: offset.checked_sub(PAGE_SIZE).map(get_url),
            next: (offset + PAGE_SIZE < total).then(|| get_url(offset + PAGE_SIZE)),
            text: format!(
                "{} to {} of {total}",
                total.min(offset + 1),
                total.min(offset + PAGE_SIZE)
            ),
        }
    }

    /// The `before` parameter of a list that is sorted by descending id.
    pub(crate) fn parse_cursor<I: DeserializeOwned>(&self) -> Result<Option<I>, HttpError> {
        #[derive(serde::Deserialize)]
        struct CursorQuery<I> {
            before: Option<I>,
        }
        Ok(self.parse_query::<CursorQuery<I>>()?.before)
    }

    pub(crate) fn create_cursor_pager(&self, ids: impl Iterator<Item = impl ToString>) -> Pager {
        let last = ids.skip(PAGE_SIZE as usize - 1).last();
        Pager {
            next: last.map(|id| self.get_url_with(&[("before", &id.to_string())])),
            ..Pager::default()
        }
    }

    /// Responds with `data` as JSON, or with `page` as HTML.
    pub(crate) fn respond_with<P: HtmlPage>(
        &self,
        data: &impl Serialize,
        page: impl FnOnce() -> Result<P, HttpError>,
    ) -> HandlerResult {
        if self.is_api_request() {
            Ok(axum::Json(data).into_response())
        } else {
            self.render_page(&page()?)
        }
    }

    pub(crate) fn render_page(&self, page: &impl HtmlPage) -> HandlerResult {
        let body = page.render().map_err(Error::from)?;
        let layout = PageLayout {
            request: self,
            title: page.format_title(),
            is_live: page.is_live(),
            has_json: page.has_json(),
            body,
        };
        Ok(Html(layout.render().map_err(Error::from)?).into_response())
    }

    /// Responds to a write with the changed resource, or redirects a browser to `page`.
    pub(crate) fn respond_to_write(
        &self,
        status: StatusCode,
        data: &impl Serialize,
        page: String,
    ) -> HandlerResult {
        if !self.is_api_request() {
            return Ok(Redirect::to(&page).into_response());
        }
        let headers = [(header::LOCATION, format!("/api{page}"))];
        Ok((status, headers, axum::Json(data)).into_response())
    }

    pub(crate) fn render_error(&self, error: &HttpError) -> Response {
        if error.status.is_server_error() {
            tracing::error!(path = self.uri.path(), error = error.message);
        }
        let data = serde_json::json!({"error": error.message, "hint": error.hint});
        let is_unauthorized = error.status == StatusCode::UNAUTHORIZED;
        let page = if self.is_api_request() {
            None
        } else if is_unauthorized {
            self.render_page(&LoginPage::new(self.path_and_query()))
                .ok()
        } else {
            self.render_page(&ErrorPage { error }).ok()
        };
        let body = page.unwrap_or_else(|| axum::Json(data).into_response());
        let challenge = is_unauthorized.then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (error.status, challenge, body).into_response()
    }
}

impl HtmlPage for ErrorPage<'_> {
    fn format_title(&self) -> String {
        self.error
            .status
            .canonical_reason()
            .unwrap_or_default()
            .into()
    }

    fn has_json(&self) -> bool {
        false
    }
}

impl PageLayout<'_> {
    fn is_in_section(&self, section_path: &str) -> bool {
        let path = self.request.uri.path().replace("/comparisons", "/runs");
        path.starts_with(section_path)
    }
}
