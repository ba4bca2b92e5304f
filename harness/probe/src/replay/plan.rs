//! The launches to replay, and the builds' code for them. `perfbisect_core::cuda::ReplayPlan`
//! writes the file.

use std::collections::HashMap;

#[derive(Default)]
pub(super) struct ProbePlan {
    /// The time limit for all replays together.
    pub budget_seconds: f64,
    /// By the host program's symbol.
    kernels: HashMap<String, KernelPlan>,
    /// The symbol of the program's last launch.
    previous_symbol: String,
}

#[derive(Default)]
struct KernelPlan {
    sources: Vec<KernelSource>,
    /// By shape and index among the launches of that shape.
    selected_launches: HashMap<(String, u64), PlannedLaunch>,
    /// The number of launches so far, by shape.
    launch_counts: HashMap<String, u64>,
}

struct PlannedLaunch {
    /// Unique within the plan.
    number: usize,
    repeat_count: usize,
    /// True if it is short enough for instruction cache misses to matter.
    is_short: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct KernelSource {
    pub build: usize,
    pub symbol: String,
    pub cubin: String,
}

#[derive(Debug, PartialEq)]
pub(super) struct ReplayRequest {
    pub number: usize,
    pub repeat_count: usize,
    /// True if the program runs this launch with a warm instruction cache, so each timed launch
    /// must follow one of the same build.
    pub is_warm: bool,
    pub sources: Vec<KernelSource>,
}

impl ProbePlan {
    pub(super) fn parse(text: &str) -> Option<ProbePlan> {
        let mut plan = ProbePlan::default();
        for line in text.lines() {
            match line.split('\t').collect::<Vec<_>>()[..] {
                ["budget", seconds] => plan.budget_seconds = seconds.parse().ok()?,
                ["code", host_symbol, build, symbol, cubin] => {
                    let source = KernelSource {
                        build: build.parse().ok()?,
                        symbol: symbol.into(),
                        cubin: cubin.into(),
                    };
                    plan.kernels
                        .entry(host_symbol.into())
                        .or_default()
                        .sources
                        .push(source);
                }
                [
                    "launch",
                    host_symbol,
                    shape,
                    index,
                    number,
                    repeat_count,
                    length,
                ] => {
                    let launch = PlannedLaunch {
                        number: number.parse().ok()?,
                        repeat_count: repeat_count.parse().ok()?,
                        is_short: length == "short",
                    };
                    let kernel = plan.kernels.entry(host_symbol.into()).or_default();
                    kernel
                        .selected_launches
                        .insert((shape.into(), index.parse().ok()?), launch);
                }
                _ => return None,
            }
        }
        Some(plan)
    }

    /// Counts a launch, and returns a request if the plan selects it.
    pub(super) fn count_launch(&mut self, symbol: &str, shape: &str) -> Option<ReplayRequest> {
        let follows_same_kernel = self.previous_symbol == symbol;
        symbol.clone_into(&mut self.previous_symbol);
        let kernel = self.kernels.get_mut(symbol)?;
        let launch_count = kernel.launch_counts.entry(shape.into()).or_default();
        *launch_count += 1;
        let launch = kernel
            .selected_launches
            .remove(&(shape.into(), *launch_count - 1))?;
        Some(ReplayRequest {
            number: launch.number,
            repeat_count: launch.repeat_count,
            is_warm: launch.is_short && follows_same_kernel,
            sources: kernel.sources.clone(),
        })
    }

    pub(super) fn is_done(&self) -> bool {
        self.kernels
            .values()
            .all(|kernel| kernel.selected_launches.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn launches_are_counted_by_shape() {
        let mut plan = ProbePlan::parse(
            "budget\t2\ncode\tk\t1\tk2\t/1.cubin\nlaunch\tk\tlarge\t1\t7\t5\tshort\n",
        )
        .unwrap();
        let requests =
            ["large", "small", "large", "large"].map(|shape| plan.count_launch("k", shape));
        let sources = vec![KernelSource {
            build: 1,
            symbol: "k2".into(),
            cubin: "/1.cubin".into(),
        }];
        assert_eq!(
            requests,
            [
                None,
                None,
                Some(ReplayRequest {
                    number: 7,
                    repeat_count: 5,
                    is_warm: true,
                    sources
                }),
                None
            ]
        );
        assert!(plan.is_done());
    }

    #[test]
    fn only_short_consecutive_launch_is_warm() {
        let is_warm = |length, launches: &[&str]| {
            let mut plan =
                ProbePlan::parse(&format!("launch\tk\tshape\t1\t0\t5\t{length}\n")).unwrap();
            launches
                .iter()
                .find_map(|symbol| plan.count_launch(symbol, "shape"))
                .unwrap()
                .is_warm
        };
        assert!(is_warm("short", &["other", "k", "k"]));
        assert!(!is_warm("short", &["k", "other", "k"]) && !is_warm("long", &["k", "k"]));
    }
}
