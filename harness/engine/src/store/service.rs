//! The tables of the nightly service.

mod jobs;
mod markers;
mod notifications;
mod regressions;
