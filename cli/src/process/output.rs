//! Writes results and progress. Nothing here panics when the reader has gone: cleanup must still run.

use std::{
    fmt::Display,
    fs::{File, Permissions},
    io::{self, ErrorKind, Write},
    os::{fd::AsFd, unix::fs::PermissionsExt},
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use clap::{Arg, Args, ValueEnum};
use comfy_table::{Table, presets};
use jiff::{SignedDuration, Timestamp};
use playpen_client::{Progress, Transfer};

/// How often a long wait with nothing new to say shows that it is alive.
const REMINDER: Duration = Duration::from_secs(30);

const TRANSFER_PERIOD: Duration = Duration::from_secs(2);

static QUIET: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// The flag of every command that prints data.
#[derive(Args)]
pub struct Output {
    /// How to print the result
    #[arg(long, short, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    output: Format,
}

impl Output {
    /// Prints whichever was asked for.
    pub fn print(&self, data: serde_json::Value, text: impl Display) -> Result<()> {
        match (self.output, text.to_string()) {
            (Format::Json, _) => json(data),
            (Format::Text, text) if text.is_empty() => Ok(()),
            (Format::Text, text) => result(text),
        }
    }

    /// The same for a [`secret`].
    pub fn print_secret(&self, data: serde_json::Value, text: String) -> Result<()> {
        secret(if self.output == Format::Json { format!("{data:#}") } else { text })
    }
}

/// For a command that flattens [`Output`] and has subcommands.
pub fn also_after_subcommands(argument: Arg) -> Arg {
    argument.global(true)
}

pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    let rows = rows.map(|row| row.map(|cell| cell.replace(char::is_control, " ")));
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    table.trim_fmt()
}

/// A table's cell for how far off `end` is.
pub fn time_left(end: Option<Timestamp>) -> String {
    match end.map(|end| end.duration_since(Timestamp::now()).as_secs()) {
        None => "-".into(),
        Some(..0) => "expired".into(),
        Some(seconds @ 172_800..) => format!("{}d", seconds / 86_400),
        Some(seconds) => format!("{:#}", SignedDuration::from_secs(seconds)),
    }
}

pub fn set_quiet(quiet: bool) {
    QUIET.store(quiet, Relaxed);
}

pub fn is_quiet() -> bool {
    QUIET.load(Relaxed)
}

pub fn result(text: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

/// Prints credentials. A file that the shell has just made for them becomes its owner's alone, whatever the umask.
pub fn secret(text: impl Display) -> Result<()> {
    let file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    // One that holds something already is a log, which others may have to read.
    if file.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() == 0)
        && let Err(error) = file.set_permissions(Permissions::from_mode(0o600))
    {
        warn(format_args!(
            "others may be able to read these credentials, as the file's mode cannot be set: {error}"
        ));
    }
    result(text)
}

pub fn json(value: serde_json::Value) -> Result<()> {
    result(format_args!("{value:#}"))
}

pub fn warn(text: impl Display) {
    // One write, so that the line stays whole beside a child's output.
    let _ = io::stderr().write_all(format!("playpen: {text}\n").as_bytes());
}

pub fn progress(text: impl Display) {
    if !is_quiet() {
        warn(text);
    }
}

/// Says what a long wait is for, without repeating itself.
#[derive(Default)]
pub struct Waiting(Mutex<Option<(String, Instant)>>);

impl Waiting {
    pub fn on(&self, text: String) {
        if let Ok(mut last) = self.0.lock()
            && last.as_ref().is_none_or(|(said, at)| *said != text || at.elapsed() >= REMINDER)
        {
            progress(format_args!("waiting: {text}"));
            *last = Some((text, Instant::now()));
        }
    }
}

/// As in `1.5Gi`, and to a tenth.
pub fn rounded_size(bytes: u64) -> String {
    match bytes as f64 / f64::from(1 << 20) {
        mib if mib < 1024.0 => format!("{mib:.1}Mi"),
        mib => format!("{:.1}Gi", mib / 1024.0),
    }
}

/// Shows how far a transfer has got, once it has proved to be long.
pub fn transfers() -> Progress {
    let last = Mutex::new((String::new(), Instant::now()));
    Progress::new(move |Transfer { what, done, total, .. }| {
        let Ok(mut last) = last.lock() else { return };
        if last.0 != what {
            *last = (what.into(), Instant::now());
        } else if last.1.elapsed() >= TRANSFER_PERIOD {
            last.1 = Instant::now();
            progress(format_args!("{what}: {} of {}", rounded_size(done), rounded_size(total)));
        }
    })
}

/// Reports why a request is being repeated.
pub fn retries() -> impl Fn(&playpen_client::Error) + Send + Sync {
    let waiting = Waiting::default();
    move |error| {
        waiting.on(match error {
            // The remedy at the end is for callers who do not repeat the request by themselves.
            playpen_client::Error::Refused(refused) => {
                refused.message.split("; repeat ").next().unwrap_or_default().into()
            }
            other => other.to_string(),
        });
    }
}

pub fn is_broken_pipe(error: &anyhow::Error) -> bool {
    let cause = match error.downcast_ref() {
        Some(playpen_client::Error::System { cause, .. }) => Some(cause),
        _ => error.downcast_ref::<io::Error>(),
    };
    cause.is_some_and(|cause| cause.kind() == ErrorKind::BrokenPipe)
}
