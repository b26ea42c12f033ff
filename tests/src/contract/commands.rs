//! The client's commands and its library.

use std::{fs, io::Write, process::Command};

use playpen_client::{BootSource, ClaimOptions, Client, Error, Reset};
use rustix::process::Signal;
use serde_json::json;

use super::Site;
use crate::{DEADLINE, Footprint, Program, Shell, eventually, repository, when};

/// Starts a daemon that leaves the process tree, and says when it is up.
const DAEMON: &str = "(setsid sleep 600 & echo $! >daemon.pid); echo up";

pub async fn a_claimed_machine_network_boots_linux(site: &impl Site) {
    let guest = Program::start(Command::new(repository("hack/guest"))).wait().await.success();
    let script = repository("examples/netboot.sh");
    let console =
        site.shell().run(&["playpen", "run", "--", script.to_str().unwrap(), guest.trim()]).await.success();
    assert!(console.contains("playpen-guest: address 192.168.200.10"), "{console}");
    assert!(console.contains("playpen-guest: reached the gateway"), "{console}");
    site.caller().claims(0).await;
    site.caller().pool_at_rest().await;
}

pub async fn the_doctor_finds_nothing_wrong_and_gives_its_machine_back(site: &impl Site) {
    let report = site.shell().script("playpen doctor").await.success();
    assert!(
        report.contains("ok       tunnel       a BMC answered") && !report.contains("skipped"),
        "{report}"
    );
    site.caller().claims(0).await;
}

pub async fn the_steps_of_run_work_one_at_a_time(site: &impl Site) {
    let shell = site.shell();
    let playpen = async |words: &str| shell.script(&format!("playpen {words}")).await;
    playpen("connect --key steps -- true").await.failure(125, &["playpen alloc"]);
    let answer = playpen("alloc --key steps --ttl 10m").await.json();
    assert_eq!(playpen("alloc --key steps --ttl 10m").await.json(), answer);
    playpen("alloc --key steps").await.failure(1, &["ttlSeconds", "409"]);

    let inside = r#"
        env | grep -E '^PLAYPEN_(INTERFACE|GATEWAY_IP|GUEST_IP|GUEST_MAC)=' | sort
        ip -brief -4 address | awk '{print $1, $3}'
        cp "$PLAYPEN_ALLOC" seen.json
        playpen power && playpen boot hdd --continuous && playpen power on
        curl -fsS --cacert "$PLAYPEN_REDFISH_CA" -u "$PLAYPEN_REDFISH_USERNAME:$PLAYPEN_REDFISH_PASSWORD" \
            "$PLAYPEN_REDFISH_URL/redfish/v1/Systems/1" >system.json"#;
    let seen = shell.run(&["playpen", "connect", "--key=steps", "--", "sh", "-ec", inside]).await.success();
    let mac = answer["network"]["guestMAC"].as_str().unwrap();
    let expected = format!(
        "PLAYPEN_GATEWAY_IP=192.168.200.1\nPLAYPEN_GUEST_IP=192.168.200.10\nPLAYPEN_GUEST_MAC={mac}\n\
         PLAYPEN_INTERFACE=vxlan0\nlo 127.0.0.1/8\nwg0 10.88.0.2/32\nvxlan0 192.168.200.1/24\noff\n"
    );
    assert_eq!(seen, expected);
    assert_eq!(shell.run(&["cat", "seen.json"]).await.json(), answer);
    let boot = &shell.run(&["cat", "system.json"]).await.json()["Boot"];
    assert_eq!(
        json!([boot["BootSourceOverrideTarget"], boot["BootSourceOverrideEnabled"]]),
        json!(["Hdd", "Continuous"])
    );
    assert_eq!(playpen("connect --key steps -- playpen power").await.success(), "on\n");
    playpen("connect --key steps -- playpen console --until never --timeout 1s")
        .await
        .failure(1, &["did not print"]);

    let renewal = playpen("renew --key steps --ttl 1h -o json").await.json();
    assert!(renewal["expiresAt"].as_str() > answer["claim"]["expiresAt"].as_str());
    let table = playpen("status").await.success();
    assert!(
        ["runner-amd64", "Bound", answer["pod"]["name"].as_str().unwrap()]
            .iter()
            .all(|cell| table.contains(cell)),
        "{table}"
    );
    assert_eq!(playpen("status -o json").await.json()["pools"][0]["claimed"], 1);

    site.caller().release("steps").await;
    playpen("connect --key steps -- sleep 600").await.failure(125, &["the claim has ended"]);
    playpen("dealloc --key steps").await.success();
    assert_eq!(fs::read_dir(shell.path(".local/state/playpen/keys")).unwrap().count(), 0);
    shell.assert_tidy();
}

