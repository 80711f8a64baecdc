//! What the agent has been told and has done, in bounded memory.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::Deserialize;

use crate::clip::clipped;

const MAX_USER_MESSAGE: usize = 16 << 10;
const MAX_OTHER_ENTRY: usize = 4 << 10;
/// For the user's messages, and again for the rest, so that no amount of tool output displaces the user.
const BUDGET: usize = 48 << 10;
/// Charged for each entry, so that empty ones are bounded too.
const OVERHEAD: usize = 64;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Speaker {
    User,
    Agent,
    ToolCall,
    ToolResult,
}

/// Keeps the user's first message, the user's latest 48 KiB, and the latest 48 KiB of everything else.
#[derive(Clone, Default)]
pub struct Transcript {
    /// The user's first message.
    task: Option<Entry>,
    user: RecentEntries,
    others: RecentEntries,
    pushed: u64,
}

#[derive(Clone)]
pub(crate) struct Entry {
    /// Counts from 0. A gap shows where entries were dropped.
    pub number: u64,
    pub speaker: Speaker,
    pub text: Arc<str>,
}

#[derive(Clone, Default)]
struct RecentEntries {
    entries: VecDeque<Entry>,
    size: usize,
    dropped: u64,
}

impl Transcript {
    pub fn push(&mut self, speaker: Speaker, text: &str) {
        let entry = |limit| Entry {
            number: self.pushed,
            speaker,
            text: clipped(text, limit).into(),
        };
        match speaker {
            Speaker::User if self.task.is_none() => self.task = Some(entry(MAX_USER_MESSAGE)),
            Speaker::User => self.user.push(entry(MAX_USER_MESSAGE)),
            _ => self.others.push(entry(MAX_OTHER_ENTRY)),
        }
        self.pushed += 1;
    }

    pub(crate) fn entries(&self) -> Vec<&Entry> {
        let mut entries: Vec<_> = self
            .task
            .iter()
            .chain(&self.user.entries)
            .chain(&self.others.entries)
            .collect();
        entries.sort_by_key(|entry| entry.number);
        entries
    }

    pub(crate) fn dropped_user_messages(&self) -> u64 {
        self.user.dropped
    }
}

impl RecentEntries {
    fn push(&mut self, entry: Entry) {
        self.size += entry.text.len() + OVERHEAD;
        self.entries.push_back(entry);
        while self.size > BUDGET
            && let Some(oldest) = self.entries.pop_front()
        {
            self.size -= oldest.text.len() + OVERHEAD;
            self.dropped += 1;
        }
    }
}
