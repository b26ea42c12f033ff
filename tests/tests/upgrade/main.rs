//! What the last release made, in the hands of today's program: a cluster's claims, and one host's folders.

#![allow(clippy::unwrap_used, clippy::expect_used, reason = "helpers fail as the tests that call them do")]

mod cluster;
mod folders;

use std::path::PathBuf;

use playpen_tests::Shell;

/// A file of the release: `playpen`, or `source/…`.
fn released(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("PLAYPEN_TEST_RELEASE").expect("run this through hack/test")).join(name)
}

/// Puts the release's program on `PATH`, as `released`.
async fn add_release(shell: &Shell) {
    std::os::unix::fs::symlink(released("playpen"), shell.path("bin/released")).unwrap();
    shell.run(&["released", "--version"]).await.success();
}
