//! Plain HTTP on any port, by the segments that begin a request or an answer. No stream is put together.

use std::net::SocketAddr;

use etherparse::TcpSlice;
use httparse::{EMPTY_HEADER, Header, Request, Response, Status};

use super::recent::Recent;
use crate::fact::{Content, Fact, File};
use crate::observation::{Observation, Topic, line, location};

const METHODS: [&[u8]; 6] = [b"GET ", b"HEAD ", b"POST ", b"PUT ", b"PATCH ", b"DELETE "];

/// How the `User-Agent` of the firmware and of loaders begins. What a running system fetches is no part of its boot.
const LOADERS: [&str; 4] = ["UefiHttpBoot", "iPXE", "GRUB", "Syslinux"];

/// How a TLS handshake does.
const TLS: [u8; 2] = [0x16, 3];

/// Bounds what is read of a head.
const MAX_HEADERS: usize = 32;
const MAX_HEAD_BYTES: usize = 4096;

/// The guest's end of a connection, and the server's.
type Ends = (SocketAddr, SocketAddr);

#[derive(Debug, Default)]
pub(super) struct Watcher(Recent<Ends, Awaited>);

#[derive(Debug)]
enum Awaited {
    Connection,
    Answer { file: File, is_for_boot: bool, sequence: u32 },
    Body { file: File, sequence: u32 },
}

fn header<'a>(headers: &[Header<'a>], name: &str) -> Option<&'a [u8]> {
    headers.iter().find(|header| header.name.eq_ignore_ascii_case(name)).map(|header| header.value)
}

fn head(payload: &[u8]) -> &[u8] {
    &payload[..payload.len().min(MAX_HEAD_BYTES)]
}

impl Watcher {
    pub fn sent(&mut self, ends: Ends, segment: &TcpSlice<'_>) -> Option<Observation> {
        let payload = segment.payload();
        if segment.syn() && !segment.ack() {
            self.0.insert(ends, Awaited::Connection);
            return Some(Observation::new(Topic::Http, "", Fact::Dialled(ends.1)));
        }
        if payload.starts_with(&TLS) {
            return Some(Observation::new(Topic::Http, "", Fact::TlsBegan));
        }
        METHODS.iter().find(|method| payload.starts_with(method))?;
        let sequence = segment.sequence_number();
        if matches!(self.0.get(&ends), Some(Awaited::Answer { sequence: first, .. }) if *first == sequence) {
            return None;
        }

        let mut headers = [EMPTY_HEADER; MAX_HEADERS];
        let mut request = Request::new(&mut headers);
        // What comes before a cut or a mistake is still of use.
        let _ = request.parse(head(payload));
        request.version?;
        let (guest, server) = ends;
        let host = header(request.headers, "host").map_or_else(|| server.to_string(), line);
        let name = match request.path? {
            path if path.starts_with('/') => location(format!("http://{host}{path}").as_bytes()),
            url => location(url.as_bytes()),
        };
        let agent = header(request.headers, "user-agent").map(line);
        let is_for_boot = agent.as_ref().is_some_and(|agent| LOADERS.iter().any(|it| agent.starts_with(it)));
        let agent = agent.map(|agent| format!(" ({agent})")).unwrap_or_default();
        let words = format!("{}{agent} asked: {} {name}", guest.ip(), request.method?);
        let file = File { name, is_tftp: false, server };
        let fact = if is_for_boot { Fact::FileAsked(file.clone()) } else { Fact::SystemSpoke };
        self.0.insert(ends, Awaited::Answer { file, is_for_boot, sequence });
        Some(Observation::new(Topic::Http, words, fact))
    }

    pub fn received(&mut self, ends: Ends, segment: &TcpSlice<'_>) -> Option<Observation> {
        let payload = segment.payload();
        let has_come = match self.0.get(&ends)? {
            Awaited::Connection => segment.syn() || segment.rst(),
            Awaited::Answer { .. } => payload.starts_with(b"HTTP/1."),
            Awaited::Body { sequence, .. } => *sequence == segment.sequence_number() && !payload.is_empty(),
        };
        match has_come.then(|| self.0.remove(&ends))?? {
            Awaited::Connection if segment.rst() => {
                let (guest, server) = ends;
                let words = format!("{server} refused a connection from {}.", guest.ip());
                Some(Observation::new(Topic::Http, words, Fact::ConnectionRefused(server)).trouble())
            }
            Awaited::Connection => Some(Observation::new(Topic::Http, "", Fact::Connected)),
            Awaited::Answer { file, is_for_boot, sequence } => {
                let mut headers = [EMPTY_HEADER; MAX_HEADERS];
                let mut answer = Response::new(&mut headers);
                let length = answer.parse(head(payload)).ok().filter(Status::is_complete).map(Status::unwrap);
                if answer.code? < 200 {
                    self.0.insert(ends, Awaited::Answer { file, is_for_boot, sequence });
                    return None;
                }
                // A chunked body does not begin with the file.
                let has_file = answer.code == Some(200) && header(answer.headers, "content-length").is_some();
                let body = length.filter(|_| has_file && is_for_boot).map(|length| &payload[length..]);
                if body.is_some_and(<[u8]>::is_empty) {
                    let sequence = segment.sequence_number().wrapping_add(payload.len() as u32);
                    self.0.insert(ends, Awaited::Body { file: file.clone(), sequence });
                }
                let seen = describe(&answer, file, body.and_then(Content::of))?;
                Some(Observation { fact: seen.fact.filter(|_| is_for_boot), ..seen })
            }
            Awaited::Body { file, .. } => {
                Some(Observation::new(Topic::Http, "", Fact::FileServed(file, Content::of(payload))))
            }
        }
    }
}

fn describe(answer: &Response<'_, '_>, file: File, content: Option<Content>) -> Option<Observation> {
    let code = answer.code?;
    let reason = line(format!("{code} {}", answer.reason.unwrap_or_default()).as_bytes());
    let size = header(answer.headers, "content-length").filter(|_| code == 200);
    let size = size.map(|size| format!(", {} bytes,", line(size))).unwrap_or_default();
    let words = format!("{} answered {reason}{size} for {}", file.server, file.name);
    let is_trouble = code >= 400 && !file.is_optional();
    let fact = match code {
        ..400 => Fact::FileServed(file, content),
        _ => Fact::FileRefused { file, is_missing: matches!(code, 404 | 410), reason },
    };
    Some(Observation { is_trouble, ..Observation::new(Topic::Http, words, fact) })
}
