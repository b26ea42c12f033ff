//! A lab that a background process holds, for other processes to use. Start at [`RigFolder`].
//!
//! ```text
//! HASH/                of the key. It is locked while a daemon is started, and while the lab is taken down
//!   rig.json           what was asked for, from which any later command can start the daemons again
//!   alloc.json         the answer, once there is one
//!   redfish-ca.pem     the BMCs' certificates, at a path that outlasts a holder
//!   NAME.json          notes, from [`RigFolder::save_note`]
//!   holder.socket      the holder's door. It takes connections exactly as long as the holder lives
//!   server.socket      the same, for a lab's private server
//!   artifacts/         what the last holder recorded, unless it was taken down by one who wanted none
//!   log                what the daemons say
//! ```

mod daemon;
mod door;
mod folder;
mod visit;

pub use self::{
    daemon::{Daemon, Visit},
    door::Door,
    folder::{RigFolder, RigLock},
    visit::Rig,
};
