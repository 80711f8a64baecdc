//! Everything that is in place before a harness starts, and is cleared away after it.

use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::Arc;

use ringfence_approval::RunContext;
use ringfence_base::state::State;
use ringfence_base::text::escaped;
use ringfence_base::{Error, failed_on};
use ringfence_broker::{Broker, BrokerOptions};
use ringfence_policy::Policy;
use ringfence_sandbox::Channel;
use serde_json::json;

use crate::TempDirGuard;
use crate::child::{Word, person_behind};
use crate::isolation::{self, Launch, LaunchContext, Purpose};
use crate::sign_in::SignIn;

/// In the run's directory, a link to the private home's link to the sign-in, and one to the sign-in itself.
const TRAIL: [&str; 2] = ["sign-in-link", "sign-in"];

pub struct PreparedLaunch {
    pub launch: Launch,
    /// Of the harness's own sandbox.
    pub policy: Arc<Policy>,
    door: Option<UnixListener>,
}

/// The run's own directory. However the run ends, a refreshed sign-in is carried back before that goes.
pub fn directory(setup: &RunContext) -> Result<TempDirGuard, Error> {
    TempDirGuard::with_last_act(
        &State::of(&setup.sources.context).path("live")?,
        "",
        |dir| {
            if let [Ok(link), Ok(real)] = TRAIL.map(|name| std::fs::read_link(dir.join(name))) {
                let _ = SignIn { real, link }.sync_credentials();
            }
        },
    )
}

impl PreparedLaunch {
    pub fn set(site: &LaunchContext<'_>, warn: fn(&str)) -> Result<Self, Error> {
        let door = ringfence_broker::relay::through(site.dir, UnixListener::bind)
            .map_err(failed_on("listen in", site.dir))?;
        let (staffer, sources) = (site.staffer, &site.setup.sources);
        let mut launch = isolation::of(staffer.harness).prepare(site)?;
        launch.notices.iter().for_each(|notice| warn(notice));
        if site.setup.policy.approvals.bypassed {
            launch.veil = Default::default();
        } else if site.setup.policy.full_access {
            warn("with full access, a command that means to can reach the harness's sign-in");
        }
        if let Some(SignIn { real, link }) = &launch.sign_in {
            let leave =
                |(name, to): (&str, &PathBuf)| std::os::unix::fs::symlink(to, site.dir.join(name));
            TRAIL
                .into_iter()
                .zip([link, real])
                .try_for_each(leave)
                .map_err(failed_on("write to", site.dir))?;
        }
        let policy = if launch.is_native {
            sources.leave_open(&launch.enclosure)
        } else {
            sources.enclose(&launch.enclosure)
        }?;
        let fields = json!({
            "harness": staffer.harness, "mechanism": staffer.mechanism, "model": staffer.model.as_ref().map(escaped),
            "policy": escaped(&site.setup.policy.name.value), "full_access": site.setup.policy.full_access,
            "approval_policy": site.setup.policy.approvals.policy.value.name(),
            "unattended": matches!(site.purpose, Purpose::Turn { .. }),
        });
        site.setup
            .audit
            .warn_once(site.setup.audit.record("harness", fields), warn);
        let door = (site.has_tools && !launch.is_native).then_some(door);
        Ok(Self {
            launch,
            policy: policy.into(),
            door,
        })
    }

    /// In a forked child. `None` if the harness needs no broker.
    pub fn serve(
        &mut self,
        site: &LaunchContext<'_>,
        owner: &Arc<Channel>,
        interrupts: bool,
        warn: fn(&str),
    ) -> Result<Option<Broker>, Error> {
        let told = owner.clone();
        let company = BrokerOptions {
            veil: std::mem::take(&mut self.launch.veil),
            servers: std::mem::take(&mut self.launch.servers),
            person: Some(person_behind(owner)),
            lacks_our_tools: site.staffer.mechanism
                == ringfence_policy::harness::Mechanism::Executor,
            interrupt: interrupts.then(|| Box::new(move || told.notify(&Word::Interrupt)) as _),
        };
        let start = |door| {
            Broker::start(site.setup, site.options, company, warn)
                .inspect(|broker| broker.attend(door))
        };
        let broker = self.door.take().map(start).transpose()?;
        self.launch
            .sign_in
            .take()
            .into_iter()
            .for_each(SignIn::watch);
        Ok(broker)
    }

    /// Only the broker keeps the door, so that a relay fails when that has gone.
    pub fn leave_door(&mut self) {
        self.door = None;
    }
}
