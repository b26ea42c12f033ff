//! Playpen on one host.

#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers fail as the tests that call them do")]

mod disks;
mod doctor;
mod embedded;
mod keys;
mod kubeconfigs;
mod lab_files;
mod manual;
mod observing;
mod pools;
mod rigs;
mod scarcity;
mod serve;
mod sharing;
mod snapshots;
mod state_folder;

mod contract {
    playpen_tests::contract_tests!(playpen_tests::LocalServer);
}
