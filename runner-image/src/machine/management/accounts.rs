//! The BMC's users, and what each may do.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use parking_lot::Mutex;
use playpen_api::{IpmiInfo, Secret};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::machine::events::{Event, EventStream};
use crate::machine::management::role::Role;

/// Bounds the table, as on most BMCs.
pub(crate) const MAX_USERS: usize = 16;

pub(crate) const PASSWORD_CHARACTERS: RangeInclusive<usize> = 8..=128;

/// The numbers that IPMI has for users. Its first is for one without a name, which there never is.
pub(crate) const SLOTS: RangeInclusive<u8> = 2..=MAX_USERS as u8 + 1;

/// The id of the user in the alloc answer. That user never changes, so the answer stays true.
const HOLDER: u64 = 1;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum AccountError {
    NeedsRole(Role),
    NeedsHolder,
    HolderIsFixed,
    NameTaken,
    Full,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct User {
    pub name: String,
    pub password: Secret,
    pub role: Role,
    pub is_enabled: bool,
    /// Counts changes, so that a reader can tell that there is a new password.
    pub revision: u64,
    /// One of the [`SLOTS`], or 0 for a user who is to get any that is free.
    pub slot: u8,
    pub ipmi: IpmiAccess,
}

impl User {
    /// One who is enabled, for every protocol.
    pub fn new(name: String, password: Secret, role: Role) -> Self {
        Self { name, password, role, is_enabled: true, revision: 0, slot: 0, ipmi: IpmiAccess::FULL }
    }

    /// Whether the name and the password are short enough for IPMI.
    pub fn fits_ipmi(&self) -> bool {
        self.name.len() <= IpmiInfo::MAX_NAME_BYTES
            && self.password.expose().len() <= IpmiInfo::MAX_PASSWORD_BYTES
    }

    pub fn has_ipmi(&self) -> bool {
        let IpmiAccess { has_messaging, has_privilege, is_callback_only, .. } = self.ipmi;
        has_messaging && has_privilege && !is_callback_only && self.fits_ipmi()
    }
}

/// IPMI's switches for a user on the LAN. Tools check that each reads back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct IpmiAccess {
    pub has_messaging: bool,
    /// Without it, the user's limit is "no access".
    pub has_privilege: bool,
    /// A LAN never calls back, so this keeps the user out too.
    pub is_callback_only: bool,
    /// It matters only on a modem.
    pub has_link_authentication: bool,
    pub has_console: bool,
}

impl IpmiAccess {
    pub const FULL: Self = Self {
        has_messaging: true,
        has_privilege: true,
        is_callback_only: false,
        has_link_authentication: true,
        has_console: true,
    };
}

/// An error says what the name must be.
pub(crate) fn parse_name(name: &str) -> Result<String, String> {
    // Basic authentication ends the name at a colon.
    let is_plain = name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b':');
    if is_plain && (1..=64).contains(&name.len()) {
        Ok(name.into())
    } else {
        Err("1 to 64 ASCII characters, without spaces or colons".into())
    }
}

/// An error says what the password must be.
pub(crate) fn parse_password(text: &str) -> Result<Secret, String> {
    if PASSWORD_CHARACTERS.contains(&text.chars().count()) {
        Ok(text.to_owned().into())
    } else {
        Err(format!("{} to {} characters", PASSWORD_CHARACTERS.start(), PASSWORD_CHARACTERS.end()))
    }
}

/// A user who has been authenticated, with the role that they had then.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Principal {
    pub user: u64,
    role: Role,
}

impl Principal {
    pub fn must_have(self, role: Role) -> Result<(), AccountError> {
        if self.role >= role { Ok(()) } else { Err(AccountError::NeedsRole(role)) }
    }

    pub fn must_be_or_administer(self, user: u64) -> Result<(), AccountError> {
        if self.user == user { Ok(()) } else { self.must_have(Role::Administrator) }
    }

    pub fn must_be_holder(self) -> Result<(), AccountError> {
        if self.user == HOLDER { Ok(()) } else { Err(AccountError::NeedsHolder) }
    }
}

pub(crate) struct Accounts {
    table: Mutex<Table>,
    changed: Notify,
    events: Arc<EventStream>,
}

struct Table {
    users: BTreeMap<u64, User>,
    /// No id is used twice, so a deleted user's session cannot become another's.
    last_id: u64,
}

impl Table {
    fn named(&self, name: &str) -> Option<(u64, &User)> {
        self.users.iter().find(|(_, user)| user.name == name).map(|(id, user)| (*id, user))
    }
}

/// Every user but the holder, by their ids.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::machine) struct SavedUsers(BTreeMap<u64, User>);

impl SavedUsers {
    /// Whether a BMC could have come to have them.
    pub fn is_sound(&self) -> bool {
        let slots = BTreeSet::from_iter(self.0.values().map(|user| user.slot).chain([*SLOTS.start()]));
        let is_sound = |(id, user): (&u64, &User)| {
            (HOLDER + 1..1 << 32).contains(id)
                && u32::try_from(user.revision).is_ok()
                && SLOTS.contains(&user.slot)
                && parse_name(&user.name).is_ok()
        };
        slots.len() == self.0.len() + 1 && self.0.iter().all(is_sound)
    }
}

