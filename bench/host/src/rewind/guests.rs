//! The same Linux on a machine of Playpen's, and in a QEMU of our own.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use playpen_client::{Console, Lab, Reset};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use crate::hosts::succeed;
use crate::machine::{self, QEMU, RunningQemu};
use crate::server::LocalServer;

const DEADLINE: Duration = Duration::from_secs(600);

pub trait Guest {
    async fn save(&mut self) -> Result<()>;
    async fn restore(&mut self) -> Result<()>;
    async fn type_line(&mut self, line: &str) -> Result<()>;
    /// Returns what came up to the end of `text`.
    async fn read_until(&mut self, text: &str) -> Result<Vec<u8>>;

    async fn wait_for_prompt(&mut self) -> Result<()> {
        for text in ["playpen-guest: ready", "# "] {
            timeout(DEADLINE, self.read_until(text)).await??;
        }
        Ok(())
    }

    /// Returns once a command in its shell has succeeded.
    async fn run(&mut self, command: &str) -> Result<()> {
        self.type_line(&format!("{command}; echo $? EN''D\r")).await?;
        let seen = timeout(DEADLINE, self.read_until(" END")).await??;
        ensure!(seen.ends_with(b"\n0 END"), "`{command}` failed: {}", seen.escape_ascii());
        Ok(())
    }
}

pub struct Lent {
    lab: Lab,
    console: Console,
    playpen: PathBuf,
}

/// The options of Playpen's QEMU that say what its board is, and the file of its UEFI variables.
pub struct Board {
    options: Vec<String>,
    variables: Vec<u8>,
}

impl Lent {
    pub async fn claim(server: &LocalServer, memory: &str, image: &Path) -> Result<Self> {
        let lab =
            machine::claim(server, json!({"memory": memory, "disks": [{"size": "2Gi", "image": image}]}))
                .await?;
        let console = lab.connection().bmc()?.console().await?;
        Ok(Self { lab, console, playpen: server.playpen(&[]).get_program().into() })
    }

    pub async fn boot(&mut self) -> Result<()> {
        self.lab.connection().bmc()?.reset(Reset::On).await?;
        self.wait_for_prompt().await
    }

    /// It must be on.
    pub fn board(&self) -> Result<Board> {
        let qemu = RunningQemu::find()?;
        Ok(Board {
            options: qemu.board(),
            variables: std::fs::read(qemu.process.join("cwd/uefi-variables.fd"))?,
        })
    }

    pub async fn release(self) -> Result<()> {
        Ok(self.lab.release().await?)
    }

    async fn snapshot(&self, verb: &str) -> Result<()> {
        let mut command = Command::from(self.lab.connection().command(&self.playpen));
        ensure!(command.args(["snapshot", verb, "a"]).status().await?.success(), "cannot {verb}");
        Ok(())
    }
}

impl Guest for Lent {
    async fn save(&mut self) -> Result<()> {
        self.snapshot("save").await
    }

    async fn restore(&mut self) -> Result<()> {
        self.snapshot("restore").await
    }

    async fn type_line(&mut self, line: &str) -> Result<()> {
        Ok(self.console.write(line.as_bytes()).await?)
    }

    async fn read_until(&mut self, text: &str) -> Result<Vec<u8>> {
        let mut seen = Vec::new();
        self.console.read_until(text, |piece| std::io::Write::write_all(&mut seen, piece)).await?;
        Ok(seen)
    }
}

/// It has the board, the screen and the disk, and none of the other devices that it would have to save.
pub struct Plain {
    _qemu: Child,
    keys: ChildStdin,
    output: BufReader<ChildStdout>,
    monitor: BufReader<UnixStream>,
}

impl Plain {
    pub async fn boot(server: &LocalServer, board: &Board, image: &Path) -> Result<Self> {
        let folder = server.folder.path();
        std::fs::write(folder.join("variables.raw"), &board.variables)?;
        std::fs::copy(image, folder.join("disk.raw"))?;
        std::fs::File::options().write(true).open(folder.join("disk.raw"))?.set_len(2 << 30)?;
        for name in ["variables", "disk"] {
            let convert = ["convert", "-O", "qcow2", &format!("{name}.raw"), &format!("{name}.qcow2")];
            succeed(server.command("qemu-img", &convert), "")?;
        }
        let listener = tokio::net::UnixListener::bind(folder.join("monitor"))?;
        // As in Playpen, nothing is flushed to the host's disk. The first drive gets the saved memory.
        let devices = "-nodefaults -display none -device VGA -serial stdio -qmp unix:monitor \
            -drive if=none,id=disk,file=disk.qcow2,cache=unsafe -device virtio-blk-pci,drive=disk,addr=2 \
            -drive if=pflash,unit=1,file=variables.qcow2,cache=unsafe";
        let mut command = Command::from(server.command(QEMU, &Vec::from_iter(devices.split_whitespace())));
        let mut qemu = command
            .args(&board.options)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let mut guest = Self {
            keys: qemu.stdin.take().context("QEMU has no input")?,
            output: BufReader::new(qemu.stdout.take().context("QEMU has no output")?),
            monitor: BufReader::new(timeout(DEADLINE, listener.accept()).await??.0),
            _qemu: qemu,
        };
        guest.execute(json!({"execute": "qmp_capabilities"})).await?;
        guest.wait_for_prompt().await.map(|()| guest)
    }

    async fn execute(&mut self, command: Value) -> Result<Value> {
        self.monitor.write_all(command.to_string().as_bytes()).await?;
        loop {
            let mut line = String::new();
            self.monitor.read_line(&mut line).await?;
            let message: Value = serde_json::from_str(&line)?;
            ensure!(message.get("error").is_none(), "QEMU refused {command}: {line}");
            if let Some(answer) = message.get("return") {
                return Ok(answer.clone());
            }
        }
    }

    async fn tell(&mut self, line: &str) -> Result<()> {
        let answer = self
            .execute(json!({"execute": "human-monitor-command", "arguments": {"command-line": line}}))
            .await?;
        ensure!(answer == "", "QEMU refused `{line}`: {answer}");
        Ok(())
    }
}

impl Guest for Plain {
    async fn save(&mut self) -> Result<()> {
        self.tell("savevm a").await
    }

    async fn restore(&mut self) -> Result<()> {
        self.tell("loadvm a").await
    }

    async fn type_line(&mut self, line: &str) -> Result<()> {
        Ok(self.keys.write_all(line.as_bytes()).await?)
    }

    async fn read_until(&mut self, text: &str) -> Result<Vec<u8>> {
        let mut seen = Vec::new();
        while !seen.ends_with(text.as_bytes()) {
            seen.push(self.output.read_u8().await?);
        }
        Ok(seen)
    }
}
