//! The background processes of `playpen up`.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

use crate::{Shell, eventually, when};

impl Shell {
    /// The holders that commands of this shell have started or, with `is_server`, their private servers.
    pub fn daemons(&self, is_server: bool) -> Vec<Pid> {
        let home = self.path("").display().to_string();
        let is_one = |pid: &Pid| {
            let read = |name| fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap_or_default();
            let line = read("cmdline");
            // A sweeper has its parent's command line.
            line.contains("\0hold\0")
                && line.contains(&home)
                && line.contains("--server") == is_server
                && read("comm") == "playpen\n"
        };
        let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
        names.filter_map(|name| Pid::from_raw(name.to_str()?.parse().ok()?)).filter(is_one).collect()
    }

    /// Ends the one such daemon, and waits until it has gone.
    pub async fn kill_daemon(&self, is_server: bool, signal: Signal) {
        let daemons = self.daemons(is_server);
        assert_eq!(daemons.len(), 1, "{daemons:?}");
        kill_process(daemons[0], signal).unwrap();
        eventually("it has gone", async || when(self.daemons(is_server), Vec::is_empty)).await;
    }

    /// Waits until no daemon is left, and no file of a lab or of a private key.
    pub async fn has_no_lab(&self) {
        let files =
            "find tmp .local/state/playpen/labs .local/state/playpen/keys -mindepth 1 2>/dev/null || true";
        let left = async || (self.daemons(false), self.daemons(true), self.script(files).await.success());
        eventually("nothing is left", async || when(left().await, |left| *left == Default::default())).await;
    }
}
