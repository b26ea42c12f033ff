//! Users, who are Redfish's (22.26 to 22.30, and 24.6).
//!
//! IPMI makes one in steps. Naming an empty slot makes a user who is disabled, may only read, and has a password that
//! nobody knows. Taking the name away deletes the user.

use playpen_api::{IpmiInfo, Secret};
use playpen_ipmi::{Answer, Code, Privilege};

use super::service::{Call, account_refusal};
use crate::machine::accounts::{IpmiAccess, SLOTS, parse_name};
use crate::machine::{AccountError, Role, User};

const NO_ACCESS: u8 = 0x0f;

const CALLBACK_ONLY: u8 = 0x40;
const LINK_AUTHENTICATION: u8 = 0x20;
const MESSAGING: u8 = 0x10;

/// Among the payloads that a user may activate.
const SERIAL: u8 = 0x02;

pub(super) fn privilege_of(role: Role) -> Privilege {
    match role {
        Role::ReadOnly => Privilege::User,
        Role::Operator => Privilege::Operator,
        Role::Administrator => Privilege::Administrator,
    }
}

/// Who is in the slot that the low six bits name, with their id.
fn occupant(call: Call<'_>, byte: u8) -> Result<Option<(u64, User)>, Code> {
    let slot =
        Some(byte & 0x3f).filter(|slot| (1..=*SLOTS.end()).contains(slot)).ok_or(Code::OUT_OF_RANGE)?;
    Ok(call.machine.accounts.find(|user| user.slot == slot))
}

/// An empty slot can only be told what is true of it already, which is when `takes_away`.
fn edit(call: Call<'_>, byte: u8, takes_away: bool, edit: impl FnOnce(&mut User)) -> Answer {
    let edited = |user: &User| {
        let mut user = user.clone();
        edit(&mut user);
        Ok::<_, AccountError>(user)
    };
    match occupant(call, byte)?.and_then(|(id, _)| call.machine.accounts.update(id, edited)) {
        Some(outcome) => outcome.map_err(account_refusal)?,
        None if takes_away => {}
        None => return Err(Code::NOT_IN_PRESENT_STATE),
    }
    Ok(Vec::new())
}

/// Up to the zeroes that fill it.
fn text(field: &[u8]) -> Result<&str, Code> {
    str::from_utf8(field.split(|byte| *byte == 0).next().unwrap_or_default()).map_err(|_| Code::INVALID_DATA)
}

pub(super) fn name(call: Call<'_>) -> Answer {
    let [slot] = call.bytes()?;
    let mut name = occupant(call, slot)?.map(|(_, user)| user.name.into_bytes()).unwrap_or_default();
    name.resize(IpmiInfo::MAX_NAME_BYTES, 0);
    Ok(name)
}

pub(super) fn set_name(call: Call<'_>) -> Answer {
    let [slot, name @ ..] = call.bytes::<17>()?;
    let accounts = &call.machine.accounts;
    let name = Some(text(&name)?).filter(|name| !name.is_empty());
    match (occupant(call, slot)?, name.map(parse_name).transpose().map_err(|_| Code::INVALID_DATA)?) {
        (Some(_), Some(name)) => return edit(call, slot, false, |user| user.name = name),
        (Some((id, _)), None) => accounts.delete(id).unwrap_or(Ok(())),
        (None, Some(name)) => {
            let user = User::new(name, Secret::generate_password(), Role::ReadOnly);
            accounts.create(User { slot: slot & 0x3f, is_enabled: false, ..user }).map(drop)
        }
        (None, None) => Ok(()),
    }
    .map(|()| Vec::new())
    .map_err(account_refusal)
}

