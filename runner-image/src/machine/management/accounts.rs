//! The BMC's users, and what each may do.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use parking_lot::Mutex;
use playpen_api::Secret;
use tokio::sync::Notify;

use crate::machine::events::{Event, EventStream};
use crate::machine::role::Role;

/// Bounds the table, as on most BMCs.
pub(crate) const MAX_USERS: usize = 16;

pub(crate) const PASSWORD_CHARACTERS: RangeInclusive<usize> = 8..=128;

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

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct User {
    pub name: String,
    pub password: Secret,
    pub role: Role,
    pub is_enabled: bool,
    /// Counts changes, so that a reader can tell that there is a new password.
    pub revision: u64,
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

impl Accounts {
    pub(in crate::machine) fn new(name: String, password: Secret, events: Arc<EventStream>) -> Self {
        let holder = User { name, password, role: Role::Administrator, is_enabled: true, revision: 0 };
        let table = Table { users: [(HOLDER, holder)].into(), last_id: HOLDER };
        Self { table: Mutex::new(table), changed: Notify::new(), events }
    }

    pub fn ids(&self) -> Vec<u64> {
        self.table.lock().users.keys().copied().collect()
    }

    pub fn get(&self, id: u64) -> Option<User> {
        self.table.lock().users.get(&id).cloned()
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
    pub fn create(&self, user: User) -> Result<u64, AccountError> {
        let mut table = self.table.lock();
        if table.named(&user.name).is_some() {
            return Err(AccountError::NameTaken);
        }
        if table.users.len() == MAX_USERS {
            return Err(AccountError::Full);
        }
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