pub async fn connect_renews_its_claim_and_never_shortens_it(site: &impl Site) {
    let shell = site.shell();
    let end = async || {
        let status = site.caller().claims(1).await[0]["status"].take();
        assert_eq!(status["phase"], "Bound");
        status["expiresAt"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap()
    };
    let answer = shell.script("playpen alloc --key held --ttl 9s").await.json();
    let first: jiff::Timestamp = answer["claim"]["expiresAt"].as_str().unwrap().parse().unwrap();
    let mut job =
        shell.start(&["playpen", "connect", "--key=held", "--", "sh", "-c", "echo up; exec sleep 600"]);
    job.printed("up\n").await;
    eventually("the first lifetime is over", async || when(jiff::Timestamp::now(), |now| *now > first)).await;
    assert!(end().await > first);

    let longer = shell.script("playpen renew --key held --ttl 1h -o json").await.json();
    let longer: jiff::Timestamp = longer["expiresAt"].as_str().unwrap().parse().unwrap();
    job.signal(Signal::TERM);
    job.wait().await.failure(143, &[]);
    shell.script("playpen connect --key held -- playpen power").await.success();
    let renewal =
        site.caller().post("renewals", &json!({"idempotencyKey": "held", "extendOnly": true})).await.ok();
    assert_eq!(renewal["expiresAt"], json!(longer));
    shell.script("playpen dealloc --key held").await.success();
}

pub async fn run_leaves_nothing_however_its_command_ends(site: &impl Site) {
    leaves_nothing(site.shell(), "playpen run", async || {
        assert_eq!(site.caller().claims(0).await, json!([]));
    })
    .await;
}

/// Ends `run`, which is given as a command line, in each way that it can clean up after.
pub async fn leaves_nothing(shell: &Shell, run: &str, check_server: impl AsyncFn()) {
    let check = async |mut footprint: Footprint| {
        assert!(!footprint.namespaces.is_empty());
        footprint.pids.push(fs::read_to_string(shell.path("daemon.pid")).unwrap().trim().parse().unwrap());
        assert_eq!(footprint.survivors(), [0; 0]);
        shell.assert_tidy();
        check_server().await;
    };
    for (script, signal, code) in [
        (format!("{DAEMON}; until [ -e go ]; do sleep 0.1; done; exit 7"), None, 7),
        (format!("{DAEMON}; sleep 600"), Some(Signal::TERM), 143),
        (format!("trap '' INT TERM; {DAEMON}; sleep 600"), Some(Signal::INT), 130),
    ] {
        let mut program = shell.start(&[run.split(' ').collect(), vec!["--", "sh", "-c", &script]].concat());
        program.printed("up\n").await;
        let footprint = program.footprint();
        match signal {
            Some(signal) => program.signal(signal),
            None => fs::write(shell.path("go"), "").unwrap(),
        }
        program.wait().await.failure(code, &["released"]);
        check(footprint).await;
    }

    // A real Ctrl-C, which a terminal sends to the whole foreground group.
    let typist =
        "until [ -e press ]; do sleep 0.1; done; printf '\\003'; until [ -e done ]; do sleep 0.1; done";
    let command = format!("exec {run} -- sh -c '{DAEMON}; sleep 600'");
    let terminal = format!("({typist}) | (script -qec \"$1\" /dev/null; echo \"exit $?\")");
    let mut program = shell.start(&["sh", "-c", &terminal, "sh", &command]);
    program.printed("up\r\n").await;
    let footprint = program.footprint();
    fs::write(shell.path("press"), "").unwrap();
    program.printed("exit ").await;
    fs::write(shell.path("done"), "").unwrap();
    let screen = program.wait().await.success();
    assert!(screen.contains("released") && screen.ends_with("exit 130\n"), "{screen}");
    check(footprint).await;
}

pub async fn run_renews_its_lease_and_ends_loudly_if_the_machine_is_lost(site: &impl Site) {
    let mut run =
        site.shell().start(&["playpen", "run", "--lease=9s", "--", "sh", "-c", "echo up; sleep 600"]);
    run.printed("up\n").await;
    let status = async || site.caller().claims(1).await[0]["status"].take();
    let first = eventually("it is Bound", async || when(status().await, |now| now["phase"] == "Bound")).await;
    let outlived = first["expiresAt"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    eventually("the first lease is over", async || when(jiff::Timestamp::now(), |now| *now > outlived)).await;
    let renewed = status().await;
    assert!(
        renewed["phase"] == "Bound" && renewed["expiresAt"].as_str() > first["expiresAt"].as_str(),
        "{renewed}"
    );

    site.kill_runner(first["members"][0]["podName"].as_str().unwrap()).await;
    run.wait().await.failure(125, &["the machine was lost", "the runner ended"]);
}

pub async fn a_killed_run_gets_its_machine_back_by_key_or_loses_it_with_the_lease(site: &impl Site) {
    let shell = site.shell();
    let run = ["playpen", "run", "--key=retried", "--lease=10s", "--", "sh", "-c"];
    let job =
        [&run[..], &["echo \"was $(playpen power)\"; playpen power on; echo up; exec sleep 600"]].concat();
    for was in ["was off", "was on"] {
        let mut program = shell.start(&job);
        program.printed("up\n").await;
        shell.run(&job).await.failure(125, &["is using this key"]);
        let footprint = program.footprint();
        program.signal(Signal::KILL);
        assert!(program.wait().await.stdout.contains(was));
        footprint.wait_until_gone().await;
    }
    site.caller().pool_at_rest().await;
    shell.run(&job).await.failure(125, &["expired", "410"]);
    shell.run(&["playpen", "dealloc", "--key=retried"]).await.success();
}

pub async fn a_run_whose_key_was_reused_ends_and_leaves_the_new_claim_alone(site: &impl Site) {
    let shell = site.shell();
    let mut old =
        shell.start(&["playpen", "run", "--key=reused", "--", "sh", "-c", "echo up; exec sleep 600"]);
    old.printed("up\n").await;
    // Stopped, so that it next renews when the key is in use again.
    old.signal(Signal::STOP);
    let new = shell.script("playpen dealloc --key reused; playpen alloc --key reused").await.json();
    old.signal(Signal::CONT);
    old.wait().await.failure(125, &["released by someone else"]);
    assert_eq!(shell.script("playpen alloc --key reused").await.json(), new);
    shell.script("playpen dealloc --key reused").await.success();
}

pub async fn the_library_drives_a_machine_from_outside_its_namespace(site: &impl Site) {
    let client = Client::from_config(site.caller().config.clone()).unwrap();
    let mut options = ClaimOptions::default();
    options.lease = std::time::Duration::from_secs(100 * 60 * 60);
    let machine = client.claim(&options).await.unwrap();
    let bmc = machine.connection().bmc().unwrap();
    assert!(!bmc.is_on().await.unwrap());
    let refusal = bmc.request(http::Method::GET, "/redfish/v1/Systems/none", None).await.unwrap_err();
    assert!(matches!(&refusal, Error::BmcRefused(refused) if refused.code == 404), "{refusal}");

    bmc.boot_once(BootSource::Pxe).await.unwrap();
    bmc.reset(Reset::On).await.unwrap();
    let mut console = bmc.console().await.unwrap();
    tokio::time::timeout(DEADLINE, console.read_until("Start PXE", |_| Ok(()))).await.unwrap().unwrap();
    assert!(bmc.is_on().await.unwrap());

    // From the blank disk this boot falls to the firmware's shell, and never tries the network.
    bmc.boot_once(BootSource::Hdd).await.unwrap();
    bmc.reset(Reset::PowerCycle).await.unwrap();
    for (console, has_first_boot) in [(bmc.console().await, false), (bmc.console_with_history().await, true)]
    {
        let mut console = console.unwrap();
        let mut seen = Vec::new();
        let reading = console.read_until("UEFI Interactive Shell", |text| seen.write_all(text));
        tokio::time::timeout(DEADLINE, reading).await.unwrap().unwrap();
        let seen = String::from_utf8_lossy(&seen);
        assert_eq!(seen.contains("Start PXE"), has_first_boot, "{seen}");
    }
    machine.release().await.unwrap();
}
