//! Stories that the real boots of `tests/tests/evidence` would take too long to tell.

use super::stage::PATIENCE;
use super::*;
use crate::fact::{Content, Device, File, Processor};

const UEFI: Plan =
    Plan { processor: Processor::Amd64, is_uefi: true, has_secure_boot: false, device: None, has_uri: false };

fn asked(network: &str, asker: Asker) -> Fact {
    Fact::AddressAsked { network: network.into(), is_ipv6: false, asker }
}

fn offered(leads_to_file: bool) -> Fact {
    Fact::AddressOffered { network: "a".into(), leads_to_file }
}

fn file(name: &str) -> File {
    File { name: name.into(), is_tftp: true, server: ([10, 0, 0, 1], 69).into() }
}

fn served(name: &str) -> Fact {
    Fact::FileServed(file(name), Some(Content::Uefi(Processor::Amd64)))
}

fn missing(name: &str) -> Fact {
    Fact::FileRefused { file: file(name), is_missing: true, reason: "none".into() }
}

fn failed(is_network: bool) -> Fact {
    Fact::Failed { option: "it".into(), is_network, status: "Not Found".into() }
}

fn login(client: &str, outcome: LoginOutcome) -> Fact {
    Fact::Login(Login { protocol: "Redfish", client: client.into(), user: "admin".into(), outcome })
}

/// The cause that is found long after these facts.
fn cause(facts: impl IntoIterator<Item = Fact>) -> Option<&'static str> {
    let start = Instant::now();
    let mut diagnoser = Diagnoser::default();
    facts.into_iter().for_each(|fact| diagnoser.note(fact, start));
    diagnoser.finding(start + PATIENCE).map(|finding| finding.cause())
}

fn of_boot(plan: Plan, facts: &[Fact]) -> Option<&'static str> {
    cause([&[Fact::Booted(plan)], facts].concat())
}

#[test]
fn a_good_boot_has_no_finding_at_any_step() {
    let facts = [
        Fact::Booted(UEFI),
        failed(false),
        asked("a", Asker::Pxe),
        offered(false),
        offered(true),
        offered(false),
        Fact::FileAsked(file("shim.efi")),
        served("shim.efi"),
        Fact::Started,
        missing("grub.cfg-01"),
        served("grub.cfg"),
        missing("command.lst"),
        served("linux"),
        asked("a", Asker::System),
        offered(false),
        asked("b", Asker::System),
        asked("b", Asker::System),
        asked("b", Asker::System),
        missing("user-data"),
        Fact::ConnectionRefused(([10, 0, 0, 1], 80).into()),
    ];
    let mut now = Instant::now();
    let mut diagnoser = Diagnoser::default();
    for fact in facts {
        diagnoser.note(fact.clone(), now);
        now += PATIENCE / 4;
        assert_eq!(diagnoser.finding(now), None, "{fact:?}");
    }
    assert_eq!(diagnoser.finding(now + PATIENCE), None);
}

#[test]
fn a_failure_is_forgotten_once_something_else_boots() {
    let pxe = [asked("a", Asker::Pxe), offered(true), missing("boot.efi"), failed(true)];
    let then = |plan, facts: &[Fact]| of_boot(plan, &[&pxe, facts].concat());
    assert_eq!(then(UEFI, &[asked("b", Asker::Pxe), failed(true), Fact::Halted]), Some("file-missing"));
    assert_eq!(then(UEFI, &[Fact::Started]), None);
    assert_eq!(then(UEFI, &[Fact::Restored { is_on: true }]), None);
    let legacy = Plan { is_uefi: false, ..UEFI };
    assert_eq!(then(legacy, &[Fact::DriveTried]), None);
    assert_eq!(then(legacy, &[Fact::DriveTried, Fact::KernelStarted, failed(false)]), None);
    assert_eq!(then(legacy, &[Fact::DriveTried, failed(false), Fact::Halted]), Some("file-missing"));
}

#[test]
fn what_cannot_be_seen_or_was_cut_short_is_not_blamed() {
    assert_eq!(of_boot(UEFI, &[asked("a", Asker::Pxe), Fact::PoweredOff]), None);
    assert_eq!(of_boot(UEFI, &[Fact::Started, asked("a", Asker::Pxe), offered(false), Fact::TlsBegan]), None);
    let http = [asked("a", Asker::HttpBoot), offered(false)];
    assert_eq!(of_boot(Plan { has_uri: true, ..UEFI }, &http), None);
    assert_eq!(of_boot(UEFI, &http), Some("no-boot-file"));
    assert_eq!(of_boot(UEFI, &[Fact::Halted]), None);
}

