//! Runs the user's command in a machine's namespace.

use std::{
    env,
    ffi::OsString,
    io::ErrorKind,
    os::unix::process::ExitStatusExt,
    path::Path,
    process::{ExitCode, ExitStatus},
    time::Duration,
};

use anyhow::{Context, Result};
use clap::Args;
use playpen_client::Error;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    process::{Child, Command},
    time::timeout,
};

use crate::process::{
    output,
    signals::{self, Signals},
};

/// How long the command has to clean up after a signal. CI systems kill us about 10 s after theirs.
const EXIT_GRACE: Duration = Duration::from_secs(5);

/// How long after the command a holder that was killed may be seen to have gone.
const NEWS_OF_A_KILL: Duration = Duration::from_millis(200);

/// The shell's codes for a command that cannot be run, and for one that is not there.
const NOT_RUNNABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(Args)]
pub struct UserCommand {
    /// The command and its arguments [default: $SHELL]
    #[arg(value_name = "CMD", trailing_var_arg = true)]
    words: Vec<OsString>,
}

impl UserCommand {
    fn program(&self) -> OsString {
        let shell = || env::var_os("SHELL").filter(|shell| !shell.is_empty());
        self.words.first().cloned().or_else(shell).unwrap_or("sh".into())
    }

    /// Says so if the command is not there, before a machine is spent on it.
    pub fn missing(&self) -> Option<ExitCode> {
        let program = self.program();
        let found = match Path::new(&program) {
            path if path.components().count() > 1 => path.exists(),
            _ => which::which_in(&program, Some(search_path()), ".").is_ok(),
        };
        (!found).then(|| {
            output::warn(format_args!("cannot run {program:?}: there is no such program"));
            NOT_FOUND.into()
        })
    }

    /// Starts it, or says why it cannot be started and gives the exit code for that.
    pub fn start(&self, inside: impl FnOnce(OsString) -> std::process::Command) -> Result<Running, ExitCode> {
        let mut command = inside(self.program());
        command.args(self.words.iter().skip(1)).env("PATH", search_path());
        playpen_netlink::die_with_parent(&mut command);
        Command::from(command).spawn().map(Running).map_err(|error| {
            output::warn(format_args!("cannot run {:?}: {error}", self.program()));
            if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { NOT_RUNNABLE }.into()
        })
    }
}

pub struct Running(Child);

impl Running {
    /// Waits until it ends, we are told to stop, or `lost` says that the machine is gone.
    pub async fn wait(self, lost: impl Future<Output = Error>, signals: &mut Signals) -> Result<ExitCode> {
        let Self(mut child) = self;
        let mut lost = std::pin::pin!(lost);
        loop {
            tokio::select! {
                // A lab's holder ends the command too, whose own exit code must not pass for a result then.
                biased;
                error = &mut lost => {
                    stop(&mut child, libc::SIGTERM, signals).await;
                    return Err(error.into());
                }
                status = child.wait() => {
                    let status = status.context("cannot wait for the command")?;
                    if status.signal() == Some(libc::SIGKILL) && let Ok(error) = timeout(NEWS_OF_A_KILL, lost).await {
                        return Err(error.into());
                    }
                    return Ok(exit_code(status));
                }
                // What Ctrl-C means is up to the command: an interpreter goes on.
                signal = signals.next() => if !signal.typed {
                    let status = stop(&mut child, signal.number, signals).await;
                    return Ok(status.map_or(signals::exit_code(signal.number), exit_code));
                },
            }
        }
    }
}

/// Passes the signal on, and returns the command's status if it ends by itself. Else it is killed, after
/// the grace or at a second signal.
async fn stop(child: &mut Child, signal: i32, signals: &mut Signals) -> Option<ExitStatus> {
    if let (Some(pid), Some(signal)) =
        (child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)), Signal::from_named_raw(signal))
    {
        let _ = kill_process(pid, signal);
    }
    if let Ok(Some(Ok(status))) = timeout(EXIT_GRACE, signals.finish(child.wait())).await {
        return Some(status);
    }
    let _ = child.kill().await;
    None
}

fn exit_code(status: ExitStatus) -> ExitCode {
    let code = status.code().and_then(|code| u8::try_from(code).ok());
    code.map_or_else(|| signals::exit_code(status.signal().unwrap_or_default()), ExitCode::from)
}

/// `PATH`, and then our own folder, so that `playpen power` works however we were started.
fn search_path() -> OsString {
    let path = env::var_os("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin".into());
    let own = env::current_exe().ok().and_then(|program| Some(program.parent()?.to_owned()));
    let own = own.filter(|own| !env::split_paths(&path).any(|folder| folder == *own));
    env::join_paths(env::split_paths(&path).chain(own)).unwrap_or(path)
}
