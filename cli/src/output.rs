//! Writes results and progress. Nothing here panics when the reader has gone: cleanup must still run.

use std::{
    fmt::Display,
    io::{self, ErrorKind, Write},
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use clap::ValueEnum;

/// How often a long wait with nothing new to say shows that it is alive.
const REMINDER: Duration = Duration::from_secs(30);

static QUIET: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn set_quiet(quiet: bool) {
    QUIET.store(quiet, Relaxed);
}

pub fn result(text: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

pub fn json(value: serde_json::Value) -> Result<()> {
    result(format_args!("{value:#}"))
}

pub fn warn(text: impl Display) {
    // One write, so that the line stays whole beside a child's output.
    let _ = io::stderr().write_all(format!("playpen: {text}\n").as_bytes());
}

pub fn progress(text: impl Display) {
    if !QUIET.load(Relaxed) {
        warn(text);
    }
}

/// Reports why a request is being repeated, without repeating itself.
pub fn retries() -> impl Fn(&playpen_client::Error) + Send + Sync {
    let last = Mutex::new(None::<(String, Instant)>);
    move |error| {
        let text = match error {
            // The remedy at the end is for callers who do not repeat the request by themselves.
            playpen_client::Error::Refused(refused) => {
                format!("waiting: {}", refused.message.split("; repeat ").next().unwrap_or_default())
            }
            other => format!("waiting: {other}"),
        };
        if let Ok(mut last) = last.lock()
            && last.as_ref().is_none_or(|(said, at)| *said != text || at.elapsed() >= REMINDER)
        {
            progress(&text);
            *last = Some((text, Instant::now()));
        }
    }
}

pub fn is_broken_pipe(error: &anyhow::Error) -> bool {
    let cause = match error.downcast_ref() {
        Some(playpen_client::Error::System { cause, .. }) => Some(cause),
        _ => error.downcast_ref::<io::Error>(),
    };
    cause.is_some_and(|cause| cause.kind() == ErrorKind::BrokenPipe)
}
