//! The launcher's side of the proxy, which is started only once a client comes.

use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::sync::Arc;

use ringfence_policy::denials::{Denial, Record};
use ringfence_proxy::{Approver, Proxy, ProxyListener, RunningProxy};

use crate::channel::{Failure, Step};
use crate::listen::listen;

pub struct LazyProxy<'a> {
    proxy: Option<&'a Arc<Proxy>>,
    /// The port that the command's proxy variables name.
    pub port: u16,
    /// The launcher watches these until the first client comes. The proxy then takes them.
    pub listeners: Vec<ProxyListener>,
    running: Option<RunningProxy>,
}

impl<'a> LazyProxy<'a> {
    pub fn new(proxy: Option<&'a Arc<Proxy>>, port: u16) -> Self {
        Self {
            proxy,
            port,
            listeners: Vec::new(),
            running: None,
        }
    }

    /// For a sandbox without a network of its own. Returns the port.
    pub fn listen_on_host(
        &mut self,
        wrap: fn(TcpListener) -> ProxyListener,
    ) -> Result<u16, Failure> {
        if self.proxy.is_some() {
            let listener = listen(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0))?;
            self.port = listener.local_addr().step("find the proxy's port")?.port();
            self.listeners.push(wrap(listener));
        }
        Ok(self.port)
    }

    pub fn start(&mut self, approver: Option<Approver>, denials: Record) -> Result<(), Failure> {
        ringfence_sys::process::raise_open_files_limit().step("raise the limit on open files")?;
        ringfence_sys::net::resolve_by_files_and_dns();
        let listeners = std::mem::take(&mut self.listeners);
        if let Some(proxy) = self.proxy {
            let running = RunningProxy::start(proxy, listeners, self.port, approver, denials);
            self.running = Some(running.step("start the proxy")?);
        }
        Ok(())
    }

    /// Returns the denials, and how many were not kept.
    pub fn finish(self) -> (Vec<Denial>, u64) {
        self.running.map(RunningProxy::finish).unwrap_or_default()
    }
}
