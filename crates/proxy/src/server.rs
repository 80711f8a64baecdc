//! The proxy's one thread: it accepts connections, and lets the last bytes out when the command has ended.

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

use crate::client::Clients;
use crate::dial::Dialler;
use crate::names::Names;
use crate::pump::Pipes;
use crate::{Approver, DNS_PORT, PATIENCE, Proxy, ProxyListener, is_stand_in};

/// Further connections wait in the kernel's queue.
const MAX_CONNECTIONS: u32 = 4096;
const MAX_LOOKUPS: usize = 32;
/// How long what the command sent last may take to leave.
const GRACE: Duration = Duration::from_secs(1);
const AFTER_SHORTAGE: Duration = Duration::from_millis(20);

pub struct Shared {
    pub proxy: Arc<Proxy>,
    pub dialler: Arc<Dialler>,
    pub clients: Clients,
    pub names: Names,
    pub pipes: Pipes,
    pub denials: Record,
    pub approver: Option<Approver>,
    /// The port that the variables name.
    port: u16,
    room: Arc<Semaphore>,
    ending: watch::Sender<bool>,
}

/// One client's connection, for as long as any task serves it.
pub struct Session {
    shared: Arc<Shared>,
    pub needs_password: bool,
    _place: OwnedSemaphorePermit,
}

impl std::ops::Deref for Session {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.shared
    }
}

pub struct Running {
    shared: Arc<Shared>,
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Running {
    pub fn start(
        proxy: &Arc<Proxy>,
        entrances: Vec<ProxyListener>,
        port: u16,
        approver: Option<Approver>,
        denials: Record,
    ) -> io::Result<Self> {
        let dialler = Arc::new(Dialler::new(proxy.clone()));
        let shared = Arc::new(Shared {
            proxy: proxy.clone(),
            clients: Clients::new(&dialler),
            dialler,
            names: Names::default(),
            pipes: Pipes::default(),
            denials,
            approver,
            port,
            room: Arc::new(Semaphore::new(MAX_CONNECTIONS as usize)),
            ending: watch::Sender::new(false),
        });
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(MAX_LOOKUPS)
            .build()?;
        let entered = runtime.enter();
        for entrance in entrances {
            rustix::io::ioctl_fionbio(&entrance, true)?;
            let shared = shared.clone();
            match entrance {
                ProxyListener::Private(listener) => {
                    runtime.spawn(shared.accept(TcpListener::from_std(listener)?, false, false))
                }
                ProxyListener::Keyed(listener) => {
                    runtime.spawn(shared.accept(TcpListener::from_std(listener)?, false, true))
                }
                ProxyListener::Vouched(listener) => {
                    runtime.spawn(shared.accept(TcpListener::from_std(listener)?, true, false))
                }
                ProxyListener::Names(socket) => {
                    runtime.spawn(shared.answer_datagrams(UdpSocket::from_std(socket)?))
                }
            };
        }
        drop(entered);
        let ((stop, stopped), ours) = (oneshot::channel(), shared.clone());
        let thread = std::thread::Builder::new().spawn(move || {
            runtime.block_on(async {
                let _ = stopped.await;
                let _ = timeout(GRACE, ours.drain()).await;
            });
            // A look-up cannot be interrupted.
            runtime.shutdown_background();
        })?;
        Ok(Self {
            shared,
            thread: Some((stop, thread)),
        })
    }

    /// Call it once the command has ended. Returns the denials, and how many were not kept.
    pub fn finish(self) -> (Vec<Denial>, u64) {
        let shared = self.shared.clone();
        drop(self);
        shared.denials.take()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl Shared {
    async fn accept(self: Arc<Self>, listener: TcpListener, vouched: bool, needs_password: bool) {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(AFTER_SHORTAGE).await;
                continue;
            };
            let Ok(place) = self.room.clone().acquire_owned().await else {
                return;
            };
            tokio::spawn(
                Arc::new(Session {
                    shared: self.clone(),
                    needs_password,
                    _place: place,
                })
                .serve(stream, vouched),
            );
        }
    }

    async fn drain(&self) {
        // Each turn polls the sockets, so connections that were still queued get their place first.
        for _ in 0..2 {
            tokio::task::yield_now().await;
        }
        self.ending.send_replace(true);
        let _ = self.room.acquire_many(MAX_CONNECTIONS).await;
    }

    /// Returns once the command has ended, so that no answer can matter any more.
    pub async fn ended(&self) {
        let _ = self.ending.subscribe().wait_for(|&ending| ending).await;
    }
}

impl Session {
    async fn serve(self: Arc<Self>, mut stream: TcpStream, vouched: bool) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let wanted = match vouched {
            true => timeout(PATIENCE, self.proxy.voucher.check(&mut stream)).await??,
            false => stream.local_addr()?,
        };
        if wanted.port() == DNS_PORT && !is_stand_in(wanted.ip()) {
            return self.answer_stream(stream).await;
        }
        if !(wanted.port() == self.port && wanted.ip().is_loopback()) {
            let Some(to) = self.destination_of(wanted) else {
                return stream.set_zero_linger();
            };
            return match Box::pin(self.route(&to)).await {
                Ok(route) => self.carry(to, route, stream, Vec::new()).await,
                Err(_) => stream.set_zero_linger(),
            };
        }
        let mut first = [0];
        timeout(PATIENCE, stream.peek(&mut first)).await??;
        // Boxed, so that a connection holds memory only for the protocol that it speaks.
        match first {
            [crate::socks::VERSION] if self.proxy.filter.socks => {
                Box::pin(self.serve_socks(stream)).await
            }
            _ => Box::pin(self.serve_proxy_requests(stream)).await,
        }
    }

    fn destination_of(&self, wanted: SocketAddr) -> Option<Destination> {
        match is_stand_in(wanted.ip()) {
            true => Some(Destination {
                host: self.names.host_at(wanted.ip())?,
                port: wanted.port(),
            }),
            false => Some(self.proxy.filter.destination_of(wanted)),
        }
    }
}
