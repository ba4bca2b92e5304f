//! The two endpoints of a search or an explanation.

use std::fmt;
use std::ops::{Index, IndexMut};

/// Indexes any `[T; 2]` that holds the good endpoint's value, then the bad endpoint's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Endpoint {
    Good,
    Bad,
}

impl Endpoint {
    pub const BOTH: [Endpoint; 2] = [Endpoint::Good, Endpoint::Bad];

    pub fn other(self) -> Endpoint {
        match self {
            Endpoint::Good => Endpoint::Bad,
            Endpoint::Bad => Endpoint::Good,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Endpoint::Good => "good",
            Endpoint::Bad => "bad",
        }
    }

    /// The fraction of the effect between the endpoints that this endpoint has.
    pub fn get_effect_fraction(self) -> f64 {
        match self {
            Endpoint::Good => 0.0,
            Endpoint::Bad => 1.0,
        }
    }

    /// Calls `function` for both endpoints in order, and stops at the first error.
    pub fn try_map<T, E>(mut function: impl FnMut(Endpoint) -> Result<T, E>) -> Result<[T; 2], E> {
        Ok([function(Endpoint::Good)?, function(Endpoint::Bad)?])
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

impl<T> Index<Endpoint> for [T; 2] {
    type Output = T;

    fn index(&self, endpoint: Endpoint) -> &T {
        let [good, bad] = self;
        match endpoint {
            Endpoint::Good => good,
            Endpoint::Bad => bad,
        }
    }
}

impl<T> IndexMut<Endpoint> for [T; 2] {
    fn index_mut(&mut self, endpoint: Endpoint) -> &mut T {
        let [good, bad] = self;
        match endpoint {
            Endpoint::Good => good,
            Endpoint::Bad => bad,
        }
    }
}
