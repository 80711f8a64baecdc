//! Finds a task's file, and decides whether it may ask for what it does.

use std::path::PathBuf;

use ringfence_base::Error;
use ringfence_base::paths::resolve;
use ringfence_base::text::escaped;
use ringfence_policy::task::Task;
use ringfence_run::RunContext;

use super::TaskRequest;

const DEFAULT_FILE: &str = ".ringfence/task.toml";

/// Returns the file's path, if there is a file, and its task.
///
/// A file outside the workspace is the user's own, as with `--config`. One inside is the repository's, and gets no
/// privilege unless `ringfence trust` covers it.
pub fn load(
    run_context: &mut RunContext,
    request: &TaskRequest,
) -> Result<(Option<PathBuf>, Task), Error> {
    let sources = &run_context.sources;
    let workspace = sources.workspace();
    let path = match &request.file {
        Some(named) => sources
            .context
            .absolute(named, &sources.context.current_dir)?,
        None => workspace.join(DEFAULT_FILE),
    };
    let resolved = resolve(&path);
    if let Some(link) = resolved
        .links
        .iter()
        .find(|link| link.starts_with(workspace))
    {
        return Err(Error::new(format!(
            "{} is a symlink, so the task is not read",
            escaped(link)
        ))
        .help("name the file itself"));
    }
    if !resolved.path.starts_with(workspace) {
        let task = Task::parse(&ringfence_policy::read_source(&path)?)?;
        // This task's agent must not be able to edit the file, and so give the next task more privileges.
        if resolved.path.is_file() {
            run_context.sources.reserve(resolved.path);
        }
        return Ok((Some(path), task));
    }
    // Trust covers the text that was hashed at launch, so that text is used and the file is not read again.
    let covered = sources
        .project_tasks()
        .iter()
        .find(|file| file.path == resolved.path);
    let task = match covered {
        Some(source) => Task::parse(source)?,
        None if request.file.is_none() && request.work.is_some() => {
            return Ok((None, Task::default()));
        }
        None if !resolved.path.is_file() => {
            return Err(Error::new(format!(
                "there is no task file at {}",
                escaped(&resolved.path)
            ))
            .help("write one, name another, or give `--prompt TEXT` or `--command SCRIPT`"));
        }
        None => Task::parse(&ringfence_policy::read_source(&resolved.path)?)?,
    };
    let is_trusted = covered.is_some() && sources.is_trusted();
    if !is_trusted && let Some(privilege) = task.privileges.first() {
        let help = match covered {
            Some(_) => "read it, and run `ringfence trust`",
            None => {
                "move it to `.ringfence/tasks/` and run `ringfence trust`, or keep it outside the workspace"
            }
        };
        let message = format!("a task file that is not trusted cannot {}", privilege.value);
        return Err(Error::new(message).at(&privilege.origin).help(help));
    }
    Ok((Some(resolved.path), task))
}
