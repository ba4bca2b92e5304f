//! Prints the engine's events on standard error: as a status line on a terminal, and as plain lines
//! otherwise.

use std::io::{IsTerminal, Write};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use perfbisect_core::model::Probe;
use perfbisect_system::events::{Event, EventListener};
use perfbisect_system::secrets;

use super::strip_control_characters;

/// The minimum time between progress lines when standard error is not a terminal.
const LOG_INTERVAL: Duration = Duration::from_secs(5);

static PROGRESS_BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);

#[derive(Default)]
struct ProgressState {
    last_log_time: Option<Instant>,
    /// The estimated end of the current search, which outlasts the comparisons inside it.
    search_deadline: Option<Instant>,
}

impl ProgressState {
    /// Returns the whole seconds until the later of `deadline` and the search's estimated end.
    fn get_seconds_left(&self, deadline: Option<Instant>) -> Option<u64> {
        let deadline = self.search_deadline.max(deadline)?;
        Some(deadline.saturating_duration_since(Instant::now()).as_secs())
    }

    fn show_status(&mut self, text: String) {
        if std::io::stderr().is_terminal() {
            let mut bar = PROGRESS_BAR.lock().unwrap_or_else(PoisonError::into_inner);
            bar.get_or_insert_with(create_spinner).set_message(text);
        } else if self
            .last_log_time
            .is_none_or(|time| time.elapsed() > LOG_INTERVAL)
        {
            self.last_log_time = Some(Instant::now());
            print_line(&text);
        }
    }
}

/// Creates a listener that prints all events, or only warnings if `quiet` is set.
pub(crate) fn create_listener(quiet: bool) -> EventListener {
    let state = Mutex::new(ProgressState::default());
    Arc::new(move |event| match event {
        Event::Warning(text) => {
            let label = console::style("warning:").for_stderr().yellow();
            print_line(&format!("{label} {}", strip_control_characters(text)));
        }
        _ if quiet => {}
        Event::Note(text) => print_line(&strip_control_characters(text)),
        Event::Probe(probe) => print_line(&format_probe(probe)),
        Event::Progress {
            activity,
            steps,
            seconds_left,
            is_search_estimate,
        } => {
            let mut state = state.lock().unwrap_or_else(PoisonError::into_inner);
            let deadline = seconds_left.and_then(to_deadline);
            if *is_search_estimate {
                state.search_deadline = deadline.or(state.search_deadline);
            }
            let mut text = strip_control_characters(activity);
            if let Some((completed, total)) = steps {
                text += &format!(" ({completed}/{total})");
            }
            if let Some(seconds @ 1..) = state.get_seconds_left(deadline) {
                text += &format!(", about {seconds} s left");
            }
            state.show_status(text);
        }
        Event::RunStarted(_) | Event::SearchStarted(_) => {}
    })
}

fn to_deadline(seconds_left: f64) -> Option<Instant> {
    Instant::now().checked_add(Duration::try_from_secs_f64(seconds_left).ok()?)
}

fn format_probe(probe: &Probe) -> String {
    let candidate = secrets::redact_text(&probe.candidate);
    let mut line = format!("  {candidate}: {} by {}", probe.answer, probe.method);
    if let Some(estimate) = probe.estimate {
        line += &format!(" {estimate}");
    }
    strip_control_characters(&line)
}

pub(crate) fn end_progress() {
    if let Some(bar) = PROGRESS_BAR
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .take()
    {
        bar.finish_and_clear();
    }
}

fn create_spinner() -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}")
        .expect("the template is valid");
    let bar = ProgressBar::new_spinner().with_style(style);
    bar.enable_steady_tick(Duration::from_millis(250));
    bar
}

fn print_line(text: &str) {
    let write = || writeln!(std::io::stderr(), "{text}").ok();
    match &*PROGRESS_BAR.lock().unwrap_or_else(PoisonError::into_inner) {
        Some(bar) => bar.suspend(write),
        None => write(),
    };
}
