//! How a run's timing is perturbed, to show which values in its output depend on timing.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Disturbance {
    /// The mean factor by which the program's clocks run faster. It is drawn anew for each interval
    /// between two reads.
    pub clock_speed: f64,
    /// Each read of a clock also advances it by up to this many seconds, so that the shortest phase
    /// shows.
    pub max_clock_jump: f64,
    /// Seconds that are added to the calendar time.
    pub date_shift: f64,
    /// Sleeps and timed waits are shorter by this factor.
    pub sleep_speed: f64,
    /// Seconds for which a thread is suspended when it starts, starts another thread, or arms a
    /// timer.
    pub max_thread_delay: f64,
    /// Whether new threads are delayed, the first one longest. Otherwise their parent is.
    pub delays_children: bool,
}

impl Disturbance {
    /// The disturbances to try, in order. `disturbed_seconds` is the run time of the artifact to
    /// disturb, and `other_seconds` that of the artifact it is compared with.
    pub fn plan_runs(disturbed_seconds: f64, other_seconds: f64) -> [Disturbance; 2] {
        const DAY: f64 = 86_400.0;
        let max_thread_delay = (1.5 * disturbed_seconds.max(other_seconds)).clamp(0.02, 3.0);
        // Moves timings in whole minutes, and every field of a date.
        let coarse = Disturbance {
            clock_speed: 100.0,
            max_clock_jump: 300.0,
            date_shift: 403.3 * DAY,
            sleep_speed: 1.0,
            max_thread_delay,
            delays_children: true,
        };
        // Simulates a machine on which the disturbed artifact is slower than `other_seconds`.
        let speed = (4.0 * other_seconds / disturbed_seconds.max(1e-6)).clamp(4.0, 1000.0);
        let slow = Disturbance {
            clock_speed: speed,
            max_clock_jump: 0.02,
            date_shift: 37.6 * DAY,
            sleep_speed: speed,
            max_thread_delay,
            delays_children: false,
        };
        [coarse, slow]
    }
}