impl Accounts {
    pub(in crate::machine) fn new(name: String, password: Secret, events: Arc<EventStream>) -> Self {
        let holder = User { slot: *SLOTS.start(), ..User::new(name, password, Role::Administrator) };
        let table = Table { users: [(HOLDER, holder)].into(), last_id: HOLDER };
        Self { table: Mutex::new(table), changed: Notify::new(), events }
    }

    pub(in crate::machine) fn save(&self) -> SavedUsers {
        SavedUsers(self.table.lock().users.clone().split_off(&(HOLDER + 1)))
    }

    /// Gives users of another BMC ids that none has had here, or a session might become another's.
    pub(in crate::machine) fn adopt(&self, SavedUsers(saved): &mut SavedUsers) {
        let mut table = self.table.lock();
        let shift = saved.keys().next().map_or(0, |first| (table.last_id + 1).saturating_sub(*first));
        *saved = std::mem::take(saved).into_iter().map(|(id, user)| (id + shift, user)).collect();
        table.last_id = saved.last_key_value().map_or(table.last_id, |(id, _)| *id);
    }

    /// The holder stays, and so no other can have their name.
    pub(in crate::machine) fn restore(&self, SavedUsers(saved): &SavedUsers) {
        let mut table = self.table.lock();
        table.users.retain(|id, _| *id == HOLDER);
        for (id, user) in saved {
            if table.named(&user.name).is_none() {
                table.users.insert(*id, user.clone());
            }
        }
        self.changed.notify_waiters();
    }

    pub fn ids(&self) -> Vec<u64> {
        self.table.lock().users.keys().copied().collect()
    }

    pub fn get(&self, id: u64) -> Option<User> {
        self.table.lock().users.get(&id).cloned()
    }

    /// The first user that `is_it`, with their id.
    pub fn find(&self, is_it: impl Fn(&User) -> bool) -> Option<(u64, User)> {
        self.table.lock().users.iter().find(|(_, user)| is_it(user)).map(|(id, user)| (*id, user.clone()))
    }

    pub fn authenticate(&self, name: &str, password: &str) -> Option<Principal> {
        let table = self.table.lock();
        let (id, user) = table.named(name)?;
        let is_admitted = user.password.matches(password.as_bytes()) && user.is_enabled;
        is_admitted.then_some(Principal { user: id, role: user.role })
    }

    /// The user of a session as they are now, or `None` if they may no longer log in.
    pub fn principal(&self, id: u64) -> Option<Principal> {
        let user = self.get(id).filter(|user| user.is_enabled)?;
        Some(Principal { user: id, role: user.role })
    }

    /// Resolves when `principal` no longer has `role`.
    pub async fn role_lost(&self, principal: Principal, role: Role) {
        loop {
            let changed = self.changed.notified();
            if self.principal(principal.user).is_none_or(|now| now.role < role) {
                return;
            }
            changed.await;
        }
    }

    /// Returns the new user's id.
    pub fn create(&self, mut user: User) -> Result<u64, AccountError> {
        let mut table = self.table.lock();
        if table.named(&user.name).is_some() {
            return Err(AccountError::NameTaken);
        }
        let is_free = |slot: &u8| table.users.values().all(|other| other.slot != *slot);
        let mut slots = SLOTS.filter(|slot| user.slot == 0 || user.slot == *slot);
        user.slot = slots.find(is_free).ok_or(AccountError::Full)?;
        let id = table.last_id + 1;
        table.last_id = id;
        self.events.record(Event::UserCreated { name: user.name.clone(), role: user.role });
        table.users.insert(id, user);
        Ok(id)
    }

    /// Replaces a user with what `edit` makes of them, as one step. Returns `None` if there is no such user.
    pub fn update<E: From<AccountError>>(
        &self,
        id: u64,
        edit: impl FnOnce(&User) -> Result<User, E>,
    ) -> Option<Result<(), E>> {
        let mut table = self.table.lock();
        let before = table.users.get(&id)?.clone();
        Some(edit(&before).and_then(|after| Ok(self.replace(&mut table, id, &before, after)?)))
    }

    fn replace(&self, table: &mut Table, id: u64, before: &User, after: User) -> Result<(), AccountError> {
        if after == *before {
            return Ok(());
        }
        if table.named(&after.name).is_some_and(|(other, _)| other != id) {
            return Err(AccountError::NameTaken);
        }
        if id == HOLDER {
            return Err(AccountError::HolderIsFixed);
        }
        self.events.record(Event::UserChanged {
            name: after.name.clone(),
            role: after.role,
            is_enabled: after.is_enabled,
            has_new_password: after.password != before.password,
        });
        table.users.insert(id, User { revision: before.revision + 1, ..after });
        self.changed.notify_waiters();
        Ok(())
    }

    /// Returns `None` if there is no such user.
    pub fn delete(&self, id: u64) -> Option<Result<(), AccountError>> {
        if id == HOLDER {
            return Some(Err(AccountError::HolderIsFixed));
        }
        let user = self.table.lock().users.remove(&id)?;
        self.events.record(Event::UserDeleted { name: user.name });
        self.changed.notify_waiters();
        Some(Ok(()))
    }
}
