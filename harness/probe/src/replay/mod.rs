//! Replays selected launches with other builds' code, inside one process.
//!
//! The probe tracks the program's driver calls. At a launch that the plan selects, it saves device
//! memory, times every build's kernel on it, restores it, and lets the program's launch proceed.

mod device;
mod log;
mod memory;
mod plan;
mod replayer;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::sync::{Mutex, PoisonError};

use device::LaunchParameters;
use log::ReplayEnd;
use plan::ProbePlan;
use replayer::LaunchReplayer;

use crate::api_calls::CallbackData;
use crate::cupti::Cupti;
use crate::dynamic::copy_c_string;
use crate::record::RecordFile;

/// A feature with which a launch may depend on state that cannot be saved, or may wait for the
/// host.
struct UnsupportedFeature {
    description: &'static str,
    /// The prefixes of the driver functions that use it.
    function_prefixes: &'static [&'static str],
}

const SEVERAL_CONTEXTS: &str = "several GPUs or contexts";

const UNSUPPORTED_FEATURES: [UnsupportedFeature; 7] = [
    UnsupportedFeature {
        description: "managed memory",
        function_prefixes: &["cuMemAllocManaged"],
    },
    UnsupportedFeature {
        description: "host memory that the GPU can reach",
        function_prefixes: &["cuMemAllocHost", "cuMemHostAlloc", "cuMemHostRegister"],
    },
    UnsupportedFeature {
        description: "pooled or shared memory",
        function_prefixes: &[
            "cuMemAllocAsync",
            "cuMemAllocFromPool",
            "cuMemMap",
            "cuMemPoolImport",
            "cuIpc",
            "cuImportExternal",
        ],
    },
    UnsupportedFeature {
        description: "textures",
        function_prefixes: &[
            "cuArrayCreate",
            "cuArray3DCreate",
            "cuMipmappedArrayCreate",
            "cuTexObjectCreate",
            "cuSurfObjectCreate",
        ],
    },
    UnsupportedFeature {
        description: "graphs",
        function_prefixes: &["cuStreamBeginCapture", "cuGraphLaunch"],
    },
    UnsupportedFeature {
        description: "streams that wait for the host",
        function_prefixes: &[
            "cuStreamWaitValue",
            "cuStreamBatchMemOp",
            "cuStreamAddCallback",
            "cuLaunchHostFunc",
        ],
    },
    UnsupportedFeature {
        description: SEVERAL_CONTEXTS,
        function_prefixes: &[
            "cuCtxDestroy",
            "cuDevicePrimaryCtxReset",
            "cuCtxEnablePeerAccess",
        ],
    },
];

struct ReplayState {
    plan: ProbePlan,
    replayer: LaunchReplayer,
    log: File,
    /// Sizes by address.
    allocations: BTreeMap<usize, usize>,
    context_id: Option<u32>,
}

/// `None` after the last replay. The lock is held during a replay, which blocks the program's other
/// threads.
static REPLAY: Mutex<Option<ReplayState>> = Mutex::new(None);

