//! History: comparisons of each run's builds with older builds, and the resulting series.
//!
//! A series keeps an older artifact as its anchor, and each new build is timed interleaved with it.

mod anchor;
mod anchored_cell;
mod matching;
mod series;
mod trend;
mod unpaired;
mod update;
mod updater;

pub use anchor::{Acceptance, Anchor, SeriesRestart, format_anchor_label};
pub use anchored_cell::AnchoredCell;
pub use matching::{CellMatch, CellMatches, NamedRun, match_cells};
pub use series::{
    PointSetting, Series, SeriesDescriptor, SeriesFilter, SeriesPoint, SeriesSummary,
};
pub use trend::{ChangeCause, SeriesChange, SeriesTrend};
pub use unpaired::{UnpairedResult, UnpairedTest};
pub use update::{AnchorChange, CellKey, SeriesUpdate, select_threshold};
pub use updater::{UpdateOptions, update_cell_series};
