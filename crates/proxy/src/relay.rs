//! Copies bytes from one socket to another, with `splice` where there are many. An idle connection holds no buffer.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::sync::Mutex;

use ringfence_sys::net::{splice, splice_pipe};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

use crate::lock;

const CHUNK: usize = 16 << 10;
const PIPE_BYTES: usize = 1 << 20;
/// The kernel shrinks every new pipe of a user whose pipes exceed 64 MiB together (`fs.pipe-user-pages-soft`).
const MAX_PIPES: usize = 8;

/// Appends what has arrived, and returns how much that is: zero only at the end of the stream.
pub async fn read_some(from: &TcpStream, bytes: &mut Vec<u8>) -> io::Result<usize> {
    loop {
        from.readable().await?;
        let mut chunk = [0; CHUNK];
        match from.try_read(&mut chunk) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
            Ok(length) => {
                bytes.extend_from_slice(&chunk[..length]);
                return Ok(length);
            }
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

/// Pipes, through which the kernel passes data from socket to socket without copying it.
pub struct SplicePipes {
    /// One permit for each pipe that may be in use.
    permits: Semaphore,
    /// The read and write ends of pipes that are empty and not in use.
    idle: Mutex<Vec<(OwnedFd, OwnedFd)>>,
}

impl Default for SplicePipes {
    fn default() -> Self {
        Self {
            permits: Semaphore::new(MAX_PIPES),
            idle: Mutex::default(),
        }
    }
}

impl SplicePipes {
    /// Copies one direction until it ends, and then shuts down the writing side of `to`.
    pub async fn relay(&self, from: &TcpStream, to: &TcpStream) -> io::Result<()> {
        loop {
            let mut bytes = Vec::new();
            if read_some(from, &mut bytes).await? == 0 {
                // This fails if the peer has closed altogether, which the other direction will notice.
                let _ = rustix::net::shutdown(to, rustix::net::Shutdown::Write);
                return Ok(());
            }
            write_all(to, &bytes).await?;
            // A full chunk suggests that more is waiting.
            if bytes.len() == CHUNK {
                drop(bytes);
                self.splice_burst(from, to).await?;
            }
            // All connections share one thread, so a busy one has to yield to the others.
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Passes on whatever is waiting, if a pipe is free. After an error the pipe may hold data, so it is not reused.
    async fn splice_burst(&self, from: &TcpStream, to: &TcpStream) -> io::Result<()> {
        let Ok(_permit) = self.permits.try_acquire() else {
            return Ok(());
        };
        let Some((read_end, write_end)) =
            lock(&self.idle).pop().or_else(|| splice_pipe(PIPE_BYTES))
        else {
            return Ok(());
        };
        loop {
            let mut in_pipe = match splice(from, &write_end, PIPE_BYTES).map_err(io::Error::from) {
                Ok(0) => break,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                in_pipe => in_pipe?,
            };
            while in_pipe > 0 {
                let drain = || Ok(splice(&read_end, to, in_pipe)?);
                in_pipe -= to.async_io(Interest::WRITABLE, drain).await?;
            }
        }
        lock(&self.idle).push((read_end, write_end));
        Ok(())
    }
}
