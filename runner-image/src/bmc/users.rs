//! The table of the BMC's users.

use std::collections::BTreeMap;

use playpen_api::Secret;
use serde::Serialize;

/// Bounds the table, as on most BMCs.
pub(super) const MAX_USERS: usize = 16;

/// The id of the user in the alloc answer. That user never changes, so the answer stays true.
pub(super) const HOLDER: u64 = 1;

/// Redfish's standard roles. Each may do all that those before it may.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) enum Role {
    ReadOnly,
    Operator,
    Administrator,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Administrator, Self::Operator, Self::ReadOnly];

    pub fn privileges(self) -> &'static [&'static str] {
        let all = &["Login", "ConfigureSelf", "ConfigureComponents", "ConfigureManager", "ConfigureUsers"];
        match self {
            Self::ReadOnly => &all[..2],
            Self::Operator => &all[..3],
            Self::Administrator => all,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct User {
    pub name: String,
    pub password: Secret,
    pub role: Role,
    pub is_enabled: bool,
    /// Counts changes, so that a new password gives a new ETag.
    pub revision: u64,
}

#[derive(Debug)]
pub(super) struct Users {
    pub by_id: BTreeMap<u64, User>,
    last_id: u64,
}

impl Users {
    pub fn new(name: String, password: Secret) -> Self {
        let holder = User { name, password, role: Role::Administrator, is_enabled: true, revision: 0 };
        Self { by_id: [(HOLDER, holder)].into(), last_id: HOLDER }
    }

    /// Its id, which no session of a deleted user can name, or `None` if the table is full.
    pub fn add(&mut self, user: User) -> Option<u64> {
        (self.by_id.len() < MAX_USERS).then(|| {
            self.last_id += 1;
            self.by_id.insert(self.last_id, user);
            self.last_id
        })
    }

    pub fn id_of(&self, name: &str) -> Option<u64> {
        self.by_id.iter().find(|(_, user)| user.name == name).map(|(id, _)| *id)
    }

    pub fn authenticate(&self, name: &str, password: &str) -> Option<u64> {
        self.id_of(name).filter(|id| self.by_id[id].password.matches(password.as_bytes()))
    }

    /// `None` for a user who may not log in.
    pub fn role_of(&self, id: u64) -> Option<Role> {
        self.by_id.get(&id).filter(|user| user.is_enabled).map(|user| user.role)
    }
}
