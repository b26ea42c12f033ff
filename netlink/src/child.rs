//! Limits on a child process, set between fork and exec.

use std::ffi::CString;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::fs::CWD;
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::mount::{MountPropagationFlags, mount_bind, mount_change};
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};
use rustix::thread::{CapabilitySet, CapabilitySets, UnshareFlags, set_capabilities, set_no_new_privs};

use crate::directory;

/// Makes the kernel kill the child when its parent dies, however that happens.
///
/// The parent, to the kernel, is the *thread* that spawns the child. Spawn from one that lasts, such as the
/// main thread or a tokio worker, and never from `spawn_blocking`.
pub fn die_with_parent(command: &mut Command) {
    let parent = getpid();
    let hook = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // A parent that died before the line above will never cause the signal.
        if getppid() == Some(parent) { Ok(()) } else { Err(Errno::SRCH.into()) }
    };
    // SAFETY: the hook makes only system calls, so it is safe between fork and exec.
    unsafe { command.pre_exec(hook) };
}

/// Makes the child one that outlives its parent: it has a session of its own, and no descriptor of ours but the three
/// that it is given. A shell or a CI step would otherwise wait for it to close a pipe.
pub fn detach(command: &mut Command) {
    let hook = || {
        rustix::process::setsid()?;
        let descriptors = directory::open(CWD, c"/proc/self/fd")?;
        directory::for_each(&descriptors, |name| {
            if let Some(number @ 3..) = directory::number(name) {
                // SAFETY: it is open, as it was just listed and no other thread is left to close it.
                let _ = fcntl_setfd(unsafe { BorrowedFd::borrow_raw(number) }, FdFlags::CLOEXEC);
            }
        });
        Ok(())
    };
    // SAFETY: the hook makes only system calls, so it is safe between fork and exec.
    unsafe { command.pre_exec(hook) };
}

/// As [`die_with_parent`], and the child has no capability and can never gain one, even as uid 0.
pub fn confine(command: &mut Command) {
    let hook = || {
        // Exec gives uid 0 its whole bounding set back, and shrinking that set takes CAP_SETPCAP, which a
        // pod may lack. But under no_new_privs, exec grants nothing that was not held before it.
        set_no_new_privs(true)?;
        let none = CapabilitySet::empty();
        // The ambient set is emptied along with these.
        Ok(set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?)
    };
    // SAFETY: the hook makes only system calls, so it is safe between fork and exec.
    unsafe { command.pre_exec(hook) };
    die_with_parent(command);
}

/// Makes the child see the file `with` at `path`. It gets a mount namespace of its own for that, which still
/// follows the host's mounts.
///
/// Call this after [`Namespace::enter`](crate::Namespace::enter), which gives it the right to.
pub fn replace_file(command: &mut Command, path: &Path, with: &Path) {
    let paths = [with, path].map(|path| CString::new(path.as_os_str().as_bytes()));
    let hook = move || {
        let [Ok(with), Ok(path)] = &paths else { return Err(Errno::INVAL.into()) };
        leave_mounts(MountPropagationFlags::DOWNSTREAM)?;
        Ok(mount_bind(with.as_c_str(), path.as_c_str())?)
    };
    // SAFETY: the hook makes only system calls, so it is safe between fork and exec.
    unsafe { command.pre_exec(hook) };
}

/// Makes every file read-only for the child, in a mount namespace of its own. It needs Linux 5.12.
///
/// Call this before [`confine`], which takes away the right to do it, and then to undo it.
pub fn forbid_writing(command: &mut Command) {
    let hook = || {
        leave_mounts(MountPropagationFlags::PRIVATE)?;
        let change =
            libc::mount_attr { attr_set: libc::MOUNT_ATTR_RDONLY, attr_clr: 0, propagation: 0, userns_fd: 0 };
        let root = c"/".as_ptr();
        let size = size_of_val(&change);
        // SAFETY: the kernel reads a terminated path, and `size` bytes of `change`.
        let status = unsafe {
            libc::syscall(
                libc::SYS_mount_setattr,
                libc::AT_FDCWD,
                root,
                libc::AT_RECURSIVE,
                &raw const change,
                size,
            )
        };
        if status < 0 { Err(std::io::Error::last_os_error()) } else { Ok(()) }
    };
    // SAFETY: the hook makes only system calls, so it is safe between fork and exec.
    unsafe { command.pre_exec(hook) };
}

/// Moves the caller into a mount namespace whose changes do not reach the host's.
fn leave_mounts(propagation: MountPropagationFlags) -> Result<(), Errno> {
    // SAFETY: this does not unshare the descriptor table.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }?;
    mount_change(c"/", propagation | MountPropagationFlags::REC)
}
