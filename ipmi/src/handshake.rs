//! Logging in: a session is proposed, and then each side proves that it knows the password (13.17 to 13.23).

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use crate::bmc::{Bmc, LoginStep, Privilege};
use crate::keys::{Keys, Suite, is_same};

/// Bounds the logins that are under way. The oldest makes room, so none of them can keep another out for long.
const MAX_HANDSHAKES: usize = 64;

const TIMEOUT: Duration = Duration::from_secs(60);

const MAX_NAME_BYTES: usize = 16;

/// Why a login is refused (13.24).
mod status {
    pub const NO_RESOURCES: u8 = 0x01;
    pub const INVALID_ROLE: u8 = 0x09;
    pub const UNAUTHORIZED_NAME: u8 = 0x0d;
    pub const INVALID_INTEGRITY_CHECK: u8 = 0x0f;
    pub const NO_MATCHING_SUITE: u8 = 0x11;
}

/// One that has succeeded.
pub(crate) struct Login {
    /// What packets to us call the session.
    pub id: u32,
    /// What packets to the client do.
    pub client_id: u32,
    pub user: u64,
    /// The most that the client has asked for.
    pub ceiling: Privilege,
    pub keys: Keys,
}

struct Handshake {
    id: [u8; 4],
    client_id: [u8; 4],
    peer: SocketAddr,
    suite: Suite,
    began: Instant,
    our_random: [u8; 16],
    claim: Option<Claim>,
    /// It is kept after that only to repeat its last answer.
    has_succeeded: bool,
}

/// Who the client says that it is.
struct Claim {
    user: u64,
    ceiling: Privilege,
    their_random: [u8; 16],
    /// The role, the length of the name, and the name.
    identity: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Handshakes(VecDeque<Handshake>);

fn reply(tag: u8, status: u8, client_id: [u8; 4]) -> Vec<u8> {
    [[tag, status, 0, 0], client_id].concat()
}

impl Handshakes {
    pub fn expire(&mut self, now: Instant) {
        self.0.retain(|handshake| now.saturating_duration_since(handshake.began) < TIMEOUT);
    }

    /// Answers Open Session. `new_id` is one that no session has.
    pub fn open(
        &mut self,
        payload: &[u8],
        peer: SocketAddr,
        now: Instant,
        new_id: Option<u32>,
        bmc: &mut impl Bmc,
    ) -> Option<Vec<u8>> {
        let [tag, wanted, _, _, a, b, c, d, ref proposals @ ..] = *payload else { return None };
        let client_id = [a, b, c, d];
        let proposals = proposals.as_chunks::<8>().0.first_chunk::<3>()?;
        // A proposal of no length leaves the choice to us.
        let suits = |suite: &Suite| {
            proposals.iter().zip(suite.algorithms()).all(|(it, own)| it[3] == 0 || it[4] & 0x3f == own)
        };
        let Some(suite) = Suite::ALL.into_iter().find(suits) else {
            return Some(reply(tag, status::NO_MATCHING_SUITE, client_id));
        };
        let is_repeat = |it: &&Handshake| {
            it.peer == peer && it.client_id == client_id && it.suite == suite && it.claim.is_none()
        };
        let id = match (self.0.iter().find(is_repeat), new_id) {
            (Some(begun), _) => begun.id,
            (None, None) => return Some(reply(tag, status::NO_RESOURCES, client_id)),
            (None, Some(id)) => {
                if self.0.len() == MAX_HANDSHAKES {
                    let finished = self.0.iter().position(|handshake| handshake.has_succeeded);
                    self.0.remove(finished.unwrap_or(0));
                }
                let id = id.to_le_bytes();
                let our_random = bmc.random();
                self.0.push_back(Handshake {
                    id,
                    client_id,
                    peer,
                    suite,
                    began: now,
                    our_random,
                    claim: None,
                    has_succeeded: false,
                });
                id
            }
        };
        let most = Privilege::of(wanted).unwrap_or(Privilege::Administrator);
        let chosen =
            (0..).zip(suite.algorithms()).flat_map(|(kind, number)| [kind, 0, 0, 8, number, 0, 0, 0]);
        Some([[tag, 0, most as u8, 0], client_id, id].concat().into_iter().chain(chosen).collect())
    }

