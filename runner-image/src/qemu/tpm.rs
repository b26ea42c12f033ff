//! The machine's TPM, which is a process of swtpm for each run.
//!
//! A TPM counts each loss of power as a guess at a password, and swtpm locks out after three. So when QEMU
//! has gone, we take its place and shut the TPM down in order.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::environment::Environment;
use crate::process::{Process, Spawn, send_descriptor};
use crate::store::files;

/// Bounds the shutdown. swtpm may first have to finish making a key.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// swtpm's control command that hands it a socket for TPM commands.
const SET_DATA_SOCKET: [u8; 4] = 16u32.to_be_bytes();

/// `TPM2_Shutdown(TPM_SU_CLEAR)`.
const SHUTDOWN: [u8; 12] = [0x80, 0x01, 0, 0, 0, 12, 0, 0, 0x01, 0x45, 0, 0];

/// What swtpm says when it cannot save its state, as on a full disk. It runs on, and refuses every command.
const FATAL_WORDS: [&str; 2] = ["(fatal)", "Entering failure mode"];

pub(super) struct Tpm {
    process: Process,
    /// The same socket that QEMU has. It is left alone while QEMU lives.
    control: UnixStream,
}

impl Tpm {
    /// Returns QEMU's end too.
    pub fn spawn(environment: &Environment, folder: &Path) -> io::Result<(Self, OwnedFd)> {
        let (theirs, control) = UnixStream::pair()?;
        let state = format!("dir={}", files::TPM_FOLDER);
        let channel = format!("type=unixio,clientfd={}", theirs.as_raw_fd());
        let for_qemu = control.try_clone()?.into();
        let spawn = Spawn {
            program: &environment.host.swtpm,
            arguments: ["socket", "--tpm2", "--tpmstate", &state, "--ctrl", &channel].map(Into::into).into(),
            sockets: vec![theirs.into()],
            stdin: Stdio::null(),
            stdout: Stdio::null(),
        };
        let process = Process::spawn(spawn, &environment.namespace, folder)?;
        Ok((Self { process, control }, for_qemu))
    }

    /// Waits until swtpm has exited or given up. It is cancel-safe.
    pub async fn failure(&mut self) {
        tokio::select! {
            () = self.process.says(&FATAL_WORDS) => {}
            _ = self.process.wait() => {}
        }
    }

    /// How swtpm exited, if it has.
    pub async fn exit(&mut self) -> Option<String> {
        self.process.exit().await
    }

    /// For one whose state is of no more use.
    pub async fn discard(self) {
        self.process.kill().await;
    }

    /// QEMU must have gone. Returns the end of swtpm's stderr.
    pub async fn stop(self) -> String {
        if let outcome @ (Err(_) | Ok(Err(_))) =
            tokio::time::timeout(SHUTDOWN_TIMEOUT, self.shut_down()).await
        {
            tracing::debug!(?outcome, "the TPM was not shut down in order");
        }
        // It says this whenever QEMU goes.
        self.process
            .kill()
            .await
            .replace("swtpm: Data client disconnected", "")
            .trim_matches([' ', '|'])
            .into()
    }

    async fn shut_down(&self) -> io::Result<()> {
        let (mut commands, theirs) = tokio::net::UnixStream::pair()?;
        let theirs = theirs.into_std()?;
        theirs.set_nonblocking(false)?;
        send_descriptor(&self.control, &SET_DATA_SOCKET, theirs.as_fd())?;
        drop(theirs);

        commands.write_all(&SHUTDOWN).await?;
        // Any answer will do. A TPM that the firmware never started refuses, and has nothing to lose.
        commands.read_u8().await.map(drop)
    }
}
