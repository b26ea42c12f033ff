//! Walks folders with nothing but system calls, as a process that was forked from a threaded one must.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{AtFlags, Mode, OFlags, RawDir, openat, unlinkat};
use rustix::io::Errno;

/// Bounds the stack that [`remove_tree`] takes.
const MAX_DEPTH: usize = 32;

/// Opens a folder, but not through a link.
pub(crate) fn open(parent: impl AsFd, name: &CStr) -> Result<OwnedFd, Errno> {
    openat(
        parent,
        name,
        OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        Mode::empty(),
    )
}

/// Shows `visit` each name in a folder that has not been read yet, until it finds something. Entries come and go while
/// we read, so a failure is only the end.
pub(crate) fn find<T>(folder: &OwnedFd, mut visit: impl FnMut(&CStr) -> Option<T>) -> Option<T> {
    let mut buffer = [MaybeUninit::uninit(); 2048];
    let mut entries = RawDir::new(folder, &mut buffer);
    while let Some(Ok(entry)) = entries.next() {
        let name = entry.file_name();
        if name != c"."
            && name != c".."
            && let Some(found) = visit(name)
        {
            return Some(found);
        }
    }
    None
}

/// Shows `visit` every name.
pub(crate) fn for_each(folder: &OwnedFd, mut visit: impl FnMut(&CStr)) {
    find(folder, |name| {
        visit(name);
        None::<()>
    });
}

/// The number that a name is, as under `/proc`.
pub(crate) fn number(name: &CStr) -> Option<i32> {
    name.to_str().ok()?.parse().ok()
}

/// Removes a file, or a folder with all that is in it, and says whether it is gone.
pub(crate) fn remove_tree(parent: BorrowedFd<'_>, name: &CStr) -> bool {
    remove(parent, name, MAX_DEPTH)
}

fn remove(parent: BorrowedFd<'_>, name: &CStr, depth: usize) -> bool {
    let unlink = |flags| matches!(unlinkat(parent, name, flags), Ok(()) | Err(Errno::NOENT));
    let Ok(folder) = open(parent, name) else { return unlink(AtFlags::empty()) };
    if depth > 0 {
        for_each(&folder, |name| _ = remove(folder.as_fd(), name, depth - 1));
    }
    unlink(AtFlags::REMOVEDIR)
}
