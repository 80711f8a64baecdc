//! Runs one command in a workspace, and shows what it was denied.

use ringfence::{Command, Mode};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let workspace = tempfile::tempdir()?;
    let output = Command::new("sh")
        .args(["-c", "echo hello > greeting; echo hello > .envrc"])
        .workspace(&workspace)
        .mode(Mode::WorkspaceWrite)
        .output()?;
    for denial in &output.report.denials {
        println!("denied: {} {}", denial.operation, denial.path);
    }
    assert!(!output.report.success());
    assert!(
        workspace.path().join("greeting").exists() && !workspace.path().join(".envrc").exists()
    );
    Ok(())
}
