//! Keeps the start and the end of what a command has printed since it was last shown.

use std::collections::VecDeque;

const HEAD: usize = 8 << 10;
const TAIL: usize = 24 << 10;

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

    /// If `more` may come, a character that is not whole yet stays behind.
    pub fn take(&mut self, more: bool) -> String {
        let Self {
            head: mut bytes,
            tail,
            dropped,
        } = std::mem::take(self);
        if dropped > 0 {
            bytes.extend(format!("\n[{dropped} bytes are left out]\n").bytes());
        }
        bytes.extend(tail);
        let unfinished = bytes
            .utf8_chunks()
            .last()
            .map_or(0, |chunk| chunk.invalid().len());
        self.head = bytes.split_off(bytes.len() - if more { unfinished } else { 0 });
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
