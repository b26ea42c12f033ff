//! The BMC's only way out: sockets that are bound to the tunnel, and a resolver that asks through it.
//!
//! A BMC that is on a network has its holder dial for it, from its address there.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use futures::future::select_ok;
use playpen_api::EGRESS_DNS;
use playpen_api::lab::BmcInfo;
use playpen_api::runner::RunnerSettings;
use playpen_api::text::one_line;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, TYPE};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream, UdpSocket};
use tokio::time::timeout;

/// Bounds each connection attempt. With a name lookup, it stays within what provisioners wait for a call.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);

const MAX_REASON_BYTES: u64 = 300;

const QUERY_TIMEOUT: Duration = Duration::from_secs(1);
const QUERY_TRIES: usize = 3;

#[derive(Debug, Clone)]
pub(crate) struct Uplink {
    interface: String,
    own_address: Ipv4Addr,
    /// The holder's two addresses: in the tunnel, and on the guest's link. Then that of its way out.
    pub name_servers: [Ipv4Addr; 3],
    pub is_on_a_network: bool,
}

impl Uplink {
    pub fn new(member: &RunnerSettings) -> Self {
        Self {
            interface: member.wireguard_interface.clone(),
            own_address: member.wireguard_server_address.addr(),
            name_servers: [member.wireguard_client_address.addr(), member.guest_gateway, EGRESS_DNS],
            is_on_a_network: false,
        }
    }

    /// Why an address cannot be that of a server, if it cannot.
    pub(super) fn problem_with(&self, address: Ipv4Addr) -> Option<String> {
        let [holder, gateway, _] = self.name_servers;
        (address == self.own_address || address.is_loopback() || address.is_unspecified())
            .then(|| format!("{address} is the BMC itself; you are {holder} and {gateway} to it"))
    }

    pub(super) async fn connect(&self, address: Ipv4Addr, port: u16) -> io::Result<TcpStream> {
        let socket = TcpSocket::new_v4()?;
        socket.bind_device(Some(self.interface.as_bytes()))?;
        socket.bind((self.own_address, 0).into())?;
        let silent = || {
            io::Error::other(format!(
                "no answer in {CONNECT_TIMEOUT:?}; the BMC reaches only what its holder's end of the tunnel does"
            ))
        };
        timeout(CONNECT_TIMEOUT, socket.connect((address, port).into())).await.map_err(|_| silent())?
    }

    /// `host` is a name, or an address as a URL has it.
    pub(super) async fn dial_through_holder(&self, host: &str, port: u16) -> io::Result<TcpStream> {
        let mut stream = self.connect(self.name_servers[0], BmcInfo::DIAL_PORT).await?;
        stream.write_all(format!("{host} {port}\n").as_bytes()).await?;
        let mut answer = String::new();
        // A web server says nothing until it is asked, so no more than this line is read.
        BufReader::new(&mut stream).take(MAX_REASON_BYTES).read_line(&mut answer).await?;
        match answer.as_str() {
            "\n" => Ok(stream),
            "" => Err(io::ErrorKind::UnexpectedEof.into()),
            reason => Err(io::Error::other(one_line(reason.trim_end(), reason.len()))),
        }
    }

    pub(super) async fn resolve(&self, host: &str) -> io::Result<Ipv4Addr> {
        if host == "localhost" {
            return Ok(Ipv4Addr::LOCALHOST);
        }
        let id = rand::random();
        let mut query = Packet::new_query(id);
        query.set_flags(PacketFlag::RECURSION_DESIRED);
        let name = Name::new(host).map_err(io::Error::other)?;
        query.questions.push(Question::new(name, TYPE::A.into(), CLASS::IN.into(), false));
        let query = query.build_bytes_vec().map_err(io::Error::other)?;

        let asked = self.name_servers.map(|server| Box::pin(self.ask((server, 53).into(), id, &query)));
        select_ok(asked).await.map(|(address, _)| address).map_err(|_| {
            let [first, second, _] = self.name_servers;
            io::Error::other(format!(
                "no name server at {first}, at {second} or behind `--egress` gave an IPv4 address for it"
            ))
        })
    }

    async fn ask(&self, server: SocketAddr, id: u16, query: &[u8]) -> io::Result<Ipv4Addr> {
        let socket = UdpSocket::bind((self.own_address, 0)).await?;
        socket.bind_device(Some(self.interface.as_bytes()))?;
        socket.connect(server).await?;
        let mut buffer = [0; 1500];
        for _ in 0..QUERY_TRIES {
            socket.send(query).await?;
            let Ok(length) = timeout(QUERY_TIMEOUT, socket.recv(&mut buffer)).await else { continue };
            let Some(answer) = Packet::parse(&buffer[..length?]).ok().filter(|answer| answer.id() == id)
            else {
                continue;
            };
            // A recursive server puts the address after any aliases.
            let mut addresses = answer.answers.iter().filter_map(|record| match &record.rdata {
                RData::A(record) => Some(record.address.into()),
                _ => None,
            });
            return addresses.next().ok_or(io::ErrorKind::NotFound.into());
        }
        Err(io::ErrorKind::TimedOut.into())
    }
}
