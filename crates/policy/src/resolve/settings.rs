//! Finds package tools' settings files, and puts a copy in the place of each that holds a secret.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::Path;

use ringfence_base::paths::{Found, Normalised, Resolved, read_regular};
use ringfence_base::text::{escaped, quoted};

use super::builder::{RulesBuilder, refuse_hostile_links};
use super::locations::paths_in;
use super::restrict::shows_host;
use crate::Platform;
use crate::builtin::settings::{GIT, REWRITTEN_BY_LOGIN, Syntax, TOOLS};
use crate::git::GlobalGitConfig;
use crate::network::{Protocol, Token};
use crate::rules::{Access, Kind, PACKAGE_SETTINGS, Rule};
use crate::settings::{Environment, Findings, Format, MAX_FILE_BYTES, tokens};
use crate::stores::{covers, matches, split};

const SHOWN_AS_COPY: &str = "commands read a copy of it without the secrets";

pub(super) struct SettingsFile {
    at: Resolved,
    format: Format,
    role: Role,
}

/// How a settings file is used. If a file is found in two roles, the one declared first counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    /// See [`REWRITTEN_BY_LOGIN`].
    AlwaysCopied,
    Settings,
    /// A tool may read it, but it is not in the home directory that `HOME` names, so its tokens are not used.
    OfAccount,
    /// No tool reads it, as with a backup.
    Unused,
}

/// What commands get besides files, on which the contents of the copies depend.
#[derive(Clone, Copy, Default)]
pub(super) struct CommandAccess<'a> {
    /// The names of the variables that commands get.
    pub variables: &'a [&'a OsString],
    pub is_proxied: bool,
}

/// What the settings files yield besides their rules.
#[derive(Default)]
pub(super) struct SettingsOutcome {
    pub tokens: Vec<Token>,
    pub warnings: Vec<String>,
}

