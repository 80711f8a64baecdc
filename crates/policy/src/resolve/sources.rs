//! Everything that a policy is made from, read once, so that a later approval builds on the same.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ringfence_base::context::{Context, Workspace};
use ringfence_base::text::escaped;
use ringfence_base::{Error, Origin, Source, Sourced};

use super::enclosing::Enclosing;
use super::files::{FileTrust, Symlinks, rule_files, task_files, trust_digest};
use super::{CloneLayout, Flags, Policy, PolicyVariant, project};
use crate::config::{self, Layer, Presence, RequiredRule, Requirements, load};
use crate::environment::looks_secret;
use crate::grants::{AccessGrant, Resource, git_dir_around};
use crate::network::{Destination, Pattern};
use crate::rules::{Access, Kind};

/// The flags, and the contents of every configuration, rules and task file.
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
    pub(super) denied_hosts: Vec<Sourced<Pattern>>,
    /// Set if `workspace` is a throwaway clone.
    pub(super) clone_layout: Option<CloneLayout>,
    rule_files: Vec<Arc<Source>>,
    project_rule_files: Vec<Arc<Source>>,
    project_tasks: Vec<Arc<Source>>,
    is_trusted: bool,
}

/// The files of the workspace's own project.
#[derive(Default)]
struct ProjectFiles {
    layer: Layer,
    rules: Vec<Arc<Source>>,
    tasks: Vec<Arc<Source>>,
}

impl ProjectFiles {
    fn load(dir: &Path, user_file: Option<&Path>) -> Result<Self, Error> {
        Ok(Self {
            layer: project::load(&dir.join("config.toml"), user_file)?,
            rules: rule_files(&dir.join("rules"), Symlinks::Refuse)?,
            tasks: task_files(dir)?,
        })
    }
}

fn load_requirements(system_dir: &Path) -> Result<Requirements, Error> {
    // If the directory is a dangling symlink, requirements were meant to apply and cannot be read.
    let presence = if system_dir.is_symlink() && !system_dir.exists() {
        Presence::Required
    } else {
        Presence::Optional
    };
    load(
        &system_dir.join("requirements.toml"),
        presence,
        Requirements::read,
    )
}

fn load_enclosing(
    workspace: &Workspace,
    flags: &Flags,
    user_file: Option<&Path>,
) -> Result<Vec<Enclosing>, Error> {
    let mut enclosing = Vec::new();
    for dir in &workspace.outer_dirs {
        // The change under review can have written anything in its own work tree.
        if flags.ignores_untrusted_project
            && let Some(tree) = &workspace.work_tree
            && dir.starts_with(tree)
        {
            continue;
        }
        enclosing.extend(Enclosing::load(dir, user_file)?);
    }
    Ok(enclosing)
}

