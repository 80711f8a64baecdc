//! Keeps the start and the end of what a command has printed since it was last shown.

use std::collections::VecDeque;

/// How many bytes are kept of the start, and of the end.
const HEAD: usize = 8 << 10;
const TAIL: usize = 24 << 10;

/// A bounded buffer that drops the middle of what it is given.
#[derive(Default)]
pub struct Output {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped: u64,
}

impl Output {
    pub fn push(&mut self, bytes: &[u8]) {
        let (first, rest) = bytes.split_at(bytes.len().min(HEAD - self.head.len()));
        self.head.extend(first);
        self.tail.extend(rest);
        let surplus = self.tail.len().saturating_sub(TAIL);
        self.tail.drain(..surplus);
        self.dropped += surplus as u64;
    }

    /// Empties the buffer. If `more_may_come`, a UTF-8 character that is not whole yet stays for the next call.
    pub fn take(&mut self, more_may_come: bool) -> String {
        let Self {
            head: mut bytes,
            tail,
            dropped,
        } = std::mem::take(self);
        if dropped > 0 {
            bytes.extend(format!("\n[{dropped} bytes are left out]\n").bytes());
        }
        bytes.extend(tail);
        if more_may_come && let Some(last) = bytes.utf8_chunks().last() {
            let whole = bytes.len() - last.invalid().len();
            self.head = bytes.split_off(whole);
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_character_that_is_split_between_two_results_survives() {
        let mut output = Output::default();
        output.push(&"aé".as_bytes()[..2]);
        assert_eq!(output.take(true), "a");
        output.push(&"aé".as_bytes()[2..]);
        assert_eq!(output.take(false), "é");
    }
}
