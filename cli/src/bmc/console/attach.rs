//! The console at a terminal, or with all its output as it is.

use std::io::{self, Write};

use anyhow::Result;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};
use tokio::io::AsyncReadExt;

use crate::process::output::progress;

/// Ctrl-], as in telnet and virsh.
const LEAVE_KEY: u8 = 0x1d;

pub(super) fn show(bytes: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush())
}

pub(super) async fn attach(console: &mut playpen_client::Console) -> Result<()> {
    let terminal = RawTerminal::enter()?;
    let mut stdin = tokio::io::stdin();
    let mut keys = [0; 1024];
    let mut has_input = true;
    loop {
        tokio::select! {
            output = console.read() => show(&output?)?,
            count = stdin.read(&mut keys), if has_input => {
                let keys = &keys[..count?];
                if terminal.is_some() && keys.contains(&LEAVE_KEY) {
                    return Ok(show(b"\r\n")?);
                }
                has_input = !keys.is_empty();
                match terminal {
                    // A person can see that the machine is off.
                    Some(_) => console.write(keys).await?,
                    None if has_input => console.send(keys).await?,
                    None => {}
                }
            }
        }
    }
}

/// Passes every key to the machine, Ctrl-C too, until it is dropped.
struct RawTerminal(Termios);

impl RawTerminal {
    /// `None` if stdin is no terminal.
    fn enter() -> io::Result<Option<Self>> {
        let Ok(before) = tcgetattr(io::stdin()) else { return Ok(None) };
        progress("connected to the serial console; Ctrl-] leaves it");
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Some(Self(before)))
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        // If this fails, the terminal is gone.
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}
