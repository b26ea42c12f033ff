//! As much of QEMU's machine protocol as a BMC needs: a few commands, and how a run ends.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use futures::{SinkExt, StreamExt};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use tokio::net::UnixStream;
use tokio_util::codec::{Framed, LinesCodec};

use crate::process::send_descriptor;

/// Bounds one message from QEMU.
const MAX_MESSAGE_BYTES: usize = 64 << 10;

/// Bounds each command. The first also waits for QEMU to build the machine, on a node that may be busy.
pub(super) const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);

/// What QEMU calls the socket over which its state goes, and that as a URI.
const STATE: &str = "state";
const STATE_URI: &str = "fd:state";

#[derive(Debug, thiserror::Error)]
pub(crate) enum QmpError {
    #[error("QEMU exited")]
    Closed,
    #[error("QEMU did not answer `{0}` within {COMMAND_TIMEOUT:?}")]
    Silent(&'static str),
    #[error("QEMU refused `{0}`: {1}")]
    Refused(&'static str, String),
    #[error("QEMU sent a message that is not QMP: {0}")]
    Garbled(#[from] serde_json::Error),
    #[error("QEMU sent a message of more than {MAX_MESSAGE_BYTES} bytes")]
    TooLong,
    #[error("cannot serve QEMU an image: {0}")]
    Unserved(std::io::Error),
}

/// Why the guest no longer runs.
#[derive(Debug)]
pub(crate) enum Ending {
    Rebooted,
    PoweredOff,
    /// QEMU paused it, which it does only on an error. [`Qmp::run_state`] says which.
    Paused,
    /// QEMU went away, or stopped making sense.
    Lost(QmpError),
}

/// The greeting, an answer or an event.
#[derive(Deserialize)]
struct Message {
    id: Option<u64>,
    #[serde(rename = "return", default)]
    answer: Value,
    error: Option<ErrorReply>,
    event: Option<String>,
    #[serde(default)]
    data: Value,
}

#[derive(Deserialize)]
struct ErrorReply {
    desc: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
struct Migration {
    status: String,
    error_desc: String,
    blocked_reasons: Vec<String>,
}

impl Message {
    fn ending(&self) -> Option<Ending> {
        match (self.event.as_deref()?, self.data["reason"].as_str()) {
            ("SHUTDOWN", Some("guest-reset")) => Some(Ending::Rebooted),
            ("SHUTDOWN", Some("guest-shutdown")) => Some(Ending::PoweredOff),
            ("STOP", _) => Some(Ending::Paused),
            _ => None,
        }
    }
}

pub(super) struct Qmp {
    lines: Framed<UnixStream, LinesCodec>,
    /// Tells an answer from the late one to a command that timed out.
    last_id: u64,
    /// The first ending that was announced, kept here as it may come in the middle of a command.
    ending: Option<Ending>,
    /// Whether it is we who are pausing the guest, which is no ending.
    is_pausing: bool,
}

impl Qmp {
    pub fn new(socket: UnixStream) -> Self {
        let lines = Framed::new(socket, LinesCodec::new_with_max_length(MAX_MESSAGE_BYTES));
        Self { lines, last_id: 0, ending: None, is_pausing: false }
    }

    /// Must come first. QEMU answers once it has built the whole machine.
    pub async fn negotiate(&mut self) -> Result<(), QmpError> {
        self.command("qmp_capabilities", json!({})).await
    }

    /// Returns `false` if the guest had stopped running by itself.
    pub async fn pause(&mut self) -> Result<bool, QmpError> {
        self.is_pausing = true;
        let state = async {
            self.command("stop", json!({})).await?;
            self.run_state().await
        }
        .await;
        self.is_pausing = false;
        if state? != "paused" {
            self.ending.get_or_insert(Ending::Paused);
        }
        Ok(self.ending.is_none())
    }

    /// A guest that cannot be resumed has ended.
    pub async fn resume(&mut self) -> Result<(), QmpError> {
        let resumed = self.command("cont", json!({})).await;
        if let Err(QmpError::Refused(..)) = resumed {
            self.ending.get_or_insert(Ending::Paused);
        }
        resumed
    }

    pub async fn press_power_button(&mut self) -> Result<(), QmpError> {
        self.command("system_powerdown", json!({})).await
    }

    pub async fn interrupt(&mut self) -> Result<(), QmpError> {
        self.command("inject-nmi", json!({})).await
    }

    pub async fn send_break(&mut self, line: &str) -> Result<(), QmpError> {
        self.command("chardev-send-break", json!({"id": line})).await
    }

    pub async fn send_input(&mut self, events: Vec<Value>) -> Result<(), QmpError> {
        self.command("input-send-event", json!({"events": events})).await
    }

    pub async fn save_screen(&mut self, file: &str) -> Result<(), QmpError> {
        self.command("screendump", json!({"filename": file})).await
    }

    /// In QEMU's words.
    pub async fn obstacles_to_migration(&mut self) -> Result<Vec<String>, QmpError> {
        Ok(self.execute::<Migration>("query-migrate", json!({})).await?.blocked_reasons)
    }

    /// Has QEMU begin to write its state.
    pub async fn send_state(&mut self, socket: BorrowedFd<'_>) -> Result<(), QmpError> {
        self.command("migrate-set-parameters", json!({"max-bandwidth": 1_u64 << 40})).await?;
        self.hand_over(STATE, socket).await?;
        self.command("migrate", json!({"uri": STATE_URI})).await
    }

    /// Has it begin to read that.
    pub async fn receive_state(&mut self, socket: BorrowedFd<'_>) -> Result<(), QmpError> {
        self.hand_over(STATE, socket).await?;
        self.command("migrate-incoming", json!({"uri": STATE_URI})).await
    }

    /// Gives QEMU a socket, for a later command to name.
    pub async fn hand_over(&mut self, name: &str, socket: BorrowedFd<'_>) -> Result<(), QmpError> {
        send_descriptor(self.lines.get_ref(), b" ", socket).map_err(|_| QmpError::Closed)?;
        self.command("getfd", json!({"fdname": name})).await
    }

    /// Waits for either to end. Our end of the socket must be closed.
    pub async fn migrated(&mut self) -> Result<(), QmpError> {
        let deadline = tokio::time::Instant::now() + COMMAND_TIMEOUT;
        while tokio::time::Instant::now() < deadline {
            let Migration { status, error_desc, .. } = self.execute("query-migrate", json!({})).await?;
            // It has an outcome a moment before it lets the guest be resumed.
            let is_finishing = self.run_state().await? == "finish-migrate";
            match if is_finishing { "active" } else { &*status } {
                "completed" => return Ok(()),
                "failed" | "cancelled" => return Err(QmpError::Refused("migrate", error_desc)),
                _ => tokio::time::sleep(Duration::from_millis(1)).await,
            }
        }
        Err(QmpError::Silent("migrate"))
    }

    /// Such as `running`, `internal-error` or `io-error`.
    pub async fn run_state(&mut self) -> Result<String, QmpError> {
        #[derive(Deserialize)]
        struct Answer {
            status: String,
        }
        self.execute("query-status", json!({})).await.map(|Answer { status }| status)
    }

    /// Waits for the guest to stop running. It is cancel-safe.
    pub async fn ending(&mut self) -> Ending {
        loop {
            if let Some(ending) = self.ending.take() {
                return ending;
            }
            if let Err(error) = self.receive().await {
                return Ending::Lost(error);
            }
        }
    }

    pub(super) async fn command(&mut self, command: &'static str, arguments: Value) -> Result<(), QmpError> {
        self.execute(command, arguments).await.map(|IgnoredAny| ())
    }

    async fn execute<T: DeserializeOwned>(
        &mut self,
        command: &'static str,
        arguments: Value,
    ) -> Result<T, QmpError> {
        self.last_id += 1;
        let id = self.last_id;
        let exchange = async {
            let request = json!({"execute": command, "arguments": arguments, "id": id}).to_string();
            self.lines.send(request).await.map_err(|_| QmpError::Closed)?;
            loop {
                let message = self.receive().await?;
                if message.id == Some(id) {
                    return match message.error {
                        Some(error) => Err(QmpError::Refused(command, error.desc)),
                        None => Ok(serde_json::from_value(message.answer)?),
                    };
                }
            }
        };
        tokio::time::timeout(COMMAND_TIMEOUT, exchange).await.unwrap_or(Err(QmpError::Silent(command)))
    }

    async fn receive(&mut self) -> Result<Message, QmpError> {
        use tokio_util::codec::LinesCodecError::{Io, MaxLineLengthExceeded};
        let message: Message = match self.lines.next().await {
            Some(Ok(line)) => serde_json::from_str(&line)?,
            Some(Err(MaxLineLengthExceeded)) => return Err(QmpError::TooLong),
            Some(Err(Io(_))) | None => return Err(QmpError::Closed),
        };
        let ending = message.ending().filter(|ending| !(self.is_pausing && matches!(ending, Ending::Paused)));
        self.ending = self.ending.take().or(ending);
        Ok(message)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    async fn qemu_that_says(lines: &[Value]) -> (Qmp, UnixStream) {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        for line in lines {
            theirs.write_all(format!("{line}\r\n").as_bytes()).await.unwrap();
        }
        (Qmp::new(ours), theirs)
    }

    #[tokio::test]
    async fn a_reboot_announced_during_a_command_is_not_lost() {
        let (mut qmp, qemu) = qemu_that_says(&[
            json!({"QMP": {}}),
            json!({"event": "SHUTDOWN", "data": {"guest": true, "reason": "guest-reset"}}),
            json!({"event": "STOP"}),
            json!({"return": {}, "id": 1}),
        ])
        .await;
        qmp.press_power_button().await.unwrap();
        drop(qemu);
        assert!(matches!(qmp.ending().await, Ending::Rebooted));
    }

    #[tokio::test]
    async fn a_migration_has_not_ended_until_the_guest_can_be_resumed() {
        let states = ["completed", "finish-migrate", "completed", "postmigrate"].into_iter().zip(1..);
        let answers =
            Vec::from_iter(states.map(|(status, id)| json!({"return": {"status": status}, "id": id})));
        let (mut qmp, _qemu) = qemu_that_says(&answers).await;
        qmp.migrated().await.unwrap();
        assert_eq!(qmp.last_id, 4);
    }

    #[tokio::test]
    async fn a_command_gets_its_own_answer() {
        let error = json!({"error": {"class": "GenericError", "desc": "no"}, "id": 1});
        let (mut qmp, _qemu) = qemu_that_says(&[json!({"return": {}, "id": 0}), error]).await;
        assert_eq!(qmp.resume().await.unwrap_err().to_string(), "QEMU refused `cont`: no");
        assert!(matches!(qmp.ending().await, Ending::Paused));
    }

    #[tokio::test]
    async fn a_shutdown_that_the_guest_did_not_ask_for_is_a_failure() {
        let (mut qmp, _) =
            qemu_that_says(&[json!({"event": "SHUTDOWN", "data": {"reason": "host-signal"}})]).await;
        assert!(matches!(qmp.ending().await, Ending::Lost(QmpError::Closed)));
    }
}
