//! The servers behind the proxy.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, Sender, channel};

/// Each thing that a server has been sent is in `received` before the server answers it.
pub struct Server {
    pub address: SocketAddr,
    pub received: Receiver<Vec<u8>>,
}

impl Server {
    pub fn start(serve: fn(&TcpStream, &Sender<Vec<u8>>) -> io::Result<()>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (log, received) = channel();
        let address = listener.local_addr().unwrap();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let log = log.clone();
                std::thread::spawn(move || serve(&stream, &log));
            }
        });
        Self { address, received }
    }
}

/// Sends everything back once the client has finished.
pub fn echo(mut stream: &TcpStream, _: &Sender<Vec<u8>>) -> io::Result<()> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes)?;
    stream.write_all(&bytes)
}

/// Notes that it was reached.
pub fn decoy(_: &TcpStream, log: &Sender<Vec<u8>>) -> io::Result<()> {
    log.send(Vec::new()).map_err(io::Error::other)
}

fn up_to_blank_line(from: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut lines = Vec::new();
    while lines != b"\r\n" && !lines.ends_with(b"\n\r\n") {
        if from.read_until(b'\n', &mut lines)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(lines)
}

/// Answers each request with its own head. A body that is framed wrongly shows as the next head.
pub fn web(mut stream: &TcpStream, log: &Sender<Vec<u8>>) -> io::Result<()> {
    let mut from = BufReader::new(stream);
    loop {
        let head = up_to_blank_line(&mut from)?;
        log.send(head.clone()).map_err(io::Error::other)?;
        let text = String::from_utf8_lossy(&head).to_ascii_lowercase();
        let header = |name| text.lines().find_map(|line| line.strip_prefix(name));
        let mut length = header("content-length: ")
            .and_then(|length| length.parse().ok())
            .unwrap_or(0);
        loop {
            io::copy(&mut (&mut from).take(length), &mut io::sink())?;
            if header("transfer-encoding: ").is_none() {
                break;
            }
            let mut line = String::new();
            from.read_line(&mut line)?;
            match u64::from_str_radix(line.trim(), 16).map_err(io::Error::other)? {
                0 => break drop(up_to_blank_line(&mut from)?),
                size => length = size + 2,
            }
        }
        let start = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", head.len());
        stream.write_all(&[start.as_bytes(), &head].concat())?;
    }
}
