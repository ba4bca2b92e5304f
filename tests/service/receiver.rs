//! An HTTP server on loopback that records POST bodies and serves one page.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::support::wait_until;

#[derive(Default)]
pub(crate) struct ReceiverState {
    /// Respond with 503.
    pub is_down: bool,
    pub rejected_count: usize,
    pub page: String,
    payloads: Vec<Value>,
}

pub(crate) struct WebhookReceiver {
    pub url: String,
    state: Arc<Mutex<ReceiverState>>,
}

impl WebhookReceiver {
    pub(crate) fn start() -> WebhookReceiver {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let receiver = WebhookReceiver {
            url: format!("http://{}", listener.local_addr().unwrap()),
            state: Arc::default(),
        };
        let state = receiver.state.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = state.clone();
                std::thread::spawn(move || handle_connection(&stream, &state));
            }
        });
        receiver
    }

    /// A `nightly.yaml`, next to the project's directory, that runs the project and notifies this
    /// receiver.
    pub(crate) fn format_config(&self, settings: &str) -> String {
        format!(
            "suites: [{{target: project, {settings}}}]\nwebhooks: [{{url: '{}'}}]\n",
            self.url
        )
    }

    pub(crate) fn with_state<T>(&self, access: impl FnOnce(&mut ReceiverState) -> T) -> T {
        access(&mut self.state.lock().unwrap())
    }

    /// Waits until `count` notifications have arrived and returns the last. Fails if there are
    /// more.
    #[track_caller]
    pub(crate) fn wait_for_notification(&self, count: usize) -> Value {
        wait_until("a notification arrives", || {
            self.with_state(|state| state.payloads.len() >= count)
        });
        let mut payloads = self.with_state(|state| state.payloads.clone());
        assert_eq!(payloads.len(), count, "{payloads:#?}");
        payloads.remove(count - 1)
    }
}

fn handle_connection(mut stream: &TcpStream, state: &Mutex<ReceiverState>) -> Option<()> {
    let mut reader = BufReader::new(stream);
    let header_lines: Vec<_> = (&mut reader)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let length = header_lines.iter().find_map(|line| {
        line.to_lowercase()
            .strip_prefix("content-length: ")?
            .parse()
            .ok()
    });
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body).ok()?;
    let mut state = state.lock().unwrap();
    if state.is_down {
        state.rejected_count += 1;
    } else if header_lines.first()?.starts_with("POST") {
        state.payloads.push(serde_json::from_slice(&body).unwrap());
    }
    let status = if state.is_down { 503 } else { 200 };
    let page = &state.page;
    write!(
        stream,
        "HTTP/1.1 {status} -\r\nContent-Type: text/html\r\nConnection: close\r\n\r\n{page}"
    )
    .ok()
}
