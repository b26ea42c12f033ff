//! Labs on a host's bridge, with the provisioners that people run there. Each host is a namespace of the test's own.

#![allow(clippy::unwrap_used, reason = "helpers fail as the tests that call them do")]

mod bridges;
mod cluster;
mod containers;
mod inventories;
mod ironic;

use playpen_tests::{Shell, built};

/// A host with the bridge `br0`, on which it is 172.22.0.1, and with Ironic and Ansible on its `PATH`.
async fn host(lab: &str) -> Shell {
    let mut shell = Shell::isolated().await;
    let tools = [built("playpen").parent().unwrap().into(), built("../hack/provisioners/bin")];
    let inherited = std::env::var_os("PATH").unwrap();
    shell.set(
        "PATH",
        std::env::join_paths(tools.into_iter().chain(std::env::split_paths(&inherited))).unwrap(),
    );
    shell.set("PLAYPEN_KEY", "rig");
    shell.set("LANG", "C.UTF-8");
    shell.set("ANSIBLE_PYTHON_INTERPRETER", built("../hack/provisioners/bin/python"));
    std::fs::write(shell.path("lab.yaml"), lab).unwrap();
    shell.script("ip link add br0 up type bridge; ip address add 172.22.0.1/24 dev br0").await.success();
    shell
}

/// Takes the lab down, and checks that it has left nothing.
async fn down(shell: &Shell) {
    assert_eq!(shell.script("playpen down; ip -brief link | grep -c playpen || true").await.success(), "0\n");
    shell.has_no_lab().await;
}
