//! Answers DNS inside the sandbox. An allowed name gets a stand-in address, from which the proxy finds the name
//! again when a client connects to it. No query is passed on, so DNS cannot carry data out.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, Mutex};

use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};
use ringfence_policy::denials::Operation;
use ringfence_policy::network::Host;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;

use crate::server::ProxyState;
use crate::{IO_TIMEOUT, lock};

pub const DNS_PORT: u16 = 53;
/// RFC 2544 reserves this range for benchmarks, so no real host is in it. Programs that refuse private addresses
/// still accept it.
pub const STAND_IN_NETWORK: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 0);
pub const STAND_IN_MASK: Ipv4Addr = Ipv4Addr::new(255, 255, 0, 0);
/// The address before it is the sandbox's own.
const FIRST_STAND_IN: u32 = STAND_IN_NETWORK.to_bits() + 2;
const MAX_NAMES: usize = 65_000;
const MAX_QUERY_BYTES: usize = 4096;
/// An address keeps its meaning for the whole run.
const SECONDS_TO_LIVE: u32 = 3600;

pub fn is_stand_in(address: IpAddr) -> bool {
    matches!(address, IpAddr::V4(address) if address & STAND_IN_MASK == STAND_IN_NETWORK)
}

/// The stand-in addresses that have been handed out.
#[derive(Default)]
pub struct StandInAddresses(Mutex<Table>);

#[derive(Default)]
struct Table {
    /// In the order of their addresses.
    hosts: Vec<Host>,
    addresses: HashMap<Host, Ipv4Addr>,
}

impl StandInAddresses {
    /// Hands out a new address if `host` has none. `None` if they are used up.
    fn address_of(&self, host: Host) -> Option<Ipv4Addr> {
        let mut table = lock(&self.0);
        if let Some(&address) = table.addresses.get(&host) {
            return Some(address);
        }
        if table.hosts.len() >= MAX_NAMES {
            return None;
        }
        let address = Ipv4Addr::from_bits(FIRST_STAND_IN + table.hosts.len() as u32);
        table.addresses.insert(host.clone(), address);
        table.hosts.push(host);
        Some(address)
    }

    /// `None` for any address that has not been handed out.
    pub fn host_at(&self, address: IpAddr) -> Option<Host> {
        let IpAddr::V4(address) = address else {
            return None;
        };
        let index = address.to_bits().checked_sub(FIRST_STAND_IN)?;
        lock(&self.0).hosts.get(index as usize).cloned()
    }
}

impl ProxyState {
    pub async fn serve_dns_over_udp(self: Arc<Self>, socket: UdpSocket) {
        let mut question = vec![0; MAX_QUERY_BYTES];
        loop {
            if let Ok((length, client)) = socket.recv_from(&mut question).await
                && let Some(answer) = self.answer(&question[..length])
            {
                let _ = socket.send_to(&answer, client).await;
            }
        }
    }

    pub async fn serve_dns_over_tcp(&self, mut stream: TcpStream) -> io::Result<()> {
        loop {
            timeout(IO_TIMEOUT, self.answer_one_over_tcp(&mut stream)).await??;
        }
    }

    /// Over TCP, each message follows its length in two bytes.
    async fn answer_one_over_tcp(&self, stream: &mut TcpStream) -> io::Result<()> {
        let length = usize::from(stream.read_u16().await?);
        let mut question = vec![0; length.min(MAX_QUERY_BYTES)];
        stream.read_exact(&mut question).await?;
        let answer = self.answer(&question).ok_or(io::ErrorKind::InvalidData)?;
        if length > MAX_QUERY_BYTES {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let answer_length = (answer.len() as u16).to_be_bytes();
        stream
            .write_all(&[&answer_length[..], &answer].concat())
            .await
    }

    fn answer(&self, question: &[u8]) -> Option<Vec<u8>> {
        let question = Message::from_vec(question).ok()?;
        if question.metadata.message_type != MessageType::Query {
            return None;
        }
        let mut answer = Message::response(question.metadata.id, question.metadata.op_code);
        answer.metadata.recursion_desired = question.metadata.recursion_desired;
        answer.metadata.recursion_available = true;
        match (question.metadata.op_code, &question.queries[..]) {
            (OpCode::Query, [query]) => {
                answer.add_query(query.clone());
                match self.address_for(query) {
                    Ok(address) if query.query_type == RecordType::A => {
                        answer.add_answer(Record::from_rdata(
                            query.name.clone(),
                            SECONDS_TO_LIVE,
                            RData::A(address.into()),
                        ));
                    }
                    Ok(_) => {}
                    Err(code) => answer.metadata.response_code = code,
                }
            }
            _ => answer.metadata.response_code = ResponseCode::NotImp,
        }
        answer.to_vec().ok()
    }

    fn address_for(&self, query: &Query) -> Result<Ipv4Addr, ResponseCode> {
        let text = query.name.to_ascii();
        let Ok(host @ Host::Name(_)) = Host::parse(&text) else {
            return Err(ResponseCode::NXDomain);
        };
        if host.is_localhost() {
            return Ok(Ipv4Addr::LOCALHOST);
        }
        if let Err(refusal) = self.proxy.filter.admit_name(&host) {
            // Many programs look up their own machine's name or make reverse look-ups, and work well without.
            let routine = !matches!(query.query_type, RecordType::A | RecordType::AAAA)
                || !host.to_string().contains('.');
            self.denials.add(
                refusal
                    .to_denial(Operation::Resolve, host.to_string())
                    .routine_if(routine),
            );
            return Err(ResponseCode::NXDomain);
        }
        self.stand_ins
            .address_of(host)
            .ok_or(ResponseCode::ServFail)
    }
}
