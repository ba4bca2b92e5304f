//! Keeps the start and the end of an output of any length, and a digest of the rest.

use std::io::BufRead;

/// Starts the line that replaces the middle of a long output.
pub(super) const OMISSION_PREFIX: &str = "[... omitted, digest ";

/// The tail is shortened only at this many times its limit, since a program waits while its output
/// is processed.
const MAX_TAIL_FACTOR: usize = 4;

pub struct BoundedCapture {
    half_limit: usize,
    head: Vec<u8>,
    tail: Vec<u8>,
    /// Present once the limit is exceeded.
    omitted: Option<Box<blake3::Hasher>>,
}

impl BoundedCapture {
    /// The text will have at most `limit` bytes of the output.
    pub fn with_limit(limit: usize) -> BoundedCapture {
        BoundedCapture {
            half_limit: limit / 2,
            head: Vec::new(),
            tail: Vec::new(),
            omitted: None,
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let free_byte_count = if self.omitted.is_some() {
            0
        } else {
            self.half_limit - self.head.len()
        };
        let (head, rest) = bytes.split_at(bytes.len().min(free_byte_count));
        self.head.extend(head);
        self.tail.extend(rest);
        if self.tail.len() > MAX_TAIL_FACTOR * self.half_limit {
            self.omit_excess();
        }
    }

    fn omit_excess(&mut self) {
        let excess = self.tail.len().saturating_sub(self.half_limit);
        if excess == 0 {
            return;
        }
        let hasher = self.omitted.get_or_insert_with(|| {
            let line_ends = find_line_ends(&self.head);
            let length = round_line_count(line_ends.len())
                .checked_sub(1)
                .map_or(self.head.len(), |last| line_ends[last]);
            let mut hasher = Box::new(blake3::Hasher::new());
            hasher.update(&self.head.split_off(length));
            hasher
        });
        hasher.update(&self.tail[..excess]);
        self.tail.drain(..excess);
    }

    pub fn into_text(mut self) -> String {
        self.omit_excess();
        let mut tail = self.tail;
        if let Some(mut hasher) = self.omitted {
            let line_ends = find_line_ends(&tail);
            let retained_count = round_line_count(line_ends.len().saturating_sub(1));
            let start = if retained_count == 0 {
                0
            } else {
                line_ends[line_ends.len() - 1 - retained_count]
            };
            let digest = hasher.update(&tail[..start]).finalize().to_hex();
            tail.drain(..start);
            self.head
                .extend(format!("\n{OMISSION_PREFIX}0x{}]\n", &digest[..32]).bytes());
        }
        self.head.extend(tail);
        String::from_utf8_lossy_owned(self.head)
    }
}

impl std::io::Write for BoundedCapture {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.push(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

fn find_line_ends(bytes: &[u8]) -> Vec<usize> {
    let mut rest = bytes;
    let mut line_ends = Vec::new();
    while rest.skip_until(b'\n').is_ok_and(|length| length > 0) {
        line_ends.push(bytes.len() - rest.len());
    }
    line_ends.pop_if(|_| !bytes.ends_with(b"\n"));
    line_ends
}

/// Rounds down to three times a power of two, so that two outputs whose timings differ in width are
/// cut at the same lines. Lines of a fixed width would often fill the limit at a power of two
/// itself.
fn round_line_count(count: usize) -> usize {
    (count / 3)
        .checked_ilog2()
        .map_or(0, |exponent| 3 << exponent)
}
