//! Picks out the files of a patch that the user's machine may run without being told to, and says why.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use ringfence_base::paths::resolve;
use ringfence_policy::{Kind, Policy, names};

use super::patch::Entry;

pub const TEXT_AS_BINARY: &str = "it is mostly text, yet the patch does not show it";
pub const IGNORED: &str = "the commit ignores this path, so `git status` may not show it";
const RUN_BY_BUILD: &str = "a build runs it";
const MAX_ALIASES: usize = 256;

/// File names, and the reason for them. They match at any depth and in either case. One `*` stands for any part of a name.
const NAMES: &[(&str, &str)] = &[
    (
        ".github/workflows .github/actions action.y*ml .gitlab-ci.yml .circleci .buildkite .travis.yml azure-pipelines.yml \
         Jenkinsfile",
        "CI runs it, perhaps with secrets",
    ),
    (
        "Makefile GNUmakefile *.mk justfile Taskfile.y*ml Rakefile CMakeLists.txt *.cmake meson.build configure.ac \
         build.rs .cargo pom.xml .mvn *.gradle *.gradle.kts gradle *.csproj \
         *.bzl BUILD.bazel .bazelrc *.nix MODULE.bazel binding.gyp gulpfile.* Dockerfile Dockerfile.* \
         compose.y*ml docker-compose.y*ml Vagrantfile",
        RUN_BY_BUILD,
    ),
    (
        "package.json .npmrc .pnpmfile.cjs setup.py pyproject.toml requirements*.txt Cargo.toml \
         Gemfile *.gemspec composer.json go.mod *.lock package-lock.json pnpm-lock.yaml npm-shrinkwrap.json \
         setup.cfg uv.toml Pipfile go.work",
        "it chooses what an install fetches and runs",
    ),
    (
        "conftest.py tox.ini noxfile.py sitecustomize.py *.pth *.config.js *.config.cjs *.config.mjs *.config.ts \
         pytest.ini .eslintrc.* .prettierrc.* .env",
        "tools load it when they start",
    ),
    (
        "*.pyc *.so site-packages node_modules",
        "programs load it as installed or compiled code",
    ),
    (".gitignore", "it can hide files from `git status`"),
    (
        ".gitattributes .gitmodules",
        "it chooses git's filters, or what git fetches",
    ),
    (
        "HEAD commondir",
        "git may take its directory for a repository, and run what that names",
    ),
    (
        "AGENTS.md AGENTS.override.md CLAUDE.md CLAUDE.local.md",
        "agents take instructions from it",
    ),
    ("*.sh *.bash", "it is a shell script"),
];

/// Why the host may run the file of `entry`, going by its names and modes before and after the change.
pub fn reason(policy: &Policy, symlinks: &Symlinks<'_>, entry: &Entry<'_>) -> Option<&'static str> {
    let paths: Vec<_> = [&entry.path].into_iter().chain(&entry.from).collect();
    if let Some(why) = paths.iter().find_map(|path| by_name(policy, path)) {
        return Some(why);
    }
    if paths
        .iter()
        .any(|path| symlinks.give_risky_name(policy, path))
    {
        return Some("a symlink gives it a name that tools act on");
    }
    let [old_mode, mode] = entry.modes;
    by_mode(mode).or(by_mode(old_mode))
}

/// `path` is in lower case, with a slash at each end.
fn matches(path: &str, pattern: &str) -> bool {
    let pattern = pattern.to_ascii_lowercase();
    match pattern.split_once('*') {
        Some((start, end)) => path.split('/').any(|part| {
            part.strip_prefix(start)
                .is_some_and(|rest| rest.ends_with(end))
        }),
        None => path.contains(&format!("/{pattern}/")),
    }
}

fn by_name(policy: &Policy, path: &Path) -> Option<&'static str> {
    let root = Path::new("/");
    if let Some(protected) = names::find_any(&root.join(path), root).next() {
        return Some(protected.why);
    }
    // The policy protects more than fixed names, such as the directory that `core.hooksPath` names.
    let rule = policy.rules.verdict(&policy.workspace.join(path));
    if rule.kind == Kind::Protected
        && let Some(why) = rule.why
    {
        return Some(why);
    }
    let lower_case = format!("/{}/", path.to_string_lossy().to_ascii_lowercase());
    for (patterns, why) in NAMES {
        if patterns
            .split_whitespace()
            .any(|pattern| matches(&lower_case, pattern))
        {
            return Some(why);
        }
    }
    // Bazel's file is not in the table, where it would match everything in a `build` directory.
    if path.ends_with("BUILD") {
        return Some(RUN_BY_BUILD);
    }
    None
}

fn by_mode(mode: &str) -> Option<&'static str> {
    match mode {
        "100755" => Some("it is executable"),
        "120000" => Some("it is a symlink, and may lead anywhere"),
        _ => None,
    }
}

/// The commit's symlinks that lead to a place in the repository.
pub struct Symlinks<'a> {
    by_target: HashMap<PathBuf, Vec<&'a Path>>,
}

impl<'a> Symlinks<'a> {
    pub fn of(policy: &Policy, tree: &Path, links: Vec<&'a Path>) -> Self {
        let mut by_target: HashMap<_, Vec<_>> = HashMap::new();
        for link in links {
            let target = resolve(&tree.join(link)).path;
            // An absolute link may lead into the user's own work tree, where the patch will be applied.
            if let Ok(relative) = target
                .strip_prefix(tree)
                .or_else(|_| target.strip_prefix(&policy.workspace))
            {
                by_target.entry(relative.to_owned()).or_default().push(link);
            }
        }
        Self { by_target }
    }

    /// Whether the links give `path` another name, for which [`by_name`] has a reason.
    fn give_risky_name(&self, policy: &Policy, path: &Path) -> bool {
        let mut aliases = vec![path.to_owned()];
        // Links can form a cycle, so the search is bounded.
        for index in 0..MAX_ALIASES {
            let Some(alias) = aliases.get(index).cloned() else {
                break;
            };
            for target in alias.ancestors() {
                for link in self.by_target.get(target).into_iter().flatten() {
                    let below_target = alias.iter().skip(target.iter().count());
                    let name: PathBuf = link.iter().chain(below_target).collect();
                    if by_name(policy, &name).is_some() {
                        return true;
                    }
                    // A link to a directory above itself would only repeat its own name.
                    if !link.starts_with(target) {
                        aliases.push(name);
                    }
                }
            }
        }
        false
    }
}
