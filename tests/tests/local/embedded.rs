//! `playpen run --local`, and what the program says when it cannot work.

use std::fs;

use playpen_api::Architecture;
use playpen_tests::{
    Footprint, LocalServer, Program, Shell, built, contract::commands::leaves_nothing, eventually, when,
};
use rustix::process::{Pid, Signal, kill_process};

#[tokio::test]
async fn run_leaves_nothing_however_its_command_ends() {
    // Its server and its machine are among the processes and files that are checked.
    leaves_nothing(&Shell::default(), "playpen run --local", async || {}).await;
}

#[tokio::test]
async fn a_signal_while_the_machine_starts_leaves_nothing() {
    let shell = Shell::default();
    shell.shadow("qemu-system-x86_64", r#"touch "$(dirname "$0")/started"; exec sleep 600"#).await;
    let mut run = shell.start(&["playpen", "run", "--local", "--", "true"]);
    eventually("the runner has a child", async || when(shell.path("bin/started").exists(), |has| *has)).await;
    let footprint = run.footprint();
    run.signal(Signal::TERM);
    run.wait().await.failure(143, &[]);
    footprint.wait_until_gone().await;
    shell.assert_tidy();
}

/// A `run --local` whose command has a child, and a daemon that has left the process tree.
async fn busy_run(shell: &Shell) -> (Program, Footprint) {
    let script = "(setsid sleep 600 & echo $! >daemon.pid); sleep 600 & playpen power on; echo up; wait";
    let mut run = shell.start(&["playpen", "run", "--local", "--", "sh", "-ec", script]);
    run.printed("up\n").await;
    let mut footprint = run.footprint();
    footprint.pids.push(fs::read_to_string(shell.path("daemon.pid")).unwrap().trim().parse().unwrap());
    (run, footprint)
}

#[tokio::test]
async fn sigkill_of_run_or_of_its_group_leaves_no_process_and_no_file() {
    let shell = Shell::default();
    for whole_group in [false, true] {
        let (run, footprint) = busy_run(&shell).await;
        if whole_group {
            drop(run)
        } else {
            run.signal(Signal::KILL)
        }
        footprint.wait_until_gone().await;
        shell.assert_tidy();
    }
}

#[tokio::test]
async fn the_next_run_removes_the_files_of_one_whose_every_process_was_killed() {
    let shell = Shell::default();
    let (_run, footprint) = busy_run(&shell).await;
    // As the end of a control group does it: none gets to notice another's death.
    for signal in [Signal::STOP, Signal::KILL] {
        for pid in &footprint.pids {
            let _ = kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal);
        }
    }
    footprint.wait_until_gone().await;
    assert_ne!(fs::read_dir(shell.path("tmp")).unwrap().count(), 0);
    shell.script("playpen run --local -- true").await.success();
    shell.assert_tidy();
}

#[tokio::test]
async fn a_machine_that_fails_to_start_once_is_tried_again() {
    let shell = Shell::default();
    let real = shell.script("command -v qemu-system-x86_64").await.success();
    // It fails for as long as the first runner is the one that calls it.
    let once = format!(
        r#"first=$(dirname "$0")/first; [ -e "$first" ] || echo $PPID >"$first"
        [ "$(cat "$first")" != $PPID ] || {{ echo 'Resource temporarily unavailable' >&2; exit 1; }}
        exec {} "$@""#,
        real.trim()
    );
    shell.shadow("qemu-system-x86_64", &once).await;
    assert_eq!(shell.script("playpen run --local -- playpen power").await.success(), "off\n");
    assert!(shell.path("bin/first").exists());
}

#[tokio::test]
async fn a_recording_is_private_even_if_its_file_was_not() {
    let script = "head -c 9999 /dev/zero >old.pcap; chmod 666 old.pcap
        playpen run --local --pcap old.pcap -- true; stat -c %a old.pcap; test $(stat -c %s old.pcap) -lt 9999";
    assert_eq!(Shell::default().script(script).await.success(), "600\n");
}

#[tokio::test]
async fn arguments_reach_the_command_as_they_are() {
    let words = ["playpen", "run", "--local", "-q", "--", "printf", "%s|", "--local", "$(id) 'x'", "", "é"];
    let exit = Shell::default().run(&words).await;
    assert_eq!(exit.stderr, "");
    assert_eq!(exit.success(), "--local|$(id) 'x'||é|");
}

#[tokio::test]
async fn a_missing_part_of_the_host_is_named_with_its_fix() {
    let playpen = built("playpen");
    let run = [playpen.to_str().unwrap(), "run", "--local", "--", "/bin/true"];
    let mut shell = Shell::default();
    let without_tun = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        "mount -t tmpfs none /dev/net && exec \"$@\"",
        "sh",
    ];
    shell.run(&[&without_tun[..], &run].concat()).await.failure(125, &["/dev/net/tun", "modprobe tun"]);

    shell.shadow("qemu-system-x86_64", "echo 'no such machine type' >&2; exit 1").await;
    shell.run(&run).await.failure(125, &["the machine did not start", "no such machine type"]);

    shell.set("PLAYPEN_FIRMWARE_DIR", shell.path("tmp"));
    shell.run(&run).await.failure(125, &["apt install ovmf"]);
    shell.set("PATH", "/nowhere");
    shell.run(&run).await.failure(125, &["apt install qemu-system-x86", "apt install swtpm"]);
    shell.run(&[run[0], "serve"]).await.failure(1, &["apt install qemu-system-x86"]);
    shell.assert_tidy();
}

#[tokio::test]
async fn a_mistake_is_named_before_any_machine_is_claimed() {
    let shell = Shell::default();
    let cases: [(&str, i32, &[&str]); 8] = [
        ("run -- true", 125, &["no server is configured", "--local"]),
        ("run --local -- no-such-program", 127, &["no-such-program"]),
        ("run --local --arch sparc -- true", 125, &["--arch", "amd64 or arm64"]),
        ("run --local --runner-memory 512 -- true", 125, &["--runner-memory", "128Mi"]),
        ("run --runner-cpus 4 -- true", 125, &["--runner-cpus needs --local"]),
        ("status --kubeconfig missing.yaml", 1, &["missing.yaml"]),
        ("alloc", 2, &["--key"]),
        ("power on", 1, &["inside `playpen run`"]),
    ];
    for (words, code, said) in cases {
        shell.script(&format!("playpen {words}")).await.failure(code, said);
    }
}

#[tokio::test]
async fn a_signal_that_arrives_twice_still_leaves_the_command_time_to_clean_up() {
    let job = "trap 'trap \"\" TERM; kill -TERM $PPID; sleep 0.3; exit 3' TERM; echo up; sleep 600 & wait";
    let shell = Shell::default();
    let mut run = shell.start(&["playpen", "run", "--local", "--", "sh", "-c", job]);
    run.printed("up\n").await;
    run.signal(Signal::TERM);
    run.wait().await.failure(3, &["released"]);
}

#[tokio::test]
async fn a_lab_that_is_dropped_ends_its_processes_though_a_handle_is_kept() {
    let (_server, claimed) = LocalServer::lend(Architecture::Amd64, &[]).await;
    let _handle = claimed.lab.connection().handle();
    let mut child = claimed.lab.connection().command("sleep").arg("600").spawn().unwrap();
    drop(claimed);
    eventually("it has ended", async || when(child.try_wait().unwrap(), Option::is_some)).await;
}
