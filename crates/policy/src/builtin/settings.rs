//! The files in which a package tool keeps its secrets among its settings.

use crate::network::Protocol;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    Npmrc,
    /// Yarn 1's `key "value"`.
    Yarnrc,
    /// That of Python's `configparser`.
    Ini,
    /// Java's.
    Properties,
    /// `NAME=value`, with no quoting.
    Env,
    Toml,
    Yaml,
    Xml,
    Git,
    /// Groovy or Kotlin.
    Script,
}

/// What a copy has in the place of a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blank {
    /// The tool would send a placeholder, and be refused where it needs no sign-in.
    Nothing,
    /// The tool fails without a value, and sends it only when a server asks.
    Placeholder,
    /// The tool may fail without a value, and sends it unasked.
    PlaceholderIfProxied,
}

#[derive(Debug)]
pub struct Tool {
    pub name: &'static str,
    pub protocol: Protocol,
    pub blank: Blank,
    pub files: &'static [Files],
}

#[derive(Debug)]
pub struct Files {
    pub syntax: Syntax,
    /// Relative to the home directory. In the last part, `*` stands for any characters. `XDG_CONFIG_HOME` moves
    /// `.config`.
    pub names: &'static [&'static str],
    /// Each names such a file. What follows a `/` is added to its value.
    pub variables: &'static [&'static str],
}

const fn files(
    syntax: Syntax,
    names: &'static [&'static str],
    variables: &'static [&'static str],
) -> Files {
    Files {
        syntax,
        names,
        variables,
    }
}

/// `npm login` adds a token to it in place, which Landlock cannot see. So it is a copy even while it has none.
pub const REWRITTEN_BY_LOGIN: &str = ".npmrc";

pub static GIT: Tool = Tool {
    name: "git",
    protocol: Protocol::Git,
    blank: Blank::Nothing,
    files: &[files(
        Syntax::Git,
        &[".gitconfig", ".config/git/config"],
        &["GIT_CONFIG_GLOBAL"],
    )],
};