#[test]
fn a_system_without_an_offer_is_a_finding_if_it_insists_and_has_no_prompt() {
    let requests = |count| vec![asked("a", Asker::System); count];
    assert_eq!(of_boot(UEFI, &requests(2)), None);
    assert_eq!(of_boot(UEFI, &requests(3)), Some("no-dhcp-offer"));
    assert_eq!(of_boot(UEFI, &[requests(3), vec![Fact::LoginPrompted]].concat()), None);
}

#[test]
fn a_panic_outlasts_the_reboot_that_it_causes_and_no_other() {
    let panic = Fact::Panicked("why".into());
    let again = [panic.clone(), Fact::Rebooted, Fact::Booted(UEFI)];
    assert_eq!(of_boot(UEFI, &again), Some("kernel-panic"));
    assert_eq!(of_boot(UEFI, &[&again[..], &[Fact::LoginPrompted]].concat()), None);
    assert_eq!(of_boot(UEFI, &[&again[..], &[Fact::KernelStarted, Fact::TlsBegan]].concat()), None);
    assert_eq!(of_boot(UEFI, &[panic.clone(), Fact::Booted(UEFI)]), None);
    let restored = || [Fact::Restored { is_on: true }, panic.clone()].into_iter();
    assert_eq!(cause(restored()), Some("kernel-panic"));
    assert_eq!(cause(restored().chain([Fact::Rebooted, Fact::Booted(UEFI)])), Some("kernel-panic"));
    assert_eq!(cause(restored().chain([Fact::Booted(UEFI)])), None);
}

#[test]
fn failed_logins_stand_until_that_client_succeeds_or_a_boot_begins() {
    let then = |fact| cause([login("ironic", LoginOutcome::Refused), fact]);
    assert_eq!(then(login("curl", LoginOutcome::Accepted)), Some("login-failed"));
    assert_eq!(then(login("ironic", LoginOutcome::Accepted)), Some("never-powered-on"));
    assert_eq!(then(Fact::Booted(UEFI)), None);
}

#[test]
fn an_image_that_did_not_come_explains_an_empty_drive() {
    let boot = [Fact::Booted(Plan { device: Some(Device::Cd), ..UEFI }), failed(false)];
    assert_eq!(cause(boot.clone()), Some("no-boot-device"));
    assert_eq!(cause([&[Fact::ImageFetched(Err("it".into()))], &boot[..]].concat()), Some("image-failed"));
}

#[test]
fn the_try_that_was_meant_is_blamed_and_not_one_before_it() {
    let other_nic = [asked("b", Asker::Pxe), offered(false), failed(true)];
    let meant = [asked("a", Asker::Pxe), Fact::Ipv6Leased, offered(true), missing("boot.efi"), failed(true)];
    assert_eq!(of_boot(UEFI, &[&other_nic[..], &meant].concat()), Some("file-missing"));

    let legacy = Plan { is_uefi: false, ..UEFI };
    let first = [asked("a", Asker::Pxe), offered(true), served("linux")];
    let then = |facts: &[Fact]| of_boot(legacy, &[&first, facts].concat());
    assert_eq!(then(&[asked("a", Asker::Pxe), offered(false), failed(true)]), Some("no-boot-file"));
    let dial = Fact::Dialled(([10, 0, 0, 1], 80).into());
    assert_eq!(then(&[dial.clone(), failed(true)]), Some("no-file-server"));
    assert_eq!(then(&[dial]), None);
}

#[test]
fn a_loader_that_tries_again_or_reboots_is_still_stuck() {
    let start = Instant::now();
    let mut diagnoser = Diagnoser::default();
    diagnoser.note(Fact::Booted(UEFI), start);
    for now in [start, start + PATIENCE] {
        [Fact::FileAsked(file("linux")), missing("linux")]
            .into_iter()
            .for_each(|fact| diagnoser.note(fact, now));
    }
    assert_eq!(diagnoser.finding(start + PATIENCE).unwrap().cause(), "file-missing");

    let lap = [missing("linux"), Fact::Rebooted, Fact::Booted(UEFI)];
    assert_eq!(of_boot(UEFI, &lap), Some("file-missing"));
    assert_eq!(of_boot(UEFI, &[&lap[..], &[Fact::Started]].concat()), None);
}

#[test]
fn one_clients_login_hides_no_failure_of_another_and_a_restore_can_leave_a_machine_off() {
    let others = [LoginOutcome::Challenged, LoginOutcome::Accepted].map(|outcome| login("ipmitool", outcome));
    assert_eq!(
        cause([&[login("ironic", LoginOutcome::Refused)], &others[..]].concat()),
        Some("login-failed")
    );
    assert_eq!(of_boot(UEFI, &[Fact::Restored { is_on: false }]), Some("never-powered-on"));
}
