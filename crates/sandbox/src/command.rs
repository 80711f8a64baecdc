//! The process that becomes the command. It is init's child, gives up what init had to keep, and
//! executes. Until then it runs only our code, in init's memory, while init sleeps.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ringfence_policy::Policy;
use ringfence_sys::signal::{self, Mask};
use ringfence_sys::{process, seccomp};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, Signal};
use rustix::thread::{CapabilitySet, CapabilitySets};

use crate::channel::{Channel, Failure, Message, Step};
use crate::filter;
use crate::host::Part;
use crate::landlock::Layer;
use crate::limits::Budget;
use crate::outcome::End;
use crate::plan::{Plan, abi};

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

pub struct Command {
    /// Empty in a rehearsal.
    arguments: Vec<CString>,
    variables: Vec<CString>,
    search_path: OsString,
    /// What the launcher was started with, and changed.
    signal_mask: Mask,
    open_files: Rlimit,
}

/// Keeps only `kept`, for good.
pub fn keep_capabilities(kept: CapabilitySet) -> Result<(), Failure> {
    let sets = CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    rustix::thread::set_capabilities(None, sets).step("drop capabilities")
}

impl Command {
    pub fn new(
        policy: &Policy,
        mut variables: BTreeMap<OsString, OsString>,
        arguments: &[OsString],
        temp_dir: Option<&Path>,
        signal_mask: Mask,
    ) -> Result<Self, Failure> {
        if let Some(dir) = temp_dir {
            for name in ["TMP", "TEMP", "TEMPDIR"].map(OsStr::new) {
                variables.entry(name.into()).and_modify(|value| *value = dir.into());
            }
            variables.insert("TMPDIR".into(), dir.into());
        }
        let is_stale = |dir: &&mut OsString| {
            **dir != policy.start_dir
                && std::fs::canonicalize(&**dir).ok().as_ref() != Some(&policy.start_dir)
        };
        if let Some(dir) = variables.get_mut(OsStr::new("PWD")).filter(is_stale) {
            *dir = policy.start_dir.clone().into();
        }
        let pairs = variables
            .iter()
            .map(|(name, value)| CString::new([name.as_bytes(), value.as_bytes()].join(&b'=')));
        let arguments = arguments.iter().map(|argument| CString::new(argument.as_bytes()));
        Ok(Self {
            arguments: arguments.collect::<Result<_, _>>().step("pass an argument")?,
            variables: pairs.collect::<Result<_, _>>().step("pass a variable")?,
            search_path: variables.get(OsStr::new("PATH")).cloned().unwrap_or_else(|| DEFAULT_PATH.into()),
            signal_mask,
            open_files: rustix::process::getrlimit(Resource::Nofile),
        })
    }

    pub fn is_rehearsal(&self) -> bool {
        self.arguments.is_empty()
    }

    /// `layers` are the Landlock layers that init has not entered itself.
    pub fn main(
        &self,
        plan: &Plan,
        budget: &Budget,
        layers: &[Layer],
        terminal: Option<BorrowedFd<'_>>,
        init: &Channel,
    ) -> ! {
        match self.prepare(budget, plan, terminal).and_then(|()| seal(plan, layers, init)) {
            Ok(()) if self.is_rehearsal() => process::exit(0),
            Ok(()) => init.tell(&Message::NotStarted(self.execute())),
            Err(failure) => init.tell(&Message::Failed(failure)),
        }
        process::exit(125)
    }

    fn prepare(&self, budget: &Budget, plan: &Plan, terminal: Option<BorrowedFd<'_>>) -> Result<(), Failure> {
        rustix::process::setpgid(None, None).step("start a process group")?;
        if let Some(terminal) = terminal {
            rustix::termios::tcsetpgrp(terminal, rustix::process::getpid()).step("take the terminal")?;
        }
        budget.enter(plan.view.is_some())?;
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
            .step("tie the command to init")?;
        process::close_others_on_exec().step("close inherited descriptors")?;
        rustix::process::setrlimit(Resource::Nofile, self.open_files)
            .step("restore the limit on open files")?;
        // Rust's runtime ignores it, and an ignored signal stays ignored across `exec`.
        signal::use_default_action(Signal::PIPE);
        Ok(())
    }

    /// Searches `PATH` as a shell would.
    fn execute(&self) -> End {
        let name = self.arguments[0].as_bytes();
        let candidates: Vec<Vec<u8>> = match name.contains(&b'/') {
            true => vec![name.into()],
            false => {
                let dirs =
                    self.search_path.as_bytes().split(|&byte| byte == b':').filter(|_| !name.is_empty());
                dirs.map(|dir| [if dir.is_empty() { b"." } else { dir }, name].join(&b'/')).collect()
            }
        };
        let mut end = End::NotFound;
        self.signal_mask.restore();
        for program in candidates.into_iter().filter_map(|path| CString::new(path).ok()) {
            let errno = match process::exec(&program, &self.arguments, &self.variables) {
                Errno::NOEXEC => {
                    let arguments = [&[c"sh".into(), program.clone()], &self.arguments[1..]].concat();
                    process::exec(c"/bin/sh", &arguments, &self.variables)
                }
                errno => errno,
            };
            // A directory of `PATH` that may not be searched says nothing about this program.
            if !matches!(errno, Errno::NOENT | Errno::NOTDIR)
                && end == End::NotFound
                && rustix::fs::stat(&program).is_ok()
            {
                end = End::NotExecutable(errno.to_string());
            }
        }
        end
    }
}

fn seal(plan: &Plan, layers: &[Layer], init: &Channel) -> Result<(), Failure> {
    if !plan.is_confined() {
        return Ok(());
    }
    keep_capabilities(CapabilitySet::empty())?;
    layers.iter().try_for_each(Layer::enforce)?;
    let program = filter::program(plan.gate);
    if plan.gate.is_none() {
        return seccomp::install(&program).step("install the seccomp filter");
    }
    // Patience came with the same kernel as this ABI, so capping the ABI tests the path without it.
    let mut patient = plan.host.landlock_abi >= abi::REFER;
    let listener = seccomp::install_with_listener(&program, patient).or_else(|errno| {
        patient = false;
        if errno == Errno::INVAL { seccomp::install_with_listener(&program, false) } else { Err(errno) }
    });
    let listener = match listener {
        Err(Errno::NOMEM | Errno::MFILE | Errno::NFILE) => listener.step("install the seccomp filter"),
        _ => listener.needs(Part::Gate, "install a seccomp listener"),
    }?;
    let sent = init.send(&Message::Listening { patient }, Some(listener.as_fd()));
    // Init sleeps until we execute, which closes this. A `close` here could be a call for the gate.
    std::mem::forget(listener);
    sent.step("hand over the listener")
}
