//! The open sessions, and the commands that are about them (22.18 to 22.20, and 24).

use std::collections::VecDeque;
use std::net::SocketAddr;

use crate::bmc::{Bmc, Privilege, Rights};
use crate::channel::{self, LAN};
use crate::message::{Answer, Code, Request, netfn};
use crate::packet::kind;
use crate::serial::{FAREWELL, MAX_PAYLOAD_BYTES, Serial};
use crate::session::{MAX_SESSIONS, Session};

const PORT: u16 = 623;

const SET_PRIVILEGE: u8 = 0x3b;
const CLOSE_SESSION: u8 = 0x3c;
const GET_SESSION_INFO: u8 = 0x3d;
const ACTIVATE_PAYLOAD: u8 = 0x48;
const DEACTIVATE_PAYLOAD: u8 = 0x49;
const GET_ACTIVATION_STATUS: u8 = 0x4a;
const GET_INSTANCE_INFO: u8 = 0x4b;

#[derive(Default)]
pub(crate) struct Sessions {
    pub all: Vec<Session>,
    /// There is one serial port, which one session has at a time.
    pub serial: Option<Serial>,
    /// Datagrams that are to be sent.
    pub outbox: VecDeque<(SocketAddr, Vec<u8>)>,
}

impl Sessions {
    pub fn open(&self) -> impl Iterator<Item = &Session> {
        self.all.iter().filter(|session| !session.is_closed)
    }

    pub fn position(&self, id: u32) -> Option<usize> {
        self.all.iter().position(|session| session.login.id == id)
    }

    pub fn has_console(&self, session: &Session) -> bool {
        self.serial.as_ref().is_some_and(|serial| serial.session == session.login.id)
    }

    pub fn send_serial(&mut self, payload: &[u8], bmc: &mut impl Bmc) {
        if let Some(index) = self.serial.as_ref().and_then(|serial| self.position(serial.session)) {
            let session = &mut self.all[index];
            self.outbox.push_back((session.peer, session.seal(kind::SERIAL, payload, bmc)));
        }
    }

    /// Tells the session that has the console, and takes it away.
    pub fn end_console(&mut self, bmc: &mut impl Bmc) {
        self.send_serial(&FAREWELL, bmc);
        self.drop_console(bmc);
    }

    fn drop_console(&mut self, bmc: &mut impl Bmc) {
        if self.serial.take().is_some() {
            bmc.close_console();
        }
    }

    pub fn close(&mut self, index: usize, bmc: &mut impl Bmc) {
        if self.has_console(&self.all[index]) {
            self.end_console(bmc);
        }
        self.all[index].is_closed = true;
    }

    /// The answer to a request of the session at `index`, if it is one of these commands.
    pub fn answer(
        &mut self,
        index: usize,
        rights: Rights,
        request: &Request,
        bmc: &mut impl Bmc,
    ) -> Option<Answer> {
        let privilege = self.all[index].privilege;
        Some(match (request.netfn, request.command, &request.data[..]) {
            (netfn::APP, SET_PRIVILEGE, &[wanted]) => self.set_privilege(index, rights, wanted),
            (netfn::APP, CLOSE_SESSION, &[a, b, c, d, ref handle @ ..]) => {
                let found = match (u32::from_le_bytes([a, b, c, d]), handle) {
                    (0, &[handle]) => self.with_handle(handle),
                    (id, _) => self.position(id),
                };
                match found {
                    Some(other) if other != index && privilege < Privilege::Administrator => {
                        Err(Code::INSUFFICIENT_PRIVILEGE)
                    }
                    Some(found) => {
                        self.close(found, bmc);
                        Ok(Vec::new())
                    }
                    None => Err(Code(0x87)),
                }
            }
            (netfn::APP, GET_SESSION_INFO | ACTIVATE_PAYLOAD..=GET_INSTANCE_INFO, _)
                if privilege < Privilege::User =>
            {
                Err(Code::INSUFFICIENT_PRIVILEGE)
            }
            (netfn::APP, GET_SESSION_INFO, which) => self.describe(index, which, bmc),
            (netfn::APP, ACTIVATE_PAYLOAD | DEACTIVATE_PAYLOAD, _)
                if privilege < Privilege::Operator || !rights.may_use_console =>
            {
                Err(Code::INSUFFICIENT_PRIVILEGE)
            }
            (netfn::APP, ACTIVATE_PAYLOAD, &[kind::SERIAL, 1, options, _, _, _]) => {
                self.activate(index, options, bmc)
            }
            (netfn::APP, DEACTIVATE_PAYLOAD, &[kind::SERIAL, 1, _, _, _, _]) => self.deactivate(index, bmc),
            (netfn::APP, GET_ACTIVATION_STATUS, &[kind::SERIAL]) => {
                Ok(vec![1, self.serial.is_some().into(), 0])
            }
            (netfn::APP, GET_INSTANCE_INFO, &[kind::SERIAL, 1]) => {
                let session = self.serial.as_ref().map_or(0, |serial| serial.session);
                Ok([&session.to_le_bytes()[..], &[1], &[0; 7]].concat())
            }
            (netfn::APP, SET_PRIVILEGE | CLOSE_SESSION | ACTIVATE_PAYLOAD..=GET_INSTANCE_INFO, _) => {
                Err(Code::INVALID_DATA)
            }
            _ => return channel::answer(request),
        })
    }

