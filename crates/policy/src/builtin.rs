//! The built-in names, one reason per row. A test keeps `docs/built-in-rules.md` in step with them.

pub struct Row {
    pub names: &'static [&'static str],
    pub why: &'static str,
}

const fn row(names: &'static [&'static str], why: &'static str) -> Row {
    Row { names, why }
}

/// Read-only at the top of every writable root and in the home directory, present or not.
pub const PROTECTED: &[Row] = &[
    row(&[".git"], "git runs the hooks and the programs that its directory names"),
    row(&[".hg", ".jj", ".sl"], "version control runs the hooks and tools configured here"),
    row(&[".gitconfig", ".config/git"], "git runs the programs that its configuration names"),
    row(
        &[
            ".husky",
            ".githooks",
            ".pre-commit-config.yaml",
            "lefthook.yml",
            ".lefthook.yml",
            "lefthook-local.yml",
        ],
        "installed git hooks run what is written here",
    ),
    row(&[".ringfence"], "it holds this project's Ringfence policy"),
    row(&[".agents", ".codex", ".claude", ".claude.json"], "agents load hooks, skills and servers from it"),
    row(&[".mcp.json"], "agents start the servers listed in it"),
    row(
        &[
            ".cursor",
            ".gemini",
            ".windsurf",
            ".continue",
            ".kiro",
            ".roo",
            ".amazonq",
            ".opencode",
            "opencode.json",
            "opencode.jsonc",
            ".aider.conf.yml",
            ".github/hooks",
        ],
        "other agents load hooks and servers from it",
    ),
    row(&[".vscode", ".idea", ".zed", ".helix"], "editors start the tasks and language servers set here"),
    row(&[".devcontainer", ".devcontainer.json"], "its initializeCommand runs on the host"),
    row(
        &[".exrc", ".vimrc", ".nvimrc", ".nvim.lua", ".lazy.lua", ".dir-locals.el", ".config/nvim"],
        "editors evaluate it at start-up",
    ),
    row(
        &[".envrc", "mise.toml", ".mise.toml", "mise.local.toml"],
        "shells evaluate it on entering the directory",
    ),
    row(
        &[
            ".profile",
            ".bashrc",
            ".bash_profile",
            ".bash_login",
            ".bash_logout",
            ".bash_aliases",
            ".zshenv",
            ".zprofile",
            ".zshrc",
            ".zlogin",
            ".config/fish",
        ],
        "shells run it at start-up or exit",
    ),
    row(&[".config/autostart", ".config/systemd"], "the login session starts what is listed here"),
    row(&[".aws", ".ssh", ".ripgreprc"], "its settings can name a program to run"),
];

/// Unreadable by default. Relative to the home directory.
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
            ".npmrc",
            ".pypirc",
            ".cargo/credentials",
            ".cargo/credentials.toml",
            ".gem/credentials",
            ".config/composer/auth.json",
            ".config/pypoetry/auth.toml",
            ".m2/settings-security.xml",
            ".docker/config.json",
            ".config/containers/auth.json",
            ".cache/huggingface/token",
            ".cache/huggingface/stored_tokens",
        ],
        "package and registry tokens",
    ),
    row(
        &[
            ".codex/auth.json",
            ".codex/.credentials.json",
            ".claude/.credentials.json",
            ".claude.json",
            ".claude.json.backup",
            ".gemini/oauth_creds.json",
            ".config/github-copilot",
            ".local/share/opencode/auth.json",
        ],
        "an agent's sign-in",
    ),
    row(&[".pgpass", ".my.cnf"], "database passwords"),
    row(
        &[".password-store", ".local/share/keyrings", ".local/share/kwalletd", ".config/op", ".config/sops"],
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

/// Variables that move a directory or file of [`CREDENTIALS`]. Both places are then denied.
pub const RELOCATIONS: &[(&str, &str)] = &[
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_DATA_HOME", ".local/share"),
    ("XDG_CACHE_HOME", ".cache"),
    ("CODEX_HOME", ".codex"),
    ("CLAUDE_CONFIG_DIR", ".claude"),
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

/// Unreadable by default, where they exist at launch.
pub const SYSTEM_CREDENTIALS: &[Row] = &[
    row(&["/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-"], "password hashes"),
    row(
        &[
            "/etc/ssh/ssh_host_rsa_key",
            "/etc/ssh/ssh_host_ecdsa_key",
            "/etc/ssh/ssh_host_ed25519_key",
            "/etc/ssl/private",
        ],
        "the machine's private keys",
    ),
    row(&["/run/secrets", "/run/credentials"], "secrets mounted for a container or service"),
    row(&["/run/WSL"], "its sockets start Windows programs"),
];

/// What differs between platforms.
pub struct System {
    /// What `:minimal` names: enough to start ordinary programs.
    pub minimal: &'static [&'static str],
    /// Devices that reach nothing outside the sandbox.
    pub devices: &'static [&'static str],
    /// Directories besides `/tmp` in which the command reaches only what it made.
    pub private: &'static [&'static str],
    /// More for [`CREDENTIALS`].
    pub credentials: &'static [Row],
    /// Read-only in the home directory.
    pub protected: &'static [Row],
}

