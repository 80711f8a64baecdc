//! Everything that a policy is made from, read once, so that a later approval builds on the same.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ringfence_base::context::{Context, Workspace};
use ringfence_base::paths::{is_absent, read_regular, resolve};
use ringfence_base::text::escaped;
use ringfence_base::{Error, Origin, Source, Sourced};
use sha2::{Digest, Sha256};

use super::enclosing::Enclosing;
use super::{CloneLayout, Flags, Policy, Shape, project};
use crate::config::{self, Layer, MAX_FILE_BYTES, RequiredRule, Requirements, load};
use crate::environment::looks_secret;
use crate::grants::{AccessGrant, Resource, git_dir_around};
use crate::network::{Destination, Pattern};
use crate::rules::{Access, Kind};

const MAX_RULE_FILES: usize = 256;

#[derive(Clone)]
pub struct Sources {
    pub context: Context,
    pub(super) flags: Flags,
    pub(super) workspace: Workspace,
    pub(super) requirements: Requirements,
    /// Lowest first: the system's, the user's, the project's if it is trusted, and the flags.
    pub(super) layers: Vec<Layer>,
    /// The project's, if it is not trusted.
    pub(super) project: Layer,
    pub(super) enclosing: Vec<Enclosing>,
    /// The files and directories that were read, which no command may change.
    pub(super) own_files: Vec<PathBuf>,
    /// Hosts that rules files deny.
    pub(super) ruled_out: Vec<Sourced<Pattern>>,
    /// Set if `workspace` is a throwaway clone.
    pub(super) stage: Option<CloneLayout>,
    rule_files: Vec<Arc<Source>>,
    project_rule_files: Vec<Arc<Source>>,
    project_tasks: Vec<Arc<Source>>,
    is_trusted: bool,
}

/// The `*.rules` in `dir`, by name.
pub(super) fn rule_files(dir: &Path, follow_links: bool) -> Result<Vec<Arc<Source>>, Error> {
    listed(dir, "rules")?
        .iter()
        .map(|path| read(path, follow_links))
        .collect()
}

/// `task.toml` and `tasks/*.toml` in the project's directory.
fn task_files(dir: &Path) -> Result<Vec<Arc<Source>>, Error> {
    let usual = Some(dir.join("task.toml")).filter(|file| file.symlink_metadata().is_ok());
    usual
        .iter()
        .chain(&listed(&dir.join("tasks"), "toml")?)
        .map(|path| read(path, false))
        .collect()
}

fn unreadable(path: &Path, why: &dyn std::fmt::Display) -> Error {
    Error::new(format!("cannot read {}: {why}", escaped(path)))
}

fn listed(dir: &Path, wanted: &str) -> Result<Vec<PathBuf>, Error> {
    let entries = match dir.read_dir() {
        Err(error) if is_absent(&error) && !dir.is_symlink() => return Ok(Vec::new()),
        entries => entries.map_err(|error| unreadable(dir, &error))?,
    };
    let mut paths = Vec::new();
    for entry in entries {
        let path = entry.map_err(|error| unreadable(dir, &error))?.path();
        paths.extend(
            path.extension()
                .is_some_and(|extension| extension == wanted)
                .then_some(path),
        );
        if paths.len() > MAX_RULE_FILES {
            return Err(unreadable(
                dir,
                &format_args!("it has more than {MAX_RULE_FILES} {wanted} files"),
            ));
        }
    }
    paths.sort();
    Ok(paths)
}

fn read(path: &Path, follow_links: bool) -> Result<Arc<Source>, Error> {
    match follow_links || resolve(path).links.is_empty() {
        true => config::source(
            path,
            &read_regular(path, MAX_FILE_BYTES).map_err(|error| unreadable(path, &error))?,
        ),
        false => Err(unreadable(
            path,
            &"a project's files may not be reached through a symlink",
        )),
    }
}

