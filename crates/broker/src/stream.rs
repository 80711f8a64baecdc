//! A job whose output goes straight to the harness, which shows it as its own tool's.

use std::sync::Arc;

use ringfence_approval::Speaker;
use tokio::sync::mpsc;

use crate::frames::{Frame, OUTPUT};
use crate::job::{End, Job, Work};
use crate::outcome::Outcome;
use crate::session::Session;

const QUEUED_FRAMES: usize = 8;
/// Of a command's output, for the reviewer.
const TRANSCRIBED: usize = 4 << 10;

pub struct Stream {
    pub job: Arc<Job>,
    frames: mpsc::Receiver<Frame>,
    transcript: Vec<u8>,
    is_mid_line: bool,
}

impl Stream {
    pub fn start(session: &Arc<Session>, work: Work) -> Result<Self, String> {
        session.approvals.note(Speaker::ToolCall, || work.title());
        let (tap, frames) = mpsc::channel(QUEUED_FRAMES);
        Ok(Self {
            job: session.start_job(work, Some(tap))?,
            frames,
            transcript: Vec::new(),
            is_mid_line: false,
        })
    }

    /// `None` once the job has ended.
    pub async fn next(&mut self) -> Option<Frame> {
        let frame = tokio::select! {
            biased;
            frame = self.frames.recv() => frame,
            _ = self.job.ended() => self.frames.try_recv().ok(),
        }?;
        self.transcript
            .extend(frame.1.iter().take(TRANSCRIBED - self.transcript.len()));
        if frame.0 == OUTPUT {
            self.is_mid_line = !frame.1.ends_with(b"\n");
        }
        Some(frame)
    }

    /// How it ended, and Ringfence's words on that.
    pub async fn finish(self, session: &Session) -> (End, String) {
        let end = self.job.ended().await;
        let notes = Outcome::of(session, &self.job).notes();
        session.forget(&self.job);
        session.approvals.note(Speaker::ToolResult, || {
            format!("{notes}{}", String::from_utf8_lossy(&self.transcript))
        });
        (
            end,
            if self.is_mid_line && !notes.is_empty() {
                format!("\n{notes}")
            } else {
                notes
            },
        )
    }
}
