//! Lists the sandbox's listening ports, and forwards connections to one that has been published.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, TcpStream};
use std::os::unix::net::UnixStream;

/// The ports, as a JSON array.
pub fn listening() -> String {
    serde_json::json!(ringfence_sandbox::listening_ports()).to_string()
}

/// Copies bytes both ways between `outside` and the server at `port`.
pub fn forward(outside: UnixStream, port: u16) -> io::Result<()> {
    let inside = TcpStream::connect((Ipv4Addr::LOCALHOST, port))
        .or_else(|_| TcpStream::connect((Ipv6Addr::LOCALHOST, port)))?;
    inside.set_nodelay(true)?;
    std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, || {
            let copied = io::copy(&mut &inside, &mut &outside);
            outside.shutdown(shutdown_after(copied))
        })?;
        let copied = io::copy(&mut &outside, &mut &inside);
        inside.shutdown(shutdown_after(copied))
    })
}

/// The end of the data closes one direction. An error closes both, so that the opposite copy ends too.
fn shutdown_after(copied: io::Result<u64>) -> Shutdown {
    match copied {
        Ok(_) => Shutdown::Write,
        Err(_) => Shutdown::Both,
    }
}
