//! The proxy's one thread. It accepts connections, finds out which protocol each speaks, and lets the last bytes
//! leave when the command has ended.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use ringfence_policy::denials::{Denial, Record};
use ringfence_policy::network::Destination;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch};
use tokio::time::{sleep, timeout};

use crate::dial::Dialler;
use crate::dns::StandInAddresses;
use crate::http_client::HttpClients;
use crate::listener::Authentication;
use crate::relay::SplicePipes;
use crate::{Approver, DNS_PORT, IO_TIMEOUT, Proxy, ProxyListener, is_stand_in};

/// Further connections wait in the kernel's queue.
const MAX_CONNECTIONS: u32 = 4096;
const MAX_LOOKUPS: usize = 32;
/// How long the bytes that the command sent last may take to leave.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);
/// The pause after `accept` fails, which it does when no descriptor is free.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(20);

/// What all connections share.
pub struct ProxyState {
    pub proxy: Arc<Proxy>,
    pub dialler: Arc<Dialler>,
    pub clients: HttpClients,
    pub stand_ins: StandInAddresses,
    pub pipes: SplicePipes,
    pub denials: Record,
    pub approver: Option<Approver>,
    /// The port in `HTTP_PROXY` and the like.
    proxy_port: u16,
    /// Each open connection holds one permit.
    connection_permits: Arc<Semaphore>,
    has_command_ended: watch::Sender<bool>,
}

/// One client's connection, for as long as any task serves it.
pub struct ClientConnection {
    state: Arc<ProxyState>,
    authentication: Authentication,
    _permit: OwnedSemaphorePermit,
}

impl std::ops::Deref for ClientConnection {
    type Target = ProxyState;

    fn deref(&self) -> &ProxyState {
        &self.state
    }
}

/// The proxy while it serves. Dropping it stops the thread.
pub struct RunningProxy {
    state: Arc<ProxyState>,
    /// Dropping the sender tells the thread to stop.
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl RunningProxy {
    /// `port` is the one that was given to [`Proxy::set_variables`]. Without an `approver`, a host that the policy
    /// does not list is refused.
    pub fn start(
        proxy: &Arc<Proxy>,
        listeners: Vec<ProxyListener>,
        port: u16,
        approver: Option<Approver>,
        denials: Record,
    ) -> io::Result<Self> {
        let dialler = Arc::new(Dialler::new(proxy.clone()));
        let state = Arc::new(ProxyState {
            proxy: proxy.clone(),
            clients: HttpClients::new(&dialler),
            dialler,
            stand_ins: StandInAddresses::default(),
            pipes: SplicePipes::default(),
            denials,
            approver,
            proxy_port: port,
            connection_permits: Arc::new(Semaphore::new(MAX_CONNECTIONS as usize)),
            has_command_ended: watch::Sender::new(false),
        });
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(MAX_LOOKUPS)
            .build()?;
        let entered = runtime.enter();
        for listener in listeners {
            state.clone().spawn_listener(listener)?;
        }
        drop(entered);
        let (stop, stopped) = oneshot::channel();
        let thread_state = state.clone();
        let thread = std::thread::Builder::new().spawn(move || {
            runtime.block_on(async {
                let _ = stopped.await;
                let _ = timeout(DRAIN_TIMEOUT, thread_state.drain()).await;
            });
            // `getaddrinfo` cannot be interrupted, so threads that are still in it are not waited for.
            runtime.shutdown_background();
        })?;
        Ok(Self {
            state,
            thread: Some((stop, thread)),
        })
    }

    /// Call it once the command has ended. Returns the denials, and how many were not kept.
    pub fn finish(self) -> (Vec<Denial>, u64) {
        let state = self.state.clone();
        drop(self);
        state.denials.take()
    }
}

impl Drop for RunningProxy {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl ProxyState {
    fn spawn_listener(self: Arc<Self>, listener: ProxyListener) -> io::Result<()> {
        rustix::io::ioctl_fionbio(&listener, true)?;
        let (listener, authentication) = match listener {
            ProxyListener::Private(listener) => (listener, Authentication::None),
            ProxyListener::WithPreamble(listener) => (listener, Authentication::Preamble),
            ProxyListener::WithPassword(listener) => (listener, Authentication::Password),
            ProxyListener::Dns(socket) => {
                tokio::spawn(self.serve_dns_over_udp(UdpSocket::from_std(socket)?));
                return Ok(());
            }
        };
        tokio::spawn(self.accept(TcpListener::from_std(listener)?, authentication));
        Ok(())
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, authentication: Authentication) {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(ACCEPT_RETRY_DELAY).await;
                continue;
            };
            let Ok(permit) = self.connection_permits.clone().acquire_owned().await else {
                return;
            };
            let connection = Arc::new(ClientConnection {
                state: self.clone(),
                authentication,
                _permit: permit,
            });
            tokio::spawn(connection.serve(stream));
        }
    }

    /// Tells the connections that the command has ended, and waits until all are closed.
    async fn drain(&self) {
        // Each yield polls the sockets, so connections that are still in the kernel's queue get a permit first.
        for _ in 0..2 {
            tokio::task::yield_now().await;
        }
        self.has_command_ended.send_replace(true);
        let _ = self.connection_permits.acquire_many(MAX_CONNECTIONS).await;
    }

    /// Returns once the command has ended, after which nobody is left to read an answer.
    pub async fn command_ended(&self) {
        let _ = self
            .has_command_ended
            .subscribe()
            .wait_for(|&ended| ended)
            .await;
    }
}

impl ClientConnection {
    pub fn needs_password(&self) -> bool {
        self.authentication == Authentication::Password
    }

    async fn serve(self: Arc<Self>, mut stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let target = match self.authentication {
            Authentication::Preamble => {
                timeout(IO_TIMEOUT, self.proxy.token.read_preamble(&mut stream)).await??
            }
            Authentication::None | Authentication::Password => stream.local_addr()?,
        };
        if target.port() == DNS_PORT && !is_stand_in(target.ip()) {
            return self.serve_dns_over_tcp(stream).await;
        }
        let is_for_proxy = target.port() == self.proxy_port && target.ip().is_loopback();
        if !is_for_proxy {
            return self.serve_transparently(stream, target).await;
        }
        let mut first = [0];
        timeout(IO_TIMEOUT, stream.peek(&mut first)).await??;
        // Boxed, so that a connection holds memory only for the protocol that it speaks.
        match first {
            [crate::socks::VERSION] if self.proxy.filter.socks => {
                Box::pin(self.serve_socks(stream)).await
            }
            _ => Box::pin(self.serve_proxy_requests(stream)).await,
        }
    }

    /// Serves a client that knows of no proxy and connected straight to `target`. The only way to refuse it is a
    /// TCP reset, which closing with a linger time of zero sends.
    async fn serve_transparently(
        self: Arc<Self>,
        stream: TcpStream,
        target: SocketAddr,
    ) -> io::Result<()> {
        let Some(to) = self.destination_of(target) else {
            return stream.set_zero_linger();
        };
        match Box::pin(self.route(&to)).await {
            Ok(route) => self.serve_route(to, route, stream, Vec::new()).await,
            Err(_) => stream.set_zero_linger(),
        }
    }

    /// `None` for a stand-in address that has not been handed out.
    fn destination_of(&self, target: SocketAddr) -> Option<Destination> {
        if !is_stand_in(target.ip()) {
            return Some(self.proxy.filter.destination_of(target));
        }
        let host = self.stand_ins.host_at(target.ip())?;
        Some(Destination {
            host,
            port: target.port(),
        })
    }
}
