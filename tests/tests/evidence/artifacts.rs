//! What `run` and `down` leave behind, however the job ends.

use std::fs;

use playpen_api::Architecture::Amd64;
use playpen_tests::{LocalServer, Shell, guest_media, repository};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

const SMALL: &str = "--cpus 1 --memory 512Mi";

fn read(shell: &Shell, name: &str) -> String {
    String::from_utf8_lossy(&fs::read(shell.path(name)).unwrap()).into()
}

#[track_caller]
fn has(shell: &Shell, name: &str, words: &[&str]) {
    let text = read(shell, name);
    let lacking = words.iter().find(|word| !text.contains(**word));
    assert!(
        lacking.is_none(),
        "no {lacking:?} in {name}:\n{}",
        &text[text.floor_char_boundary(text.len().saturating_sub(20_000))..]
    );
}

/// Whether the last screen has more than a background.
fn shows_something(shell: &Shell, name: &str) -> bool {
    let mut png =
        png::Decoder::new(std::io::Cursor::new(fs::read(shell.path(name)).unwrap())).read_info().unwrap();
    let mut pixels = vec![0; png.output_buffer_size().unwrap()];
    png.next_frame(&mut pixels).unwrap();
    pixels.iter().any(|value| *value != pixels[0])
}

#[tokio::test]
async fn a_job_that_succeeds_leaves_its_whole_story_and_no_secret() {
    let mut server = LocalServer::start(&["--runner-amd64-count=0"]).await;
    server.shell.set("MEDIA", guest_media(Amd64).await);
    server.shell.set("NETBOOT", repository("examples/netboot.sh"));
    let shell = &server.shell;
    // The guest prints each secret, once as the echo of a line that its shell wraps.
    let job = r#"
        redfish() { curl -sf --cacert "$PLAYPEN_REDFISH_CA" -H 'Content-Type: application/json' "$PLAYPEN_REDFISH_URL/redfish/v1/$@"; }
        login="$PLAYPEN_REDFISH_USERNAME:$PLAYPEN_REDFISH_PASSWORD"
        redfish AccountService/Accounts -u "$login" -d '{"UserName": "other", "Password": "of-another-user", "RoleId": "Operator"}'
        token=$(redfish SessionService/Sessions -D - -d '{"UserName": "other", "Password": "of-another-user"}' |
            sed -n 's/^x-auth-token: \(\w*\).*/\1/p')
        redfish "Systems/$PLAYPEN_REDFISH_PASSWORD" -u "$login" || true
        printf '%s\n' "$PLAYPEN_REDFISH_PASSWORD" "$(printf %s "$login" | base64)" of-another-user "$token" the-key-of-this-job \
            "$(cat state/token)" "$(grep -rhoE '[A-Za-z0-9+/]{43}=' .local/state/playpen/keys | head -n 1)" >secrets
        sed '/playpen power off/d' "$NETBOOT" >netboot.sh
        bash netboot.sh "$MEDIA" >/dev/null
        # Without a word on it, the screen has only a cursor, which blinks.
        playpen console --until '# ' --send "echo word >/dev/tty0; echo $(xargs <secrets); seq 200000; wget -q -O /dev/null http://192.168.200.1:8000/secrets?q\n" >/dev/null
        python3 -m http.server 2>/dev/null &
        playpen console --until '200000' --until '200000' --until '# ' --send 'poweroff -f\n' >/dev/null
        until [ "$(playpen power)" = off ]; do sleep 0.2; done"#;
    let mut run = shell.start(&[
        "playpen",
        "run",
        "--key=the-key-of-this-job",
        "--artifacts=out",
        "--",
        "bash",
        "-euc",
        job,
    ]);
    run.wait_long().await.success();

    let secrets = read(shell, "secrets");
    assert!(secrets.lines().count() == 7 && secrets.lines().all(|secret| secret.len() > 12), "{secrets}");
    let search =
        "for file in $(find out -type f); do tr -d '\\r\\n' <$file | grep -aoFf secrets || true; done";
    assert_eq!(shell.script(search).await.success(), "");
    has(
        shell,
        "out/machine0/console.log",
        &["Start PXE over IPv4", "\n***************", "\n1\r\n2\r\n", "\n199999\r\n"],
    );
    assert!(read(shell, "out/machine0/console.log").len() > 1 << 20, "it would fit the replay");
    has(
        shell,
        "out/machine0/bmc.log",
        &["ComputerSystem.Reset -> 204 No Content", "/Systems/******************** -> 404"],
    );
    has(
        shell,
        "out/report.html",
        &["No fault shows in the last boot.", "The job succeeded.", "bytes were cut here"],
    );
    assert!(read(shell, "out/why.txt").is_empty() && shows_something(shell, "out/machine0/screen.png"));

    let lines = Vec::from_iter(
        read(shell, "out/timeline.jsonl").lines().map(|line| serde_json::from_str::<Value>(line).unwrap()),
    );
    assert!(
        lines.is_sorted_by_key(|line| line["time"].to_string())
            && lines.iter().all(|line| line["machine"] == "machine0")
    );
    let mut rest = lines.iter();
    for (source, words) in [
        ("bmc", "POST /redfish/v1/Systems/1/Actions/ComputerSystem.Reset"),
        ("power", "powered on"),
        ("firmware", "tries PXE over IPv4"),
        ("dhcp", "192.168.200.1 on vxlan0 offered 192.168.200.10, with the boot file boot.efi"),
        ("tftp", "began to send boot.efi, a UEFI program for amd64"),
        ("firmware", "The firmware started"),
        ("dhcp", "The guest on vxlan0 asked for an address"),
        ("http", "asked: GET http://192.168.200.1:8000/secrets"),
        ("http", "answered 200 OK"),
        ("power", "The guest powered off."),
    ] {
        let is_it =
            |line: &Value| line["source"] == source && line["message"].as_str().unwrap().contains(words);
        assert!(rest.any(is_it), "no {words:?} in its place in {}", read(shell, "out/timeline.jsonl"));
    }
}

