//! Finds the protected names in a path, in any ASCII case.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;

use ringfence_base::Origin;
use ringfence_base::paths::Found;

use crate::builtin::Row;
use crate::builtin::protected::{PROJECT_NAMES, TOP_NAMES};
use crate::glob::Glob;
use crate::rules::{Access, Kind, Rule};

pub(crate) const PROTECTED_NAMES: Origin = Origin::BuiltIn("protected names");

/// One place in a path where a protected name stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name<'a> {
    /// The directory that the name starts in.
    pub dir: &'a Path,
    /// The path as far as the name's end.
    pub path: &'a Path,
    pub why: &'static str,
}

impl Name<'_> {
    pub(crate) fn rule(&self) -> Rule {
        read_only(self.path, self.why)
    }
}

pub(crate) fn read_only(path: &Path, why: &'static str) -> Rule {
    Rule {
        path: path.to_owned(),
        access: Access::Read,
        kind: Kind::Protected,
        origin: PROTECTED_NAMES,
        why: Some(why),
        found: Found::Opaque,
    }
}

/// Each name in `rows`, with its reason.
pub(crate) fn each(rows: &'static [Row]) -> impl Iterator<Item = (&'static str, &'static str)> {
    rows.iter()
        .flat_map(|row| row.names.iter().map(|&name| (name, row.why)))
}

pub(crate) fn is_glob(name: &str) -> bool {
    name.bytes().any(is_wildcard)
}

/// Whether a project name that is no glob is spelled exactly as `path`.
pub(crate) fn is_literal_project_name(path: &Path) -> bool {
    each(PROJECT_NAMES).any(|(name, _)| path.as_os_str() == name && !is_glob(name))
}

fn is_wildcard(byte: u8) -> bool {
    matches!(byte, b'*' | b'{')
}

fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// The project names that are globs.
pub fn globs() -> impl Iterator<Item = Glob> {
    each(PROJECT_NAMES)
        .filter(|(name, _)| is_glob(name))
        .flat_map(|(name, _)| Glob::parse(name))
        .flatten()
}

/// The first components of the project names that have two.
pub fn first_components() -> impl Iterator<Item = &'static str> {
    each(PROJECT_NAMES).filter_map(|(name, _)| Some(name.split_once('/')?.0))
}

/// Whether a project name could continue beneath an entry of this name.
pub(crate) fn is_first_component(name: &OsStr) -> bool {
    first_components().any(|first| name.eq_ignore_ascii_case(first))
}

/// How many bytes at the start of `rest` are whole components that match `name`.
fn matched_length(name: &str, rest: &[u8]) -> Option<usize> {
    // The gate asks for every change to a file. Nearly always the first bytes decide, and no glob is parsed.
    let mut literal = 0;
    for byte in name.bytes().take_while(|&byte| !is_wildcard(byte)) {
        if !rest.get(literal)?.eq_ignore_ascii_case(&byte) {
            return None;
        }
        literal += 1;
    }
    let end = rest[literal..]
        .iter()
        .position(|&byte| byte == b'/')
        .map_or(rest.len(), |at| literal + at);
    let is_match = if literal == name.len() {
        end == literal
    } else if let Some(suffix) = name.strip_prefix('*') {
        rest[end.checked_sub(suffix.len())?..end].eq_ignore_ascii_case(suffix.as_bytes())
    } else {
        let folded = rest[..end].to_ascii_lowercase();
        let globs = Glob::parse(&name.to_ascii_lowercase()).unwrap_or_default();
        globs
            .iter()
            .any(|glob| glob.after(path_of(&folded)).matched())
    };
    if is_match { Some(end) } else { None }
}

/// A table's names with their reasons, sorted by their first byte in lower case.
struct Index(Vec<(u8, &'static str, &'static str)>);

static PROJECT_INDEX: LazyLock<Index> = LazyLock::new(|| Index::of(PROJECT_NAMES));
static TOP_INDEX: LazyLock<Index> = LazyLock::new(|| Index::of(TOP_NAMES));

impl Index {
    fn of(rows: &'static [Row]) -> Self {
        let mut names: Vec<_> = each(rows)
            .map(|(name, why)| (name.as_bytes()[0].to_ascii_lowercase(), name, why))
            .collect();
        names.sort_by_key(|(first, ..)| *first);
        Self(names)
    }

