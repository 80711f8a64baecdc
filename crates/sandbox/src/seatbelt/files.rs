//! The profile's rules on files. Seatbelt judges a file by its path at each call, so a rule holds for what does
//! not exist yet, as long as no directory above it can be moved.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use ringfence_base::Error;
use ringfence_base::paths::Found;
use ringfence_base::text::escaped;
use ringfence_policy::{Access, Component, DenyGlob, Kind, Policy, Rule, Rules, SourceTree, names};

use super::pattern::{self, NotAscii};
use super::profile::{LaunchContext, Profile};

/// Seatbelt is said to limit a string to a kilobyte.
const LONGEST_GROUP: usize = 800;
const WHOLE_TREE: &str = "(/|$)";
const DENY_ALL: &str = "deny file-read* file-write*";
const ALLOW_ALL: &str = "allow file-read* file-write*";
const DENY_MOVES: &str = "deny file-write-unlink file-write-create";

/// Patterns, by the action and the directory that they start from.
type Patterns<'a> = BTreeMap<(&'static str, &'a Path), BTreeSet<String>>;

/// The access that the rule's path would have without the rule.
fn inherited(rules: &Rules, rule: &Rule) -> Access {
    match rule.path.parent() {
        Some(_) => rules.around(&rule.path).access,
        None => Access::Deny,
    }
}

fn not_ascii_error(rule: &Rule) -> impl Fn(NotAscii) -> Error {
    move |NotAscii| {
        Error::new(format!(
            "Seatbelt cannot hold the rule on {} in every spelling",
            escaped(&rule.path)
        ))
        .at(&rule.origin)
        .help("on macOS, a glob and a path that does not exist yet must be in printable ASCII")
    }
}

/// The nearest directory above `path` that exists, and the pattern for the rest.
fn split(path: &Path) -> Result<(&Path, String), NotAscii> {
    let dir = path
        .ancestors()
        .skip(1)
        .find(|dir| dir.is_dir())
        .unwrap_or(Path::new("/"));
    Ok((
        dir,
        pattern::of_path(path.strip_prefix(dir).unwrap_or(path))?,
    ))
}

/// Whether `rule` makes a directory writable at whose top the protected names hold.
fn has_names(rules: &Rules, rule: &Rule) -> bool {
    rules.protects_names()
        && (rule.kind, rule.access, rule.found) == (Kind::Entry, Access::Write, Found::Directory)
        && !(rule.origin.is_written() && names::ends_in_one(&rule.path))
}

/// Seatbelt cannot tell the source tree from what a command unpacks, so names hold only at the top.
pub fn verdict(rules: &Rules, path: &Path) -> Rule {
    let top = rules.root_of(rules.region(path));
    if names::find(path, &top.path).any(|name| name.dir == top.path) {
        SourceTree::default().verdict(rules, path)
    } else {
        rules.verdict(path).clone()
    }
}

/// The directories that must stay where they are, or stay absent, each with a rule that depends on it.
pub fn pinned(rules: &Rules) -> BTreeMap<PathBuf, &Rule> {
    let restrictions = rules
        .iter()
        .filter(|rule| rule.access < inherited(rules, rule));
    let above =
        restrictions.flat_map(|rule| rule.path.ancestors().skip(1).map(move |dir| (dir, rule)));
    let bases = rules
        .globs()
        .iter()
        .flat_map(|glob| glob.base.ancestors().map(|dir| (dir, &glob.rule)));
    let roots = rules
        .iter()
        .filter(|rule| rule.found == Found::Directory)
        .map(|rule| (rule.path.as_path(), rule));
    let mut dirs: BTreeMap<_, _> = above
        .chain(bases)
        .chain(roots)
        .map(|(dir, rule)| (dir.to_owned(), rule))
        .collect();
    for top in rules.iter().filter(|rule| has_names(rules, rule)) {
        // Installs make `.yarn`, and what is in it runs only if the protected `.yarnrc.yml` names it.
        let firsts = names::first_components().filter(|&name| name != ".yarn");
        dirs.extend(firsts.map(|name| (top.path.join(name), top)));
    }
    dirs.retain(|dir, _| rules.region(dir).access == Access::Write);
    dirs
}

impl Profile {
    pub(super) fn add_files(
        &mut self,
        policy: &Policy,
        context: &LaunchContext,
    ) -> Result<(), Error> {
        let rules = &policy.rules;
        let mut by_depth: BTreeMap<usize, Vec<&Rule>> = BTreeMap::new();
        for rule in rules.iter().filter(|rule| rule.kind != Kind::Socket) {
            by_depth
                .entry(rule.path.components().count())
                .or_default()
                .push(rule);
        }
        self.heading("Files, the outermost first");
        // The last rule that matches decides.
        for level in by_depth.values() {
            self.add_level(rules, level)?;
        }

        self.heading(
            "FIFOs lead to the host's processes, but for those in the command's own directories",
        );
        self.rule(
            "deny file-write*",
            r#"(require-all (vnode-type FIFO) (subpath "/"))"#,
        );
        for dir in &context.scratch {
            let dir = self.filter("subpath", dir);
            self.rule(ALLOW_ALL, &dir);
        }

        self.heading("Globs, and directories whose moving would carry files past a rule");
        let granted = rules
            .iter()
            .filter(|rule| rule.access == Access::Write && rule.found != Found::File);
        let writable: Vec<&Path> = granted
            .map(|rule| &rule.path)
            .chain(&context.scratch)
            .map(|path| path.as_path())
            .collect();
        for glob in rules.globs() {
            self.add_glob(glob, &writable)
                .map_err(not_ascii_error(&glob.rule))?;
        }
        let mut absent = Patterns::new();
        let pinned = pinned(rules);
        for (dir, rule) in &pinned {
            if dir.exists() {
                self.pin(dir);
            } else {
                let (above, rest) = split(dir).map_err(not_ascii_error(rule))?;
                absent.entry((DENY_MOVES, above)).or_default().insert(rest);
            }
        }
        for dir in &context.scratch {
            self.pin(dir);
        }
        self.add_patterns(absent, "$");
        for file in &context.files {
            let file = self.filter("literal", file);
            self.rule("allow file-read*", &file);
        }
        Ok(())
    }

