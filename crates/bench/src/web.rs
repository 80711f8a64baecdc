//! A web server that answers `GET /N` with N bytes, once for each connection.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::Result;

/// `scripts/bench` puts it on the loopback device. Every contender takes it for a public address.
pub const ADDRESS: &str = "11.0.0.1";
pub const HTTP: u16 = 8080;
pub const HTTPS: u16 = 8443;

static PAYLOAD: [u8; 256 << 10] = [b'x'; 256 << 10];

/// Serves until the process ends. Returns the certificate, as PEM.
pub fn start() -> Result<String> {
    let own = rcgen::generate_simple_self_signed([ADDRESS.to_owned()])?;
    #[expect(deprecated, reason = "Ringfence itself uses this provider")]
    let builder =
        ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let key = PrivatePkcs8KeyDer::from(own.signing_key.serialize_der()).into();
    let mut tls = builder
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![own.cert.der().clone()], key)?;
    // Every connection is to be a new one.
    tls.send_tls13_tickets = 0;
    for (port, tls) in [(HTTP, None), (HTTPS, Some(Arc::new(tls)))] {
        let listener = TcpListener::bind((ADDRESS, port))?;
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let tls = tls.clone();
                thread::spawn(move || serve(stream, tls));
            }
        });
    }
    Ok(own.cert.pem())
}

fn serve(mut stream: TcpStream, tls: Option<Arc<ServerConfig>>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    match tls {
        Some(tls) => answer(&mut StreamOwned::new(
            ServerConnection::new(tls).map_err(io::Error::other)?,
            stream,
        )),
        None => answer(&mut stream),
    }
}

fn answer(stream: &mut (impl Read + Write)) -> io::Result<()> {
    let head: Vec<String> = BufReader::new(&mut *stream)
        .lines()
        .map_while(io::Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let size = head
        .first()
        .and_then(|line| line.split(['/', '?', ' ']).nth(2)?.parse().ok());
    let mut left: usize = size.ok_or(io::ErrorKind::InvalidData)?;
    stream.write_all(response_head(left).as_bytes())?;
    while left > 0 {
        left -= stream.write(&PAYLOAD[..left.min(PAYLOAD.len())])?;
    }
    stream.flush()?;
    // srt drops the end of a download if the server closes first.
    stream.read(&mut [0]).map(drop)
}

pub fn response_head(bytes: usize) -> String {
    format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {bytes}\r\n\r\n")
}
