//! `playpen run --local`, and what the program says when it cannot work.

use playpen_tests::{Shell, built, contract::commands::leaves_nothing, eventually, when};
use rustix::process::Signal;

#[tokio::test]
async fn run_leaves_nothing_however_its_command_ends() {
    // Its server and its machine are among the processes and files that are checked.
    leaves_nothing(&Shell::default(), "playpen run --local", async || {}).await;
}

#[tokio::test]
async fn a_signal_while_the_machine_starts_leaves_nothing() {
    let shell = Shell::default();
    shell.shadow("qemu-system-x86_64", "exec sleep 600").await;
    let mut run = shell.start(&["playpen", "run", "--local", "--", "true"]);
    let footprint =
        eventually("the runner has a child", async || when(run.footprint(), |now| now.pids.len() > 2)).await;
    run.signal(Signal::TERM);
    run.wait().await.failure(143, &[]);
    footprint.fades().await;
    shell.assert_tidy();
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
