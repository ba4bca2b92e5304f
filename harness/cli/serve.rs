//! `perfbisect serve`.

use std::io::IsTerminal;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use perfbisect_core::model::CommandExit;
use perfbisect_engine::service::{Service, ServicePlan};
use perfbisect_engine::{Engine, toolchain};
use perfbisect_system::layout::{StoreDirectory, TOKEN_FILE};
use perfbisect_system::{Context, Result, secrets};
use perfbisect_web::{AccessPolicy, AccessToken};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::options::GlobalOptions;
use crate::{output, shipped};

#[derive(clap::Args)]
#[command(
    after_help = "Write requests need a token: from --token-file, from $PERFBISECT_TOKEN, or else \
         generated in the store's file `token`. On a non-loopback address, read requests need it \
         too."
)]
pub(crate) struct ServeArgs {
    /// The address and port to listen on
    #[arg(long, default_value = "127.0.0.1:8080", value_name = "ADDRESS")]
    listen: String,
    /// The nightly.yaml that lists the scheduled suites and the webhooks
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The dashboard's public URL, such as https://perf.example.com
    #[arg(long, env = "PERFBISECT_URL")]
    url: Option<String>,
    /// Allow read access without the token
    #[arg(long)]
    public: bool,
    /// A file that contains the token
    #[arg(long, env = "PERFBISECT_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
}

/// The access token, and where it came from.
struct LoadedToken {
    secret: String,
    /// The store's token file. `None` if the user supplied the token.
    store_file: Option<PathBuf>,
}

pub(crate) fn run(args: ServeArgs, globals: &GlobalOptions) -> Result<CommandExit> {
    let engine = globals.create_engine()?;
    let mut plan = match &args.config {
        Some(path) => ServicePlan::from_file(&engine, path, shipped::resolve_target)?,
        None => ServicePlan::default(),
    };
    plan.executor = engine.executor_kind();
    let token = load_token(&engine, args.token_file.as_deref())?;
    secrets::register_variables([("PERFBISECT_TOKEN", &token.secret)]);

    let listener = TcpListener::bind(&args.listen)
        .context(format_args!("cannot listen on {}", args.listen))
        .bad_input()
        .map_err(|error| error.hint("choose another with --listen, such as 127.0.0.1:8081"))?;
    let address = listener.local_addr()?;
    let host_name = &engine.get_machine().host;
    let public_url = args.url.filter(|url| !url.is_empty()).or(plan.url.clone());
    let access = AccessPolicy::new(
        AccessToken::new(&token.secret)?,
        address,
        public_url.as_deref(),
        host_name,
        args.public || plan.public,
    )?;
    let base_url = public_url.unwrap_or_else(|| format_direct_url(address, host_name));
    let service = Arc::new(Service::new(&engine, plan, &base_url)?);

    init_logging();
    print_banner(&service.base_url, address, &token, globals);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    std::thread::scope(|threads| {
        threads.spawn(|| service.run_until_stopped());
        let server = perfbisect_web::serve_dashboard(listener, service.clone(), access);
        let serve_result = runtime.block_on(server);
        service.stop();
        serve_result
    })?;
    Ok(CommandExit::Success)
}

/// Reads the token from `token_file`, `$PERFBISECT_TOKEN` or the store, in that order of
/// preference.
fn load_token(engine: &Engine, token_file: Option<&Path>) -> Result<LoadedToken> {
    let supplied = match token_file {
        Some(path) => Some(toolchain::read_config(path)?),
        None => std::env::var("PERFBISECT_TOKEN")
            .ok()
            .filter(|token| !token.is_empty()),
    };
    let store_file = engine
        .ensure_directory(StoreDirectory::Root)?
        .join(TOKEN_FILE);
    Ok(match supplied {
        Some(secret) => LoadedToken {
            secret,
            store_file: None,
        },
        None => LoadedToken {
            secret: AccessToken::load_or_create(&store_file)?,
            store_file: Some(store_file),
        },
    })
}

/// Returns the URL of the listening `address`, with `host_name` in place of a wildcard address.
fn format_direct_url(address: SocketAddr, host_name: &str) -> String {
    if address.ip().is_unspecified() {
        format!("http://{host_name}:{}", address.port())
    } else {
        format!("http://{address}")
    }
}

/// Logs to standard error: as text on a terminal, and otherwise as JSON lines.
fn init_logging() {
    let subscriber = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false);
    let filter = Targets::new()
        .with_target("perfbisect", LevelFilter::INFO)
        .with_default(LevelFilter::ERROR);
    if std::io::stderr().is_terminal() {
        subscriber.finish().with(filter).init();
    } else {
        subscriber
            .json()
            .flatten_event(true)
            .finish()
            .with(filter)
            .init();
    }
}

fn print_banner(base_url: &str, address: SocketAddr, token: &LoadedToken, globals: &GlobalOptions) {
    if globals.json {
        let banner =
            serde_json::json!({"url": base_url, "listen": address, "token_file": token.store_file});
        output::print_text(banner);
        return;
    }
    output::print_text(format!("The dashboard is at {base_url}/"));
    let Some(store_file) = &token.store_file else {
        return;
    };
    // The token is printed only to a terminal, since other output may be saved as a log.
    if std::io::stdout().is_terminal() && std::io::stderr().is_terminal() {
        let login_url = format!("{base_url}/login#{}", token.secret);
        output::print_unmasked(format!(
            "To start jobs and triage, sign in with {login_url}"
        ));
    } else {
        output::print_text(format!("Its token is in {}", store_file.display()));
    }
}
