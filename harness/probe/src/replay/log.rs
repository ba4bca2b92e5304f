//! The lines of the replay log, which `perfbisect_core::cuda::ReplayResults` parses.

use std::fmt;

/// The times of one selected launch with one build's code.
pub(super) struct LaunchTimes {
    /// The launch's number in the plan.
    pub number: usize,
    pub build: usize,
    /// The checksum of device memory after the launch; `None` if the result is not reproducible.
    pub checksum: Option<u64>,
    /// With the cache state that the program has.
    pub in_program_nanoseconds: Vec<u64>,
    /// Directly after another build's launch.
    pub cold_nanoseconds: Vec<u64>,
}

/// The reason that a process replays no further launches. It is the last line of the log.
pub(super) enum ReplayEnd {
    /// Every launch of the plan was replayed.
    Complete,
    Refused(String),
    /// The code of `build` faulted in the launch with this `number`.
    Fault {
        number: usize,
        build: usize,
        error: String,
    },
}

impl ReplayEnd {
    pub(super) fn from_refusal(reason: impl Into<String>) -> ReplayEnd {
        ReplayEnd::Refused(reason.into())
    }

    pub(super) fn from_driver_error(error: String) -> ReplayEnd {
        ReplayEnd::Refused(format!("the driver returned {error}"))
    }
}

impl fmt::Display for LaunchTimes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let LaunchTimes { number, build, .. } = self;
        let checksum = self
            .checksum
            .map_or("-".into(), |checksum| checksum.to_string());
        let in_program = join_numbers(&self.in_program_nanoseconds);
        let cold = join_numbers(&self.cold_nanoseconds);
        write!(
            f,
            "times\t{number}\t{build}\t{checksum}\t{in_program}\t{cold}"
        )
    }
}

impl fmt::Display for ReplayEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            ReplayEnd::Complete => f.write_str("end"),
            ReplayEnd::Refused(reason) => write!(f, "refused\t{reason}"),
            ReplayEnd::Fault {
                number,
                build,
                error,
            } => write!(f, "fault\t{number}\t{build}\t{error}"),
        }
    }
}

fn join_numbers(numbers: &[u64]) -> String {
    let texts: Vec<String> = numbers.iter().map(u64::to_string).collect();
    texts.join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_tab_separated() {
        let times = LaunchTimes {
            number: 7,
            build: 1,
            checksum: None,
            in_program_nanoseconds: vec![100, 101],
            cold_nanoseconds: vec![700],
        };
        assert_eq!(times.to_string(), "times\t7\t1\t-\t100,101\t700");
        let fault = ReplayEnd::Fault {
            number: 7,
            build: 1,
            error: "ERROR".into(),
        };
        assert_eq!(fault.to_string(), "fault\t7\t1\tERROR");
        assert_eq!(
            ReplayEnd::from_refusal("reason").to_string(),
            "refused\treason"
        );
    }
}
