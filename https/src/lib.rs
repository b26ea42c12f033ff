//! The HTTPS plumbing that Playpen's operator, runner and client share, on rustls with ring.
//!
//! - [`Authority`] and [`Credentials`] make certificates.
//! - [`serve`] runs an axum router behind TLS, within limits, and shows handlers the client's certificates.
//! - [`Connector`] talks to a server that is known by its exact certificate, or by its authority.
//! - [`body_reader`] and [`body_writer`] join a large body to a thread that blocks.
//! - [`relay()`] carries connections on, unread, as into or out of a network namespace.

mod certificates;
mod client;
mod crypto;
mod error;
mod pipe;
mod relay;
mod server;

pub use certificates::{Authority, Credentials, parse_certificates, signing_request};
pub use client::{Connector, causes, with_causes};
pub use crypto::install_crypto;
pub use error::Error;
pub use pipe::{body_reader, body_writer};
pub use relay::{relay, relay_by_name};
pub use rustls::pki_types::CertificateDer;
pub use server::{
    ConnectionId, MAX_CONNECTIONS, serve, serve_at_most, serve_plain,
    tls::{ClientAuth, ClientVerifier, PeerCertificates, server_config},
};
