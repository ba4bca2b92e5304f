//! The routes and the middleware.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Extension, FromRequest, Path, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Form, Json, Router};
use perfbisect_engine::store::Store;
use perfbisect_system::Error;
use serde::de::DeserializeOwned;

use crate::AppState;
use crate::pages::{
    cell, comparison, feed, jobs, login, overview, regressions, run, searches, series,
};
use crate::request::{HandlerResult, HttpError, RequestContext};

pub(crate) const STYLE: &str = include_str!("../assets/style.css");
const MAX_BODY_BYTES: usize = 64 * 1024;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

const RESPONSE_HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
         connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("cross-origin-resource-policy", "same-origin"),
    // With `no-referrer`, browsers would omit the origin of the dashboard's own forms.
    ("referrer-policy", "same-origin"),
    ("cache-control", "private, no-cache"),
];

pub(crate) fn create_router(app: Arc<AppState>) -> Router {
    let resource_routes = [
        ("/", route_get(overview::get_overview)),
        ("/runs", route_get(run::list_runs)),
        ("/runs/{id}", route_get(run::get_run)),
        ("/runs/{id}/cell", route_get(cell::get_cell)),
        ("/comparisons/{id}", route_get(comparison::get_comparison)),
        ("/series", route_get(series::list_series)),
        ("/series/{id}", route_get(series::get_series)),
        ("/searches", route_get(searches::list_searches)),
        ("/searches/{id}", route_get(searches::get_search)),
        (
            "/searches/{id}/report",
            route_get(searches::download_report),
        ),
        ("/regressions", route_get(regressions::list_regressions)),
        (
            "/regressions/{id}",
            route_get(regressions::get_regression)
                .merge(route_post(regressions::triage_regression)),
        ),
        (
            "/jobs",
            route_get(jobs::list_jobs).merge(route_post(jobs::submit_job)),
        ),
        ("/jobs/{id}", route_get(jobs::get_job)),
        ("/jobs/{id}/cancel", route_post(jobs::cancel_job)),
    ];
    let route_asset = |content_type: &'static str, text: &'static str| {
        get(async move || ([(header::CONTENT_TYPE, content_type)], text))
    };
    let respond_with_error = |status, reason: &'static str| {
        async move |Extension(context): Extension<RequestContext>| {
            context.render_error(&HttpError::new(status, reason))
        }
    };
    let mut router = Router::new();
    for (path, route) in resource_routes {
        router = router
            .route(path, route.clone())
            .route(&format!("/api{path}"), route);
    }
    router
        .route("/api", route_get(overview::get_overview))
        .route(
            "/login",
            route_get(login::get_login).merge(route_post(login::sign_in)),
        )
        .route("/logout", route_post(login::sign_out))
        .route("/feed.atom", route_get(feed::get_feed))
        .route("/healthz", route_get(check_health))
        .route("/assets/style.css", route_asset("text/css", STYLE))
        .route(
            "/assets/page.js",
            route_asset("text/javascript", include_str!("../assets/page.js")),
        )
        .route(
            "/assets/icon.svg",
            route_asset("image/svg+xml", include_str!("../assets/icon.svg")),
        )
        .fallback(respond_with_error(StatusCode::NOT_FOUND, "page not found"))
        .method_not_allowed_fallback(respond_with_error(
            StatusCode::METHOD_NOT_ALLOWED,
            "method not allowed for this URL",
        ))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::from_fn_with_state(app, enforce_access))
}

async fn enforce_access(
    State(app): State<Arc<AppState>>,
    mut request: Request,
    next: Next,
) -> Response {
    let authorization =
        app.access
            .authorize_request(request.method(), request.uri(), request.headers());
    let mut context = RequestContext {
        app,
        uri: request.uri().clone(),
        is_authenticated: matches!(authorization, Ok(true)),
        id: String::new(),
    };
    let mut response = match authorization {
        Ok(_) => {
            request.extensions_mut().insert(context);
            next.run(request).await
        }
        Err(error) => {
            // Signing in cannot repeat a write, so it redirects to the overview.
            if !request.method().is_safe() && !context.is_api_request() {
                context.uri = Default::default();
            }
            context.render_error(&error)
        }
    };
    for (name, value) in RESPONSE_HEADERS {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}

fn route_get(handler: fn(&RequestContext, &Store) -> HandlerResult) -> MethodRouter {
    get(
        async move |Extension(context): Extension<RequestContext>, id: Option<Path<String>>| {
            run_handler(context, id, handler).await
        },
    )
}

fn route_post<T: DeserializeOwned + Send + 'static>(
    handler: fn(&RequestContext, &Store, T) -> HandlerResult,
) -> MethodRouter {
    post(
        async move |Extension(context): Extension<RequestContext>,
                    id: Option<Path<String>>,
                    request: Request| {
            let body =
                tokio::time::timeout(BODY_TIMEOUT, parse_body(context.is_api_request(), request))
                    .await;
            let body = body.unwrap_or_else(|_| {
                Err(HttpError::new(
                    StatusCode::REQUEST_TIMEOUT,
                    "timed out reading the request body",
                ))
            });
            run_handler(context, id, move |context, store| {
                handler(context, store, body?)
            })
            .await
        },
    )
}

async fn parse_body<T: DeserializeOwned>(is_json: bool, request: Request) -> Result<T, HttpError> {
    if !is_json {
        let form = Form::from_request(request, &()).await;
        return form
            .map(|Form(form)| form)
            .map_err(|rejection| HttpError::new(rejection.status(), rejection.body_text()));
    }
    let bytes = Bytes::from_request(request, &())
        .await
        .map_err(|rejection| HttpError::new(rejection.status(), rejection.body_text()))?;
    let parsed = Json::from_bytes(if bytes.is_empty() { b"{}" } else { &bytes });
    parsed
        .map(|Json(value)| value)
        .map_err(|rejection| HttpError::bad_request(rejection.body_text()))
}

/// Handlers block on the store, so they run outside the async worker threads.
async fn run_handler(
    mut context: RequestContext,
    id: Option<Path<String>>,
    handler: impl FnOnce(&RequestContext, &Store) -> HandlerResult + Send + 'static,
) -> Response {
    context.id = id.map(|Path(id)| id).unwrap_or_default();
    let permits = context.app.connection_pool.permits.clone();
    let permit = permits.acquire_owned().await;
    let task_context = context.clone();
    let task = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        task_context
            .app
            .connection_pool
            .with_store(|store| handler(&task_context, store))?
    });
    task.await
        .unwrap_or_else(|panic| Err(Error::from(panic).into()))
        .unwrap_or_else(|error| context.render_error(&error))
}

/// Needs no authentication, so it reports only whether the service is healthy.
fn check_health(context: &RequestContext, store: &Store) -> HandlerResult {
    let (status, description) = match store.list_pending_jobs() {
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "the store cannot be read"),
        Ok(_) if context.service().is_stopping() => (StatusCode::SERVICE_UNAVAILABLE, "stopping"),
        Ok(_) => (StatusCode::OK, "ok"),
    };
    Ok((status, Json(serde_json::json!({"status": description}))).into_response())
}
