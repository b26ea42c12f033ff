//! Snapshots, judged from inside real guests. `local/disks.rs` and `local/snapshots.rs` have what needs no boot.

#![allow(clippy::unwrap_used, reason = "helpers fail as the tests that call them do")]

mod cluster;
mod devices;
mod failures;
mod files;
mod labs;
mod marks;
mod rewinding;

use std::path::PathBuf;

use playpen_tests::{Claimed, LocalServer, Terminal, guest_media};

/// Boots a machine of the lab to its shell.
async fn boot(claimed: &Claimed, machine: &str) -> Terminal {
    let media = guest_media(claimed.lab.allocation().pod.architecture).await;
    let mut terminal = claimed.boot_iso(machine, &media).await;
    terminal.run("dmesg -n 1").await;
    terminal
}

/// What `playpen snapshot` prints, given these words.
async fn snapshot(claimed: &Claimed, words: &str) -> String {
    claimed.script(&format!("playpen snapshot {words}")).await.success()
}

/// The work folder of the runner of a machine.
fn work_folder(server: &LocalServer, claimed: &Claimed, machine: usize) -> PathBuf {
    server.state("machines").join(&claimed.lab.allocation().all_machines()[machine].pod.name)
}

/// The files of this name that a runner has for its snapshots.
fn saved_files(folder: &std::path::Path, name: &str) -> Vec<PathBuf> {
    let copies = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    copies
        .filter(|copy| !copy.ends_with("machine"))
        .map(|copy| copy.join(name))
        .filter(|file| file.exists())
        .collect()
}
