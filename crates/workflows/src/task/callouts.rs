//! The files that the host may run without anybody meaning to, one reason per row.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use ringfence_base::paths::resolve;
use ringfence_policy::{Kind, Policy, names};

pub const DISGUISED: &str = "it is mostly text, yet the patch does not show it";
pub const IGNORED: &str = "the commit ignores this path, so `git status` may not show it";
const BUILT: &str = "a build runs it";
const MAX_ALIASES: usize = 256;

/// At any depth, and in any case. One `*` stands for any part of a name.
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
        BUILT,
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

/// `spelled` is in lower case, with a slash at each end.
fn matches(spelled: &str, name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    match name.split_once('*') {
        Some((start, end)) => spelled.split('/').any(|part| {
            part.strip_prefix(start)
                .is_some_and(|rest| rest.ends_with(end))
        }),
        None => spelled.contains(&format!("/{name}/")),
    }
}

pub fn by_name(policy: &Policy, path: &Path) -> Option<&'static str> {
    let spelled = format!("/{}/", path.to_string_lossy().to_ascii_lowercase());
    let matches = |name: &str| matches(&spelled, name);
    let absolute = Path::new("/").join(path);
    let protected = names::find_any(&absolute, Path::new("/"))
        .next()
        .map(|name| name.why);
    // The user's repository may keep its hooks anywhere.
    let rule = policy.rules.verdict(&policy.workspace.join(path));
    let listed = || {
        NAMES
            .iter()
            .find(|(names, _)| names.split_whitespace().any(matches))
            .map(|(_, why)| *why)
    };
    // In the table it would match all that is in a `build` directory.
    let bazel = path.ends_with("BUILD").then_some(BUILT);
    protected
        .or(rule.why.filter(|_| rule.kind == Kind::Protected))
        .or_else(listed)
        .or(bazel)
}

/// The commit's symlinks, by where in the repository they lead.
pub struct Links<'a>(HashMap<PathBuf, Vec<&'a Path>>);

impl<'a> Links<'a> {
    pub fn of(policy: &Policy, tree: &Path, links: Vec<&'a Path>) -> Self {
        let mut all: HashMap<_, Vec<_>> = HashMap::new();
        for link in links {
            let target = resolve(&tree.join(link)).path;
            if let Ok(within) = target
                .strip_prefix(tree)
                .or_else(|_| target.strip_prefix(&policy.workspace))
            {
                all.entry(within.to_owned()).or_default().push(link);
            }
        }
        Self(all)
    }

    /// Whether they give `path` a name that is called out.
    pub fn lead_to(&self, policy: &Policy, path: &Path) -> Option<&'static str> {
        let (mut aliases, mut next) = (vec![path.to_owned()], 0);
        // Links can form a circle.
        while let Some(alias) = aliases.get(next).filter(|_| next < MAX_ALIASES).cloned() {
            next += 1;
            for target in alias.ancestors() {
                for link in self.0.get(target).into_iter().flatten() {
                    let name: PathBuf = link
                        .iter()
                        .chain(alias.iter().skip(target.iter().count()))
                        .collect();
                    if by_name(policy, &name).is_some() {
                        return Some("a symlink gives it a name that tools act on");
                    }
                    // One that leads to a directory above itself only repeats its own name.
                    aliases.extend((!link.starts_with(target)).then_some(name));
                }
            }
        }
        None
    }
}

pub fn by_mode(mode: &str) -> Option<&'static str> {
    match mode {
        "100755" => Some("it is executable"),
        "120000" => Some("it is a symlink, and may lead anywhere"),
        _ => None,
    }
}
