//! Tests against the real kernel, each inside namespaces of its own.

#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers fail as the tests that call them do")]

mod bridge;
mod links;
mod processes;
mod users;

use std::process::Command;
use std::time::{Duration, Instant};

use playpen_netlink::Namespace;

/// Bounds every wait for something that should happen.
const DEADLINE: Duration = Duration::from_secs(20);

/// A shell script that will run inside `namespace`.
fn shell(namespace: &Namespace, script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script]);
    namespace.enter(&mut command);
    command
}

/// What a command prints. It must succeed.
fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

fn wait_for<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(start.elapsed() < DEADLINE, "timed out waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