#[tokio::test]
async fn a_job_that_fails_is_told_why_and_no_file_of_its_own_is_overwritten() {
    let shell = Shell::default();
    let job = "playpen fault fan; playpen boot hdd; playpen power on; playpen console --until Shell >/dev/null; playpen power off";
    let own = "echo mine >out/report.html; exit 3";
    let exit = shell
        .script(&format!("playpen run --local {SMALL} --count 2 --artifacts out -- sh -c '{job}; {own}'"))
        .await;
    exit.failure(3, &["machine0 found no boot device", "machine1 was never powered on", "report-2.html"]);
    assert_eq!(read(&shell, "out/report.html"), "mine\n");
    has(&shell, "out/report-2.html", &["machine0 found no boot device", "exit code 3", "Off at the end"]);
    has(&shell, "out/timeline.jsonl", &[r#""source":"fault""#]);
    assert!(
        shows_something(&shell, "out/machine0/screen.png") && !shell.path("out/machine1/screen.png").exists()
    );

    shell.script("playpen run --local -- false").await.failure(1, &["machine0 was never powered on"]);
    shell
        .script("playpen run --local --artifacts out/report.html -- true")
        .await
        .failure(125, &["--artifacts"]);
    shell.script("playpen run --artifacts out -- true").await.failure(125, &["kubeconfig"]);
    has(&shell, "out/report-2.html", &["The job failed: ", "kubeconfig"]);
    assert!(!shell.path("out/machine0").exists(), "that is of the job before");
}

const UP_TO_THE_SHELL: &str = "playpen boot hdd; playpen power on; playpen console --until Shell >/dev/null";

#[tokio::test]
async fn a_job_that_is_cancelled_or_loses_its_machine_leaves_them_too() {
    let server = LocalServer::start(&["--runner-amd64-count=0"]).await;
    let shell = &server.shell;
    // Long enough for the screen to be looked at.
    let job = format!("{UP_TO_THE_SHELL}; sleep 6; echo waiting; sleep 600");
    let start =
        |folder: &str| shell.start(&["playpen", "run", "--artifacts", folder, "--", "sh", "-c", &job]);

    let mut run = start("cancelled");
    run.printed("waiting").await;
    run.signal(Signal::TERM);
    run.wait().await.failure(143, &["found no boot device", "released"]);

    let mut run = start("lost");
    run.printed("waiting").await;
    kill_runner(&server);
    run.wait().await.failure(125, &["found no boot device"]);
    has(shell, "lost/report.html", &["The job failed", "The last moments of machine0 may be missing"]);
    for folder in ["cancelled", "lost"] {
        has(shell, &format!("{folder}/machine0/console.log"), &["UEFI Interactive Shell"]);
        assert!(shows_something(shell, &format!("{folder}/machine0/screen.png")));
    }
}

/// The one whose machine is on.
fn kill_runner(server: &LocalServer) {
    let status = |pid: &u32| fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let qemu =
        server.program.footprint().pids.iter().map(status).find(|it| it.starts_with("Name:\tqemu")).unwrap();
    let runner = qemu.lines().find_map(|line| line.strip_prefix("PPid:\t")).unwrap();
    kill_process(Pid::from_raw(runner.parse().unwrap()).unwrap(), Signal::KILL).unwrap();
}

#[tokio::test]
async fn down_has_them_of_a_lab_that_is_well_or_has_lost_its_holder_or_its_machine() {
    let mut server = LocalServer::start(&["--runner-amd64-count=0"]).await;
    server.shell.set("PLAYPEN_KEY", "evidence");
    let shell = &server.shell;
    for folder in ["well", "orphaned", "lost"] {
        shell.script(&format!("playpen up; {UP_TO_THE_SHELL}")).await.success();
        assert!(shell.script("playpen why").await.success().starts_with("machine0 found no boot device"));
        match folder {
            "orphaned" => shell.kill_daemon(false, Signal::KILL).await,
            "lost" => {
                let mut exec =
                    shell.start(&["playpen", "exec", "--", "sh", "-c", "sleep 2; echo waiting; sleep 600"]);
                exec.printed("waiting").await;
                kill_runner(&server);
                assert_eq!(exec.wait().await.code, 125);
            }
            _ => {}
        }
        shell
            .script(&format!("playpen down --artifacts {folder}"))
            .await
            .failure(0, &["found no boot device"]);
        has(shell, &format!("{folder}/machine0/console.log"), &["UEFI Interactive Shell"]);
        shell.has_no_lab().await;
    }
}
