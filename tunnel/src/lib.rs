//! Ethernet cables and an IP link between two hosts, over one UDP port.
//!
//! On the wire this is standard WireGuard carrying standard VXLAN, so `wg` with a kernel VXLAN device is a
//! valid peer. Here both layers are in one process: that needs no kernel module, and lets a 64 KiB TCP frame
//! stay whole until the moment it is encrypted.
//!
//! ```text
//!  TAP ─▶ cut TCP to fit ─▶ add VXLAN ─▶ fragment ───┬─▶ encrypt ─▶ UDP, in batches (GSO)
//!  TUN ─▶ cut TCP to fit ──────────────▶ fragment ───┘
//!  TAP ◀─ merge TCP ◀─ strip VXLAN ◀─┬─ reassemble ◀──── decrypt ◀─ UDP, in batches (GRO)
//!  TUN ◀─ merge TCP ◀────────────────┘
//! ```
//!
//! To use it, start at [`Tunnel::start`]. To read it, start at `engine/`, which is the picture above:
//!
//! - `packet/` has the formats, and the cutting and joining.
//! - `session/` is WireGuard: handshakes, timers, and where the peer is.
//! - `mtu.rs` finds out how large a packet the path and the peer take.
//! - `io/` is the thread that drives the engine. Nothing outside it touches a socket or a device.
//!
//! # What a cable promises
//!
//! Packets of up to 65,481 bytes cross both ways, whatever the path's MTU. Every frame is sent with finished
//! checksums, and delivered as it was sent, except that TCP may be cut differently. A run of TCP segments
//! whose checksums are right may be handed to the kernel as one, as a network card would; the kernel cuts and
//! sums it again for any receiver, such as firmware, that has not asked for offload.

mod cable;
mod capture;
mod config;
mod diagnostics;
mod engine;
mod error;
mod io;
mod loss;
mod mtu;
mod outbox;
mod packet;
mod session;

pub use cable::{Cable, Responder, Watcher, Way};
pub use capture::{Capture, Captured};
pub use config::{Config, TAP_MTU, inner_mtu};
pub use diagnostics::{Diagnostics, Unreachable};
pub use error::{Error, Result};
pub use io::{Tunnel, path_mtu};
pub use loss::FrameLoss;
