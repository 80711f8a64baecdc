//! A job whose output goes straight to the harness, which shows it as its own tool's.

use std::sync::Arc;

use ringfence_approval::Speaker;
use tokio::sync::mpsc;

use crate::frames::{Frame, OUTPUT};
use crate::job::{End, Job, Work};
use crate::outcome::Outcome;
use crate::session::Session;

const QUEUED_FRAMES: usize = 8;
/// How many bytes of a command's output go into the reviewer's transcript.
const MAX_TRANSCRIBED: usize = 4 << 10;

/// A job, and the receiving end of its output.
pub struct Stream {
    pub job: Arc<Job>,
    frames: mpsc::Receiver<Frame>,
    transcript: Vec<u8>,
    /// Whether standard output so far ends without a newline.
    is_mid_line: bool,
}

impl Stream {
    pub fn start(session: &Arc<Session>, work: Work) -> Result<Self, String> {
        session.approvals.note(Speaker::ToolCall, || work.title());
        let (sender, frames) = mpsc::channel(QUEUED_FRAMES);
        Ok(Self {
            job: session.start_job(work, Some(sender))?,
            frames,
            transcript: Vec::new(),
            is_mid_line: false,
        })
    }

    /// `None` once the job has ended.
    pub async fn next(&mut self) -> Option<Frame> {
        let (tag, bytes) = tokio::select! {
            biased;
            frame = self.frames.recv() => frame,
            _ = self.job.ended() => self.frames.try_recv().ok(),
        }?;
        self.transcript
            .extend(bytes.iter().take(MAX_TRANSCRIBED - self.transcript.len()));
        if tag == OUTPUT {
            self.is_mid_line = !bytes.ends_with(b"\n");
        }
        Some((tag, bytes))
    }

    /// Returns how the job ended, and Ringfence's notes, which start on a line of their own.
    pub async fn finish(self, session: &Session) -> (End, String) {
        let end = self.job.ended().await;
        let mut notes = Outcome::of(session, &self.job).notes();
        session.forget(&self.job);
        session.approvals.note(Speaker::ToolResult, || {
            format!("{notes}{}", String::from_utf8_lossy(&self.transcript))
        });
        if self.is_mid_line && !notes.is_empty() {
            notes.insert(0, '\n');
        }
        (end, notes)
    }
}
