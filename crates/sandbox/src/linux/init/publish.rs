//! Carries connections from a port of the host's loopback to the same port inside.
//!
//! Init does this because only it is in both places: it inherits the host's listener, and its new sockets
//! are the namespace's.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread::{Builder, sleep};
use std::time::Duration;

/// On each port. Each takes two threads.
const MAX_CONNECTIONS: usize = 512;
const STACK_BYTES: usize = 64 << 10;
const WHILE_FULL: Duration = Duration::from_millis(20);

fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    Builder::new().stack_size(STACK_BYTES).spawn(work).map(drop)
}

pub fn start(listener: &TcpListener) -> io::Result<()> {
    let (listener, port, open) = (
        listener.try_clone()?,
        listener.local_addr()?.port(),
        Arc::new(()),
    );
    spawn(move || {
        loop {
            let accepted = (Arc::strong_count(&open) <= MAX_CONNECTIONS).then(|| listener.accept());
            let Some(Ok((outside, _))) = accepted else {
                sleep(WHILE_FULL);
                continue;
            };
            let place = open.clone();
            let _ = spawn(move || drop(carry(outside, port, place)));
        }
    })
}

fn carry(outside: TcpStream, port: u16, place: Arc<()>) -> io::Result<()> {
    let inside = TcpStream::connect((Ipv4Addr::LOCALHOST, port))
        .or_else(|_| TcpStream::connect((Ipv6Addr::LOCALHOST, port)))?;
    let there = Arc::new((outside, inside, place));
    let back = there.clone();
    spawn(move || copy(&back.1, &back.0))?;
    copy(&there.0, &there.1);
    Ok(())
}

fn copy(mut from: &TcpStream, mut to: &TcpStream) {
    let _ = to.set_nodelay(true);
    let ending = if io::copy(&mut from, &mut to).is_ok() {
        Shutdown::Write
    } else {
        Shutdown::Both
    };
    let _ = to.shutdown(ending);
}
