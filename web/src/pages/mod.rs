//! One module for each resource. A handler loads its data from the store, and responds with JSON or
//! HTML.

pub(crate) mod cell;
pub(crate) mod comparison;
pub(crate) mod evidence;
pub(crate) mod feed;
mod heat_map;
pub(crate) mod jobs;
pub(crate) mod login;
pub(crate) mod overview;
pub(crate) mod regressions;
pub(crate) mod run;
mod run_filter;
pub(crate) mod searches;
pub(crate) mod series;
mod series_chart;
mod sweep;
