//! Relays a connection without reading it, except to check the server name if it starts with a TLS handshake.

use std::io;
use std::pin::pin;

use ringfence_policy::denials::Operation;
use ringfence_policy::network::{Destination, RefusalCode};
use rustls::server::Acceptor;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::IO_TIMEOUT;
use crate::dial::ServerStream;
use crate::relay::{read_some, write_all};
use crate::route::built_in_refusal;
use crate::server::ProxyState;

const MAX_HELLO: usize = 64 << 10;
/// The alert `access_denied`.
const TLS_REFUSAL: [u8; 7] = [0x15, 3, 3, 0, 2, 2, 49];

/// Reads on until `buffered` shows whether it starts with a TLS record: a content type from 0x14 to 0x18, and then
/// major version 3. Any type counts, since some servers skip other records before the `ClientHello`.
pub async fn starts_tls(client: &TcpStream, buffered: &mut Vec<u8>) -> io::Result<bool> {
    while matches!(buffered[..], [] | [0x14..=0x18]) && read_some(client, buffered).await? > 0 {}
    Ok(matches!(buffered[..], [0x14..=0x18, 3, ..]))
}

/// Reads on until `buffered` holds the whole `ClientHello`, and returns its server name.
async fn server_name(client: &TcpStream, buffered: &mut Vec<u8>) -> io::Result<Option<String>> {
    let mut acceptor = Acceptor::default();
    let mut parsed_bytes = 0;
    loop {
        while parsed_bytes < buffered.len() {
            let taken = acceptor.read_tls(&mut &buffered[parsed_bytes..])?;
            if taken == 0 {
                return Err(io::ErrorKind::InvalidData.into());
            }
            parsed_bytes += taken;
            match acceptor.accept() {
                Ok(Some(accepted)) => {
                    return Ok(accepted.client_hello().server_name().map(Into::into));
                }
                Ok(None) => {}
                Err((error, _alert)) => return Err(io::Error::other(error)),
            }
        }
        if buffered.len() > MAX_HELLO || read_some(client, buffered).await? == 0 {
            return Err(io::Error::other("it is cut short or too long"));
        }
    }
}

impl ProxyState {
    /// One address may serve many sites, so a client that starts TLS must not name another than the allowed one.
    async fn check_client_hello(
        &self,
        to: &Destination,
        client: &TcpStream,
        buffered: &mut Vec<u8>,
    ) -> io::Result<()> {
        if !starts_tls(client, buffered).await? {
            return Ok(());
        }
        let name = match timeout(IO_TIMEOUT, Box::pin(server_name(client, buffered))).await {
            Ok(name) => name,
            Err(elapsed) => Err(elapsed.into()),
        };
        let verdict = match name {
            Ok(Some(name)) => self.proxy.filter.admit_server_name(to, &name),
            Ok(None) => Ok(()),
            Err(error) => Err(built_in_refusal(
                RefusalCode::Protocol,
                "the server name must be the host's",
                format!("the TLS hello cannot be read: {error}"),
            )),
        };
        let Err(refusal) = verdict else { return Ok(()) };
        let error = self.refuse(Operation::Connect, to, refusal);
        write_all(client, &TLS_REFUSAL).await?;
        Err(io::Error::other(error))
    }

    /// `buffered` is what has been read from the client already.
    pub async fn tunnel(
        &self,
        to: &Destination,
        client: &TcpStream,
        mut buffered: Vec<u8>,
        server: ServerStream,
    ) -> io::Result<()> {
        let mut upload = pin!(async {
            self.check_client_hello(to, client, &mut buffered).await?;
            write_all(&server.stream, &std::mem::take(&mut buffered)).await?;
            self.pipes.relay(client, &server.stream).await
        });
        // This starts at once, because in some protocols the server speaks first.
        let mut download = pin!(async {
            write_all(client, &server.buffered).await?;
            self.pipes.relay(&server.stream, client).await
        });
        // When one direction ends cleanly, the other goes on. A download is abandoned once the command has ended.
        let result = tokio::select! {
                result = &mut upload => match result {
                    Ok(()) => tokio::select! {
                        result = download => result,
                        () = self.command_ended() => Ok(()),
                    },
                    Err(error) => Err(error),
                },
                result = &mut download => match result {
                    Ok(()) => upload.await,
                    Err(error) => Err(error),
                },
        };
        if result.is_ok() {
            return Ok(());
        }
        // Both sides get a TCP reset. After an ordinary close, a download that was cut short would seem complete.
        let client_reset = client.set_zero_linger();
        let server_reset = server.stream.set_zero_linger();
        client_reset.and(server_reset)
    }
}