    /// The length of the name that `rest` starts with, and its reason.
    fn name_at(&self, rest: &[u8]) -> Option<(usize, &'static str)> {
        for wanted in [rest.first()?.to_ascii_lowercase(), b'*'] {
            let start = self.0.partition_point(|(first, ..)| *first < wanted);
            for (_, name, why) in self.0[start..]
                .iter()
                .take_while(|(first, ..)| *first == wanted)
            {
                if let Some(length) = matched_length(name, rest) {
                    return Some((length, why));
                }
            }
        }
        None
    }

    fn find<'a>(
        &'static self,
        path: &'a Path,
        from: &Path,
    ) -> impl Iterator<Item = Name<'a>> + use<'a> {
        let bytes = path.as_os_str().as_bytes();
        let first = if from.parent().is_some() {
            from.as_os_str().len()
        } else {
            0
        };
        (first..bytes.len())
            .filter(move |&at| bytes[at] == b'/')
            .filter_map(move |slash| {
                let (length, why) = self.name_at(&bytes[slash + 1..])?;
                Some(Name {
                    dir: path_of(&bytes[..slash.max(1)]),
                    path: path_of(&bytes[..slash + 1 + length]),
                    why,
                })
            })
    }
}

/// The project names in `path` that start in its ancestor `from` or beneath, outermost first. Both are absolute
/// and normalised.
pub fn find<'a>(path: &'a Path, from: &Path) -> impl Iterator<Item = Name<'a>> + use<'a> {
    PROJECT_INDEX.find(path, from)
}

/// Also finds the names that are protected only at the top of a tree.
pub fn find_any<'a>(path: &'a Path, from: &Path) -> impl Iterator<Item = Name<'a>> + use<'a> {
    TOP_INDEX.find(path, from).chain(find(path, from))
}

/// Whether `path` ends in a protected name, so that a grant of it lifts the protection.
pub fn ends_in_one(path: &Path) -> bool {
    let from = path.ancestors().nth(2).unwrap_or(Path::new("/"));
    find_any(path, from).any(|name| name.path == path)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::builtin::protected::HOME_NAMES;

    fn found(path: &str) -> Option<String> {
        let path = Path::new("/w").join(path);
        let name = find(&path, Path::new("/w")).next()?;
        Some(name.path.strip_prefix("/w").unwrap().display().to_string())
    }

    #[test]
    fn a_name_is_whole_components_in_any_case() {
        assert_eq!(found("web/.VSCode/tasks.json").unwrap(), "web/.VSCode");
        assert_eq!(
            found("a/.Cargo/CONFIG.toml").unwrap(),
            "a/.Cargo/CONFIG.toml"
        );
        assert_eq!(
            found("a/.config/mise/conf.d/x.toml").unwrap(),
            "a/.config/mise"
        );
        assert_eq!(found("X.Code-Workspace").unwrap(), "X.Code-Workspace");
        assert_eq!(found(".rprofile").unwrap(), ".rprofile");
        for path in [
            ".vscodeignore",
            "a.vscode",
            ".envrc.example",
            "lefthook.go",
            ".cargo/audit.toml",
            "mise/x",
        ] {
            assert_eq!(found(path), None, "{path}");
        }
        assert_eq!(
            find(Path::new("/.claude/w/a"), Path::new("/.claude/w")).next(),
            None
        );
        assert_eq!(
            find(Path::new("/.claude"), Path::new("/"))
                .next()
                .unwrap()
                .dir,
            Path::new("/")
        );
    }

    #[test]
    fn the_tables_have_the_shape_that_matching_relies_on() {
        for (name, _) in each(PROJECT_NAMES) {
            assert!(
                Glob::parse(name)
                    .unwrap()
                    .iter()
                    .all(|glob| glob.components().len() <= 2),
                "{name}"
            );
            assert!(
                name.split_once('/')
                    .is_none_or(|(first, _)| !is_glob(first)),
                "{name}"
            );
            assert!(
                !is_glob(name.strip_prefix('*').unwrap_or_default()) && !name.starts_with('{'),
                "{name}"
            );
            assert!(!name.contains(['?', '[']), "{name}");
        }
        assert!(
            each(TOP_NAMES)
                .chain(each(HOME_NAMES))
                .all(|(name, _)| !is_glob(name))
        );
    }
}
