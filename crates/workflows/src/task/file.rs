//! Finds a task's file, and decides whether it may ask for what it does.

use std::path::{Path, PathBuf};

use ringfence_base::Error;
use ringfence_base::paths::resolve;
use ringfence_base::text::escaped;
use ringfence_policy::task::Task;
use ringfence_run::RunContext;

const USUAL: &str = ".ringfence/task.toml";

/// A file outside the workspace is the user's own, as with `--config`. One inside is the repository's.
pub fn load(
    setup: &mut RunContext,
    named: Option<&Path>,
    is_optional: bool,
) -> Result<(Option<PathBuf>, Task), Error> {
    let (sources, workspace) = (&setup.sources, setup.sources.workspace());
    let path = named.map_or(Ok(workspace.join(USUAL)), |named| {
        sources
            .context
            .absolute(named, &sources.context.current_dir)
    })?;
    let at = resolve(&path);
    if let Some(link) = at.links.iter().find(|link| link.starts_with(workspace)) {
        return Err(Error::new(format!(
            "{} is a symlink, so the task is not read",
            escaped(link)
        ))
        .help("name the file itself"));
    }
    if !at.path.starts_with(workspace) {
        let task = Task::parse(&ringfence_policy::read_source(&path)?)?;
        // This task's agent must not write the next one's powers.
        if at.path.is_file() {
            setup.sources.reserve(at.path);
        }
        return Ok((Some(path), task));
    }
    // The text that was hashed, and not what is there by now.
    let covered = sources
        .project_tasks()
        .iter()
        .find(|file| file.path == at.path);
    let task = match covered {
        Some(source) => Task::parse(source)?,
        None if named.is_none() && is_optional => return Ok((None, Task::default())),
        None if !at.path.is_file() => {
            return Err(
                Error::new(format!("there is no task file at {}", escaped(&at.path)))
                    .help("write one, name another, or give `--prompt TEXT` or `--command SCRIPT`"),
            );
        }
        None => Task::parse(&ringfence_policy::read_source(&at.path)?)?,
    };
    match task.powers.first().filter(|_| covered.is_none() || !sources.is_trusted()) {
        None => Ok((Some(at.path), task)),
        Some(power) => Err(Error::new(format!("a task file that is not trusted cannot {}", power.value))
            .at(&power.origin)
            .help(match covered {
                Some(_) => "read it, and run `ringfence trust`",
                None => "move it to `.ringfence/tasks/` and run `ringfence trust`, or keep it outside the workspace",
            })),
    }
}