    fn set_privilege(&mut self, index: usize, rights: Rights, wanted: u8) -> Answer {
        const EXCEEDS_LIMIT: Code = Code(0x81);
        let session = &mut self.all[index];
        if wanted != 0 {
            let is_allowed = |wanted: &Privilege| *wanted <= rights.privilege.min(session.login.ceiling);
            session.privilege = Privilege::of(wanted).filter(is_allowed).ok_or(EXCEEDS_LIMIT)?;
        }
        Ok(vec![session.privilege as u8])
    }

    /// A session's handle is its place in the table, counting from 1.
    fn with_handle(&self, handle: u8) -> Option<usize> {
        usize::from(handle)
            .checked_sub(1)
            .filter(|index| self.all.get(*index).is_some_and(|it| !it.is_closed))
    }

    fn describe(&self, own: usize, which: &[u8], bmc: &impl Bmc) -> Answer {
        let found = match *which {
            [0] => Some(own),
            [0xfe, handle] => self.with_handle(handle),
            [0xff, a, b, c, d] => self.position(u32::from_le_bytes([a, b, c, d])),
            [nth] => {
                self.open().nth(usize::from(nth) - 1).and_then(|session| self.position(session.login.id))
            }
            _ => return Err(Code::INVALID_LENGTH),
        };
        let counts = [bmc.session_limit().unwrap_or(MAX_SESSIONS) as u8, self.open().count() as u8];
        let Some(index) = found else { return Ok([&[0], &counts[..]].concat()) };
        let session = &self.all[index];
        let slot = bmc.rights(session.login.user).map_or(0, |rights| rights.slot);
        Ok([&[index as u8 + 1], &counts[..], &[slot, session.privilege as u8, 0x10 | LAN]].concat())
    }

    fn activate(&mut self, index: usize, options: u8, bmc: &mut impl Bmc) -> Answer {
        const ALREADY_ACTIVE: Code = Code(0x80);
        const LIMIT_REACHED: Code = Code(0x82);
        const NEEDS_ENCRYPTION: Code = Code(0x84);
        if options & 0xc0 != 0xc0 {
            return Err(NEEDS_ENCRYPTION);
        }
        if self.serial.is_some() {
            return Err(ALREADY_ACTIVE);
        }
        if !bmc.open_console() {
            return Err(LIMIT_REACHED);
        }
        self.serial = Some(Serial::new(self.all[index].login.id));
        let size = [MAX_PAYLOAD_BYTES, 0];
        let no_vlan = [0xff; 2];
        Ok([[0; 2], [0; 2], size, size, PORT.to_le_bytes(), no_vlan].concat())
    }

    fn deactivate(&mut self, index: usize, bmc: &mut impl Bmc) -> Answer {
        const ALREADY_INACTIVE: Code = Code(0x80);
        match self.serial {
            None => return Err(ALREADY_INACTIVE),
            Some(_) if self.has_console(&self.all[index]) => self.drop_console(bmc),
            Some(_) => self.end_console(bmc),
        }
        Ok(Vec::new())
    }
}
