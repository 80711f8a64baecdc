//! Puts a job's work before the approval manager. Each method's error is the end of a job that may not go on.

use std::sync::Arc;

use ringfence_approval::{ApprovalManager, Call, Refusal};
use ringfence_base::lock;
use ringfence_policy::grants::Resource;

use super::{End, Job};
use crate::executor::fs;
use crate::frames::Task;
use crate::session::Session;

/// A change to a file, as it is shown to whoever approves it.
struct FileChange {
    path: String,
    description: String,
}

impl FileChange {
    /// `None` if `task` changes nothing.
    fn of(task: &Task) -> Option<Self> {
        match task {
            Task::Write { path, content } => Some(Self {
                path: path.clone(),
                description: content.clone(),
            }),
            Task::Edit { path, old, new, .. } => Some(Self {
                path: path.clone(),
                description: format!("{old}\n[becomes]\n{new}"),
            }),
            Task::Fs { method, params } => Some(Self {
                path: fs::path_of(&params["path"]).unwrap_or_default(),
                description: match fs::content_of(params) {
                    Ok(bytes) => String::from_utf8_lossy(&bytes).into(),
                    Err(_) => format!("[{method}]"),
                },
            }),
            _ => None,
        }
    }
}

impl Job {
    /// Applies the rules to `call`, and waits for an answer if they want someone to be asked.
    pub(super) async fn screen(
        self: &Arc<Self>,
        session: &Session,
        call: Call<'_>,
        cwd: Option<&str>,
        justification: Option<&str>,
    ) -> Result<(), End> {
        let start_dir = &session.run_context.policy.start_dir;
        let cwd = match cwd {
            Some(cwd) => start_dir.join(cwd),
            None => start_dir.clone(),
        };
        let approvals = &session.approvals;
        let Some(question) = approvals.screen(call, &cwd.to_string_lossy(), justification)? else {
            return Ok(());
        };
        self.ask(approvals, move |approvals, is_wanted| {
            approvals.decide(&question, is_wanted)
        })
        .await
    }

    pub(super) async fn screen_input(
        self: &Arc<Self>,
        session: &Session,
        text: &str,
    ) -> Result<(), End> {
        if text.is_empty() {
            return Ok(());
        }
        self.screen(session, Call::Input(text), None, None).await
    }

    pub(super) async fn screen_file_task(
        self: &Arc<Self>,
        session: &Session,
        task: &Task,
    ) -> Result<(), End> {
        let Some(change) = FileChange::of(task) else {
            return Ok(());
        };
        let call = Call::FileChange {
            path: &change.path,
            change: &change.description,
        };
        self.screen(session, call, None, None).await
    }

    /// Serves the tool `request_permission`.
    pub(super) async fn request_permission(
        self: &Arc<Self>,
        session: &Session,
        resource: Resource,
        justification: String,
    ) -> Result<(), End> {
        // Without the gate, only a new sandbox can have more files, and only those that exist.
        let needs_restart = !matches!(resource, Resource::Host(_)) && session.lacks_gate().await;
        if needs_restart && matches!(&resource, Resource::Write(path) if !path.exists()) {
            return Err(End::Refused(
                "on this host, only a path that exists can be granted".to_owned(),
            ));
        }
        self.ask(&session.approvals, move |approvals, is_wanted| {
            approvals.request_permission(&resource, &justification, !needs_restart, is_wanted)
        })
        .await?;
        let mut answer = "granted";
        if needs_restart {
            session.end_sandbox().await;
            answer = "granted. The sandbox was restarted to apply it, which ended its processes and emptied /tmp";
        }
        lock(&self.output).push(answer.as_bytes());
        Ok(())
    }

    /// Runs `ask` on a thread that may block. A job that was stopped meanwhile ends, whatever the answer.
    async fn ask(
        self: &Arc<Self>,
        approvals: &Arc<ApprovalManager>,
        ask: impl FnOnce(&ApprovalManager, &dyn Fn() -> bool) -> Result<(), Refusal> + Send + 'static,
    ) -> Result<(), End> {
        let job = self.clone();
        let approvals = approvals.clone();
        let answer = tokio::task::spawn_blocking(move || ask(&approvals, &|| job.is_wanted()))
            .await
            .map_err(|error| End::Failed(error.to_string()))?;
        if !self.is_wanted() {
            return Err(End::Stopped);
        }
        answer.map_err(End::from)
    }
}