impl Sources {
    /// The project is not trusted until [`Self::trust_project`].
    pub fn load(flags: &Flags, context: &Context) -> Result<Self, Error> {
        let workspace = context.workspace(flags.workspace.as_deref())?;
        // Behind a dangling link, they were meant to apply.
        let is_meant = context.system_dir.is_symlink() && !context.system_dir.exists();
        let requirements = load(
            &context.system_dir.join("requirements.toml"),
            is_meant,
            Requirements::read,
        )?;
        let user_file = match &flags.config {
            Some(file) => Some(context.absolute(file, &context.current_dir)?),
            None => context
                .config_home()
                .map(|dir| dir.join("ringfence/config.toml")),
        };
        let user = user_file
            .as_ref()
            .map(|file| load(file, flags.config.is_some(), Layer::read));
        let system = load(&context.system_dir.join("config.toml"), false, Layer::read)?;
        let layers = vec![system, user.transpose()?.unwrap_or_default(), flags.layer()];
        let project_file = workspace.root.join(".ringfence/config.toml");
        let project_rules = project_file.with_file_name("rules");
        let load_project = || {
            let layer = project::load(&project_file, user_file.as_deref())?;
            Ok((
                layer,
                rule_files(&project_rules, false)?,
                task_files(&workspace.root.join(".ringfence"))?,
            ))
        };
        let (project, project_rule_files, project_tasks) = match load_project() {
            Err::<_, Error>(_) if flags.doubts_project => Default::default(),
            loaded => loaded?,
        };
        let mut enclosing = Vec::new();
        for dir in &workspace.outer_dirs {
            // The change under review can have written anything in its own work tree.
            if !(flags.doubts_project
                && workspace
                    .work_tree
                    .as_ref()
                    .is_some_and(|tree| dir.starts_with(tree)))
            {
                enclosing.extend(Enclosing::load(dir, user_file.as_deref())?);
            }
        }

        let user_rules = user_file
            .as_ref()
            .filter(|file| file.ends_with("config.toml"));
        let user_rules = user_rules.map(|file| file.with_file_name("rules"));
        let mut trusted_rules = rule_files(&context.system_dir.join("rules"), true)?;
        trusted_rules.extend(
            user_rules
                .iter()
                .map(|dir| rule_files(dir, true))
                .next()
                .transpose()?
                .into_iter()
                .flatten(),
        );
        let mut own_files: Vec<_> = user_file.into_iter().chain(user_rules).collect();
        own_files.extend([project_file, project_rules]);
        own_files.extend(
            enclosing
                .iter()
                .map(|project| project.root.join(".ringfence")),
        );
        Ok(Self {
            context: context.clone(),
            flags: flags.clone(),
            requirements,
            layers,
            project,
            rule_files: trusted_rules,
            project_rule_files,
            project_tasks,
            stage: None,
            enclosing,
            own_files,
            ruled_out: Vec::new(),
            is_trusted: false,
            workspace,
        })
    }

    /// The file that `--config` named.
    pub fn named_config(&self) -> Option<PathBuf> {
        self.context
            .absolute(self.flags.config.as_ref()?, &self.context.current_dir)
            .ok()
    }

    pub fn workspace(&self) -> &Path {
        &self.workspace.root
    }

    /// What trust binds to. `None` if the project has no files.
    pub fn project_digest(&self) -> Option<String> {
        let mut files = self.project_files().peekable();
        files.peek()?;
        let mut digest = Sha256::new();
        for part in files.flat_map(|file| {
            [
                file.path.as_os_str().as_encoded_bytes(),
                file.text.as_bytes(),
            ]
        }) {
            digest.update((part.len() as u64).to_be_bytes());
            digest.update(part);
        }
        Some(ringfence_base::text::hex(&digest.finalize()))
    }

    pub fn project_files(&self) -> impl Iterator<Item = &Arc<Source>> {
        self.project
            .source
            .iter()
            .chain(&self.project_rule_files)
            .chain(&self.project_tasks)
    }

    pub fn project_tasks(&self) -> &[Arc<Source>] {
        &self.project_tasks
    }

    pub fn project_profiles(&self) -> Vec<String> {
        self.project
            .profiles
            .iter()
            .map(|profile| profile.name.value.clone())
            .collect()
    }