impl RulesBuilder<'_> {
    /// Finds the settings files, and exempts them from being hidden for being owner-only. So it must
    /// run before [`Self::hide_owner_only`].
    pub fn find_settings(&mut self, git: &GlobalGitConfig) -> Vec<SettingsFile> {
        let mut roots: Vec<(Resolved, &str)> =
            self.homes.iter().map(|home| (home.clone(), "")).collect();
        if let Some(dir) = self.context.path_in("XDG_CONFIG_HOME") {
            roots.push((self.resolver.resolve(dir), ".config/"));
        }
        let mut found = Vec::new();
        for tool in TOOLS {
            for files in tool.files {
                let format = Format {
                    tool,
                    syntax: files.syntax,
                };
                for (index, (root, start)) in roots.iter().enumerate() {
                    // The JVM takes the account's home whatever `HOME` says, and some tools search above the workspace.
                    let role = if index == 0 || !start.is_empty() {
                        Role::Settings
                    } else if tool.protocol == Protocol::Maven
                        || self.workspace.root.is_within(&root.path)
                    {
                        Role::OfAccount
                    } else {
                        Role::Unused
                    };
                    for name in files
                        .names
                        .iter()
                        .filter_map(|name| name.strip_prefix(start))
                    {
                        self.find_named(root, name, format, role, &mut found);
                    }
                }
                for path in paths_in(self.context, files.variables) {
                    found.push(SettingsFile {
                        at: self.resolver.resolve(&path),
                        format,
                        role: Role::Settings,
                    });
                }
            }
        }
        // Every user may read the system's git configuration, so it holds no secret.
        for path in git.files().iter().filter(|path| !path.starts_with("/etc")) {
            let format = Format {
                tool: &GIT,
                syntax: Syntax::Git,
            };
            found.push(SettingsFile {
                at: self.resolver.resolve(path),
                format,
                role: Role::Settings,
            });
        }
        let distinct = without_duplicates(found);
        for file in distinct
            .iter()
            .filter(|file| file.at.found == Found::File && file.role != Role::Unused)
        {
            self.rules.stores.exempt(file.at.path.clone());
        }
        self.rules.settings_locations.roots = roots
            .into_iter()
            .map(|(root, start)| (root.path, start))
            .collect();
        distinct
    }

    fn find_named(
        &mut self,
        root: &Resolved,
        name: &str,
        format: Format,
        role: Role,
        found: &mut Vec<SettingsFile>,
    ) {
        let (dir, pattern) = split(name);
        let dir = self.resolver.resolve_in(root, dir.as_ref());
        let role = if name == REWRITTEN_BY_LOGIN && role == Role::Settings {
            Role::AlwaysCopied
        } else {
            role
        };
        if dir.found != Found::Directory {
            return;
        }
        if !self
            .rules
            .settings_locations
            .directories
            .contains(&dir.path)
        {
            self.rules
                .settings_locations
                .directories
                .push(dir.path.clone());
        }
        let listing = self.resolver.list(&dir.path).ok();
        let entries = listing
            .iter()
            .flat_map(|listing| listing.iter())
            .filter(|(_, kind)| !kind.is_dir());
        for (entry, _) in entries {
            if covers(pattern, entry) {
                let role = if matches(pattern, entry) {
                    role
                } else {
                    Role::Unused
                };
                found.push(SettingsFile {
                    at: self.resolver.resolve_in(&dir, entry.as_ref()),
                    format,
                    role,
                });
            }
        }
        if listing.is_none() || role == Role::AlwaysCopied {
            found.push(SettingsFile {
                at: self.resolver.resolve_in(&dir, pattern.as_ref()),
                format,
                role,
            });
        }
    }

    /// Makes the rule for each file, so all other rules must be known. It reopens nothing that a person or another table denies.
    pub fn protect_settings(
        &mut self,
        files: Vec<SettingsFile>,
        command: CommandAccess<'_>,
    ) -> SettingsOutcome {
        let is_withheld = |(name, _): &&(OsString, OsString)| !command.variables.contains(&name);
        let withheld: Vec<_> = self
            .context
            .variables
            .iter()
            .filter(is_withheld)
            .cloned()
            .collect();
        let mut outcome = SettingsOutcome::default();
        // Poetry keeps a registry's URL in one file and its password in another.
        let mut by_tool: Vec<(Format, Findings)> = Vec::new();
        for file in files {
            if !self.is_undecided(&file.at) {
                continue;
            }
            let is_trusted = self.is_trusted(&file.at);
            let environment = Environment {
                withheld: &withheld,
                passed: command.variables,
                expands: is_trusted,
                is_proxied: command.is_proxied,
            };
            let Some(findings) =
                self.protect_settings_file(&file, &environment, &mut outcome.warnings)
            else {
                continue;
            };
            if file.role == Role::OfAccount {
                continue;
            }
            if !is_trusted {
                // Whoever could write it chooses where its own secrets go, and nothing else.
                let own = tokens(file.format.tool.protocol, &findings).into_iter();
                outcome.tokens.extend(own.map(|mut token| {
                    token.bundles.clear();
                    token
                }));
            } else if let Some((format, earlier)) = by_tool.last_mut()
                && std::ptr::eq(format.tool, file.format.tool)
                && file.format.syntax != Syntax::Xml
            {
                earlier.add(findings);
            } else {
                by_tool.push((file.format, findings));
            }
        }
        for (format, findings) in by_tool {
            outcome
                .tokens
                .extend(tokens(format.tool.protocol, &findings));
        }
        for token in &mut outcome.tokens {
            token.bundles.retain(|path| {
                let at = self.resolver.resolve(path);
                path.is_absolute() && self.is_trusted(&at)
            });
        }
        outcome
    }

    /// Whether no rule decides about the file already: neither a denial, nor a grant that names it.
    fn is_undecided(&self, at: &Resolved) -> bool {
        let rule = self.rules.verdict(&at.path);
        if rule.access == Access::Deny {
            // A link that a command could have made opens nothing in a closed home directory.
            return rule.is_reopenable() && at.found == Found::File && self.has_trusted_links(at);
        }
        shows_host(rule)
            && rule.kind != Kind::Device
            && !rule.is_grant_of(&at.path)
            && matches!(at.found, Found::File | Found::Absent)
    }

    fn has_trusted_links(&self, at: &Resolved) -> bool {
        refuse_hostile_links(&self.rules, self.workspace.work_tree.as_deref(), at).is_ok()
    }

    /// Whether neither the repository nor a command can have written the file.
    fn is_trusted(&self, at: &Resolved) -> bool {
        self.rules.around(&at.path).access != Access::Write
            && !self
                .workspace
                .work_tree
                .as_ref()
                .is_some_and(|tree| at.path.is_within(tree))
            && self.has_trusted_links(at)
    }

    /// Makes the rule for one file, and returns what the file holds.
    fn protect_settings_file(
        &mut self,
        file: &SettingsFile,
        environment: &Environment<'_>,
        warnings: &mut Vec<String>,
    ) -> Option<Findings> {
        let SettingsFile { at, format, role } = file;
        // In a repository of dot files, the file is what the user works on, and must stay visible.
        let is_in_workspace = self.is_in_writable_workspace(&at.path);
        if at.found == Found::Absent {
            if *role == Role::AlwaysCopied
                && !is_in_workspace
                && self.rules.region(&at.path).access == Access::Write
            {
                self.deny(at, "a sign-in would put a token there");
            }
            self.rules
                .settings_locations
                .files
                .push((at.path.clone(), *format));
            return None;
        }
        if *role == Role::Unused {
            if !is_in_workspace && self.rules.region(&at.path).access != Access::Deny {
                self.deny(at, "it may hold secrets, and no tool reads it there");
            }
            return None;
        }
        let result = match read_regular(&at.path, MAX_FILE_BYTES) {
            Ok(bytes) => format
                .examine(&bytes, environment)
                .map(|examined| (bytes, examined)),
            // The tool cannot read it outside the sandbox either, so there is no warning.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                self.deny(at, "you cannot read it yourself");
                return None;
            }
            Err(error) => Err(error.to_string()),
        };
        let (bytes, mut examined) = match result {
            Ok(read) => read,
            Err(why) => {
                self.deny(at, "its secrets cannot be told from its settings");
                warnings.push(hidden_warning(&at.path, format.tool.name, &why));
                return None;
            }
        };
        let has_copies = self.context.platform == Platform::Linux;
        if *role == Role::AlwaysCopied && has_copies && !is_in_workspace {
            examined.copy.get_or_insert(bytes);
        }
        match examined.copy {
            Some(copy) if has_copies => {
                self.deny(at, SHOWN_AS_COPY);
                self.rules.add_copy(&at.path, copy);
            }
            Some(_) => {
                self.deny(at, "it holds a secret");
                let why = "it holds a secret, and Seatbelt cannot show a copy in its place";
                warnings.push(hidden_warning(&at.path, format.tool.name, why));
                return None;
            }
            None => self.leave_readable(at, *format),
        }
        Some(examined.findings)
    }

    fn deny(&mut self, at: &Resolved, why: &'static str) {
        let kind = if self.is_in_writable_workspace(&at.path) {
            Kind::SnapshotSecret
        } else {
            Kind::Credential
        };
        self.pin_links(at, &PACKAGE_SETTINGS, Some(why));
        self.rules.insert(Rule {
            why: Some(why),
            ..Rule::new(at, Access::Deny, kind, PACKAGE_SETTINGS)
        });
        self.links.extend_from_slice(&at.links);
    }

    fn leave_readable(&mut self, at: &Resolved, format: Format) {
        if self.rules.region(&at.path).access == Access::Deny {
            let rule = Rule::new(at, Access::Read, Kind::Entry, PACKAGE_SETTINGS);
            self.rules.insert(Rule {
                why: Some("it holds no secret"),
                ..rule
            });
        }
        self.links.extend_from_slice(&at.links);
        self.rules
            .settings_locations
            .files
            .push((at.path.clone(), format));
    }
}

/// One name's backup may be another's file, as `.yarnrc.yml` is. Each path keeps its first [`Role`].
fn without_duplicates(mut files: Vec<SettingsFile>) -> Vec<SettingsFile> {
    files.sort_by_key(|file| file.role);
    let mut distinct: Vec<SettingsFile> = Vec::new();
    for file in files {
        let path = file.at.path.as_os_str();
        if distinct
            .iter()
            .all(|other| other.at.path.as_os_str() != path)
        {
            distinct.push(file);
        }
    }
    distinct
}

fn hidden_warning(path: &Path, tool: &str, why: &str) -> String {
    format!(
        "{} is hidden, so {tool} runs without its settings: {}; `--read {}` shows it, with any secret in it",
        escaped(path),
        escaped(why),
        quoted(path)
    )
}
