//! Runs a command to its exit code.

use std::process::{ExitCode, Termination};

use anyhow::Result;
use tokio::runtime::Builder;

/// A client takes one step at a time, and handing each to another thread would only slow it.
pub fn block_on<T: Termination>(work: impl Future<Output = Result<T>>) -> Result<ExitCode> {
    finish(Builder::new_current_thread(), work)
}

pub fn serve_on<T: Termination>(work: impl Future<Output = Result<T>>) -> Result<ExitCode> {
    finish(Builder::new_multi_thread(), work)
}

fn finish<T: Termination>(mut runtime: Builder, work: impl Future<Output = Result<T>>) -> Result<ExitCode> {
    let runtime = runtime.enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A read of stdin or a name lookup cannot be interrupted, and must not delay the exit.
    runtime.shutdown_background();
    outcome.map(Termination::report)
}
