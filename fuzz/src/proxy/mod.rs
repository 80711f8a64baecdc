//! The real proxy, over its real sockets. It may reach only the servers that are started here.

mod hello;
mod servers;

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::time::Duration;

use hickory_proto::op::Message;
use hickory_proto::rr::RData;
use ringfence_policy::denials::{DenialJson, Record};
use ringfence_proxy::{DNS_PORT, Proxy, ProxyListener, ProxyToken, RunningProxy, is_stand_in};

use self::servers::Server;
use crate::config::{ConfigFixture, USER};
use crate::patterns::as_served;
use crate::text::assert_one_line;
use crate::{Check, contains};

const SECRET: &str = "made-up-7f3a9c1e5b";
const DENIED: &str = "denied.test";
/// Longer than the proxy's own time-outs, so that reaching it means a hang.
const READ_TIMEOUT: Duration = Duration::from_secs(20);

/// A running proxy, and the servers behind it.
struct ProxyFixture {
    address: SocketAddr,
    token: ProxyToken,
    stand_in: String,
    echo: Server,
    web: Server,
    /// No rule allows it.
    decoy: Server,
    _running: RunningProxy,
}

impl ProxyFixture {
    /// `more` is added to the table of hosts.
    fn start(dir: &Path, more: &str) -> Self {
        let [echo, web, decoy] = [servers::echo, servers::web, servers::decoy].map(Server::start);
        let (to_echo, to_web) = (echo.address, web.address);
        let secret = dir.join("secret");
        std::fs::write(&secret, SECRET).unwrap();
        let config = format!(
            "default_permissions = 'p'
            [permissions.p]
            extends = ':workspace'
            [permissions.p.network]
            enabled = true
            allow_upstream_proxy = false
            requests.'{to_web}' = ['GET /docs/**', 'POST /api']
            credentials.TOKEN = {{ host = '{to_web}', file = {secret:?}, paths = ['/api'] }}
            domains = {{ '{to_echo}' = 'allow', '{to_web}' = 'allow', '**.{DENIED}' = 'deny', {more} }}"
        );
        let mut policy = ConfigFixture::new(dir)
            .policy_with(USER, config.as_bytes())
            .unwrap();
        let proxy = Proxy::prepare(&policy).unwrap().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        proxy.set_variables(&mut policy.variables, address.port(), false, dir);
        let denials = Record::forwarding(std::sync::Arc::new(|denial| {
            let denial = DenialJson::from(denial);
            let texts = [denial.path, denial.rule]
                .into_iter()
                .chain(denial.why)
                .chain(denial.allow_with);
            for text in texts {
                assert_one_line(&text);
            }
        }));
        let running = RunningProxy::start(
            &proxy,
            vec![ProxyListener::WithPreamble(listener)],
            address.port(),
            None,
            denials,
        );
        let stand_in = policy.variables[std::ffi::OsStr::new("TOKEN")]
            .to_string_lossy()
            .into();
        Self {
            address,
            token: proxy.token(),
            stand_in,
            echo,
            web,
            decoy,
            _running: running.unwrap(),
        }
    }

    /// Returns all that the proxy answers.
    fn exchange(&self, bytes: &[u8]) -> Vec<u8> {
        let mut stream = TcpStream::connect(self.address).unwrap();
        let mut answer = Vec::new();
        stream.set_read_timeout(Some(READ_TIMEOUT)).unwrap();
        // The proxy may have reset the connection at any point.
        let _ = stream
            .write_all(bytes)
            .and_then(|()| stream.shutdown(Shutdown::Write));
        let ended = stream
            .read_to_end(&mut answer)
            .map_err(|error| error.kind());
        assert_ne!(ended, Err(ErrorKind::WouldBlock), "the proxy hangs");
        assert!(self.decoy.received.try_recv().is_err() && !contains(&answer, SECRET.as_bytes()));
        for head in self.web.received.try_iter() {
            self.check_request(&head);
        }
        answer
    }

    fn send(&self, to: SocketAddr, input: &[u8]) -> Vec<u8> {
        self.exchange(&[self.token.preamble(to), self.expand_placeholders(input)].concat())
    }

