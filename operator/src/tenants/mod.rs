//! Who is asking, which pools they may use, and how much they may hold.

mod accounts;
mod open_requests;
mod quota;

use std::collections::BTreeMap;

pub(crate) use accounts::Accounts;
pub(crate) use open_requests::{OpenRequest, OpenRequests};
use playpen_api::Cause;
pub use quota::Quota;

use crate::{Refusal, RefusalKind, model::Pool};

/// The user that the administrator of `playpen serve` is.
pub(crate) const LOCAL_USER: &str = "local";

/// What comes before a token's name in its user, there.
pub(crate) const TOKEN_USER_PREFIX: &str = "token:";

/// Who is asking.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Caller {
    pub name: String,
    pub uid: Option<String>,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
    /// For a token: its name.
    pub token: Option<String>,
    /// For a token: the only pools that it may use. An administrator chose them, so `access` does not apply.
    pub pools: Option<Vec<String>>,
}

impl Caller {
    /// A user who is in no group.
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    pub fn may_use(&self, pool: &Pool) -> Result<(), Refusal> {
        let name = &pool.name;
        let message = match (&self.pools, &pool.spec.access) {
            (Some(own), _) if !own.contains(name) => {
                format!("this token is not for pool {name}; name one of its pools in the request")
            }
            (None, Some(access))
                if !access.users.contains(&self.name)
                    && !self.groups.iter().any(|group| access.groups.contains(group)) =>
            {
                format!(
                    "user {:?} may not use pool {name}; an administrator can add you to its spec.access",
                    self.name
                )
            }
            _ => return Ok(()),
        };
        Err(RefusalKind::Forbidden.because(message).with(Cause::PoolNotAllowed))
    }
}
