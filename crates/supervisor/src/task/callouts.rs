//! The files that the host may run without anybody meaning to, one reason per row.

use std::path::Path;

use ringfence_policy::{Kind, PROTECTED, Policy};

/// At any depth, and in any case. A name that starts with `*` is an ending.
const NAMES: &[(&str, &str)] = &[
    (
        ".github/workflows .github/actions .gitlab-ci.yml .circleci .buildkite .travis.yml azure-pipelines.yml Jenkinsfile",
        "CI runs it, perhaps with secrets",
    ),
    (
        "Makefile GNUmakefile *.mk justfile Taskfile.yml Rakefile CMakeLists.txt *.cmake meson.build configure.ac \
         build.rs .cargo rust-toolchain rust-toolchain.toml pom.xml .mvn *.gradle *.gradle.kts gradle *.csproj \
         *.bzl BUILD.bazel .bazelrc *.nix Dockerfile compose.yaml docker-compose.yml Vagrantfile",
        "a build runs it",
    ),
    (
        "package.json .npmrc .yarnrc .yarnrc.yml .pnpmfile.cjs setup.py pyproject.toml requirements.txt Cargo.toml \
         Gemfile *.gemspec composer.json go.mod *.lock package-lock.json pnpm-lock.yaml",
        "it chooses what an install fetches and runs",
    ),
    (
        "conftest.py tox.ini noxfile.py sitecustomize.py *.pth *.config.js *.config.cjs *.config.mjs *.config.ts",
        "tools load it when they start",
    ),
    (".gitattributes .gitmodules", "it chooses git's filters, or what git fetches"),
    ("HEAD commondir", "git may take its directory for a repository, and run what that names"),
    ("AGENTS.md CLAUDE.md", "agents take instructions from it"),
    ("*.sh *.bash", "it is a shell script"),
];

pub fn by_name(policy: &Policy, path: &Path) -> Option<&'static str> {
    let spelled = format!("/{}/", path.to_string_lossy().to_ascii_lowercase());
    let matches = |name: &str| {
        let name = name.to_ascii_lowercase();
        spelled.contains(&name.strip_prefix('*').map_or_else(|| format!("/{name}/"), |end| format!("{end}/")))
    };
    let protected =
        PROTECTED.iter().find(|row| row.names.iter().any(|name| matches(name))).map(|row| row.why);
    // The user's repository may keep its hooks anywhere.
    let rule = policy.rules.verdict(&policy.workspace.join(path));
    protected.or(rule.why.filter(|_| rule.kind == Kind::Protected)).or_else(|| {
        NAMES.iter().find(|(names, _)| names.split_whitespace().any(matches)).map(|(_, why)| *why)
    })
}

pub fn by_mode(mode: &str) -> Option<&'static str> {
    match mode {
        "100755" => Some("it is executable"),
        "120000" => Some("it is a symlink, and may lead anywhere"),
        _ => None,
    }
}
