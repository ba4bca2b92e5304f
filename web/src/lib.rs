//! The dashboard and its JSON API. It shows what the engine stored, and computes no verdicts.

mod access;
mod chart;
mod connection_pool;
mod display;
mod pages;
mod report;
mod request;
mod routes;

use std::sync::Arc;
use std::time::Duration;

pub use access::{AccessPolicy, AccessToken};
use perfbisect_engine::service::Service;
use perfbisect_system::Result;
pub use report::render_report;

/// The time allowed for requests in progress once the service stops.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

struct AppState {
    service: Arc<Service>,
    access: AccessPolicy,
    connection_pool: connection_pool::ConnectionPool,
}

/// Serves requests until the service stops.
pub async fn serve_dashboard(
    listener: std::net::TcpListener,
    service: Arc<Service>,
    access: AccessPolicy,
) -> Result<()> {
    let app = Arc::new(AppState {
        connection_pool: connection_pool::ConnectionPool::new(service.store_directory()),
        service: service.clone(),
        access,
    });
    let wait_for_stop = |service: Arc<Service>, delay| async move {
        while !service.is_stopping() {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        tokio::time::sleep(delay).await;
    };
    listener.set_nonblocking(true)?;
    let server = axum::serve(
        tokio::net::TcpListener::from_std(listener)?,
        routes::create_router(app),
    );
    tokio::select! {
        served = server.with_graceful_shutdown(wait_for_stop(service.clone(), Duration::ZERO)) => Ok(served?),
        () = wait_for_stop(service, SHUTDOWN_TIMEOUT) => Ok(()),
    }
}
