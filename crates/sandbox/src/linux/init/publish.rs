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
const RETRY_DELAY: Duration = Duration::from_millis(20);

fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    Builder::new().stack_size(STACK_BYTES).spawn(work).map(drop)
}

/// Forwards each connection to `listener`, on threads that last as long as init.
pub fn start(listener: &TcpListener) -> io::Result<()> {
    let listener = listener.try_clone()?;
    let port = listener.local_addr()?.port();
    // Each connection holds a clone, so the reference count is the number of connections plus one.
    let counter = Arc::new(());
    spawn(move || {
        loop {
            if Arc::strong_count(&counter) <= MAX_CONNECTIONS
                && let Ok((outside, _)) = listener.accept()
            {
                let counter = counter.clone();
                let _ = spawn(move || drop(forward(outside, port, counter)));
            } else {
                sleep(RETRY_DELAY);
            }
        }
    })
}

struct Connection {
    outside: TcpStream,
    inside: TcpStream,
    _counter: Arc<()>,
}

fn forward(outside: TcpStream, port: u16, counter: Arc<()>) -> io::Result<()> {
    let inside = TcpStream::connect((Ipv4Addr::LOCALHOST, port))
        .or_else(|_| TcpStream::connect((Ipv6Addr::LOCALHOST, port)))?;
    let connection = Arc::new(Connection {
        outside,
        inside,
        _counter: counter,
    });
    let shared = connection.clone();
    spawn(move || copy(&shared.inside, &shared.outside))?;
    copy(&connection.outside, &connection.inside);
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
