//! The commands of whoever runs the service.

mod claims;
mod hosts;
mod tokens;

pub use claims::Claims;
pub use hosts::Hosts;
pub use tokens::Tokens;
