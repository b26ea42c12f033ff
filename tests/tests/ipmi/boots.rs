//! A network boot and a login, with IPMI alone.

use std::{fs::File, io::Write};

use playpen_api::Architecture;
use playpen_tests::{Program, eventually, guest_media};

use crate::Rig;

/// A client of serial over LAN, and its keyboard.
struct Serial {
    client: Program,
    keys: File,
}

impl Serial {
    /// The client has a terminal, as it expects.
    async fn open(rig: &Rig, name: &str, command: &str, greeting: &str) -> Self {
        rig.run(&format!("mkfifo {name}")).await;
        let keys = File::options().read(true).write(true).open(rig.server.shell.path(name)).unwrap();
        let script = rig.whole(&format!(
            "export -f ipmi free; export host user password patience
            SHELL=$BASH exec script -qec '{command}' /dev/null <{name}"
        ));
        let mut client = rig.claimed.start(&["bash", "-ec", &script]);
        client.printed(greeting).await;
        Self { client, keys }
    }

    /// FreeIPMI's client, in place of the one that has the console.
    async fn take_over(rig: &Rig, name: &str) -> Self {
        rig.run("ipmi sol deactivate").await;
        let ipmiconsole = "ipmiconsole -h $host -u $user -p $password --session-timeout=120000";
        Self::open(rig, name, ipmiconsole, "SOL established").await
    }

    /// Types a line, and waits for `answer` to follow.
    async fn ask(&mut self, line: &str, answer: &str) {
        let before = self.client.output().len();
        write!(self.keys, "{line}\r").unwrap();
        let since = || self.client.output().split_off(before);
        eventually(answer, async || playpen_tests::when(since(), |text| text.contains(answer))).await;
    }
}

async fn boot_and_log_in(is_lossy: bool) {
    let rig = Rig::with_loss(is_lossy).await;
    let _dnsmasq =
        rig.claimed.dnsmasq(&guest_media(Architecture::Amd64).await, &["--dhcp-boot=boot.efi"]).await;
    let mut serial = Serial::open(&rig, "first", "ipmi sol activate", "SOL Session operational").await;
    rig.run("ipmi chassis bootdev pxe options=efiboot; ipmi power on").await;
    serial.client.printed("playpen-guest: booted from pxe").await;
    serial.client.printed("/ # ").await;

    // ipmitool takes any packet that follows a key for its receipt, and does not send a lost key again. ipmiconsole does.
    // ipmitool is left running, since it deactivates the console as it ends.
    let (mut serial, send_break) =
        if is_lossy { (Serial::take_over(&rig, "typing").await, "&B") } else { (serial, "~B") };

    let hash = rig.run("openssl passwd -5 over-ipmi").await;
    serial
        .ask(&format!("echo 'root:{hash}:0:0::/:/bin/sh' >/etc/passwd; LOGIN_TIMEOUT=600 login"), "login: ")
        .await;
    serial.ask("root", "Password: ").await;
    serial.ask("over-ipmi", "# ").await;
    // Many packets, none of which may be missing or be there twice.
    let numbers = String::from_iter((1..=1000).map(|number| format!("{number}\r\n")));
    serial.ask("seq 1000", &numbers).await;
    rig.run("playpen console --until 999 --timeout 1m >/dev/null").await;

    serial.ask(&format!("{send_break}h"), "# ").await;
    serial.ask("dmesg | grep sysrq", "HELP").await;

    rig.try_script("ipmi sol activate").await.failure(1, &["already active"]);
    let mut serial = Serial::take_over(&rig, "second").await;
    serial.ask("echo I am $USER", "I am root").await;
    rig.run("ipmi power soft").await;
    serial.client.printed("playpen-guest: powering off").await;
    // The news is sent once, and ipmitool takes no notice of it.
    if !is_lossy {
        rig.run("ipmi sol deactivate").await;
        serial.client.printed("stolen").await;
    }
    rig.check_that_datagrams_were_lost().await;
}

#[tokio::test]
async fn a_machine_boots_from_the_network_and_takes_a_login_over_serial() {
    boot_and_log_in(false).await;
}

#[tokio::test]
async fn it_does_so_though_a_tenth_of_the_datagrams_is_lost() {
    boot_and_log_in(true).await;
}
