//! SOCKS5's `CONNECT`, as in RFC 1928, with the password of RFC 1929 where one is needed.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use ringfence_policy::denials::Operation;
use ringfence_policy::network::{Destination, Host, RefusalCode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::route::{ProxyError, built_in_refusal};
use crate::server::ClientConnection;
use crate::{IO_TIMEOUT, is_stand_in};

pub const VERSION: u8 = 5;
const NO_AUTHENTICATION: u8 = 0;
const PASSWORD: u8 = 2;
const NO_METHOD: u8 = 0xff;
const CONNECT: u8 = 1;

const IPV4: u8 = 1;
const DOMAIN_NAME: u8 = 3;
const IPV6: u8 = 4;

const SUCCEEDED: u8 = 0;
const WRONG_PASSWORD: u8 = 1;
const NOT_ALLOWED: u8 = 2;
const UNREACHABLE: u8 = 4;

/// Reads a length of one byte, and then that many bytes.
async fn read_with_length(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; stream.read_u8().await?.into()];
    stream.read_exact(&mut bytes).await?;
    Ok(bytes)
}

impl ClientConnection {
    pub async fn serve_socks(self: Arc<Self>, mut stream: TcpStream) -> io::Result<()> {
        let routed = match timeout(IO_TIMEOUT, self.read_request(&mut stream)).await?? {
            Ok(to) => self.route(&to).await.map(|route| (to, route)),
            Err(stop) => Err(stop),
        };
        let code = match routed {
            Ok(_) => SUCCEEDED,
            Err(ProxyError::Refused(_)) => NOT_ALLOWED,
            Err(ProxyError::Failed(_)) => UNREACHABLE,
        };
        // The reply ends with the proxy's own address and port, which are given as 0.0.0.0:0.
        stream
            .write_all(&[VERSION, code, 0, IPV4, 0, 0, 0, 0, 0, 0])
            .await?;
        let Ok((to, route)) = routed else {
            return Ok(());
        };
        self.serve_route(to, route, stream, Vec::new()).await
    }

    /// The outer error is a broken protocol, and the inner one a request that gets a refusal as its reply.
    async fn read_request(
        &self,
        stream: &mut TcpStream,
    ) -> io::Result<Result<Destination, ProxyError>> {
        let is_method_agreed = self.negotiate_method(stream).await?;
        if is_method_agreed && self.needs_password() {
            self.check_password(stream).await?;
        }
        let [version, command, _reserved, address_type] = stream.read_u32().await?.to_be_bytes();
        if !is_method_agreed || version != VERSION {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let host = match address_type {
            IPV4 => Ok(self.host_of(Ipv4Addr::from_bits(stream.read_u32().await?).into())),
            IPV6 => Ok(self.host_of(Ipv6Addr::from_bits(stream.read_u128().await?).into())),
            DOMAIN_NAME => {
                let bytes = read_with_length(stream).await?;
                let name = String::from_utf8_lossy(&bytes);
                Host::parse(&name).map_err(|problem| self.refuse_invalid_host(&name, problem))
            }
            _ => return Err(io::ErrorKind::InvalidData.into()),
        };
        let port = stream.read_u16().await?;
        let to = match host {
            Ok(host) => Destination { host, port },
            Err(error) => return Ok(Err(error)),
        };
        if command != CONNECT {
            let why = "SOCKS5 carries neither UDP nor incoming connections here".to_owned();
            let refusal = built_in_refusal(RefusalCode::Protocol, "only TCP", why);
            return Ok(Err(self.refuse(Operation::Connect, to, refusal)));
        }
        Ok(Ok(to))
    }

    /// Returns whether the client offers the one method of authentication that this listener takes.
    async fn negotiate_method(&self, stream: &mut TcpStream) -> io::Result<bool> {
        let _version = stream.read_u8().await?;
        let method = if self.needs_password() {
            PASSWORD
        } else {
            NO_AUTHENTICATION
        };
        let is_offered = read_with_length(stream).await?.contains(&method);
        let chosen = if is_offered { method } else { NO_METHOD };
        stream.write_all(&[VERSION, chosen]).await?;
        Ok(is_offered)
    }

    async fn check_password(&self, stream: &mut TcpStream) -> io::Result<()> {
        let version = stream.read_u8().await?;
        let _user = read_with_length(stream).await?;
        let password = read_with_length(stream).await?;
        if !self.proxy.token.is_password(&password) {
            stream.write_all(&[version, WRONG_PASSWORD]).await?;
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        stream.write_all(&[version, SUCCEEDED]).await
    }

    /// A client that resolves names itself sends the stand-in address that it got from the proxy's DNS.
    fn host_of(&self, address: IpAddr) -> Host {
        if is_stand_in(address)
            && let Some(host) = self.stand_ins.host_at(address)
        {
            return host;
        }
        Host::of(address)
    }
}
