//! The places that hold secrets.
//!
//! Names are relative to the home directory. In the last part of one, `*` stands for any characters. A name also
//! covers its backups.

use super::{Row, row};
use crate::agents::with_agents;

/// Unreadable by default. If one lies in a writable tree, reads are gated.
pub const CREDENTIALS: &[Row] = &[
    row(&[".ssh", ".gnupg"], "private keys"),
    row(
        &[
            ".aws",
            ".azure",
            ".config/gcloud",
            ".boto",
            ".s3cfg",
            ".oci",
            ".kube",
            ".config/doctl",
            ".config/rclone",
            ".fly",
            ".vault-token",
            ".terraformrc",
            ".terraform.d/credentials.tfrc.json",
            ".pulumi/credentials.json",
        ],
        "cloud credentials",
    ),
    row(
        &[
            ".netrc",
            ".git-credentials",
            ".config/git/credentials",
            ".config/gh",
            ".config/hub",
            ".config/glab-cli",
        ],
        "forge tokens",
    ),
    row(
        &[
            ".pypirc",
            ".cargo/credentials",
            ".cargo/credentials.toml",
            ".gem/credentials",
            ".config/composer/auth.json",
            ".m2/settings-security.xml",
            ".docker/config.json",
            ".config/containers/auth.json",
            ".cache/huggingface/token",
            ".cache/huggingface/stored_tokens",
        ],
        "package and registry tokens",
    ),
    row(
        with_agents!(
            &str,
            &[],
            sign_in_files,
            &[
                ".gemini/oauth_creds.json",
                ".config/github-copilot",
                ".local/share/opencode/auth.json"
            ]
        ),
        "an agent's sign-in",
    ),
    row(&[".pgpass", ".my.cnf"], "database passwords"),
    row(
        &[
            ".password-store",
            ".local/share/keyrings",
            ".local/share/kwalletd",
            ".config/op",
            ".config/sops",
        ],
        "a password store",
    ),
    row(
        &[
            ".mozilla",
            ".config/mozilla",
            ".thunderbird",
            ".config/google-chrome",
            ".config/chromium",
            ".config/BraveSoftware",
            ".config/microsoft-edge",
            ".config/vivaldi",
            "snap/firefox",
            "snap/chromium",
            ".var/app",
        ],
        "browser profiles hold cookies and passwords",
    ),
    row(&[".Xauthority"], "the key to the desktop session"),
];

/// Unreadable by default, but for [`AGENT_PROGRAMS`] and [`AGENT_SKILLS`].
pub const AGENTS: &[Row] = with_agents!(Row, &[], private_paths, OTHER_AGENTS);

/// Agents that Ringfence does not launch.
const OTHER_AGENTS: &[Row] = &[
    row(&[".gemini*"], "Gemini's settings and conversations"),
    row(
        &[
            ".opencode",
            ".config/opencode",
            ".local/share/opencode",
            ".local/state/opencode",
        ],
        "OpenCode's settings and conversations",
    ),
    row(&[".aider*"], "Aider's settings and conversations"),
    row(
        &[
            ".amp",
            ".config/amp",
            ".local/share/amp",
            ".augment",
            ".cline",
            ".codeium",
            ".continue",
            ".copilot",
            ".config/crush",
            ".local/share/crush",
            ".cursor",
            ".config/cursor",
            ".factory",
            ".config/goose",
            ".local/share/goose",
            ".local/state/goose",
            ".kilocode",
            ".kimi",
            ".kiro",
            ".local/share/kiro-cli",
            ".local/share/amazon-q",
            ".openhands",
            ".pi",
            ".qwen",
            ".roo",
            ".vibe",
            ".junie",
            ".openclaw",
            ".config/io.datasette.llm",
            ".config/aichat",
            ".config/shell_gpt",
            ".mcp.json",
            ".mcp-auth",
        ],
        "an agent's settings and conversations",
    ),
    row(
        &[
            ".config/Code",
            ".config/Code - *",
            ".config/VSCodium",
            ".config/Windsurf",
            ".vscode-server/data",
            ".config/zed",
            ".local/share/zed/threads",
        ],
        "the agents in an editor keep their keys and conversations here",
    ),
];

/// Where an agent's directory holds the agent itself.
pub const AGENT_PROGRAMS: &[&str] = &["bin", "local", "packages"];
/// Where it holds instructions and scripts that are meant for commands.
pub const AGENT_SKILLS: &[&str] = &["skills", "plugins/cache"];
/// If one of these in an agent's directory is a symlink, its target is closed too.
pub const AGENT_DATA: &[&str] = &[
    "*.json*", "*.toml", "*.yaml", "*.yml", "*.env", "projects", "sessions",
];

