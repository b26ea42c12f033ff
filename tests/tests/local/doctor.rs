//! `playpen doctor`, and what makes the command line pleasant.

use playpen_tests::{Exit, LocalServer, Shell, contract::Site};
use rustix::process::Signal;
use serde_json::Value;

/// Checks the exit code, and each named check's verdict and words.
#[track_caller]
fn assert_report(exit: Exit, code: i32, expected: &[(&str, &str, &str)]) {
    assert_eq!(exit.code, code, "{exit:?}");
    let checks: Vec<Value> = serde_json::from_str(&exit.stdout).unwrap();
    for (name, verdict, words) in expected {
        let check = checks.iter().find(|check| check["name"] == *name).unwrap();
        assert!(check["verdict"] == *verdict && check["detail"].as_str().unwrap().contains(words), "{check}");
    }
}

#[tokio::test]
async fn with_no_server_it_checks_the_host_and_gives_a_fix_for_what_is_missing() {
    let shell = Shell::default();
    let doctor = async |before: &str| shell.script(&format!("{before} playpen doctor -o json")).await;
    assert_report(
        doctor("").await,
        0,
        &[("namespaces", "ok", ""), ("machine", "ok", "starts"), ("server", "skipped", "KUBECONFIG")],
    );
    let expected =
        [("firmware", "failed", "apt install"), ("QEMU", "ok", "qemu-system"), ("KVM", "skipped", "")];
    assert_report(doctor("PLAYPEN_FIRMWARE_DIR=/nowhere").await, 1, &expected);
    let foreign = shell.script("playpen doctor --local --arch arm64 -o json").await;
    assert_report(foreign, 0, &[("KVM", "warning", "use a host of that architecture")]);
    shell.shadow("qemu-system-x86_64", "echo 'no such accelerator' >&2; exit 1").await;
    assert_report(doctor("").await, 1, &[("machine", "failed", "no such accelerator")]);
    shell.assert_tidy();
}

#[tokio::test]
async fn it_tells_a_missing_server_from_bad_credentials_and_from_a_tunnel_that_is_blocked() {
    // Nothing answers at this address, and the host has only loopback.
    let mut server = LocalServer::start_in(Shell::isolated().await, &["--public-address=192.0.2.1"]).await;
    let blocked = server.shell.script("PLAYPEN_FIRMWARE_DIR=/nowhere playpen doctor -o json").await;
    assert_report(
        blocked,
        1,
        &[
            ("firmware", "warning", "only `run --local`"),
            ("permissions", "ok", ""),
            ("tunnel", "failed", "192.0.2.1"),
        ],
    );
    assert!(server.shell.script("playpen status").await.success().contains("You hold no claim"));
    let misspelt = server.shell.script("playpen doctor --pool smal -o json").await;
    assert_report(misspelt, 1, &[("permissions", "ok", ""), ("pools", "failed", "smal")]);

    let stranger =
        r#"sed 's/"token": "/&x/' state/kubeconfig >wrong; playpen doctor --kubeconfig wrong -o json"#;
    let expected =
        [("API", "ok", ""), ("permissions", "failed", "get a new kubeconfig"), ("tunnel", "skipped", "")];
    assert_report(server.shell.script(stranger).await, 1, &expected);
    server.stop(Signal::TERM).await.success();
    assert_report(
        server.shell.script("playpen doctor -o json").await,
        1,
        &[("API", "failed", "check that the server runs")],
    );
}

#[tokio::test]
async fn bash_completes_commands_and_flags() {
    let complete = r#"source <(playpen completions bash); set +eu
        try() { COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _playpen playpen "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}"; }
        try playpen doc; try playpen hosts drain --fo"#;
    assert_eq!(Shell::default().script(complete).await.success(), "doctor\n--force\n");
}

#[tokio::test]
async fn every_command_that_prints_data_can_print_json_and_none_prints_colour_into_a_pipe() {
    let server = LocalServer::open().await;
    server.shell.script("playpen alloc --key k").await.success();
    let outside = ["status", "renew --key k", "claims list", "tokens list"].map(String::from);
    let inside = ["power", "media", "media status", "log", "fault"]
        .map(|command| format!("connect --key k -- playpen {command}"));
    for command in outside.iter().chain(&inside) {
        server.shell.script(&format!("playpen {command} -o json")).await.json();
        let all = server
            .shell
            .script(&format!("TERM=xterm; export TERM; playpen {command} 2>&1; playpen {command} --help"))
            .await;
        assert!(!all.success().contains(['\x1b', '\r']), "{command}");
    }
    server.caller.release("k").await;
    server.close().await;
}
