//! The names from which something on the host starts programs. Each tool has all the names that its own
//! documentation lists.

use super::{Row, row};
use crate::agents::with_agents;

/// Read-only in every directory of the user's source tree. A name may be a glob, and have two components if the
/// first is literal.
pub const PROJECT_NAMES: &[Row] = &[
    row(
        &[".hg", ".jj", ".sl"],
        "version control runs the hooks and tools configured here",
    ),
    row(
        &[".lfsconfig"],
        "Git LFS connects to the server named in it",
    ),
    row(
        &[
            ".githooks",
            ".git-hooks",
            ".husky",
            ".huskyrc{,.*}",
            "husky.config.{js,cjs}",
            ".pre-commit-config.yaml",
            ".pre-commit-config.yml",
            "prek.toml",
            "lefthook.yml",
            "lefthook{,-local}.{yml,yaml,json,jsonc,toml}",
            ".lefthook*",
            ".config/lefthook*",
            "hk{,.local}.pkl",
            ".config/hk{,.local}.pkl",
            ".overcommit.yml",
            ".local-overcommit.yml",
            ".simple-git-hooks.*",
            "simple-git-hooks.{js,cjs,mjs,json}",
            "captainhook{,.config}.json",
            "grumphp{,.dist}.y{,a}ml{,.dist}",
            "rusty-hook.toml",
            ".rusty-hook.toml",
            ".cargo-husky",
            ".vite-hooks",
        ],
        "installed git hooks run what is written here",
    ),
    row(
        &[
            ".lintstagedrc{,.*}",
            "lint-staged.config.*",
            ".nano-staged.*",
            ".nanostagedrc",
            "nano-staged.{js,cjs,mjs,json}",
            ".commitlintrc{,.*}",
            "commitlint.config.*",
        ],
        "a commit hook runs it, or the commands in it",
    ),
    row(&[".ringfence"], "it holds this project's Ringfence policy"),
    row(
        with_agents!(&str, &[".agents"], project_directories, &[]),
        "agents load hooks, skills and servers from it",
    ),
    row(&[".mcp.json"], "agents start the servers listed in it"),
    row(
        &[
            ".cursor",
            ".gemini",
            ".qwen",
            ".windsurf",
            ".continue",
            ".kiro",
            ".roo",
            ".kilocode",
            ".amazonq",
            ".augment",
            ".factory",
            ".junie",
            ".trae",
            ".amp",
            ".openhands",
            ".pi",
            ".vibe",
            ".opencode",
            "opencode.json",
            "opencode.jsonc",
            "crush.json",
            ".crush.json",
            ".aider.conf.yml",
            ".clinerules/hooks*",
            ".github/hooks",
            ".github/mcp.json",
        ],
        "other agents load hooks and servers from it",
    ),
    row(
        &[
            ".vscode",
            "*.code-workspace",
            ".theia",
            ".idea",
            "*.ipr",
            ".fleet",
            ".zed",
            ".helix",
            "*.sublime-project",
            ".kateproject{,.local}",
            ".externalToolBuilders",
            ".ruby-lsp",
        ],
        "editors start the tasks and language servers set here",
    ),
    row(
        &[".devcontainer", ".devcontainer.json"],
        "its initializeCommand runs on the host",
    ),
    row(
        &[
            ".exrc",
            ".vimrc",
            ".gvimrc",
            ".lvimrc",
            ".vim",
            ".nvimrc",
            ".nvim.lua",
            ".lazy.lua",
            ".neoconf.json",
            ".ycm_extra_conf.py",
            ".dir-locals.el",
            ".dir-locals-2.el",
            ".Rprofile*",
        ],
        "editors evaluate it at start-up",
    ),
    row(
        &[
            ".cargo/config{,.toml}",
            "rust-toolchain{,.toml}",
            "rust-analyzer.toml",
            ".mvn/{extensions.xml,jvm.config}",
        ],
        "it chooses the compiler that an editor starts",
    ),
    row(
        &[".yarnrc{,.yml}", ".yarn/{releases,plugins,sdks}"],
        "Yarn runs it even for `yarn --version`, as editors ask",
    ),
    row(
        &[
            ".envrc",
            ".envrc.{local,private}",
            ".direnv/{*.rc,bin}",
            "shell.nix",
            "devenv{,.local}.{nix,yaml}",
            "devbox.json",
            ".flox",
            ".autoenv{,_leave}.zsh",
            ".shadowenv.d",
            ".rvmrc",
            ".prototools{,.*}",
        ],
        "shells evaluate it on entering the directory",
    ),
    row(
        &[
            "mise.toml",
            "mise.*.toml",
            ".mise.toml",
            ".mise{,.*.toml,rc.toml}",
            "mise/{config*.toml,conf.d}",
            ".config/mise",
            ".config/mise{,.*}.toml",
            ".rtx{,.*}.toml",
            ".tool-versions{,.*}",
        ],
        "mise evaluates it on entering the directory",
    ),
];

/// Read-only at the top of every writable root and in the home directory. None is a glob.
pub const TOP_NAMES: &[Row] =
    with_agents!(Row, GIT_TOP_NAMES, protected_top_names, OTHER_TOP_NAMES);

const GIT_TOP_NAMES: &[Row] = &[
    row(&[".git"], GIT_DIRECTORY),
    row(
        &[".gitconfig", ".config/git"],
        "git runs the programs that its configuration names",
    ),
];

const OTHER_TOP_NAMES: &[Row] = &[
    row(
        shell_files_and![".config/fish"],
        "shells run it at start-up or exit",
    ),
    row(&[".config/nvim"], "Neovim evaluates it at start-up"),
    row(
        &[".config/autostart", ".config/systemd"],
        "the login session starts what is listed here",
    ),
    row(
        &[".aws", ".ssh", ".ripgreprc"],
        "its settings can name a program to run",
    ),
];

/// Read-only in the home directory. None is a glob.
pub const HOME_NAMES: &[Row] = &[
    row(
        &[
            ".zlogout",
            ".bashrc.d",
            ".kshrc",
            ".cshrc",
            ".tcshrc",
            ".login",
            ".config/nushell",
            ".config/powershell",
        ],
        "shells run it at start-up or exit",
    ),
    row(
        &[
            ".xprofile",
            ".xinitrc",
            ".xsession",
            ".xsessionrc",
            ".pam_environment",
            ".config/environment.d",
        ],
        "the login session evaluates it",
    ),
    row(
        &[
            ".direnvrc",
            ".config/direnv",
            ".local/share/direnv",
            ".local/state/mise",
            ".config/husky",
        ],
        "it is run for every project, or says which projects are trusted",
    ),
    row(
        &[".hgrc", ".config/hg", ".config/jj", ".jjconfig.toml"],
        "version control runs the tools configured here",
    ),
    row(
        &[
            ".emacs",
            ".emacs.d",
            ".config/emacs",
            ".config/helix",
            ".config/zed",
            ".config/Code",
            ".config/Cursor",
            ".vscode-server",
            ".config/opencode",
            ".tmux.conf",
            ".config/tmux",
        ],
        "the editor, agent or terminal evaluates it at start-up",
    ),
];

pub const GIT_DIRECTORY: &str = "git runs the hooks and the programs that its directory names";
