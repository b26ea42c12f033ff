//! The tunnel as its users meet it: with stock WireGuard, on bad paths, without root, and with ways out.

#![allow(clippy::unwrap_used, reason = "helpers fail as the tests that call them do")]

mod hosts;
mod path;
mod paths;
mod stock;
mod ways_out;

use playpen_client::{BootSource, Reset};
use playpen_tests::{Claimed, Program, Terminal};

/// The folder of the guest that boots from the network.
async fn guest() -> String {
    let command = std::process::Command::new(playpen_tests::repository("hack/guest"));
    Program::start(command).wait().await.success().trim().into()
}

/// Network-boots the guest, and returns its shell.
async fn boot(claimed: &Claimed) -> Terminal {
    let _dnsmasq = claimed.dnsmasq(guest().await.as_ref(), &["--dhcp-boot=boot.efi"]).await;
    claimed.bmc().boot_once(BootSource::Pxe).await.unwrap();
    claimed.bmc().reset(Reset::On).await.unwrap();
    let mut terminal = claimed.terminal().await;
    assert!(terminal.booted_from("pxe").await.contains("reached the gateway"));
    terminal
}

/// A script that runs `command` where the system call `call` is not permitted.
fn refusing(call: &str, command: &str) -> String {
    format!("python3 - {call} {command} <<'END'\n{}END", include_str!("refusing.py"))
}
