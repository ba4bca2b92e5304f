//! The Markdown text of a bug report, for an issue tracker.

use std::borrow::Cow;

use itertools::Itertools;

use super::format_list;
use super::markup::{self, format_code_block, format_code_span, format_table};
use crate::binary::Syntax;
use crate::model::{
    Artifact, CodeDiff, Comparison, CompileRecord, CulpritKind, Endpoint, Explanation, Finding,
    LineChange, Machine, Metric, RemarkChange,
};
use crate::text;

/// A longer diff is not inlined; it is only in its file.
const MAX_DIFF_LINES: usize = 120;

/// The content of a bug report's `README.md`.
pub struct BugReport<'a> {
    pub finding: &'a Finding,
    pub explanation: &'a Explanation,
    /// The comparison of the endpoints.
    pub comparison: &'a Comparison,
    pub endpoints: [&'a Artifact; 2],
    /// For each endpoint, the compile whose flags are shown.
    pub compiles: [Option<&'a CompileRecord>; 2],
    pub machine: &'a Machine,
    /// The paths of the preprocessed sources in the report.
    pub sources: &'a [String],
    /// The files that the report omits, each with its reason.
    pub omissions: &'a [String],
    /// Removes secrets from text.
    pub redact: fn(&str) -> Cow<'_, str>,
}

impl BugReport<'_> {
    pub fn format_readme(&self) -> String {
        let sections = [
            ("Measurement", self.format_measurement()),
            ("Cause", vec![self.format_trail()]),
            ("Workarounds", vec![self.format_remedies()]),
            ("Evidence", self.format_evidence()),
            (
                "Code, without addresses and register numbers",
                self.format_diffs(),
            ),
            ("To reproduce", self.format_reproduction()),
        ];
        let mut blocks = vec![self.format_title()];
        for (title, mut paragraphs) in sections {
            paragraphs.retain(|paragraph| !paragraph.is_empty());
            if !paragraphs.is_empty() {
                blocks.push(format!("## {title}"));
                blocks.extend(paragraphs);
            }
        }
        blocks.join("\n\n") + "\n"
    }

    /// Redacts first, because an escaped secret would no longer match.
    fn escape_prose(&self, text: &str) -> String {
        markup::escape_prose(&(self.redact)(text))
    }

    fn format_title(&self) -> String {
        let functions = self
            .finding
            .culprits
            .iter()
            .filter(|culprit| culprit.kind == CulpritKind::Function)
            .map(|culprit| format_code_span(&culprit.name))
            .collect_vec();
        let subject = if functions.is_empty() {
            format_code_span(&self.finding.workload)
        } else {
            format_list(functions)
        };
        let [good, bad] = self
            .endpoints
            .map(|artifact| format_code_span(&artifact.variant.label));
        let ratio = self.comparison.slowdown_ratio();
        format!("# {subject}: {ratio:.2}x slower with {bad} than with {good}")
    }

    fn format_measurement(&self) -> Vec<String> {
        let comparison = self.comparison;
        let metric = &comparison.quantity.metric;
        let compilers = self.endpoints.map(|artifact| {
            let description = &artifact.variant.recipe.toolchain.description;
            format_code_span(description.lines().next().unwrap_or_default())
        });
        let flags = self.compiles.map(|compile| {
            let Some(compile) = compile else {
                return String::new();
            };
            let flags = text::join_shell_args(&compile.flags.concat());
            format_code_span(&(self.redact)(&flags))
        });
        let values = Endpoint::BOTH.map(|endpoint| {
            let value = comparison
                .values
                .map(|values| metric.format_value(values[endpoint]));
            value.unwrap_or_default()
        });
        let scope = format_code_span(&comparison.quantity.scope);
        let quantity = format!("{} of {scope}", self.escape_prose(metric.name()));
        let rows = [
            ("Compiler", compilers),
            ("Flags", flags),
            (&quantity, values),
        ]
        .map(|(name, [good, bad])| [name.to_owned(), good, bad]);

        let estimate = comparison
            .estimate
            .map(|estimate| self.escape_prose(&estimate.to_string()));
        let summary = format!(
            "Bad over good: {}, from {} pairs of runs in random order. Machine: {}.",
            estimate.unwrap_or_default(),
            comparison.pairs,
            describe_machine(self.machine)
        );
        let mut paragraphs = vec![format_table(["", "Good", "Bad"], rows), summary];
        paragraphs.extend(
            self.finding
                .notes
                .iter()
                .map(|note| self.escape_prose(note)),
        );
        paragraphs
    }

    fn format_trail(&self) -> String {
        let steps = self.explanation.trail.iter();
        steps
            .map(|step| format!("- **{}:** {}", step.step, self.escape_prose(&step.summary)))
            .join("\n")
    }

    fn format_remedies(&self) -> String {
        let rows = self.finding.remedies.iter().map(|remedy| {
            [
                format_code_span(&remedy.flags),
                self.escape_prose(&remedy.estimate.to_string()),
                self.escape_prose(&remedy.notes.join("; ")),
            ]
        });
        format_table(
            ["Added to the bad flags", "Over the good build", "Notes"],
            rows,
        )
    }

    fn format_evidence(&self) -> Vec<String> {
        let explanation = self.explanation;
        let mut readings = explanation
            .readings
            .iter()
            .map(|reading| format!("- {}", self.escape_prose(reading)));
        let counters = explanation.counters.iter().map(|counter| {
            let metric = Metric::from_name(&counter.name);
            [
                format_code_span(&counter.name),
                metric.format_value(counter.good),
                metric.format_value(counter.bad),
            ]
        });
        let lines = explanation.lines.iter().map(format_line_cells);
        let mut paragraphs = vec![
            readings.join("\n"),
            format_table(["Counter", "Good", "Bad"], counters),
            format_table(["Line", "Good to bad", "Source"], lines),
        ];
        if !explanation.remarks.is_empty() {
            let remarks = explanation.remarks.iter().map(format_remark).join("\n");
            paragraphs.push("Optimisation remarks that changed:".into());
            paragraphs.push(format_code_block("diff", &remarks));
        }
        paragraphs
    }

    fn format_diffs(&self) -> Vec<String> {
        let mut paragraphs = Vec::new();
        for (index, diff) in self.explanation.diffs.iter().enumerate() {
            if diff.diff.is_empty() {
                continue;
            }
            let [good, bad] = diff.instructions;
            let summary = format!(
                "The {} of {} went from {good} to {bad} instructions (`{}`)",
                get_syntax_name(diff.syntax),
                format_code_span(&diff.function),
                get_diff_file_name(index, diff)
            );
            if diff.diff.lines().count() > MAX_DIFF_LINES {
                paragraphs.push(format!("{summary}."));
            } else {
                paragraphs.push(format!("{summary}:"));
                paragraphs.push(format_code_block("diff", &diff.diff));
            }
        }
        paragraphs
    }

    fn format_reproduction(&self) -> Vec<String> {
        let mut commands = "./reproduce.sh".to_owned();
        if let Some(remedy) = self.finding.remedies.first() {
            let flags = text::join_shell_args(&[&remedy.flags]);
            commands += &format!("\nBAD_FLAGS={flags} ./reproduce.sh");
        }
        let mut paragraphs = vec![
            format_code_block("sh", &commands),
            "The variables at the top of the script name the compilers.".into(),
        ];
        if !self.sources.is_empty() {
            let sources = format_list(self.sources.iter().map(|source| format_code_span(source)));
            paragraphs.push(format!("Preprocessed source: {sources}."));
        }
        let omissions = self.omissions.iter();
        paragraphs.push(
            omissions
                .map(|omission| format!("- Left out: {}", self.escape_prose(omission)))
                .join("\n"),
        );
        paragraphs
    }
}