impl Sources {
    /// Reads every file. The project is not trusted until [`Self::trust_project`].
    pub fn load(flags: &Flags, context: &Context) -> Result<Self, Error> {
        let workspace = context.workspace(flags.workspace.as_deref())?;
        let requirements = load_requirements(&context.system_dir)?;
        let (user_file, presence) = match &flags.config {
            Some(file) => (
                Some(context.absolute(file, &context.current_dir)?),
                Presence::Required,
            ),
            None => (
                context
                    .config_home()
                    .map(|dir| dir.join("ringfence/config.toml")),
                Presence::Optional,
            ),
        };
        let user = match &user_file {
            Some(file) => load(file, presence, Layer::read),
            None => Ok(Layer::default()),
        };
        // An error in the system's file is reported before one in the user's.
        let system = load(
            &context.system_dir.join("config.toml"),
            Presence::Optional,
            Layer::read,
        )?;
        let layers = vec![system, user?, flags.layer()];

        let project_dir = workspace.root.join(".ringfence");
        let project = match ProjectFiles::load(&project_dir, user_file.as_deref()) {
            Err(_) if flags.ignores_untrusted_project => ProjectFiles::default(),
            loaded => loaded?,
        };
        let enclosing = load_enclosing(&workspace, flags, user_file.as_deref())?;

        let mut trusted_rules = rule_files(&context.system_dir.join("rules"), Symlinks::Follow)?;
        let mut own_files = Vec::new();
        if let Some(file) = user_file {
            own_files.push(file.clone());
            if file.ends_with("config.toml") {
                let rules_dir = file.with_file_name("rules");
                trusted_rules.extend(rule_files(&rules_dir, Symlinks::Follow)?);
                own_files.push(rules_dir);
            }
        }
        own_files.extend([project_dir.join("config.toml"), project_dir.join("rules")]);
        own_files.extend(enclosing.iter().map(|outer| outer.root.join(".ringfence")));

        Ok(Self {
            context: context.clone(),
            flags: flags.clone(),
            workspace,
            requirements,
            layers,
            project: project.layer,
            enclosing,
            own_files,
            denied_hosts: Vec::new(),
            clone_layout: None,
            rule_files: trusted_rules,
            project_rule_files: project.rules,
            project_tasks: project.tasks,
            is_trusted: false,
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

    /// The digest of the project's files, which `ringfence trust` records. `None` if the project has no files.
    pub fn project_digest(&self) -> Option<String> {
        let mut files = self.project_files().peekable();
        files.peek()?;
        Some(trust_digest(files))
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
    pub fn ignore_untrusted_project(&mut self) {
        if !self.is_trusted {
            self.project = Layer::default();
            self.project_rule_files.clear();
        }
    }

    /// Leaves out each of the project's rules files for which `keep` is false.
    pub fn retain_project_rule_files(&mut self, keep: impl Fn(&Source) -> bool) {
        self.project_rule_files.retain(|file| keep(file));
    }

    /// The system's and the user's rules files, then the project's, then those of the projects above it.
    pub fn rule_files(&self) -> impl Iterator<Item = (&Arc<Source>, FileTrust)> {
        let project_trust = if self.is_trusted {
            FileTrust::Full
        } else {
            FileTrust::Untrusted
        };
        let own = self.rule_files.iter().map(|file| (file, FileTrust::Full));
        let project = self
            .project_rule_files
            .iter()
            .map(move |file| (file, project_trust));
        let enclosing = self.enclosing.iter().flat_map(|outer| {
            outer
                .rule_files
                .iter()
                .map(|file| (file, outer.rules_trust))
        });
        own.chain(project).chain(enclosing)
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
            .chain(self.clone_layout.iter().flat_map(CloneLayout::secrets))
    }

    pub fn required_rules(&self) -> &[RequiredRule] {
        &self.requirements.rules
    }

    /// Keeps every approval from opening `path`.
    pub fn reserve(&mut self, path: PathBuf) {
        self.own_files.push(path);
    }

    /// The same sources, with these as [`Flags::outputs`].
    #[must_use]
    pub fn with_outputs(&self, outputs: Vec<PathBuf>) -> Self {
        let mut sources = self.clone();
        sources.flags.outputs = outputs;
        sources
    }

    /// Denies a host for the sake of a rules file.
    pub fn deny_host(&mut self, host: &str, origin: &Origin) -> Result<(), Error> {
        self.denied_hosts
            .push(config::deny_pattern(host, origin.clone())?);
        Ok(())
    }

    /// What approving `resource` after `granted` would open, or why it cannot be approved.
    pub fn access_grant(
        &self,
        granted: &[Resource],
        resource: &Resource,
    ) -> Result<AccessGrant, Error> {
        let policy = self.policy(
            &[granted, std::slice::from_ref(resource)].concat(),
            PolicyVariant::Usual,
        )?;
        let root = match resource {
            Resource::Host(host) => {
                check_host(&policy, host)?;
                return Ok(AccessGrant::of_host());
            }
            Resource::GitCommit => policy.rules.iter().find(|rule| {
                rule.kind == Kind::Repository
                    && !granted.contains(&Resource::Write(rule.path.clone()))
            }),
            Resource::Write(path) => {
                check_path(&self.policy(&[], PolicyVariant::Usual)?, path)?;
                let rule = policy.rules.verdict(path);
                if rule.access == Access::Write && rule.path == *path {
                    Some(rule)
                } else {
                    None
                }
            }
        };
        match root {
            Some(root) => Ok(AccessGrant::of_tree(&policy, root)),
            None => Err(Error::new(format!("no approval lets a command {resource}"))),
        }
    }
}

/// Fails unless an approval may make `path` writable. `policy` is the one without any approvals.
fn check_path(policy: &Policy, path: &Path) -> Result<(), Error> {
    if git_dir_around(path).is_some_and(|dir| dir != path) {
        return Err(Error::new(format!(
            "no approval opens {}, from which git runs programs",
            escaped(path)
        )));
    }
    let rule = policy.rules.verdict(path);
    let is_writable_already = rule.kind == Kind::Entry && rule.access == Access::Write;
    if !rule.is_askable() && !is_writable_already {
        return Err(Error::new(format!("no approval opens {}", escaped(path)))
            .labelled(&rule.origin, "closed here"));
    }
    Ok(())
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
