//! The file in which the shims of one build report their commands, one JSON line each.

use std::io::Write;
use std::path::PathBuf;

use perfbisect_system::Result;
use serde::{Deserialize, Serialize};

use super::{InvocationRecord, ShimPlan};

#[derive(Default)]
pub(crate) struct Journal {
    /// The commands that ran, successfully or not.
    pub records: Vec<InvocationRecord>,
    /// The error messages of the commands that the shim rejected.
    pub errors: Vec<String>,
}

#[derive(Serialize, Deserialize)]
enum JournalLine<R> {
    Compile(R),
    Error(String),
}

impl Journal {
    pub(crate) fn read(plan: &ShimPlan) -> Result<Journal> {
        let mut journal = Journal::default();
        for line in std::fs::read_to_string(get_path(plan))
            .unwrap_or_default()
            .lines()
        {
            match serde_json::from_slice(line.as_bytes())? {
                JournalLine::Compile(record) => journal.records.push(record),
                JournalLine::Error(message) => journal.errors.push(message),
            }
        }
        Ok(journal)
    }
}

pub(super) fn append_record(plan: &ShimPlan, record: &InvocationRecord) -> Result<()> {
    append_line(plan, &JournalLine::Compile(record))
}

pub(super) fn append_error(plan: &ShimPlan, message: &str) -> Result<()> {
    append_line(plan, &JournalLine::Error(message.into()))
}

/// Uses one write in append mode, so that the lines of concurrent commands do not interleave.
fn append_line(plan: &ShimPlan, line: &JournalLine<&InvocationRecord>) -> Result<()> {
    let text = serde_json::to_string(line)? + "\n";
    let mut file = fs_err::File::options()
        .create(true)
        .append(true)
        .open(get_path(plan))?;
    Ok(file.write_all(text.as_bytes())?)
}

fn get_path(plan: &ShimPlan) -> PathBuf {
    plan.get_shim_directory().join("journal")
}
