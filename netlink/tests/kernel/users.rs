//! Runs the other tests again with less privilege. Giving privilege up takes root, so without it these say
//! that they are skipped: the other tests are then unprivileged already.

#![allow(unsafe_code, reason = "privilege is given up between fork and exec")]

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;

use playpen_netlink::{Namespace, check_tun, confine};
use rustix::fs::{CWD, FileType, Mode};
use rustix::mount::{MountFlags, MountPropagationFlags};
use rustix::process::{Gid, Uid};
use rustix::thread::{CapabilitySet, UnshareFlags};

use crate::output;

fn is_root() -> bool {
    let is_root = rustix::process::geteuid().is_root();
    if !is_root {
        // Not `eprintln!`, whose output the harness hides when a test passes.
        let test = std::thread::current();
        let line = format!("SKIPPED: {}, because it needs root\n", test.name().unwrap_or_default());
        io::stderr().write_all(line.as_bytes()).unwrap();
    }
    is_root
}

/// This program, set to run the tests that `arguments` select.
fn tests(arguments: &[&str]) -> Command {
    // By this path, since another user may not be able to reach the build directory.
    let mut command = Command::new("/proc/self/exe");
    command.args(arguments);
    command
}

fn assert_passes(command: &mut Command) {
    let report = output(command);
    assert!(!report.contains(" 0 passed"), "{report}");
}

/// Runs `command` as `nobody`, with a private `/dev/net` whose `tun` has this mode, or is missing.
fn as_nobody(command: &mut Command, tun_mode: Option<u32>) -> &mut Command {
    let hook = move || -> io::Result<()> {
        // SAFETY: this does not unshare the descriptor table.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }?;
        rustix::mount::mount_change(c"/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        rustix::mount::mount(c"none", c"/dev/net", c"tmpfs", MountFlags::empty(), None)?;
        if let Some(mode) = tun_mode {
            let path = c"/dev/net/tun";
            let device = rustix::fs::makedev(10, 200);
            rustix::fs::mknodat(CWD, path, FileType::CharacterDevice, Mode::empty(), device)?;
            rustix::fs::chmod(path, Mode::from_raw_mode(mode))?;
        }
        rustix::thread::set_thread_groups(&[])?;
        rustix::thread::set_thread_gid(Gid::from_raw(65534))?;
        Ok(rustix::thread::set_thread_uid(Uid::from_raw(65534))?)
    };
    // SAFETY: the hook makes only system calls.
    unsafe { command.current_dir("/").pre_exec(hook) }
}

/// Runs `command` as a container's root: with these capabilities, and no others.
fn with_only(command: &mut Command, kept: CapabilitySet) -> &mut Command {
    let hook = move || {
        for capability in CapabilitySet::all().difference(kept).iter_names().map(|(_, capability)| capability)
        {
            // The kernel may be too old to know this one.
            let _ = rustix::thread::remove_capability_from_bounding_set(capability);
        }
        Ok(())
    };
    // SAFETY: the hook makes only system calls.
    unsafe { command.pre_exec(hook) }
}

#[test]
fn everything_works_without_root() {
    if is_root() {
        assert_passes(as_nobody(&mut tests(&["--skip", "users::"]), Some(0o666)));
    }
}

#[test]
fn everything_works_for_a_root_without_sys_admin() {
    if is_root() {
        assert_passes(with_only(&mut tests(&["--skip", "users::"]), CapabilitySet::SETFCAP));
    }
}

#[test]
fn a_pod_needs_only_net_admin() {
    if is_root() {
        let pod = Namespace::create().unwrap();
        let mut command = tests(&["--ignored", "users::in_a_pod"]);
        pod.enter(&mut command);
        assert_passes(with_only(command.env("IN_A_POD", "1"), CapabilitySet::NET_ADMIN));
    }
}

#[tokio::test]
#[ignore = "run by a_pod_needs_only_net_admin"]
async fn in_a_pod() {
    assert!(std::env::var_os("IN_A_POD").is_some(), "this would change the host's network");
    let pod = Namespace::current();
    let _tunnel_end = pod.open_tap("vxlan0").unwrap();
    pod.make_persistent_tap("tap0").unwrap();
    pod.links().unwrap().add_sealed_bridge("br0", &["vxlan0", "tap0"]).await.unwrap();

    let mut qemu = tests(&["--ignored", "users::as_qemu"]);
    confine(&mut qemu);
    assert_passes(&mut qemu);
}

#[test]
#[ignore = "run by in_a_pod"]
fn as_qemu() {
    assert!(std::env::var_os("IN_A_POD").is_some(), "this would change the host's network");
    Namespace::current().open_tap("tap0").unwrap();
    let message = Namespace::current().open_tap("another").unwrap_err().to_string();
    assert!(message.contains("CAP_NET_ADMIN"), "{message}");
}

#[test]
fn what_is_missing_is_reported_with_its_fix() {
    if !is_root() {
        return;
    }
    let expecting = |fix| {
        let mut command = tests(&["--ignored", "users::setting_up_fails"]);
        command.env("FIX", fix);
        command
    };
    assert_passes(as_nobody(&mut expecting("modprobe tun"), None));
    assert_passes(as_nobody(&mut expecting("chmod 0666"), Some(0o600)));
    assert_passes(with_only(&mut expecting("CAP_SETFCAP"), CapabilitySet::empty()));
}

#[test]
#[ignore = "run by what_is_missing_is_reported_with_its_fix"]
fn setting_up_fails() {
    let message = check_tun().and_then(|()| Namespace::create()).unwrap_err().to_string();
    assert!(message.contains(&std::env::var("FIX").unwrap()), "{message}");
}