    /// Fills in the stand-in, and each server's port: as digits for `$NAME`, and as two bytes for `#NAME`.
    fn expand_placeholders(&self, mut input: &[u8]) -> Vec<u8> {
        let mut names = vec![("$TOKEN".to_owned(), self.stand_in.clone().into_bytes())];
        for (name, server) in [
            ("ECHO", &self.echo),
            ("WEB", &self.web),
            ("DECOY", &self.decoy),
        ] {
            let port = server.address.port();
            names.push((format!("${name}"), port.to_string().into()));
            names.push((format!("#{name}"), port.to_be_bytes().into()));
        }
        let mut out = Vec::new();
        while !input.is_empty() {
            let found = names
                .iter()
                .find(|(name, _)| input.starts_with(name.as_bytes()));
            let (length, value) = match found {
                Some((name, value)) => (name.len(), &value[..]),
                None => (1, &input[..1]),
            };
            out.extend(value);
            input = &input[length..];
        }
        out
    }

    fn check_request(&self, head: &[u8]) {
        let mut headers = [httparse::EMPTY_HEADER; 128];
        let mut request = httparse::Request::new(&mut headers);
        let shown = head.escape_ascii();
        assert_eq!(
            request.parse(head),
            Ok(httparse::Status::Complete(head.len())),
            "{shown}"
        );
        let path = as_served(request.path.unwrap());
        match request.method.unwrap() {
            "GET" => assert!(
                path[0] == "docs" && !contains(head, SECRET.as_bytes()),
                "{shown}"
            ),
            method => assert!(method == "POST" && path == ["api"], "{shown}"),
        }
        let named = |name| {
            request
                .headers
                .iter()
                .filter(move |header| header.name.eq_ignore_ascii_case(name))
        };
        assert!(
            named("content-length")
                .chain(named("transfer-encoding"))
                .count()
                < 2,
            "{shown}"
        );
        assert!(
            named("host").all(|host| !host.value.eq_ignore_ascii_case(DENIED.as_bytes())),
            "{shown}"
        );
        let withheld = [
            "proxy-authorization",
            "range",
            "upgrade",
            "x-http-method-override",
            "x-original-url",
        ];
        assert_eq!(withheld.into_iter().flat_map(named).count(), 0, "{shown}");
    }
}

/// Sends the input to the proxy's own port, and then straight to the server.
pub fn http(dir: &Path) -> Check {
    let fixture = ProxyFixture::start(dir, "");
    let control = fixture.send(
        fixture.web.address,
        b"POST /api HTTP/1.1\r\nAuthorization: $TOKEN\r\n\r\n",
    );
    assert!(
        contains(&control, "*".repeat(SECRET.len()).as_bytes()),
        "{}",
        control.escape_ascii()
    );
    Box::new(move |input| {
        fixture.send(fixture.address, input);
        fixture.send(fixture.web.address, input);
    })
}

/// The destination that a SOCKS5 client asks to connect to, and what it sends there.
fn socks_request(mut rest: &[u8]) -> Option<(String, &[u8])> {
    let methods = usize::from(rest.split_off(..2)?[1]);
    // Method 0 is "no authentication".
    if !rest.split_off(..methods)?.contains(&0) {
        return None;
    }
    let host = match *rest.split_off(..4)? {
        [5, 1, _, 1] => Ipv4Addr::from(*rest.split_off(..4)?.first_chunk::<4>()?).to_string(),
        [5, 1, _, 4] => {
            std::net::IpAddr::from(*rest.split_off(..16)?.first_chunk::<16>()?).to_string()
        }
        [5, 1, _, 3] => {
            let length = usize::from(*rest.split_off_first()?);
            String::from_utf8_lossy(rest.split_off(..length)?).into()
        }
        _ => return None,
    };
    let host = host
        .trim_end_matches('.')
        .trim_matches(['[', ']'])
        .parse::<std::net::IpAddr>()
        .ok()?;
    let (port, rest) = rest.split_first_chunk()?;
    Some((
        SocketAddr::new(host.to_canonical(), u16::from_be_bytes(*port)).to_string(),
        rest,
    ))
}