/// Unreadable by default.
pub const OTHER_SECRETS: &[Row] = &[
    row(
        &[
            ".databrickscfg",
            ".snowflake",
            ".snowsql/config",
            ".dbt/profiles.yml",
            ".kaggle",
            ".modal.toml",
            ".mc",
            ".cloudflared",
            ".wrangler",
            ".config/.wrangler",
            ".config/configstore",
            ".config/netlify",
            ".local/share/com.vercel.cli",
            ".railway/config.json",
            ".supabase/access-token",
            ".config/hcloud",
            ".config/scw",
            ".config/linode-cli",
            ".config/openstack",
            ".config/argocd",
            ".config/stripe",
            ".config/ngrok",
            ".sentryclirc",
        ],
        "a cloud service's token",
    ),
    row(
        &[
            ".config/tea",
            ".config/graphite",
            ".authinfo",
            ".subversion/auth",
            ".gcm",
            ".composer/auth.json",
            ".local/share/gem/credentials",
            ".local/share/uv/credentials",
            ".config/dart/pub-credentials.json",
            ".ivy2/.credentials",
            ".sbt/.credentials",
            ".sbt/1.0/*credentials*",
            ".stack/upload",
            ".config/helm",
            ".dockercfg",
            ".dotnet/corefx",
            ".rattler",
            ".hex/hex.config",
        ],
        "a forge's or a registry's token",
    ),
    row(
        &[
            ".pg_service.conf",
            ".mylogin.cnf",
            ".local/share/python_keyring",
            ".config/Bitwarden*",
        ],
        "stored passwords",
    ),
    row(
        &[
            ".*history*",
            ".*hist",
            ".histfile",
            ".bash_sessions",
            ".zsh_sessions",
            ".cache/*history",
            ".config/*history",
            ".local/share/*history",
            ".local/state/*history",
            ".local/state/bash",
            ".cache/bash/*history",
            ".local/share/bash/*history",
            ".zsh/*history",
            ".cache/zsh/*history",
            ".config/zsh/*history",
            ".local/share/zsh/*history",
            ".local/state/zsh/*history",
            ".local/share/fish/*history",
            ".config/nushell/history",
            ".local/share/xonsh",
            ".local/state/elvish",
            ".local/share/powershell/PSReadLine",
            ".local/share/atuin",
            ".local/share/mcfly",
            ".local/state/mcfly",
        ],
        "a history holds the secrets that were typed",
    ),
    row(
        &[
            ".ipython",
            ".config/irb/irb_history",
            ".local/share/pry",
            ".config/psysh/psysh_history",
            ".config/pgcli",
            ".config/litecli",
            ".mongodb",
            ".dbshell",
            ".julia/logs",
            ".cache/deno/deno_history.txt",
            ".cache/erlang-history",
            ".viminfo",
            ".local/state/nvim",
            ".local/share/nvim/shada",
            ".lesshst",
            ".local/state/lesshst",
        ],
        "a REPL's or an editor's history",
    ),
    row(
        &[".env", ".envrc", ".secrets"],
        "it sets variables that hold secrets",
    ),
];

/// Variables that move a directory or file of these tables. Both places are then denied.
pub const RELOCATIONS: &[(&str, &str)] = with_agents!(
    (&str, &str),
    XDG_RELOCATIONS,
    relocations,
    OTHER_RELOCATIONS
);

const XDG_RELOCATIONS: &[(&str, &str)] = &[
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_DATA_HOME", ".local/share"),
    ("XDG_STATE_HOME", ".local/state"),
    ("XDG_CACHE_HOME", ".cache"),
];

const OTHER_RELOCATIONS: &[(&str, &str)] = &[
    ("OPENCODE_CONFIG_DIR", ".config/opencode"),
    ("COPILOT_HOME", ".copilot"),
    ("CARGO_HOME", ".cargo"),
    ("GNUPGHOME", ".gnupg"),
    ("DOCKER_CONFIG", ".docker"),
    ("GH_CONFIG_DIR", ".config/gh"),
    ("CLOUDSDK_CONFIG", ".config/gcloud"),
    ("AZURE_CONFIG_DIR", ".azure"),
    ("AWS_SHARED_CREDENTIALS_FILE", ".aws"),
    ("GOOGLE_APPLICATION_CREDENTIALS", ".config/gcloud"),
    ("KUBECONFIG", ".kube"),
    ("NETRC", ".netrc"),
];

/// What these variables name is unreadable by default. What follows a `/` is added to the variable's value.
pub const SECRET_PATH_VARIABLES: &[Row] = &[
    row(
        with_agents!(
            &str,
            &[
                "GEMINI_CLI_HOME/.gemini",
                "OPENCODE_CONFIG",
                "AIDER_ENV_FILE"
            ],
            secret_path_variables,
            &[]
        ),
        "a variable says that an agent keeps keys or conversations here",
    ),
    row(
        &[
            "HF_HOME/token",
            "HF_HOME/stored_tokens",
            "HF_TOKEN_PATH",
            "PGPASSFILE",
            "PGSERVICEFILE",
            "PASSWORD_STORE_DIR",
        ],
        "a variable says that it holds tokens or passwords",
    ),
    row(
        &[
            "*HISTFILE",
            "*_REPL_HISTORY",
            "*SQL_HISTORY",
            "AIDER_*_HISTORY_FILE",
            "DUCKDB_HISTORY",
            "JULIA_HISTORY",
            "PYTHON_HISTORY",
            "SQLITE_HISTORY",
            "TS_NODE_HISTORY",
            "IPYTHONDIR/profile_default/history.sqlite",
            "ZDOTDIR/.zsh_history",
            "ZDOTDIR/.zhistory",
            "ZDOTDIR/.histfile",
        ],
        "a variable says that it holds a history",
    ),
];

/// Unreadable by default, where they exist at launch.
pub const SYSTEM_CREDENTIALS: &[Row] = &[
    row(
        &[
            "/etc/shadow",
            "/etc/shadow-",
            "/etc/gshadow",
            "/etc/gshadow-",
        ],
        "password hashes",
    ),
    row(
        &[
            "/etc/ssh/ssh_host_rsa_key",
            "/etc/ssh/ssh_host_ecdsa_key",
            "/etc/ssh/ssh_host_ed25519_key",
            "/etc/ssl/private",
        ],
        "the machine's private keys",
    ),
    row(
        &["/run/secrets", "/run/credentials"],
        "secrets mounted for a container or service",
    ),
    row(&["/run/WSL"], "its sockets start Windows programs"),
];
