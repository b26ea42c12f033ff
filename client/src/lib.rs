//! Claims Playpen machines from a test harness.
//!
//! Start at [`Client::claim`], which claims a machine, connects to it and renews its lease. The result is a [`Lab`]:
//!
//! ```no_run
//! use playpen_client::{BootSource, ClaimOptions, Client, Reset};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let machine = Client::infer().await?.claim(&ClaimOptions::default()).await?;
//! let connection = machine.connection();
//! // The command runs in a network namespace that holds the machine's cable.
//! let _provisioner = connection.command("./my-provisioner").spawn()?;
//!
//! let bmc = connection.bmc()?;
//! bmc.boot_once(BootSource::Pxe).await?;
//! bmc.reset(Reset::On).await?;
//! bmc.console().await?.read_until("login:", |_| Ok(())).await?;
//! machine.release().await?;
//! # Ok(()) }
//! ```
//!
//! [`Client::claim_lab`] takes every option: the machines and networks of a [lab file](api::lab), a Kubernetes control
//! plane for them to join, and [`ConnectOptions`] such as ways out of the namespace. [`Client::hold`] gives a [`HeldClaim`], which is
//! renewed but not connected, as suits a control plane alone.
//!
//! The steps are there one at a time too: [`Client::alloc`], [`Connection::open`], [`Client::keep_alive`] and
//! [`Client::dealloc`]. A controller that only hands machines on needs just the first and the last.
//!
//! [`Snapshots`] save a lab and rewind it, and [`Bmc::import_disk`] gives a machine a disk image.
//!
//! [`Bmc::diagnosis`] says where a boot has stopped, [`Lab::record`] keeps the evidence, and a [`Page`] shows a lab live.
//!
//! [`Inventory`] lists a lab's machines for a provisioner, and [`rig`] reaches a lab that `playpen up` holds.
//!
//! [`Client::hosts`], [`Client::tokens`] and [`Client::revoke`] are for administrators.
//!
//! Turn on the feature `latest`, unless your program already chooses a version for `k8s-openapi`.

mod administration;
mod answer;
mod background;
mod bmc;
mod claims;
mod client;
mod connection;
mod console;
mod control_plane;
mod disks;
mod draft;
mod error;
mod evidence;
mod feed;
mod handle;
mod inventory;
mod kubeconfig;
mod lab;
mod page;
mod private_files;
mod progress;
mod retry;
pub mod rig;
mod scratch;
mod snapshots;
mod wg_quick;

pub use administration::{DrainOptions, Drained, Host, Hosts, Invite, Tokens};
pub use bmc::{Bmc, BootMode, BootSource, Drive, Fault, LogEntry, PartFault, Reset};
pub use claims::{HeldClaim, KeyStatus, KeyStore, StoredKey};
pub use client::Client;
pub use connection::{ConnectOptions, Connection, EndpointOverride, HostBridge, PortMapping};
pub use console::Console;
pub use control_plane::ControlPlaneApi;
pub use disks::ImageFormat;
pub use error::{Error, Refused, Result};
pub use evidence::{Artifacts, Recorder};
pub use handle::LabHandle;
pub use inventory::Inventory;
pub use kubeconfig::KubeconfigOrigin;
pub use lab::{ClaimOptions, ControlPlaneVersion, Lab, LabOptions};
pub use page::{ListenAddress, Page, Subject};
/// The types of requests and answers.
pub use playpen_api as api;
pub use progress::{Progress, Transfer};
pub use scratch::ScratchFolder;
pub use snapshots::{DiskImage, Seed, Snapshot, SnapshotFile, Snapshots};
/// The type of [`LabOptions::cancel`].
pub use tokio_util::sync::CancellationToken;
pub use wg_quick::wg_quick;
