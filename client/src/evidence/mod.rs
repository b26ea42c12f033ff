//! What a job leaves behind for whoever has to find out why it failed. Start at [`Recorder`].
//!
//! ```text
//!  feeds ──▶ recorder ──▶ record ──▶ secrets (masked) ──▶ files, report ──▶ Artifacts ──▶ folder
//! ```
//!
//! A machine that is lost takes all with it, so the evidence is copied as it comes.

mod bounded;
mod files;
mod folder;
mod programs;
mod record;
mod recorder;
mod report;
mod secrets;

pub(crate) use self::secrets::{of_answer as secrets_of_answer, of_own_user as secrets_of_user};
pub use self::{folder::Artifacts, recorder::Recorder};
