//! Network namespaces, links and TUN/TAP devices, without running `ip` and without needing root.
//!
//! Start at [`Namespace`]. It hands out everything else: [`Links`] to configure interfaces, [`Device`]s
//! to move packets, sockets that live inside it, and a way to run a command there.
//!
//! ```no_run
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! use playpen_netlink::Namespace;
//!
//! let namespace = Namespace::create()?;
//! let _device = namespace.open_tun("wg0")?;
//! let links = namespace.links()?;
//! links.add_address("wg0", "10.88.0.2/24".parse()?).await?;
//! links.set_up("wg0").await?;
//!
//! let mut command = std::process::Command::new("curl");
//! namespace.enter(&mut command);
//! command.arg("http://10.88.0.1/").status()?;
//!
//! namespace.close(std::time::Duration::from_secs(5)).await;
//! # Ok(())
//! # }
//! ```
//!
//! [`isolate_process`] gives the whole process a namespace instead, and [`confine`] starts a child that
//! can do nothing to the network and cannot outlive its parent. A [`Sweeper`] cleans up after SIGKILL.

#![allow(unsafe_code, reason = "namespaces and devices are made by raw system calls")]

mod bridge;
mod child;
mod device;
mod directory;
mod error;
mod helper;
mod host_bridge;
mod links;
mod loopback;
mod namespace;
mod processes;
mod routes;
mod sweeper;
mod unshare;
mod veth;

pub use child::{confine, detach, die_with_parent, forbid_writing, replace_file};
pub use device::{Device, check_tun};
pub use error::{Error, Result};
pub use host_bridge::Bridge;
pub use links::Links;
pub use loopback::keep_on_loopback;
pub use namespace::Namespace;
pub use sweeper::Sweeper;
pub use unshare::isolate_process;
pub use veth::End;
