//! Carries a connection unread, but for the server name at the start of TLS.

use std::io;
use std::pin::pin;

use ringfence_policy::network::Destination;
use rustls::server::Acceptor;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::PATIENCE;
use crate::dial::Link;
use crate::pump::{read_some, write_all};
use crate::route::by_built_in_rule;
use crate::server::Shared;

const MAX_HELLO: usize = 64 << 10;
/// The alert `access_denied`.
const TLS_REFUSAL: [u8; 7] = [0x15, 3, 3, 0, 2, 2, 49];

/// Reads on until `early` shows whether it starts TLS. Any kind of record counts, since some servers
/// skip others before the hello.
pub async fn starts_tls(client: &TcpStream, early: &mut Vec<u8>) -> io::Result<bool> {
    while matches!(early[..], [] | [0x14..=0x18]) && read_some(client, early).await? > 0 {}
    Ok(matches!(early[..], [0x14..=0x18, 3, ..]))
}

/// Reads on until `early` holds the whole hello, and returns its server name.
async fn server_name(client: &TcpStream, early: &mut Vec<u8>) -> io::Result<Option<String>> {
    let (mut acceptor, mut fed) = (Acceptor::default(), 0);
    loop {
        while fed < early.len() {
            fed += Some(acceptor.read_tls(&mut &early[fed..])?)
                .filter(|&taken| taken > 0)
                .ok_or(io::ErrorKind::InvalidData)?;
            if let Some(accepted) = acceptor
                .accept()
                .map_err(|(error, _)| io::Error::other(error))?
            {
                return Ok(accepted.client_hello().server_name().map(Into::into));
            }
        }
        if early.len() > MAX_HELLO || read_some(client, early).await? == 0 {
            return Err(io::Error::other("it is cut short or too long"));
        }
    }
}

impl Shared {
    async fn check_opening(
        &self,
        to: &Destination,
        client: &TcpStream,
        early: &mut Vec<u8>,
    ) -> io::Result<()> {
        if !starts_tls(client, early).await? {
            return Ok(());
        }
        let verdict = match timeout(PATIENCE, Box::pin(server_name(client, early)))
            .await
            .unwrap_or_else(|elapsed| Err(elapsed.into()))
        {
            Ok(name) => name.map_or(Ok(()), |name| {
                self.proxy.filter.admit_server_name(to, &name)
            }),
            Err(error) => Err(by_built_in_rule(
                "blocked-by-protocol",
                "the server name must be the host's",
                format!("the TLS hello cannot be read: {error}"),
            )),
        };
        let Err(refusal) = verdict else { return Ok(()) };
        let stop = self.refuse("connect", to, refusal);
        write_all(client, &TLS_REFUSAL)
            .await
            .and(Err(io::Error::other(stop)))
    }

    pub async fn tunnel(
        &self,
        to: &Destination,
        client: &TcpStream,
        mut early: Vec<u8>,
        link: Link,
    ) -> io::Result<()> {
        let Link {
            stream: server,
            early: greeting,
        } = &link;
        let mut out = pin!(async {
            self.check_opening(to, client, &mut early).await?;
            write_all(server, &std::mem::take(&mut early)).await?;
            self.pipes.pump(client, server).await
        });
        // This starts at once, because in some protocols the server speaks first.
        let mut back = pin!(async {
            write_all(client, greeting).await?;
            self.pipes.pump(server, client).await
        });
        let (sent, received) = tokio::select! {
            sent = &mut out => match sent {
                Ok(()) => tokio::select! {
                    received = back => (Ok(()), received),
                    () = self.ended() => (Ok(()), Ok(())),
                },
                failed => (failed, Ok(())),
            },
            received = &mut back => (if received.is_ok() { out.await } else { Ok(()) }, received),
        };
        // A reset must stay a reset, or a download that was cut short would seem whole.
        sent.and(received)
            .or_else(|_| client.set_zero_linger().and(server.set_zero_linger()))
    }
}