const LINUX: System = System {
    // `resolv.conf` is often a link into `/run`.
    minimal: &["/bin", "/sbin", "/usr", "/lib", "/lib32", "/lib64", "/etc", "/etc/resolv.conf", "/nix/store"],
    devices: &["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/ptmx"],
    private: &["/dev/pts", "/dev/shm"],
    credentials: &[],
    protected: &[],
};

const MACOS: System = System {
    // Not `/System`, beneath which the whole data volume is mounted.
    minimal: &[
        "/bin",
        "/sbin",
        "/usr",
        "/private/etc",
        "/private/var/select",
        "/private/var/db/timezone",
        "/private/var/db/dyld",
        "/System/Library/Frameworks",
        "/System/Library/PrivateFrameworks",
        "/System/Library/SubFrameworks",
        "/System/Library/CoreServices/SystemVersion.plist",
        "/System/Library/CoreServices/.SystemVersionPlatform.plist",
        "/System/Library/OpenSSL",
        "/System/Library/Perl",
        "/System/Library/dyld",
        "/System/Volumes/Preboot/Cryptexes/OS",
        "/Library/Apple",
        "/Library/Developer/CommandLineTools",
        "/Applications/Xcode.app",
        "/opt/homebrew/bin",
        "/opt/homebrew/lib",
        "/opt/homebrew/opt",
        "/opt/homebrew/Cellar",
        "/nix/store",
    ],
    devices: &["/dev/null", "/dev/zero", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/ptmx"],
    private: &[],
    credentials: &[
        row(&["Library/Keychains"], "the keychains"),
        row(
            &[
                "Library/Cookies",
                "Library/Safari",
                "Library/Application Support/Google",
                "Library/Application Support/Chromium",
                "Library/Application Support/Firefox",
                "Library/Application Support/BraveSoftware",
                "Library/Application Support/Microsoft Edge",
            ],
            "browser profiles hold cookies and passwords",
        ),
        row(&["Library/Containers", "Library/Group Containers"], "apps keep their secrets here"),
    ],
    protected: &[row(&["Library/LaunchAgents"], "the login session starts what is listed here")],
};

pub fn system(platform: crate::Platform) -> &'static System {
    match platform {
        crate::Platform::Linux => &LINUX,
        crate::Platform::MacOs => &MACOS,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_row() {
        let manual = std::fs::read_to_string("../../docs/built-in-rules.md").unwrap();
        for row in PROTECTED
            .iter()
            .chain(CREDENTIALS)
            .chain(SYSTEM_CREDENTIALS)
            .chain(MACOS.credentials)
            .chain(MACOS.protected)
        {
            let line = format!("| `{}` | {} |", row.names.join("`, `"), row.why);
            assert!(manual.contains(&line), "missing from the manual:\n{line}");
        }
        for (variable, _) in RELOCATIONS {
            assert!(manual.contains(variable), "missing from the manual: {variable}");
        }
    }
}
