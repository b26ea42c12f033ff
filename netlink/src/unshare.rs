//! Moves the calling process into a new network namespace, by way of a user namespace if it must.

use std::ffi::CStr;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{getegid, geteuid};
use rustix::thread::{CapabilitySet, UnshareFlags};

use crate::{Error, Result};

/// Moves this process into a new, empty network namespace. Sockets that it already has stay in the old one.
///
/// Without privilege it enters a new user namespace too, where it is uid and gid 0. Either way it may then
/// configure [`Namespace::current`](crate::Namespace::current). Call this before starting any thread, and so
/// before the tokio runtime.
pub fn isolate_process() -> Result<()> {
    // With privilege the kernel would not object, but would move this thread and leave the others behind.
    let threads = std::fs::read_dir("/proc/self/task")
        .map_err(|cause| Error::failed("count threads in /proc/self/task", cause))?
        .count();
    if threads > 1 {
        return Err(Error::Threaded(threads));
    }
    Unshare::prepare().apply()?;
    Ok(())
}

/// Which user namespace a new network namespace belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    Inherited,
    New,
}

/// A failed step, in a form that is made without allocating.
pub(crate) struct FailedStep {
    step: &'static str,
    errno: Errno,
}

impl From<FailedStep> for Error {
    fn from(FailedStep { step, errno }: FailedStep) -> Self {
        match errno {
            // ENOSPC is how a limit of zero shows, and EINVAL a kernel built without user namespaces.
            Errno::PERM | Errno::ACCESS | Errno::NOSPC | Errno::INVAL => {
                Self::UserNamespacesForbidden { step, cause: errno.into() }
            }
            _ => Self::failed(format!("create a network namespace ({step})"), errno),
        }
    }
}

/// All that has to be worked out beforehand, so that [`Unshare::apply`] makes only system calls.
pub(crate) struct Unshare {
    privileged: bool,
    uid_map: String,
    gid_map: String,
}

impl Unshare {
    pub(crate) fn prepare() -> Self {
        // SYS_ADMIN alone would make a namespace that we could not configure.
        let needed = CapabilitySet::SYS_ADMIN | CapabilitySet::NET_ADMIN;
        Self {
            privileged: rustix::thread::capabilities(None).is_ok_and(|held| held.effective.contains(needed)),
            uid_map: format!("0 {} 1", geteuid().as_raw()),
            gid_map: format!("0 {} 1", getegid().as_raw()),
        }
    }

    pub(crate) fn apply(&self) -> Result<Owner, FailedStep> {
        if self.privileged && unshare(UnshareFlags::NEWNET).is_ok() {
            return Ok(Owner::Inherited);
        }
        let during = |step| move |errno| FailedStep { step, errno };
        // One at a time, since a refusal of each has other causes.
        unshare(UnshareFlags::NEWUSER).map_err(during("unshare"))?;
        unshare(UnshareFlags::NEWNET).map_err(during("unshare in a user namespace"))?;
        // Only a process that has given up `setgroups` may map its own group.
        write(c"/proc/self/setgroups", "deny").map_err(during("writing /proc/self/setgroups"))?;
        write(c"/proc/self/gid_map", &self.gid_map).map_err(during("writing /proc/self/gid_map"))?;
        write(c"/proc/self/uid_map", &self.uid_map).map_err(during("writing /proc/self/uid_map"))?;
        Ok(Owner::New)
    }
}

fn unshare(namespaces: UnshareFlags) -> Result<(), Errno> {
    // SAFETY: only unsharing the descriptor table is unsound, and no caller asks for that.
    unsafe { rustix::thread::unshare_unsafe(namespaces) }
}

fn write(path: &CStr, text: &str) -> Result<(), Errno> {
    let file = rustix::fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
    rustix::io::write(file, text.as_bytes()).map(drop)
}
