//! The search that `bisect`, `explain` and `annotate` share.
//!
//! A command opens a [`SearchSession`] and describes its changes as a [`CandidateSpace`].
//! [`bisect_candidates`] or [`find_culprits`] then runs the one driver on it:
//!
//! - `endpoints` checks that the endpoints differ, and determines the symptom;
//! - `driver` answers the questions of a strategy in [`perfbisect_core::search`];
//! - the [`Classifier`] gives it cheap answers, from fingerprints, kernel replays or a few samples;
//! - `oracle` gives it the comparisons of full builds that alone confirm a step;
//! - `verification` checks each step at the bad endpoint, and `culprits` searches inside it.

mod alignment;
mod candidates;
mod classifier;
mod comparator;
mod comparison;
mod culprits;
mod driver;
mod endpoints;
mod failure;
mod oracle;
mod releases;
mod session;
mod verification;

pub(crate) use candidates::{CandidateChoice, CandidateSpace, SearchResult, format_subset_label};
pub(crate) use classifier::{Classifier, FingerprintedVariant, HotSymbols};
pub use comparator::SearchOptions;
pub(crate) use comparison::BuildComparison;
pub(crate) use culprits::{bisect_candidates, find_culprits};
pub(crate) use session::{SearchSession, SearchSubject};