/// The name of the file that holds the diff at `index` of an explanation.
pub fn get_diff_file_name(index: usize, diff: &CodeDiff) -> String {
    let syntax_name = get_syntax_name(diff.syntax).to_lowercase();
    format!("{}-{syntax_name}.diff", index + 1)
}

fn get_syntax_name(syntax: Syntax) -> &'static str {
    match syntax {
        Syntax::X86 => "assembly",
        Syntax::Ptx => "PTX",
        Syntax::Sass => "SASS",
    }
}

fn describe_machine(machine: &Machine) -> String {
    let mut description = format!("{}, {} cores", machine.cpu, machine.cores);
    if let Some(gpu) = machine.gpus.first() {
        description += &format!("; {} ({}), driver {}", gpu.name, gpu.arch, gpu.driver);
    }
    description
}

fn format_line_cells(line: &LineChange) -> [String; 3] {
    let location = format_code_span(&format!("{}:{}", line.file.display(), line.line));
    let source = line.text.as_deref().map(format_code_span);
    [location, line.format_change(), source.unwrap_or_default()]
}

fn format_remark(remark: &RemarkChange) -> String {
    let sign = if remark.gained { '+' } else { '-' };
    format!(
        "{sign} {}:{}: {}",
        remark.file.display(),
        remark.line,
        remark.text
    )
}
