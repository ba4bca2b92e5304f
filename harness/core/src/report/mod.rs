//! Turns evidence into text: the interpretation of counters and code, and the files of a bug
//! report.

mod code;
mod counters;
pub mod markup;
mod readme;
mod reproducer;
mod script;

pub use code::compare_listings;
pub use counters::{interpret_cpu_counters, interpret_kernel_counters, rank_counter_changes};
pub use readme::{BugReport, get_diff_file_name};
pub use reproducer::ReproducerBuild;
pub use script::{ScriptEndpoint, format_script};

/// `a`, `a and b`, or `a, b and c`.
pub fn format_list(items: impl IntoIterator<Item = impl ToString>) -> String {
    let mut items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    let last = items.pop().unwrap_or_default();
    if items.is_empty() {
        last
    } else {
        format!("{} and {last}", items.join(", "))
    }
}
