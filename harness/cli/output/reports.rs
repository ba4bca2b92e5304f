//! The options that print a run and write it to report files.

use std::path::PathBuf;

use perfbisect_core::formats::{self, ReportFormat};
use perfbisect_core::model::{CommandExit, Run};
use perfbisect_engine::store::output_file::{self, OutputFile};
use perfbisect_system::{Result, secrets};

use super::DetailLevel;
use crate::options::GlobalOptions;

#[derive(clap::Args)]
#[command(next_help_heading = "Reports")]
pub(crate) struct ReportOptions {
    /// List every comparison, cell and kernel without truncation
    #[arg(long)]
    all: bool,
    /// Also write Markdown for a pull request
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// Also write JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Also write CSV
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Also write a self-contained HTML report
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

type ReportFormatter = fn(&Run) -> Result<String>;

impl ReportOptions {
    fn list_requested_files(&self) -> impl Iterator<Item = (&PathBuf, ReportFormatter)> {
        let formatters: [(_, ReportFormatter); 4] = [
            (&self.markdown, |run| {
                Ok(formats::format_run(ReportFormat::Markdown, run))
            }),
            (&self.junit, |run| {
                Ok(formats::format_run(ReportFormat::Junit, run))
            }),
            (&self.csv, |run| {
                Ok(formats::format_run(ReportFormat::Csv, run))
            }),
            (&self.html, perfbisect_web::render_report),
        ];
        formatters
            .into_iter()
            .filter_map(|(path, formatter)| Some((path.as_ref()?, formatter)))
    }

    /// Fails if a requested report file cannot be created, so that the error comes before any build
    /// or measurement.
    pub(crate) fn check_writable(&self) -> Result<()> {
        for (path, _) in self.list_requested_files() {
            OutputFile::create(path)?;
        }
        Ok(())
    }

    /// Prints `run`, writes the requested report files, and returns the run's exit code.
    pub(crate) fn write_reports(&self, run: Run, globals: &GlobalOptions) -> Result<CommandExit> {
        let run = secrets::to_redacted(&run)?;
        let write_result = self.write_files(&run);
        let exit = run.get_exit_code();
        if globals.json {
            super::print_json(&run.into_summary())?;
        } else {
            let detail_level = if self.all {
                DetailLevel::Full
            } else {
                DetailLevel::Brief
            };
            super::print_unmasked(super::run::format_run(&run, detail_level));
        }
        if let Err(error) = write_result {
            super::print_error(&error);
            // A failure to write a report must not hide a regression from the caller.
            if exit != CommandExit::Regression {
                return Ok(error.get_exit_status());
            }
        }
        Ok(exit)
    }

    fn write_files(&self, run: &Run) -> Result<()> {
        for (path, formatter) in self.list_requested_files() {
            output_file::write(path, formatter(run)?.as_bytes())?;
        }
        Ok(())
    }
}
