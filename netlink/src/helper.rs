//! Runs a closure in a short-lived process that shares our memory and descriptors.
//!
//! The kernel lets only a single-threaded process create or join a user namespace, and a library cannot
//! choose how many threads its caller has. A `vfork`-style child is a process of its own as far as that
//! rule goes, yet whatever it opens is ours when it exits. So nothing is copied, nothing is executed,
//! and no descriptor has to be passed over a socket.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::{io, ptr};

/// The helper's stack has no guard page, so it is far larger than the few shallow frames it ever holds.
pub(crate) const STACK_BYTES: usize = 256 * 1024;

struct Job<F, T> {
    work: Option<F>,
    outcome: Option<T>,
}

/// Runs `work` in the helper, while the calling thread is suspended.
///
/// # Safety
///
/// `work` runs on the calling thread's thread-local storage, in a process that the C library does not know
/// of. It may make system calls, and must not allocate, free, lock or panic.
pub(crate) unsafe fn run<F: FnOnce() -> T, T>(work: F) -> io::Result<T> {
    let mut job = Job { work: Some(work), outcome: None };
    // u128 gives the 16-byte alignment that every ABI wants of a stack.
    let mut stack = Box::<[u128]>::new_uninit_slice(STACK_BYTES / size_of::<u128>());
    // The low byte, the signal sent at exit, stays zero: that hides the helper from the program's own
    // SIGCHLD handler and `wait` calls.
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_FILES;

    // A handler that ran in the helper would act on our memory as if we had been signalled.
    let blocked = BlockedSignals::all();
    // SAFETY: CLONE_VFORK suspends this thread until the helper has exited, so `stack` and `job` outlive
    // it and nothing else touches them. `start::<F, T>` is given the `Job<F, T>` that it expects.
    let pid = unsafe {
        libc::clone(start::<F, T>, stack.as_mut_ptr_range().end.cast(), flags, (&raw mut job).cast())
    };
    if pid < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: a null status is allowed. The helper is already exiting and no signal can interrupt the wait.
    unsafe { libc::waitpid(pid, ptr::null_mut(), libc::__WCLONE) };
    drop(blocked);

    job.outcome.ok_or_else(|| io::Error::other("the helper process was killed, perhaps by a seccomp filter"))
}

extern "C" fn start<F: FnOnce() -> T, T>(job: *mut c_void) -> c_int {
    // SAFETY: `run` passes its own `Job<F, T>`, and is suspended for as long as this runs.
    let job = unsafe { &mut *job.cast::<Job<F, T>>() };
    job.outcome = job.work.take().map(|work| work());
    0
}

/// Holds back every signal from this thread until dropped.
pub(crate) struct BlockedSignals {
    previous: libc::sigset_t,
}

impl BlockedSignals {
    pub(crate) fn all() -> Self {
        let mut all = MaybeUninit::zeroed();
        let mut previous = MaybeUninit::zeroed();
        // SAFETY: both pointers are to signal sets, for which zeroes are a valid value.
        unsafe {
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), previous.as_mut_ptr());
            Self { previous: previous.assume_init() }
        }
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        // SAFETY: `previous` is a valid set, and the old one need not be returned.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.previous, ptr::null_mut()) };
    }
}