    /// Answers RAKP 1 with our proof.
    pub fn challenge(&mut self, payload: &[u8], bmc: &impl Bmc) -> Option<Vec<u8>> {
        let [tag, _, _, _, a, b, c, d, ref rest @ ..] = *payload else { return None };
        let (&their_random, &[role, _, _, length, ref rest @ ..]) = rest.split_first_chunk::<16>()? else {
            return None;
        };
        let name = rest.get(..length.into()).filter(|name| name.len() <= MAX_NAME_BYTES)?;
        let handshake = self.0.iter_mut().find(|it| it.id == [a, b, c, d] && !it.has_succeeded)?;
        let Handshake { id, client_id, suite, our_random, .. } = *handshake;
        let Some(ceiling) = Privilege::of(role) else {
            return Some(reply(tag, status::INVALID_ROLE, client_id));
        };
        let Some((user, password)) = bmc.find_user(without_padding(name)) else {
            bmc.note_login(without_padding(name), LoginStep::Refused);
            return Some(reply(tag, status::UNAUTHORIZED_NAME, client_id));
        };
        let identity = [&[role, length], name].concat();
        let guid = bmc.guid();
        let proof = suite.sign(&password, &[&client_id, &id, &their_random, &our_random, &guid, &identity]);
        if handshake.claim.replace(Claim { user, ceiling, their_random, identity }).is_none() {
            bmc.note_login(without_padding(name), LoginStep::Challenged);
        }
        Some([&reply(tag, 0, client_id)[..], &our_random, &guid, &proof].concat())
    }

    /// Answers RAKP 3, which is the client's proof. A repeat gets the same answer, and no second login.
    pub fn finish(
        &mut self,
        payload: &[u8],
        has_room: bool,
        bmc: &impl Bmc,
    ) -> Option<(Vec<u8>, Option<Login>)> {
        let [tag, 0, _, _, a, b, c, d, ref proof @ ..] = *payload else { return None };
        let handshake = self.0.iter_mut().find(|it| it.id == [a, b, c, d])?;
        let Handshake { id, client_id, suite, our_random, .. } = *handshake;
        let Claim { user, ceiling, their_random, ref identity } = *handshake.claim.as_ref()?;
        let name = without_padding(&identity[2..]);
        let refuse = |status| {
            bmc.note_login(name, LoginStep::Refused);
            Some((reply(tag, status, client_id), None))
        };
        // The password may have changed since the challenge.
        let Some((_, password)) = bmc.find_user(name).filter(|(now, _)| *now == user) else {
            return refuse(status::UNAUTHORIZED_NAME);
        };
        if !is_same(&suite.sign(&password, &[&our_random, &client_id, identity]), proof) {
            return refuse(status::INVALID_INTEGRITY_CHECK);
        }
        if !has_room && !handshake.has_succeeded {
            return Some((reply(tag, status::NO_RESOURCES, client_id), None));
        }
        let session_key = suite.sign(&password, &[&their_random, &our_random, identity]);
        let check = suite.sign(&session_key, &[&their_random, &id, &bmc.guid()]);
        let login = (!std::mem::replace(&mut handshake.has_succeeded, true)).then(|| Login {
            id: u32::from_le_bytes(id),
            client_id: u32::from_le_bytes(client_id),
            user,
            ceiling,
            keys: Keys::derive(suite, &session_key),
        });
        login.iter().for_each(|_| bmc.note_login(name, LoginStep::Accepted));
        Some(([&reply(tag, 0, client_id), &check[..suite.code_bytes()]].concat(), login))
    }
}

/// Some clients fill a name up with zeroes.
fn without_padding(name: &[u8]) -> &[u8] {
    name.split(|byte| *byte == 0).next().unwrap_or_default()
}