    /// Keeps `dir` from being renamed, removed or replaced.
    fn pin(&mut self, dir: &Path) {
        let dir = self.filter("literal", dir);
        self.rule(DENY_MOVES, &dir);
    }

    /// Rules of one depth, of which none lies beneath another. Each says how it differs from its surroundings.
    fn add_level(&mut self, rules: &Rules, level: &[&Rule]) -> Result<(), Error> {
        let mut patterns = Patterns::new();
        for rule in level {
            let wanted = rule.access;
            let given = inherited(rules, rule);
            let action = match wanted {
                _ if rule.kind == Kind::Device => "allow file-read* file-write-data file-ioctl",
                _ if wanted == given => continue,
                Access::Write => ALLOW_ALL,
                Access::Read if given == Access::Deny => "allow file-read*",
                Access::Read => "deny file-write*",
                Access::Deny => DENY_ALL,
            };
            let is_restriction = wanted < given;
            if is_restriction {
                // A pattern also covers the other spellings of the name, under which it could be made again.
                match split(&rule.path) {
                    Ok((dir, rest)) => {
                        patterns.entry((action, dir)).or_default().insert(rest);
                    }
                    Err(why) if rule.found == Found::Absent => {
                        return Err(not_ascii_error(rule)(why));
                    }
                    Err(NotAscii) => {}
                }
            }
            if !is_restriction || rule.found != Found::Absent {
                let path = self.filter("subpath", &rule.path);
                self.rule(action, &path);
            }
        }
        for top in level.iter().filter(|rule| has_names(rules, rule)) {
            for glob in names::globs() {
                let name = pattern::of_glob(glob.components()).map_err(not_ascii_error(top))?;
                patterns
                    .entry(("deny file-write*", &top.path))
                    .or_default()
                    .insert(name);
            }
        }
        self.add_patterns(patterns, WHOLE_TREE);
        Ok(())
    }

    /// Joins the patterns of each directory into as few regular expressions as fit, each followed by `end`.
    fn add_patterns(&mut self, patterns: Patterns<'_>, end: &str) {
        for ((action, dir), names) in patterns {
            let mut groups: Vec<String> = Vec::new();
            for name in names {
                match groups
                    .last_mut()
                    .filter(|group| group.len() + name.len() < LONGEST_GROUP)
                {
                    Some(group) => group.extend(["|", &name]),
                    None => groups.push(name),
                }
            }
            for group in groups {
                let filter = self.beneath(dir, &format!("({group}){end}"));
                self.rule(action, &format!("(require-all {filter})"));
            }
        }
    }

    fn beneath(&mut self, dir: &Path, pattern: &str) -> String {
        format!(
            "{} {}",
            self.filter("subpath", dir),
            self.filter("regex", pattern::below(dir) + pattern)
        )
    }

    fn add_glob(&mut self, glob: &DenyGlob, writable: &[&Path]) -> Result<(), NotAscii> {
        // The base too may be made later, in another spelling.
        let (dir, base) = if glob.base.exists() {
            (glob.base.as_path(), String::new())
        } else {
            split(&glob.base)?
        };
        let is_whole_root = writable.iter().any(|root| root.starts_with(&glob.base))
            && !writable.iter().any(|root| {
                glob.base.starts_with(root) && *root != glob.base && root.parent().is_some()
            });
        for components in glob.alternatives.iter().map(|glob| glob.components()) {
            // Such a glob holds wherever a directory can be moved to, so that directories can still be moved.
            let applies_everywhere =
                is_whole_root && matches!(components, [Component::AnyDepth, ..]);
            let elsewhere = writable
                .iter()
                .filter(|root| applies_everywhere && !root.starts_with(&glob.base));
            let places: Vec<_> = [(dir, base.as_str())]
                .into_iter()
                .chain(elsewhere.map(|&root| (root, "")))
                .collect();
            for (dir, base) in places {
                let filter = self.beneath(
                    dir,
                    &format!("{base}{}{WHOLE_TREE}", pattern::of_glob(components)?),
                );
                self.rule(DENY_ALL, &format!("(require-all {filter})"));
                for length in 1 + usize::from(applies_everywhere)..components.len() {
                    let filter = self.beneath(
                        dir,
                        &format!("{base}{}$", pattern::of_glob(&components[..length])?),
                    );
                    self.rule(
                        "deny file-write-unlink",
                        &format!("(require-all (vnode-type DIRECTORY) {filter})"),
                    );
                }
            }
        }
        Ok(())
    }
}
