//! The built-in names, one reason per row. A test keeps `docs/reference/built-in-rules.md` in step with them.

/// The files that sh, bash and zsh run at start-up or exit, followed by the given names.
macro_rules! shell_files_and {
    ($($name:literal),* $(,)?) => {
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
            $($name),*
        ]
    };
}

pub mod credentials;
pub mod home;
pub mod protected;
pub mod settings;

/// Names that share one reason.
#[derive(Clone, Copy)]
pub struct Row {
    pub names: &'static [&'static str],
    pub why: &'static str,
}

pub const fn row(names: &'static [&'static str], why: &'static str) -> Row {
    Row { names, why }
}

/// What differs between platforms.
pub struct System {
    /// What `:minimal` names: enough to start ordinary programs.
    pub minimal: &'static [&'static str],
    /// Devices that reach nothing outside the sandbox.
    pub devices: &'static [&'static str],
    /// Directories besides `/tmp` in which the command reaches only what it made.
    pub private: &'static [&'static str],
    /// More for [`credentials::CREDENTIALS`].
    pub credentials: &'static [Row],
    /// Read-only in the home directory.
    pub protected: &'static [Row],
}

const LINUX: System = System {
    // `resolv.conf` is often a link into `/run`.
    minimal: &[
        "/bin",
        "/sbin",
        "/usr",
        "/lib",
        "/lib32",
        "/lib64",
        "/etc",
        "/etc/resolv.conf",
        "/nix/store",
    ],
    devices: &[
        "/dev/null",
        "/dev/zero",
        "/dev/full",
        "/dev/random",
        "/dev/urandom",
        "/dev/tty",
        "/dev/ptmx",
    ],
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
    devices: &[
        "/dev/null",
        "/dev/zero",
        "/dev/random",
        "/dev/urandom",
        "/dev/tty",
        "/dev/ptmx",
    ],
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
        row(
            &["Library/Containers", "Library/Group Containers"],
            "apps keep their secrets here",
        ),
    ],
    protected: &[row(
        &["Library/LaunchAgents"],
        "the login session starts what is listed here",
    )],
};

pub fn system(platform: crate::Platform) -> &'static System {
    match platform {
        crate::Platform::Linux => &LINUX,
        crate::Platform::MacOs => &MACOS,
    }
}

#[cfg(test)]
mod tests {
    use super::credentials::*;
    use super::home::*;
    use super::protected::*;
    use super::*;
    use crate::source_tree::{DEPENDENCY_DIRS, OUTPUT_DIRS};

    #[test]
    fn the_manual_lists_every_row() {
        let manual = std::fs::read_to_string("../../docs/reference/built-in-rules.md").unwrap();
        for row in PROJECT_NAMES
            .iter()
            .chain(TOP_NAMES)
            .chain(HOME_NAMES)
            .chain(CREDENTIALS)
            .chain(AGENTS)
            .chain(OTHER_SECRETS)
            .chain(SECRET_PATH_VARIABLES)
            .chain(TOOLCHAINS)
            .chain(SYSTEM_CREDENTIALS)
            .chain(MACOS.credentials)
            .chain(MACOS.protected)
        {
            let line = format!("| `{}` | {} |", row.names.join("`, `"), row.why);
            assert!(manual.contains(&line), "missing from the manual:\n{line}");
        }
        let lists = [
            AGENT_PROGRAMS,
            AGENT_SKILLS,
            AGENT_DATA,
            HARMLESS,
            TOOLCHAIN_VARIABLES,
            BESIDE_BIN,
            INSTALLATION_MARKS,
        ];
        // The manual leaves out a name that a pattern in the same list covers.
        let settings = manual
            .lines()
            .find(|line| line.contains("`.sqliterc`"))
            .unwrap();
        for name in SETTINGS {
            assert!(
                settings.contains(&format!("`{name}`")) || settings.contains(&format!("`{name}*`")),
                "missing from the manual: {name}"
            );
        }
        for (variable, name) in RELOCATIONS {
            assert!(
                manual.contains(&format!("| `{variable}` | `{name}` |")),
                "missing from the manual: {variable}"
            );
        }
        for names in
            lists
                .into_iter()
                .chain([DEPENDENCY_DIRS, OUTPUT_DIRS, crate::environment::REGISTRIES])
        {
            let list = format!("`{}`", names.join("`, `"));
            assert!(manual.contains(&list), "missing from the manual:\n{list}");
        }
    }
}
