//! Which Landlock rights a policy comes to.

use std::path::{Path, PathBuf};

use ringfence_policy::paths::Found;
use ringfence_policy::{Access, Kind, Rule, Rules};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Right {
    Read(PathBuf),
    Write(PathBuf),
    /// List the tree, but read no file in it.
    List(PathBuf),
    /// Read each entry that the directory has at launch, except these.
    ReadEntries {
        dir: PathBuf,
        except: Vec<PathBuf>,
    },
    Connect(PathBuf),
}

/// `withheld` picks the denials that are enforced by granting around them.
pub fn of(rules: &Rules, withheld: impl Fn(&Rule) -> bool) -> Vec<Right> {
    let holes: Vec<&Path> =
        rules.iter().filter(|rule| withheld(rule)).map(|rule| rule.path.as_path()).collect();
    let mut rights = Vec::new();
    for rule in rules.iter().filter(|rule| rule.found != Found::Absent) {
        let path = rule.path.clone();
        let around = Some(rules.around(&path)).filter(|around| around.path != path);
        match (rule.kind, rule.access) {
            (Kind::Kernel, Access::Deny) => rights.push(Right::List(path)),
            (_, Access::Deny) => {}
            (Kind::Socket, _) => rights.push(Right::Connect(path)),
            (_, Access::Write) => rights.push(Right::Write(path)),
            (Kind::Kernel | Kind::Private, Access::Read) => rights.push(Right::Read(path)),
            (_, Access::Read)
                if around
                    .is_some_and(|around| around.access != Access::Deny && around.kind != Kind::Private) => {}
            (_, Access::Read) => {
                let inside: Vec<_> = holes.iter().copied().filter(|hole| hole.starts_with(&path)).collect();
                if !inside.is_empty() {
                    rights.push(Right::List(path.clone()));
                }
                read_around(&path, &inside, rules, &mut rights);
            }
        }
    }
    rights
}

fn read_around(dir: &Path, holes: &[&Path], rules: &Rules, rights: &mut Vec<Right>) {
    if holes.is_empty() {
        return rights.push(Right::Read(dir.into()));
    }
    if holes.contains(&dir) {
        return;
    }
    let depth = dir.iter().count();
    let mut except: Vec<PathBuf> = holes.iter().map(|hole| hole.iter().take(depth + 1).collect()).collect();
    except.sort();
    except.dedup();
    for child in &except {
        let inside: Vec<_> = holes.iter().copied().filter(|hole| hole.starts_with(child)).collect();
        read_around(child, &inside, rules, rights);
    }
    // The directory may be searchable but not listable; what the policy names must work even so.
    let named = rules.beneath(dir).filter(|rule| rule.access == Access::Read && rule.kind == Kind::Entry);
    let named = named.filter(|rule| !except.iter().any(|child| rule.path.starts_with(child)));
    rights.extend(named.map(|rule| Right::Read(rule.path.clone())));
    rights.push(Right::ReadEntries { dir: dir.into(), except });
}
