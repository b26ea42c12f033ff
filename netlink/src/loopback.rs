//! Keeps a child on loopback where it cannot have a network namespace, as in a pod with no capability.
//!
//! A seccomp filter stops the child whenever it asks for an IP socket. A thread of ours makes that socket, binds it to
//! `lo`, and puts it among the child's descriptors. Only `CAP_NET_RAW` could bind it to anything else. The thread reads
//! nothing of the child's memory, so nothing can change between its check and the call.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::{MaybeUninit, offset_of};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, seccomp_data, sock_filter};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use socket2::Socket;

// From <linux/audit.h>. Both are little-endian, so an argument's low half comes first.
#[cfg(target_arch = "x86_64")]
const AUDIT_ARCH: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const AUDIT_ARCH: u32 = 0xc000_00b7;

const fn load(offset: usize) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset as u32 }
}

/// Skips `jt` instructions if the loaded word is `k`, and otherwise `jf`.
const fn compare(k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | BPF_JEQ | BPF_K) as u16, jt, jf, k }
}

const fn verdict(k: u32) -> sock_filter {
    sock_filter { code: (BPF_RET | BPF_K) as u16, jt: 0, jf: 0, k }
}

static FILTER: [sock_filter; 10] = [
    load(offset_of!(seccomp_data, arch)),
    compare(AUDIT_ARCH, 1, 0),
    verdict(libc::SECCOMP_RET_KILL_PROCESS),
    load(offset_of!(seccomp_data, nr)),
    compare(libc::SYS_socket as u32, 0, 4),
    load(offset_of!(seccomp_data, args)),
    compare(libc::AF_INET as u32, 1, 0),
    compare(libc::AF_INET6 as u32, 0, 1),
    verdict(libc::SECCOMP_RET_USER_NOTIF),
    verdict(libc::SECCOMP_RET_ALLOW),
];

/// Binds each IP socket of the child, and of its children, to loopback. It needs Linux 5.9, and no privilege.
///
/// This holds a program that others can make dial, and is no sandbox for one that they can rewrite. Spawn the command
/// once. If the kernel lacks anything, the spawn fails or the child gets no IP socket at all.
pub fn keep_on_loopback(command: &mut Command) -> io::Result<()> {
    let (ours, theirs) = UnixStream::pair()?;
    let hook = move || {
        rustix::thread::set_no_new_privs(true)?;
        let program = libc::sock_fprog { len: FILTER.len() as u16, filter: FILTER.as_ptr().cast_mut() };
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        // SAFETY: the kernel only reads `program` and the instructions that it points to.
        let listener = unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
        };
        if listener < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the call has just made this descriptor, and nothing else has it.
        let listener = unsafe { OwnedFd::from_raw_fd(listener as i32) };
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut message = SendAncillaryBuffer::new(&mut space);
        let descriptors = [listener.as_fd()];
        message.push(SendAncillaryMessage::ScmRights(&descriptors));
        sendmsg(&theirs, &[IoSlice::new(&[0])], &mut message, SendFlags::NOSIGNAL)?;
        Ok(())
    };
    // SAFETY: the hook makes only system calls, so it is safe between fork and exec.
    unsafe { command.pre_exec(hook) };
    // It ends with the child, or with the command if that is never spawned. After it, the child's `socket` fails.
    let attend = move || receive_listener(&ours).map(|listener| serve(&listener));
    std::thread::Builder::new().name("loopback".into()).spawn(attend).map(drop)
}

fn receive_listener(from: impl AsFd) -> Option<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut message = RecvAncillaryBuffer::new(&mut space);
    retry_on_intr(|| recvmsg(&from, &mut [IoSliceMut::new(&mut [0])], &mut message, RecvFlags::CMSG_CLOEXEC))
        .ok()?;
    let RecvAncillaryMessage::ScmRights(mut descriptors) = message.drain().next()? else { return None };
    descriptors.next()
}

fn serve(listener: &OwnedFd) {
    loop {
        let mut watched = [PollFd::new(listener, PollFlags::IN)];
        if retry_on_intr(|| poll(&mut watched, None)).is_err()
            || !watched[0].revents().contains(PollFlags::IN)
        {
            return;
        }
        // SAFETY: zeroes are a valid `seccomp_notif`, and the kernel demands them.
        let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // This and the answer fail if a signal has interrupted the call, which the child then makes again.
        if control(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call).is_ok() {
            let (val, error) = match give_socket(listener, &call) {
                Ok(descriptor) => (descriptor.into(), 0),
                Err(error) => (0, -error.raw_os_error().unwrap_or(libc::EACCES)),
            };
            let mut answer = libc::seccomp_notif_resp { id: call.id, val, error, flags: 0 };
            let _ = control(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &mut answer);
        }
    }
}

/// Returns the number that the socket has in the child.
fn give_socket(listener: &OwnedFd, call: &libc::seccomp_notif) -> io::Result<i32> {
    let [domain, kind, protocol, ..] = call.data.args.map(|argument| argument as i32);
    let socket = Socket::new(domain.into(), kind.into(), Some(protocol.into()))?;
    socket.bind_device(Some(b"lo"))?;
    let mut gift = libc::seccomp_notif_addfd {
        id: call.id,
        flags: 0,
        srcfd: socket.as_raw_fd() as u32,
        newfd: 0,
        newfd_flags: (kind & libc::SOCK_CLOEXEC) as u32,
    };
    control(listener, libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut gift)
}

fn control<T>(listener: &OwnedFd, request: libc::Ioctl, argument: &mut T) -> io::Result<i32> {
    // A request has the size of its argument in it.
    debug_assert_eq!((request as usize >> 16) & 0x3fff, size_of::<T>());
    // SAFETY: each caller passes the type that its request reads or writes.
    let result = unsafe { libc::ioctl(listener.as_raw_fd(), request, std::ptr::from_mut(argument)) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
