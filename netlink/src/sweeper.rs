//! A process that cleans up after this one, which cannot do that itself when it gets SIGKILL.
//!
//! It is a fork that executes nothing, so that a library can have one. It keeps no descriptor but those it needs, is in
//! a session of its own, hears no signal but SIGKILL, and sleeps until a socket shows that we are gone.

use std::ffi::{CString, c_int, c_void};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::ptr;

use rustix::fs::CWD;
use rustix::thread::{Timespec, nanosleep};

use crate::directory;
use crate::helper::{BlockedSignals, STACK_BYTES};

/// What we started may be forking or writing while it is swept away, so the work is repeated for up to 10 s.
const TRIES: usize = 500;
const PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

/// Cleans up if this process dies. Dropping it calls that off.
#[derive(Debug)]
pub struct Sweeper {
    pid: libc::pid_t,
    _lifeline: UnixStream,
}

struct Job<'a> {
    lifeline: BorrowedFd<'a>,
    kept: Option<BorrowedFd<'a>>,
    sweep: &'a dyn Fn() -> bool,
}

impl Sweeper {
    /// One that removes a folder, with all that is in it.
    pub fn of_folder(path: &Path) -> io::Result<Self> {
        let path = CString::new(path.as_os_str().as_bytes())?;
        // SAFETY: `remove_tree` makes only system calls.
        unsafe { Self::start(None, &|| directory::remove_tree(CWD, &path)) }
    }

    /// One that calls `sweep` until that says that nothing is left, and holds `kept` open until then.
    ///
    /// # Safety
    ///
    /// `sweep` runs in a fork of a threaded process. It may make system calls, and must not allocate, free, lock,
    /// panic or use another descriptor of ours.
    pub(crate) unsafe fn start(kept: Option<BorrowedFd<'_>>, sweep: &dyn Fn() -> bool) -> io::Result<Self> {
        let (mut ours, theirs) = UnixStream::pair()?;
        let mut job = Job { lifeline: theirs.as_fd(), kept, sweep };
        let mut stack = Box::<[u128]>::new_uninit_slice(STACK_BYTES / size_of::<u128>());
        let blocked = BlockedSignals::all();
        // SAFETY: without CLONE_VM the child has copies of `stack` and `job`, and `watch` is given the `Job` that it
        // expects. With no signal at its exit, the program's own SIGCHLD handler and `wait` calls never see it.
        let pid =
            unsafe { libc::clone(watch, stack.as_mut_ptr_range().end.cast(), 0, (&raw mut job).cast()) };
        if pid < 0 {
            return Err(io::Error::last_os_error());
        }
        drop((blocked, theirs));
        // Until it speaks it holds our locks and ports, and would die with our process group.
        let ready = ours.read_exact(&mut [0]);
        let sweeper = Self { pid, _lifeline: ours };
        ready.map(|()| sweeper)
    }
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        // SAFETY: the process is our child and only this reaps it, so the number is still its own.
        unsafe {
            libc::kill(self.pid, libc::SIGKILL);
            while libc::waitpid(self.pid, ptr::null_mut(), libc::__WCLONE) < 0
                && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
            {}
        }
    }
}

extern "C" fn watch(job: *mut c_void) -> c_int {
    // SAFETY: `start` passes its own `Job`, of which this process has a copy.
    let Job { lifeline, kept, sweep } = unsafe { &*job.cast::<Job<'_>>() };
    let _ = rustix::process::setsid();
    let _ = rustix::thread::set_name(c"playpen-sweeper");
    let Ok(descriptors) = directory::open(CWD, c"/proc/self/fd") else { return 1 };
    let needed = [descriptors.as_fd(), *lifeline, kept.unwrap_or(*lifeline)].map(|fd| fd.as_raw_fd());
    directory::for_each(&descriptors, |name| {
        if let Some(descriptor) = directory::number(name).filter(|number| !needed.contains(number)) {
            // SAFETY: what owns the descriptor never runs in this process.
            unsafe { rustix::io::close(descriptor) };
        }
    });
    let _ = rustix::io::write(lifeline, &[0]);
    // Nothing is ever sent, and no signal can interrupt this.
    let _ = rustix::io::read(lifeline, &mut [0]);
    for _ in 0..TRIES {
        if sweep() {
            break;
        }
        let _ = nanosleep(&PAUSE);
    }
    0
}
