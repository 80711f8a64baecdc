//! SOCKS5's `CONNECT`, as in RFC 1928, with the password of RFC 1929 where one is needed.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use ringfence_policy::network::{Destination, Host};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::route::{Stop, by_built_in_rule};
use crate::server::Session;
use crate::{PATIENCE, is_stand_in};

pub const VERSION: u8 = 5;
const NO_AUTHENTICATION: u8 = 0;
const PASSWORD: u8 = 2;
const NO_METHOD: u8 = 0xff;
const CONNECT: u8 = 1;

const SUCCEEDED: u8 = 0;
const NOT_ALLOWED: u8 = 2;
const UNREACHABLE: u8 = 4;

async fn counted(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; stream.read_u8().await?.into()];
    stream.read_exact(&mut bytes).await.map(|_| bytes)
}

impl Session {
    pub async fn serve_socks(self: Arc<Self>, mut stream: TcpStream) -> io::Result<()> {
        let routed = match timeout(PATIENCE, self.read_request(&mut stream)).await?? {
            Ok(to) => self.route(&to).await.map(|route| (to, route)),
            Err(stop) => Err(stop),
        };
        let code = match routed {
            Ok(_) => SUCCEEDED,
            Err(Stop::Refused(_)) => NOT_ALLOWED,
            Err(Stop::Failed(_)) => UNREACHABLE,
        };
        stream
            .write_all(&[VERSION, code, 0, 1, 0, 0, 0, 0, 0, 0])
            .await?;
        let Ok((to, route)) = routed else {
            return Ok(());
        };
        self.carry(to, route, stream, Vec::new()).await
    }

    async fn read_request(&self, stream: &mut TcpStream) -> io::Result<Result<Destination, Stop>> {
        stream.read_u8().await?;
        let method = if self.needs_password {
            PASSWORD
        } else {
            NO_AUTHENTICATION
        };
        let offered = counted(stream).await?.contains(&method);
        stream
            .write_all(&[VERSION, if offered { method } else { NO_METHOD }])
            .await?;
        if offered && self.needs_password {
            let (version, _user) = (stream.read_u8().await?, counted(stream).await?);
            let is_right = self.proxy.voucher.is_password(&counted(stream).await?);
            stream.write_all(&[version, u8::from(!is_right)]).await?;
            is_right
                .then_some(())
                .ok_or(io::ErrorKind::PermissionDenied)?;
        }
        let of_address = |address: IpAddr| {
            // A client that resolves names itself passes on the address that we gave it.
            Ok(self
                .names
                .host_at(address)
                .filter(|_| is_stand_in(address))
                .unwrap_or(Host::of(address)))
        };
        let [version, command, _, kind] = stream.read_u32().await?.to_be_bytes();
        let host = match (offered && version == VERSION).then_some(kind) {
            Some(1) => of_address(Ipv4Addr::from_bits(stream.read_u32().await?).into()),
            Some(4) => of_address(Ipv6Addr::from_bits(stream.read_u128().await?).into()),
            Some(3) => {
                let name = String::from_utf8_lossy(&counted(stream).await?).into_owned();
                self.parsed(&name, Host::parse(&name))
            }
            _ => return Err(io::ErrorKind::InvalidData.into()),
        };
        let port = stream.read_u16().await?;
        Ok(host
            .map(|host| Destination { host, port })
            .and_then(|to| match command {
                CONNECT => Ok(to),
                _ => {
                    let why = "SOCKS5 carries neither UDP nor incoming connections here".to_owned();
                    Err(self.refuse(
                        "connect",
                        to,
                        by_built_in_rule("blocked-by-protocol", "only TCP", why),
                    ))
                }
            }))
    }
}
