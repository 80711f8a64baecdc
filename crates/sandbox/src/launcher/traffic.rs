//! The launcher's side of the proxy, which is started only once a client comes.

use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::sync::Arc;

use ringfence_policy::denials::{Denial, Record};
use ringfence_proxy::{Approver, DNS_PORT, Entrance, Proxy, Running};
use rustix::process::{Resource, Rlimit};

use crate::channel::{Failure, Step};
use crate::gate::Diversion;
use crate::listen::{PROXY_PORT, VOUCHED_PORT, listen};
use crate::plan::Plan;

pub struct Traffic<'a> {
    pub proxy: Option<&'a Arc<Proxy>>,
    /// The one that the variables name.
    pub port: u16,
    pub diversion: Option<Diversion>,
    /// Empty once the proxy runs.
    pub entrances: Vec<Entrance>,
    running: Option<Running>,
}

/// Listens on the host for each published port. Without a network of its own, the command does that itself.
pub fn publish(plan: &Plan) -> Result<Vec<TcpListener>, Failure> {
    let ports =
        plan.policy.published.iter().filter(|_| plan.view.as_ref().is_some_and(|view| view.own_network));
    let publish =
        |&port| match plan.policy.filter.is_some() && [PROXY_PORT, VOUCHED_PORT, DNS_PORT].contains(&port) {
            true => Err("the proxy uses it").step(&format!("publish port {port}")),
            false => listen(SocketAddrV4::new(Ipv4Addr::LOCALHOST, port)),
        };
    ports.map(publish).collect()
}

impl<'a> Traffic<'a> {
    /// With namespaces, init makes the entrances.
    pub fn new(plan: &Plan, proxy: Option<&'a Arc<Proxy>>) -> Result<Self, Failure> {
        let on_host = proxy
            .filter(|_| plan.view.is_none())
            .map(|_| listen(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0)))
            .transpose()?;
        let port = on_host
            .as_ref()
            .map(TcpListener::local_addr)
            .transpose()
            .step("find the proxy's port")?
            .map(|address| address.port());
        Ok(Self {
            proxy,
            port: port.unwrap_or(PROXY_PORT),
            diversion: proxy
                .map(|proxy| Diversion { port: port.unwrap_or(VOUCHED_PORT), voucher: proxy.voucher() }),
            entrances: on_host.into_iter().map(Entrance::Vouched).collect(),
            running: None,
        })
    }

    pub fn start(&mut self, approver: Option<Approver>, denials: Record) -> Result<(), Failure> {
        let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
        rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })
            .step("raise the limit on open files")?;
        ringfence_sys::net::resolve_by_files_and_dns();
        let entrances = std::mem::take(&mut self.entrances);
        self.running = self
            .proxy
            .map(|proxy| Running::start(proxy, entrances, self.port, approver, denials))
            .transpose()
            .step("start the proxy")?;
        Ok(())
    }

    /// Returns the denials, and how many were not kept.
    pub fn finish(self) -> (Vec<Denial>, u64) {
        self.running.map(Running::finish).unwrap_or_default()
    }
}
