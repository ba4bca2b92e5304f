//! One module for each command.

pub mod annotate;
pub mod bisect;
pub mod doctor;
pub mod explain;
pub mod gc;
pub mod history;
pub mod import_export;
pub mod pack;
pub mod run;
