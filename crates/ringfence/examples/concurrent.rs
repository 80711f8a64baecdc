//! Runs many sandboxes at once from a multi-threaded tokio program.

use std::time::Duration;

use ringfence::{Command, Mode, Outcome};
use tokio::task::JoinSet;

type Error = Box<dyn std::error::Error + Send + Sync>;

async fn job(number: i32) -> Result<(), Error> {
    let workspace = tempfile::tempdir()?;
    let (launcher, report) = Command::new("sh")
        .args(["-c", "exit $NUMBER"])
        .env("NUMBER", number.to_string())
        .workspace(&workspace)
        .mode(Mode::WorkspaceWrite)
        .timeout(Duration::from_secs(60))
        .to_std()?;
    let output = tokio::process::Command::from(launcher)
        .kill_on_drop(true)
        .output()
        .await?;
    assert_eq!(
        report.finish(output.status)?.outcome,
        Outcome::Exited(number)
    );
    Ok(())
}

#[tokio::main(flavor = "multi_thread", worker_threads = 4)]
async fn main() -> Result<(), Error> {
    let jobs: JoinSet<_> = (112..128).map(job).collect();
    jobs.join_all().await.into_iter().collect()
}