pub(super) fn set_password(call: Call<'_>) -> Answer {
    const WRONG_PASSWORD: Code = Code(0x80);
    let [slot, operation, ref field @ ..] = *call.data else { return Err(Code::INVALID_LENGTH) };
    if let switch @ (0 | 1) = operation & 3 {
        return edit(call, slot, switch == 0, |user| user.is_enabled = switch == 1);
    }
    if field.len() != if slot & 0x80 == 0 { 16 } else { IpmiInfo::MAX_PASSWORD_BYTES } {
        return Err(Code::INVALID_LENGTH);
    }
    match (operation & 3, Secret::from(text(field)?.to_owned())) {
        (2, password) if password.expose().is_empty() => Err(Code::INVALID_DATA),
        (2, password) => edit(call, slot, false, |user| user.password = password),
        (_, password) => {
            let is_right = occupant(call, slot)?.is_some_and(|(_, user)| user.password == password);
            if is_right { Ok(Vec::new()) } else { Err(WRONG_PASSWORD) }
        }
    }
}

pub(super) fn access(call: Call<'_>) -> Answer {
    const ENABLED: u8 = 0x40;
    const DISABLED: u8 = 0x80;
    // The one without a name, and the holder.
    const FIXED_NAMES: u8 = 2;
    let [channel, slot] = call.bytes()?;
    call.must_be_lan(channel)?;
    let accounts = &call.machine.accounts;
    let enabled =
        accounts.ids().into_iter().filter_map(|id| accounts.get(id)).filter(|user| user.is_enabled).count();
    let user = occupant(call, slot)?.map(|(_, user)| user);
    let state = if user.as_ref().is_some_and(|user| user.is_enabled) { ENABLED } else { DISABLED };
    let rights = user.map_or(NO_ACCESS, |user| {
        let IpmiAccess { has_messaging, has_privilege, is_callback_only, has_link_authentication, .. } =
            user.ipmi;
        let limit = if has_privilege && user.fits_ipmi() { privilege_of(user.role) as u8 } else { NO_ACCESS };
        [
            (is_callback_only, CALLBACK_ONLY),
            (has_link_authentication, LINK_AUTHENTICATION),
            (has_messaging, MESSAGING),
        ]
        .into_iter()
        .fold(limit, |rights, (is_set, bit)| if is_set { rights | bit } else { rights })
    });
    Ok(vec![*SLOTS.end(), state | enabled as u8, FIXED_NAMES, rights])
}

/// A limit on one user's sessions is refused, unless it is none.
pub(super) fn set_access(call: Call<'_>) -> Answer {
    let ([switches, slot, limit] | [switches, slot, limit, 0]) = *call.data else {
        return Err(Code::INVALID_DATA);
    };
    call.must_be_lan(switches)?;
    let role = Role::ALL.into_iter().find(|role| Privilege::of(limit) == Some(privilege_of(*role)));
    if role.is_none() && limit & 0x0f != NO_ACCESS {
        return Err(Code::INVALID_DATA);
    }
    edit(call, slot, role.is_none(), |user| {
        user.role = role.unwrap_or(user.role);
        user.ipmi.has_privilege = role.is_some();
        if switches & 0x80 != 0 {
            user.ipmi.is_callback_only = switches & CALLBACK_ONLY != 0;
            user.ipmi.has_link_authentication = switches & LINK_AUTHENTICATION != 0;
            user.ipmi.has_messaging = switches & MESSAGING != 0;
        }
    })
}

pub(super) fn payload_access(call: Call<'_>) -> Answer {
    let [channel, slot] = call.bytes()?;
    call.must_be_lan(channel)?;
    let has_console = occupant(call, slot)?.is_some_and(|(_, user)| user.ipmi.has_console);
    Ok(vec![if has_console { SERIAL } else { 0 }, 0, 0, 0])
}

pub(super) fn set_payload_access(call: Call<'_>) -> Answer {
    let [channel, slot, payloads, _, others, _] = call.bytes()?;
    call.must_be_lan(channel)?;
    let takes_away = slot & 0x40 != 0;
    if !takes_away && (payloads & !SERIAL != 0 || others != 0) {
        return Err(Code::INVALID_DATA);
    }
    let has_console = (payloads & SERIAL != 0).then_some(!takes_away);
    edit(call, slot, has_console != Some(true), |user| {
        user.ipmi.has_console = has_console.unwrap_or(user.ipmi.has_console)
    })
}
