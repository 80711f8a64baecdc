//! Symlinks that give another path a protected name, as `.vscode -> editor` does to `editor`.

use std::path::{Path, PathBuf};

use ringfence_base::paths::{Found, resolve};

use crate::names;
use crate::rules::Rule;

pub(super) struct Alias {
    pub link: PathBuf,
    pub target: PathBuf,
}

impl Alias {
    /// `None` unless `link`, which lies beneath `root`, gives its target a protected name.
    pub fn of(link: &Path, root: &Path) -> Option<Self> {
        let name = names::find(link, root).next();
        if name.is_none() && !names::is_first_component(link.file_name()?) {
            return None;
        }
        let target = resolve(link);
        if target.links.is_empty() || link.starts_with(&target.path) {
            return None;
        }
        // Directories and instructions in Markdown stay writable if a protected directory links to them.
        let is_inside_name = name.is_some_and(|name| name.path != link);
        let is_markdown = target
            .path
            .extension()
            .is_some_and(|extension| extension == "md");
        if is_inside_name && (target.found == Found::Directory || is_markdown) {
            return None;
        }
        Some(Self {
            link: link.to_owned(),
            target: target.path,
        })
    }

    /// The rule on `path`, if that lies in the target and has a protected name through the link.
    pub fn protection(&self, path: &Path, root: &Path) -> Option<Rule> {
        let below_target = path.strip_prefix(&self.target).ok()?;
        let through_link: PathBuf = self.link.iter().chain(below_target).collect();
        let name = names::find(&through_link, root).next()?;
        let beyond_link = name.path.strip_prefix(&self.link).unwrap_or(Path::new(""));
        let protected: PathBuf = self.target.iter().chain(beyond_link).collect();
        Some(names::read_only(&protected, name.why))
    }
}
