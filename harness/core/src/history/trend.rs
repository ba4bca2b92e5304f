//! The change points of a series, and their causes.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::SeriesPoint;
use crate::model::{RunId, Verdict};
use crate::stats::{self, ChangePoint};

/// The number of most recent levels in a summary, for the sparkline.
const RECENT_LEVEL_COUNT: usize = 30;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ChangeCause {
    /// The ratio to the anchor changed.
    Build,
    /// The anchor's value changed by the same factor.
    Machine,
    /// No anchor was timed, so the cause may be the build or the machine.
    Unpaired,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SeriesChange {
    /// The index of the first point after the change.
    pub index: usize,
    pub run: RunId,
    pub time: Timestamp,
    pub ratio: f64,
    pub cause: ChangeCause,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SeriesTrend {
    pub count: usize,
    /// The most recent plotted values, oldest first.
    pub recent: Vec<f64>,
    /// The run of the newest point.
    pub run: RunId,
    pub time: Timestamp,
    pub verdict: Option<Verdict>,
    /// Oldest first.
    pub changes: Vec<SeriesChange>,
}

impl SeriesTrend {
    pub fn from_points(points: &[SeriesPoint], threshold: f64) -> SeriesTrend {
        let mut changes = Vec::new();
        let mut offset = 0;
        for segment in points.chunk_by(|_, next| !next.restart) {
            for cause in [
                ChangeCause::Build,
                ChangeCause::Machine,
                ChangeCause::Unpaired,
            ] {
                for step in detect_steps(segment, cause, threshold) {
                    let point = &segment[step.index];
                    changes.push(SeriesChange {
                        index: offset + step.index,
                        run: point.run,
                        time: point.time,
                        ratio: step.ratio(),
                        cause,
                    });
                }
            }
            offset += segment.len();
        }
        changes.sort_by_key(|change| change.index);
        let last = points.last();
        SeriesTrend {
            count: points.len(),
            recent: points[points.len().saturating_sub(RECENT_LEVEL_COUNT)..]
                .iter()
                .map(SeriesPoint::plotted_value)
                .collect(),
            run: last.map(|point| point.run).unwrap_or_default(),
            time: last.map(|point| point.time).unwrap_or_default(),
            verdict: last.and_then(|point| point.verdict),
            changes,
        }
    }
}

fn detect_steps(points: &[SeriesPoint], cause: ChangeCause, threshold: f64) -> Vec<ChangePoint> {
    let get_value: fn(&SeriesPoint) -> Option<f64> = match cause {
        ChangeCause::Build => return detect_paired_steps(points, threshold),
        ChangeCause::Machine => |point| Some(point.value / point.level?),
        ChangeCause::Unpaired => |point| point.level.is_none().then_some(point.value),
    };
    let mut values = Vec::with_capacity(points.len());
    for (index, point) in points.iter().enumerate() {
        // A run that reused its measurements repeats a point, which is not new evidence.
        let is_repeated =
            index > 0 && point.level.is_some() && point.value == points[index - 1].value;
        let value = if is_repeated { None } else { get_value(point) };
        values.push(value.unwrap_or(f64::NAN));
    }
    stats::find_change_points(&values, threshold)
}

/// The point with which later points are compared, until the next step.
#[derive(Clone, Copy)]
struct ReferencePoint {
    level: f64,
    interval: [f64; 2],
    is_regressed: bool,
}

/// A point that was paired with its anchor needs no later points: its interval decides whether it
/// is a step.
fn detect_paired_steps(points: &[SeriesPoint], threshold: f64) -> Vec<ChangePoint> {
    let mut steps = Vec::new();
    let mut reference = None;
    for (index, point) in points.iter().enumerate() {
        let Some(level) = point.level else { continue };
        if point.verdict == Some(Verdict::Inconclusive) {
            continue;
        }
        let current = ReferencePoint {
            level,
            interval: point.interval.unwrap_or([level; 2]),
            is_regressed: point.verdict == Some(Verdict::Regressed),
        };
        let previous = *reference.get_or_insert(current);
        let step = ChangePoint {
            index,
            before: previous.level,
            after: level,
        };
        let is_disjoint = current.interval[0] > previous.interval[1]
            || current.interval[1] < previous.interval[0];
        let has_recovered =
            previous.is_regressed && point.verdict.is_some_and(Verdict::is_unchanged);
        let is_new_change =
            !previous.is_regressed && point.verdict.is_some_and(Verdict::is_changed);
        let exceeds_threshold = step.ratio().ln().abs() > threshold.ln_1p();
        if (is_disjoint || has_recovered || is_new_change) && exceeds_threshold {
            steps.push(step);
            reference = Some(current);
        } else if has_recovered {
            reference = Some(current);
        }
    }
    steps
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_point(value: f64, level: Option<f64>, verdict: Option<Verdict>) -> SeriesPoint {
        SeriesPoint {
            value,
            level,
            interval: level.map(|level| [level * 0.99, level * 1.01]),
            verdict,
            ..SeriesPoint::default()
        }
    }

    fn list_changes(points: &[SeriesPoint]) -> Vec<(usize, ChangeCause)> {
        SeriesTrend::from_points(points, 0.02)
            .changes
            .iter()
            .map(|change| (change.index, change.cause))
            .collect()
    }

    fn get_noise_factor(index: usize) -> f64 {
        1.0 + (index * 7 % 5) as f64 / 1000.0
    }

    #[test]
    fn machine_change_is_distinguished_from_build_change() {
        let create_run_point = |index: usize| {
            let machine = if index < 10 { 1.0 } else { 1.5 };
            let build = if index < 19 { 1.0 } else { 1.2 };
            let verdict = if index < 19 {
                Verdict::Unchanged
            } else {
                Verdict::Regressed
            };
            create_point(
                machine * build * get_noise_factor(index),
                Some(build),
                Some(verdict),
            )
        };
        assert_eq!(
            list_changes(&(0..20).map(create_run_point).collect::<Vec<_>>()),
            [(10, ChangeCause::Machine), (19, ChangeCause::Build)]
        );
    }

    #[test]
    fn regression_and_fix_are_separate_steps() {
        use Verdict::*;
        let runs = [
            (1.0, Unchanged),
            (1.3, Inconclusive),
            (1.2, Regressed),
            (1.21, Regressed),
            (1.0, Identical),
        ];
        let points = runs.map(|(level, verdict)| create_point(level, Some(level), Some(verdict)));
        assert_eq!(
            list_changes(&points),
            [(2, ChangeCause::Build), (4, ChangeCause::Build)]
        );
    }

    #[test]
    fn restart_is_not_a_change_point() {
        let mut points: Vec<_> = (0..20)
            .map(|index| {
                create_point(
                    if index < 10 { 1.0 } else { 5.0 } * get_noise_factor(index),
                    None,
                    None,
                )
            })
            .collect();
        assert_eq!(list_changes(&points), [(10, ChangeCause::Unpaired)]);
        points[10].restart = true;
        assert_eq!(list_changes(&points), []);
    }
}
