//! TFTP (RFC 1350, RFC 2347), up to the first block of each file.

use std::net::SocketAddr;

use super::recent::Recent;
use crate::fact::{Content, Fact, File};
use crate::observation::{Observation, Topic, line, location};

pub(super) const PORT: u16 = 69;

const READ: u8 = 1;
const DATA: u8 = 3;
const ERROR: u8 = 5;
const OPTIONS_TAKEN: u8 = 6;

const NOT_FOUND: u8 = 1;

/// By the guest's port, since a server answers from a new one.
#[derive(Debug, Default)]
pub(super) struct Watcher(Recent<SocketAddr, File>);

fn strings(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split(|byte| *byte == 0)
}

impl Watcher {
    pub fn sent(&mut self, guest: SocketAddr, server: SocketAddr, payload: &[u8]) -> Option<Observation> {
        let name = location(strings(payload.strip_prefix(&[0, READ])?).next()?);
        let words = format!("{} asked {} for {name}.", guest.ip(), server.ip());
        let file = File { name, is_tftp: true, server };
        self.0.insert(guest, file.clone());
        Some(Observation::new(Topic::Tftp, words, Fact::FileAsked(file)))
    }

    pub fn received(&mut self, guest: SocketAddr, payload: &[u8]) -> Option<Observation> {
        match *payload {
            [0, OPTIONS_TAKEN, ref options @ ..] => {
                let file = self.0.get(&guest)?.clone();
                let size = strings(options).skip_while(|name| !name.eq_ignore_ascii_case(b"tsize")).nth(1);
                let words = size
                    .map(|size| format!("{} has {}, of {} bytes.", file.server.ip(), file.name, line(size)));
                Some(Observation::new(Topic::Tftp, words.unwrap_or_default(), Fact::FileServed(file, None)))
            }
            [0, DATA, 0, 1, ref start @ ..] => {
                let file = self.0.remove(&guest)?;
                let content = Content::of(start);
                let kind = match content {
                    Some(Content::Uefi(processor)) => format!(", a UEFI program for {processor}"),
                    _ => String::new(),
                };
                let words = format!("{} began to send {}{kind}.", file.server.ip(), file.name);
                Some(Observation::new(Topic::Tftp, words, Fact::FileServed(file, content)))
            }
            [0, ERROR, _, code, ref text @ ..] => {
                let file = self.0.remove(&guest)?;
                let reason = format!("error {code}, {}", line(strings(text).next()?));
                let words = format!("{} refused {}: {reason}.", file.server.ip(), file.name);
                let is_trouble = !file.is_optional();
                let fact = Fact::FileRefused { file, is_missing: code == NOT_FOUND, reason };
                Some(Observation { is_trouble, ..Observation::new(Topic::Tftp, words, fact) })
            }
            _ => None,
        }
    }
}
