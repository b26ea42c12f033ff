//! The signals that ask a program to stop.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::{SignalsInfo, exfiltrator::WithRawSiginfo};
use tokio::{sync::mpsc, time::Instant};

/// One request to stop can arrive twice, as from `timeout`, or reach us after the child that it ended.
const ECHO: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Signal {
    pub number: i32,
    /// It came from a key at the terminal, so the whole foreground group has it already.
    pub typed: bool,
}

pub struct Signals(mpsc::Receiver<Signal>);

/// What a shell reports for a program that this signal ended.
pub fn exit_code(signal: i32) -> ExitCode {
    u8::try_from(128 + signal).unwrap_or(u8::MAX).into()
}

impl Signals {
    /// Catches them from now until the program ends.
    pub fn catch() -> Result<Self> {
        let hangup = (!is_ignored(SIGHUP)).then_some(SIGHUP);
        let mut caught =
            SignalsInfo::<WithRawSiginfo>::new([SIGINT, SIGQUIT, SIGTERM].into_iter().chain(hangup))
                .context("cannot catch signals")?;
        let (sender, receiver) = mpsc::channel(8);
        let forward = move || {
            for info in &mut caught {
                let typed = info.si_code == libc::SI_KERNEL && info.si_signo != SIGHUP;
                // With a full queue the program has heard enough.
                let _ = sender.try_send(Signal { number: info.si_signo, typed });
            }
        };
        std::thread::Builder::new().name("signals".into()).spawn(forward).context("cannot start a thread")?;
        Ok(Self(receiver))
    }

    pub async fn next(&mut self) -> Signal {
        match self.0.recv().await {
            Some(signal) => signal,
            None => std::future::pending().await,
        }
    }

    /// The result of `work`, or the exit code for the signal that came first.
    pub async fn race<T>(&mut self, work: impl Future<Output = T>) -> Result<T, ExitCode> {
        tokio::select! {
            result = work => Ok(result),
            signal = self.next() => Err(exit_code(signal.number)),
        }
    }

    /// The result of cleaning up, or `None` if a further signal says not to wait for it.
    pub async fn finish<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let start = Instant::now();
        let mut work = std::pin::pin!(work);
        loop {
            match self.race(&mut work).await {
                Err(_) if start.elapsed() < ECHO => {}
                outcome => return outcome.ok(),
            }
        }
    }
}

/// Whether we were started with this signal ignored, as by `nohup`.
fn is_ignored(signal: i32) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}
