//! Moves bytes from one socket to another. A connection that is idle holds no buffer.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::sync::Mutex;

use ringfence_sys::net::{splice, splice_pipe};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

use crate::lock;

const CHUNK: usize = 16 << 10;

/// Appends what has arrived, and returns how much that is: zero only at the end of the stream.
pub async fn read_some(from: &TcpStream, bytes: &mut Vec<u8>) -> io::Result<usize> {
    loop {
        from.readable().await?;
        let mut chunk = [0; CHUNK];
        match from.try_read(&mut chunk) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            read => return read.inspect(|&length| bytes.extend_from_slice(&chunk[..length])),
        }
    }
}

pub async fn write_all(to: &TcpStream, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match to.try_write(bytes) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => to.writable().await?,
            written => bytes = &bytes[written?..],
        }
    }
    Ok(())
}

impl Pipes {
    /// Carries one direction to its end, and passes that end on.
    pub async fn pump(&self, from: &TcpStream, to: &TcpStream) -> io::Result<()> {
        loop {
            let mut bytes = Vec::new();
            if read_some(from, &mut bytes).await? == 0 {
                // If it has gone altogether, the other direction finds that out.
                let _ = rustix::net::shutdown(to, rustix::net::Shutdown::Write);
                return Ok(());
            }
            write_all(to, &bytes).await?;
            if bytes.len() == CHUNK {
                drop(bytes);
                self.carry_burst(from, to).await?;
            }
            tokio::task::coop::consume_budget().await;
        }
    }
}

const PIPE_BYTES: usize = 1 << 20;
/// The kernel shrinks every new pipe of a user whose pipes exceed 64 MiB together.
const MAX_PIPES: usize = 8;

/// Pipes, through which the kernel passes data from socket to socket without copying it.
pub struct Pipes {
    room: Semaphore,
    empty: Mutex<Vec<(OwnedFd, OwnedFd)>>,
}

impl Default for Pipes {
    fn default() -> Self {
        Self {
            room: Semaphore::new(MAX_PIPES),
            empty: Mutex::default(),
        }
    }
}

impl Pipes {
    /// Carries whatever is waiting, if a pipe is free.
    async fn carry_burst(&self, from: &TcpStream, to: &TcpStream) -> io::Result<()> {
        let Ok(_place) = self.room.try_acquire() else {
            return Ok(());
        };
        let Some((outlet, inlet)) = lock(&self.empty).pop().or_else(|| splice_pipe(PIPE_BYTES))
        else {
            return Ok(());
        };
        loop {
            let mut held = match splice(from, &inlet, PIPE_BYTES).map_err(io::Error::from) {
                Ok(0) => break,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                held => held?,
            };
            while held > 0 {
                let drain = || Ok(splice(&outlet, to, held)?);
                held -= to.async_io(Interest::WRITABLE, drain).await?;
            }
        }
        lock(&self.empty).push((outlet, inlet));
        Ok(())
    }
}
