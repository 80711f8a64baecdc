//! Answers DNS inside the sandbox. An allowed name gets a stand-in address that leads back to it, and no
//! question is ever passed on.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, Mutex};

use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};
use ringfence_policy::network::Host;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;

use crate::server::Shared;
use crate::{PATIENCE, lock};

/// Reserved for benchmarks, so no real host has one, and programs that shun private addresses accept it.
pub const STAND_IN_NETWORK: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 0);
pub const STAND_IN_MASK: Ipv4Addr = Ipv4Addr::new(255, 255, 0, 0);
/// The first is the sandbox's own address.
const FIRST: u32 = STAND_IN_NETWORK.to_bits() + 2;
const MAX_NAMES: usize = 65_000;
const MAX_QUESTION: usize = 4096;
/// An address keeps its meaning for the whole run.
const SECONDS_TO_LIVE: u32 = 3600;

pub fn is_stand_in(address: IpAddr) -> bool {
    matches!(address, IpAddr::V4(address) if address & STAND_IN_MASK == STAND_IN_NETWORK)
}

#[derive(Default)]
pub struct Names(Mutex<(Vec<Host>, HashMap<Host, Ipv4Addr>)>);

impl Names {
    fn address_of(&self, host: Host) -> Option<Ipv4Addr> {
        let (hosts, addresses) = &mut *lock(&self.0);
        if !addresses.contains_key(&host) && hosts.len() < MAX_NAMES {
            addresses.insert(
                host.clone(),
                Ipv4Addr::from_bits(FIRST + hosts.len() as u32),
            );
            hosts.push(host.clone());
        }
        addresses.get(&host).copied()
    }

    pub fn host_at(&self, address: IpAddr) -> Option<Host> {
        let IpAddr::V4(address) = address else {
            return None;
        };
        lock(&self.0)
            .0
            .get(address.to_bits().checked_sub(FIRST)? as usize)
            .cloned()
    }
}

impl Shared {
    pub async fn answer_datagrams(self: Arc<Self>, socket: UdpSocket) {
        let mut question = vec![0; MAX_QUESTION];
        loop {
            if let Ok((length, client)) = socket.recv_from(&mut question).await
                && let Some(answer) = self.answer(&question[..length])
            {
                let _ = socket.send_to(&answer, client).await;
            }
        }
    }

    pub async fn answer_stream(&self, mut stream: TcpStream) -> io::Result<()> {
        loop {
            let exchange = async {
                let length = usize::from(stream.read_u16().await?);
                let mut question = vec![0; length.min(MAX_QUESTION)];
                stream.read_exact(&mut question).await?;
                let answer = self
                    .answer(&question)
                    .filter(|_| length <= MAX_QUESTION)
                    .ok_or(io::ErrorKind::InvalidData)?;
                stream
                    .write_all(&[&(answer.len() as u16).to_be_bytes()[..], &answer].concat())
                    .await
            };
            timeout(PATIENCE, exchange).await??;
        }
    }

    fn answer(&self, question: &[u8]) -> Option<Vec<u8>> {
        let question = Message::from_vec(question)
            .ok()
            .filter(|message| message.metadata.message_type == MessageType::Query)?;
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
        let host = Host::parse(&text)
            .ok()
            .filter(|host| matches!(host, Host::Name(_)))
            .ok_or(ResponseCode::NXDomain)?;
        if host.is_localhost() {
            return Ok(Ipv4Addr::LOCALHOST);
        }
        if let Err(refusal) = self.proxy.filter.admit_name(&host) {
            // Programs ask about their own host's name, and the names of addresses, as a matter of course.
            let routine = !matches!(query.query_type, RecordType::A | RecordType::AAAA)
                || !host.to_string().contains('.');
            self.denials
                .add_refusal("resolve", host.to_string(), routine, &refusal);
            return Err(ResponseCode::NXDomain);
        }
        self.names.address_of(host).ok_or(ResponseCode::ServFail)
    }
}