#[rustfmt::skip]
pub static TOOLS: &[&Tool] = &[
    &Tool { name: "npm", protocol: Protocol::Npm, blank: Blank::Nothing, files: &[
        files(Syntax::Npmrc, &[".npmrc"], &["NPM_CONFIG_USERCONFIG", "NPM_CONFIG_GLOBALCONFIG", "NPM_CONFIG_PREFIX/etc/npmrc", "NVM_BIN/../etc/npmrc"]),
    ] },
    &Tool { name: "pnpm", protocol: Protocol::Npm, blank: Blank::Nothing, files: &[
        files(
            Syntax::Npmrc,
            &[".config/pnpm/rc", ".config/pnpm/auth.ini", "Library/Preferences/pnpm/rc", "Library/Preferences/pnpm/auth.ini"],
            &["PNPM_CONFIG_HOME/rc", "PNPM_CONFIG_HOME/auth.ini"],
        ),
        files(Syntax::Yaml, &[".config/pnpm/config.yaml", "Library/Preferences/pnpm/config.yaml"], &["PNPM_CONFIG_HOME/config.yaml"]),
    ] },
    &Tool { name: "Yarn 1", protocol: Protocol::Npm, blank: Blank::Nothing, files: &[
        files(Syntax::Yarnrc, &[".yarnrc"], &[]),
    ] },
    &Tool { name: "Yarn 2 and later", protocol: Protocol::Npm, blank: Blank::PlaceholderIfProxied, files: &[
        files(Syntax::Yaml, &[".yarnrc.yml"], &[]),
    ] },
    &Tool { name: "Bun", protocol: Protocol::Npm, blank: Blank::Nothing, files: &[
        files(Syntax::Toml, &[".bunfig.toml", ".config/.bunfig.toml"], &[]),
        files(Syntax::Npmrc, &[".config/.npmrc"], &[]),
    ] },
    &Tool { name: "pip", protocol: Protocol::Python, blank: Blank::Nothing, files: &[
        files(Syntax::Ini, &[".config/pip/pip.conf", ".pip/pip.conf", "Library/Application Support/pip/pip.conf"], &["PIP_CONFIG_FILE"]),
    ] },
    &Tool { name: "uv", protocol: Protocol::Python, blank: Blank::Nothing, files: &[
        files(Syntax::Toml, &[".config/uv/uv.toml"], &["UV_CONFIG_FILE"]),
    ] },
    &Tool { name: "Poetry", protocol: Protocol::Python, blank: Blank::Nothing, files: &[
        files(
            Syntax::Toml,
            &[".config/pypoetry/config.toml", ".config/pypoetry/auth.toml", "Library/Application Support/pypoetry/*.toml"],
            &["POETRY_CONFIG_DIR/config.toml", "POETRY_CONFIG_DIR/auth.toml"],
        ),
    ] },
    &Tool { name: "PDM", protocol: Protocol::Python, blank: Blank::Nothing, files: &[
        files(Syntax::Toml, &[".config/pdm/config.toml"], &["PDM_CONFIG_FILE"]),
    ] },
    &Tool { name: "conda", protocol: Protocol::Conda, blank: Blank::Nothing, files: &[
        files(
            Syntax::Yaml,
            &[
                ".condarc", ".mambarc", ".conda/*condarc", ".conda/condarc.d/*.y*ml", ".config/conda/*condarc",
                ".config/conda/condarc.d/*.y*ml", "anaconda3/.condarc", "miniconda3/.condarc", "miniforge3/.condarc",
            ],
            &["CONDARC", "MAMBARC", "CONDA_ROOT/.condarc", "CONDA_PREFIX/.condarc", "MAMBA_ROOT_PREFIX/.condarc"],
        ),
    ] },
    &Tool { name: "Maven", protocol: Protocol::Maven, blank: Blank::Placeholder, files: &[
        files(Syntax::Xml, &[".m2/settings*.xml"], &[]),
    ] },
    &Tool { name: "Gradle", protocol: Protocol::Maven, blank: Blank::Placeholder, files: &[
        files(Syntax::Properties, &[".gradle/gradle.properties"], &["GRADLE_USER_HOME/gradle.properties"]),
        files(
            Syntax::Script,
            &[".gradle/init.gradle", ".gradle/init.gradle.kts", ".gradle/init.d/*.gradle", ".gradle/init.d/*.kts"],
            &["GRADLE_USER_HOME/init.gradle", "GRADLE_USER_HOME/init.gradle.kts"],
        ),
    ] },
    &Tool { name: "NuGet", protocol: Protocol::NuGet, blank: Blank::Placeholder, files: &[
        files(
            Syntax::Xml,
            &[".nuget/NuGet/NuGet.Config", ".nuget/config/*.config", ".config/NuGet/NuGet.Config", ".config/NuGet/config/*.config"],
            &["DOTNET_CLI_HOME/.nuget/NuGet/NuGet.Config"],
        ),
    ] },
    &Tool { name: "Bundler", protocol: Protocol::Gems, blank: Blank::Nothing, files: &[
        files(Syntax::Yaml, &[".bundle/config"], &["BUNDLE_CONFIG", "BUNDLE_USER_CONFIG", "BUNDLE_USER_HOME/config"]),
    ] },
    &Tool { name: "RubyGems", protocol: Protocol::Gems, blank: Blank::Nothing, files: &[
        files(Syntax::Yaml, &[".gemrc", ".config/gem/gemrc"], &["GEMRC"]),
    ] },
    &Tool { name: "cargo", protocol: Protocol::Cargo, blank: Blank::Placeholder, files: &[
        files(Syntax::Toml, &[".cargo/config.toml", ".cargo/config"], &["CARGO_HOME/config.toml", "CARGO_HOME/config"]),
    ] },
    &Tool { name: "Go", protocol: Protocol::Go, blank: Blank::Nothing, files: &[
        files(Syntax::Env, &[".config/go/env", "Library/Application Support/go/env"], &["GOENV"]),
    ] },
    &GIT,
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_has_every_row() {
        let manual = std::fs::read_to_string("../../docs/reference/package-settings.md").unwrap();
        for tool in TOOLS {
            let list = |of: fn(&Files) -> &'static [&'static str]| {
                let names: Vec<_> = tool
                    .files
                    .iter()
                    .flat_map(of)
                    .map(|name| format!("`{name}`"))
                    .collect();
                names.join(", ")
            };
            let row = format!(
                "| {} | {} | {} |",
                tool.name,
                list(|files| files.names),
                list(|files| files.variables)
            );
            assert!(manual.contains(&row), "missing from the manual:\n{row}");
        }
    }
}