    /// Makes the project's file a layer like the user's. It still cannot choose the reviewer's model, or say
    /// which program is a harness and what that may reach.
    pub fn trust_project(&mut self) {
        let mut layer = std::mem::take(&mut self.project);
        self.project.approvals.auto_review = layer.approvals.auto_review.take();
        self.project.harness_origin = layer.harness_origin.take();
        layer.harnesses.extras = Default::default();
        layer.harnesses.server_profiles.clear();
        self.layers.insert(2, layer);
        self.is_trusted = true;
    }

    pub fn is_trusted(&self) -> bool {
        self.is_trusted
    }

    /// Leaves out the project's files, unless they are trusted.
    pub fn doubt_project(&mut self) {
        if !self.is_trusted {
            (self.project, self.project_rule_files) = Default::default();
        }
    }

    /// Each with whether its `allow` rules count.
    pub fn rule_files(&self) -> impl Iterator<Item = (&Arc<Source>, bool)> {
        let project = self
            .project_rule_files
            .iter()
            .map(|file| (file, self.is_trusted));
        let enclosing = self
            .enclosing
            .iter()
            .flat_map(|project| &project.rule_files)
            .map(|file| (file, false));
        self.rule_files
            .iter()
            .map(|file| (file, true))
            .chain(project)
            .chain(enclosing)
    }

    /// The values of `--env NAME=VALUE` that look secret.
    pub fn given_secrets(&self) -> impl Iterator<Item = String> {
        let given = self
            .flags
            .variables
            .iter()
            .filter_map(|(name, value)| Some((name, value.as_ref()?)));
        given
            .filter(|(name, value)| looks_secret(name, value))
            .map(|(_, value)| value.to_string_lossy().into_owned())
            .chain(self.stage.iter().flat_map(CloneLayout::secrets))
    }

    pub fn required_rules(&self) -> &[RequiredRule] {
        &self.requirements.rules
    }

    /// Keeps every approval from opening `path`.
    pub fn reserve(&mut self, path: PathBuf) {
        self.own_files.push(path);
    }

    /// Denies a host for the sake of a rules file.
    pub fn rule_out(&mut self, host: &str, origin: &Origin) -> Result<(), Error> {
        self.ruled_out
            .push(config::pattern(host, origin.clone(), true)?);
        Ok(())
    }

    /// What approving `resource` after `granted` would open, or why it cannot be approved.
    pub fn passage(&self, granted: &[Resource], resource: &Resource) -> Result<AccessGrant, Error> {
        let policy = self.policy(
            &[granted, std::slice::from_ref(resource)].concat(),
            Shape::Usual,
        )?;
        let root = match resource {
            Resource::Host(host) => {
                return check_host(&policy, host).map(|()| AccessGrant::of_host());
            }
            Resource::GitCommit => policy.rules.iter().find(|rule| {
                rule.kind == Kind::Repository
                    && !granted.contains(&Resource::Write(rule.path.clone()))
            }),
            Resource::Write(path) => {
                let before = self.policy(&[], Shape::Usual)?;
                let rule = before.rules.verdict(path);
                if git_dir_around(path).is_some_and(|dir| dir != path) {
                    return Err(Error::new(format!(
                        "no approval opens {}, from which git runs programs",
                        escaped(path)
                    )));
                }
                if !(rule.is_askable() || (rule.kind, rule.access) == (Kind::Entry, Access::Write))
                {
                    return Err(Error::new(format!("no approval opens {}", escaped(path)))
                        .labelled(&rule.origin, "closed here"));
                }
                Some(policy.rules.verdict(path))
                    .filter(|rule| rule.access == Access::Write && rule.path == *path)
            }
        };
        let root =
            root.ok_or_else(|| Error::new(format!("no approval lets a command {resource}")))?;
        Ok(AccessGrant::of_tree(&policy, root))
    }
}

fn check_host(policy: &Policy, host: &str) -> Result<(), Error> {
    let refuse = |why: &str| Error::new(format!("no approval opens {}: {why}", escaped(host)));
    let to = Destination::parse(host, 443).map_err(refuse)?;
    match &policy.filter {
        Some(filter) if filter.is_askable(&to) => Ok(()),
        None if policy.network.value => Ok(()),
        _ => Err(refuse(
            "it is denied, or is an address that only a flag can open",
        )),
    }
}