/// Only a whole request for an allowed server succeeds, and what follows it arrives unchanged.
pub fn socks(dir: &Path) -> Check {
    const SUCCESS: &[u8] = &[5, 0, 5, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    let fixture = ProxyFixture::start(dir, "");
    assert!(
        fixture
            .send(
                fixture.address,
                b"\x05\x01\0\x05\x01\0\x01\x7f\0\0\x01#ECHOping"
            )
            .ends_with(b"ping")
    );
    Box::new(move |input| {
        let input = [&[5], input].concat();
        let (answer, sent) = (
            fixture.send(fixture.address, &input),
            fixture.expand_placeholders(&input),
        );
        let Some(carried) = answer.strip_prefix(SUCCESS) else {
            return assert!(answer.len() <= SUCCESS.len());
        };
        let (to, payload) = socks_request(&sent).unwrap();
        if to != fixture.web.address.to_string() {
            assert_eq!(to, fixture.echo.address.to_string());
            assert!(carried == payload || matches!(payload, [0x14..=0x18, 3, ..]));
        }
    })
}

/// A hello that names a denied host never arrives, and any other stream arrives whole or not at all.
pub fn tls_hello(dir: &Path) -> Check {
    let fixture = ProxyFixture::start(dir, "");
    Box::new(move |input| {
        let (answer, sent) = (
            fixture.send(fixture.echo.address, input),
            fixture.expand_placeholders(input),
        );
        if answer.len() <= 7 && matches!(sent[..], [0x14..=0x18, 3, ..]) {
            return;
        }
        assert_eq!(answer, sent);
        for name in hello::server_names(&sent).unwrap_or_default() {
            let name = name.split(|&byte| byte == 0).next().unwrap();
            let name = format!(".{}", String::from_utf8_lossy(name).trim_end_matches('.'));
            assert!(!name.ends_with(&format!(".{DENIED}")), "{name}");
        }
    })
}

/// The input is laid over a good preamble. Only one with no bit changed gets through.
pub fn preamble(dir: &Path) -> Check {
    let fixture = ProxyFixture::start(dir, "");
    Box::new(move |input| {
        let good = fixture.token.preamble(fixture.echo.address);
        let changes = input.iter().chain(std::iter::repeat(&0));
        let sent: Vec<_> = good
            .iter()
            .zip(changes)
            .map(|(byte, change)| byte ^ change)
            .collect();
        let answer = fixture.exchange(&[&sent[..], b"ping"].concat());
        assert_eq!(answer == b"ping", sent == good);
        assert!(answer.is_empty() || sent[..16] == good[..16]);
    })
}

/// An answer belongs to its question, and only an allowed name gets an address, which is never a real one.
pub fn dns(dir: &Path) -> Check {
    let fixture = ProxyFixture::start(dir, "'*.test' = 'allow'");
    let ask = move |question: &[u8]| {
        let length = (question.len() as u16).to_be_bytes();
        let preamble = fixture
            .token
            .preamble((Ipv4Addr::LOCALHOST, DNS_PORT).into());
        fixture.exchange(&[&preamble[..], &length, question].concat())
    };
    assert!(
        ask(b"ab\x01\0\0\x01\0\0\0\0\0\0\x01a\x04test\0\0\x01\0\x01").ends_with(&[198, 18, 0, 2])
    );
    Box::new(move |input| {
        let answer = ask(input);
        let Some((length, answer)) = answer.split_first_chunk() else {
            return;
        };
        assert_eq!(
            (usize::from(u16::from_be_bytes(*length)), &answer[..2]),
            (answer.len(), &input[..2])
        );
        for record in Message::from_vec(answer).unwrap().answers {
            let RData::A(address) = record.data else {
                panic!("{record}")
            };
            let labels: Vec<_> = record
                .name
                .iter()
                .rev()
                .map(<[u8]>::to_ascii_lowercase)
                .collect();
            match &labels[..] {
                [top, ..] if top == b"localhost" => assert_eq!(address.0, Ipv4Addr::LOCALHOST),
                [top, name, ..] => {
                    assert!(top == b"test" && name != b"denied" && is_stand_in(address.0.into()))
                }
                _ => panic!("{}", record.name),
            }
        }
    })
}