thread_local! {
    static IS_REPLAY_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// Initializes the replay. Returns false if `REPLAY_VARIABLE` is unset.
pub(crate) fn start_replay(
    cupti: &'static Cupti,
    record: &'static RecordFile,
) -> Result<bool, String> {
    let Some(path) = std::env::var_os(crate::REPLAY_VARIABLE) else {
        return Ok(false);
    };
    let plan = std::fs::read_to_string(path)
        .ok()
        .and_then(|text| ProbePlan::parse(&text))
        .ok_or("unreadable replay plan")?;
    let log =
        File::create(record.path().with_extension("replay")).map_err(|error| error.to_string())?;
    let replay = ReplayState {
        plan,
        replayer: LaunchReplayer::new(cupti, record)?,
        log,
        allocations: BTreeMap::new(),
        context_id: None,
    };
    *REPLAY.lock().unwrap_or_else(PoisonError::into_inner) = Some(replay);
    Ok(true)
}

/// # Safety
/// `call` must come from CUPTI's driver domain.
pub(crate) unsafe fn observe_call(call: &CallbackData) {
    if IS_REPLAY_THREAD.get() {
        return;
    }
    let mut state = REPLAY.lock().unwrap_or_else(PoisonError::into_inner);
    let Some(replay) = state.as_mut() else { return };
    // SAFETY: the caller guarantees that `call` comes from the driver domain.
    if let Err(end) = unsafe { replay.track_call(call) } {
        replay.write_log_line(end);
        *state = None;
    }
}

fn check_supported(function: &str) -> Result<(), ReplayEnd> {
    for feature in &UNSUPPORTED_FEATURES {
        if feature
            .function_prefixes
            .iter()
            .any(|prefix| function.starts_with(prefix))
        {
            return Err(refuse_feature(feature.description));
        }
    }
    Ok(())
}

fn refuse_feature(description: &str) -> ReplayEnd {
    ReplayEnd::Refused(format!("the program uses {description}"))
}

impl ReplayState {
    fn write_log_line(&mut self, line: impl Display) {
        // If the write fails, the launch counts as not replayed.
        self.log.write_all(format!("{line}\n").as_bytes()).ok();
    }

    /// # Safety
    /// `call` must come from CUPTI's driver domain.
    unsafe fn track_call(&mut self, call: &CallbackData) -> Result<(), ReplayEnd> {
        // SAFETY: the parameters are laid out as generated_cuda_meta.h specifies for each function.
        // A call that returned has a result, and one that succeeded has written its outputs.
        unsafe {
            let function = copy_c_string(call.function);
            check_supported(&function)?;
            let get_argument = |index| *call.parameters.add(index);
            let get_output = |index| *(get_argument(index) as *const usize);
            let has_succeeded = !call.is_entry() && *call.result == 0;
            match function.as_str() {
                "cuMemAlloc_v2" if has_succeeded => {
                    self.allocations.insert(get_output(0), get_argument(1));
                }
                "cuMemAllocPitch_v2" if has_succeeded => {
                    let size = get_output(1) * get_argument(3);
                    self.allocations.insert(get_output(0), size);
                }
                "cuMemFree_v2" if has_succeeded => {
                    self.allocations.remove(&get_argument(0));
                }
                "cuLaunchKernel" | "cuLaunchKernel_ptsz" if call.is_entry() => {
                    self.check_single_context(call)?;
                    let symbol = copy_c_string(call.symbol);
                    return self.on_launch(&symbol, call.context, *call.parameters.cast());
                }
                _ => return Ok(()),
            }
        }
        self.check_single_context(call)
    }

    fn check_single_context(&mut self, call: &CallbackData) -> Result<(), ReplayEnd> {
        if *self.context_id.get_or_insert(call.context_id) != call.context_id {
            return Err(refuse_feature(SEVERAL_CONTEXTS));
        }
        Ok(())
    }

    fn on_launch(
        &mut self,
        symbol: &str,
        context: usize,
        launch: LaunchParameters,
    ) -> Result<(), ReplayEnd> {
        let Some(request) = self.plan.count_launch(symbol, &launch.shape().to_string()) else {
            return Ok(());
        };
        let replayer = &mut self.replayer;
        let allocations = &self.allocations;
        // CUPTI does not support driver calls from its callback, so another thread makes them.
        let build_times = std::thread::scope(|scope| {
            let thread = scope.spawn(|| {
                IS_REPLAY_THREAD.set(true);
                replayer.replay_launch(context, launch, &request, allocations)
            });
            thread
                .join()
                .unwrap_or_else(|_| Err(ReplayEnd::from_refusal("the probe failed")))
        })?;
        for times in build_times {
            self.write_log_line(times);
        }
        if self.plan.is_done() {
            return Err(ReplayEnd::Complete);
        }
        if self.replayer.elapsed.as_secs_f64() > self.plan.budget_seconds {
            return Err(ReplayEnd::from_refusal(
                "the replay exceeded its time budget",
            ));
        }
        Ok(())
    }
}
