//! Who is asking, and how much they may hold and have open.

mod accounts;
mod caller;
mod open_requests;
mod quota;

pub use self::quota::Quota;
pub(crate) use self::{
    accounts::Accounts,
    caller::{Caller, LOCAL_USER, TOKEN_USER_PREFIX},
    open_requests::{OpenRequest, OpenRequests},
};
