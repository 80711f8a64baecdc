//! The sandbox's own servers, and the way in to one that has been published.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, TcpStream};
use std::os::unix::net::UnixStream;

pub fn listening() -> String {
    serde_json::json!(ringfence_sandbox::listening_ports()).to_string()
}

pub fn carry(outside: UnixStream, port: u16) -> io::Result<()> {
    let inside = TcpStream::connect((Ipv4Addr::LOCALHOST, port))
        .or_else(|_| TcpStream::connect((Ipv6Addr::LOCALHOST, port)))?;
    inside.set_nodelay(true)?;
    let ending = |copied: io::Result<u64>| {
        if copied.is_ok() {
            Shutdown::Write
        } else {
            Shutdown::Both
        }
    };
    std::thread::scope(|scope| {
        let back = || outside.shutdown(ending(io::copy(&mut &inside, &mut &outside)));
        std::thread::Builder::new().spawn_scoped(scope, back)?;
        inside.shutdown(ending(io::copy(&mut &outside, &mut &inside)))
    })
}
