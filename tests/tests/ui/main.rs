//! The live page and the report, in a real browser.

#![allow(clippy::unwrap_used, reason = "helpers fail as the tests that call them do")]

mod browser;
mod guard;
mod lab;
mod pointer;
mod server;

use playpen_tests::{Program, Shell};

/// Starts `playpen` with these arguments, and gives the URL that it prints.
async fn serve(shell: &Shell, arguments: &[&str]) -> (Program, String) {
    let mut program = shell.start(&[&["playpen"], arguments].concat());
    program.printed("?token=").await;
    let url = program.output().split_whitespace().find(|word| word.contains("?token=")).unwrap().into();
    (program, url)
}
