//! Reads the output of a running child process, and handles its tracer's notifications.

use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use perfbisect_core::verify::BoundedCapture;

use super::trace::Tracer;

pub(super) struct PollLoop {
    streams: [(PipeReader, BoundedCapture); 2],
    pub tracer: Option<Tracer>,
}

impl PollLoop {
    /// Keeps at most `max_bytes` of each stream. The caller keeps the write ends open.
    pub(super) fn new(streams: [PipeReader; 2], max_bytes: usize) -> PollLoop {
        PollLoop {
            streams: streams.map(|pipe| (pipe, BoundedCapture::with_limit(max_bytes))),
            tracer: None,
        }
    }

    /// Polls until `exit_fd` is ready. `before_poll` is called before every poll, so at least ten
    /// times a second.
    pub(crate) fn run_until_exit(
        &mut self,
        exit_fd: BorrowedFd,
        mut before_poll: impl FnMut(),
    ) -> io::Result<()> {
        loop {
            before_poll();
            if self.poll_once(exit_fd)?.has_exited {
                return Ok(());
            }
        }
    }

    /// Returns standard output and standard error. `exit_fd` must be ready.
    pub(crate) fn drain_output(mut self, exit_fd: BorrowedFd) -> io::Result<[String; 2]> {
        // A pipe holds at most 1 MiB. A daemon that inherited it may write indefinitely, so the
        // number of reads is bounded.
        for _ in 0..32 {
            if !self.poll_once(exit_fd)?.has_output {
                break;
            }
        }
        Ok(self.streams.map(|(_, capture)| capture.into_text()))
    }

    /// Waits for events and handles them.
    fn poll_once(&mut self, exit_fd: BorrowedFd) -> io::Result<PollOutcome> {
        let [stdout, stderr] = self.streams.each_ref().map(|(pipe, _)| pipe.as_fd());
        let listener = self.tracer.as_ref().map_or(exit_fd, Tracer::as_fd);
        let mut poll_fds = [stdout, stderr, listener, exit_fd]
            .map(|source| PollFd::new(source, PollFlags::POLLIN));
        match poll(&mut poll_fds, PollTimeout::from(100u8)) {
            Err(Errno::EINTR) => return self.poll_once(exit_fd),
            result => result?,
        };
        let [stdout, stderr, tracer_events, exit_events] =
            poll_fds.map(|source| source.revents().unwrap_or(PollFlags::empty()));
        let mut has_output = false;
        for ((pipe, capture), events) in self.streams.iter_mut().zip([stdout, stderr]) {
            if events.contains(PollFlags::POLLIN) {
                let mut buffer = [0; 64 << 10];
                let byte_count = pipe.read(&mut buffer)?;
                capture.push(&buffer[..byte_count]);
                has_output = true;
            }
        }
        if let Some(tracer) = &mut self.tracer
            && tracer_events.contains(PollFlags::POLLIN)
        {
            tracer.handle_notification();
        }
        Ok(PollOutcome {
            has_output,
            has_exited: !exit_events.is_empty(),
        })
    }
}

struct PollOutcome {
    has_output: bool,
    has_exited: bool,
}
