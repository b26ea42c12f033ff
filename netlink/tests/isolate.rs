//! `isolate_process` moves a single-threaded process, with and without root, and refuses any other.

use std::error::Error;
use std::net::UdpSocket;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use playpen_netlink::{Namespace, isolate_process};

const NOBODY: u32 = 65534;

fn main() -> Result<(), Box<dyn Error>> {
    if rustix::process::geteuid().is_root() {
        let status = Command::new("/proc/self/exe").uid(NOBODY).gid(NOBODY).status()?;
        assert!(status.success(), "failed without root");
    }
    an_isolated_process_has_its_own_network_and_keeps_its_sockets()?;
    a_threaded_process_is_refused();
    Ok(())
}

fn an_isolated_process_has_its_own_network_and_keeps_its_sockets() -> Result<(), Box<dyn Error>> {
    let kept = UdpSocket::bind("127.0.0.1:0")?;
    let neighbour = UdpSocket::bind("127.0.0.1:0")?;
    let before = std::fs::read_link("/proc/self/ns/net")?;

    isolate_process()?;

    assert_ne!(std::fs::read_link("/proc/self/ns/net")?, before);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async { Namespace::current().links()?.set_up("lo").await })?;
    let _same_port_inside = UdpSocket::bind(kept.local_addr()?)?;
    neighbour.send_to(b"hello", kept.local_addr()?)?;
    kept.set_read_timeout(Some(Duration::from_secs(10)))?;
    assert_eq!(kept.recv(&mut [0; 16])?, 5);
    Ok(())
}

fn a_threaded_process_is_refused() {
    let outcome = std::thread::spawn(isolate_process).join();
    assert!(matches!(outcome, Ok(Err(playpen_netlink::Error::Threaded(2)))), "{outcome:?}");
}
