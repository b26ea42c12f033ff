//! The model in front of a hypervisor that runs nothing.

mod snapshots;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use playpen_api::runner::RunnerSettings;
use playpen_api::{Architecture, ByteSize};
use playpen_https::CertificateDer;
use playpen_protocol::SnapshotTrust;
use playpen_tunnel::Cable;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::boot::bios::BootDevice;
use super::outbound::Uplink;
use super::*;
use crate::store::{Room, Store, files};

/// Notes what it is told, and ends a boot when the test says so.
struct FakeHypervisor {
    calls: Arc<Mutex<Vec<&'static str>>>,
    exits: mpsc::Receiver<Exit<FailedPart>>,
    /// What the next look at it finds.
    screen: Arc<Mutex<Option<Screen>>>,
}

impl FakeHypervisor {
    fn note(&self, call: &'static str) {
        self.calls.lock().push(call);
    }
}

impl Hypervisor for FakeHypervisor {
    type Symptom = FailedPart;

    fn initial_secure_boot(&self) -> SecureBoot {
        SecureBoot::Disabled
    }

    async fn changed_boot_order(&mut self) -> Option<BootOrder> {
        None
    }

    async fn prepare_firmware(
        &mut self,
        plan: &BootPlan,
        _: &[CertificateDer<'static>],
    ) -> Result<PreparedFirmware, MachineError> {
        let secure_boot = if plan.wants_secure_boot { SecureBoot::Enabled } else { SecureBoot::Disabled };
        Ok(PreparedFirmware { secure_boot, reset_cause: None })
    }

    async fn start(&mut self, _: Startup<'_>, _: &Ports) -> Result<(), MachineError> {
        self.note("start");
        Ok(())
    }

    async fn exit(&mut self) -> Exit<FailedPart> {
        self.exits.recv().await.unwrap()
    }

    async fn diagnose(&mut self, part: FailedPart) -> Crash {
        Crash { part, cause: "it was told to".into() }
    }

    async fn stop(&mut self) -> Option<SecureBoot> {
        self.note("stop");
        None
    }

    async fn kill(&mut self) {
        self.note("kill");
    }

    async fn press_power_button(&mut self) -> Result<(), MachineError> {
        self.note("button");
        Ok(())
    }

    async fn interrupt(&mut self) -> Result<(), MachineError> {
        Err(MachineError::Hypervisor("it has no such line".into()))
    }

    async fn send_break(&mut self) -> Result<(), MachineError> {
        Err(MachineError::NotRunning)
    }

    async fn change_devices(&mut self, _: Devices) -> Result<(), MachineError> {
        self.note("devices");
        Ok(())
    }

    async fn capture_screen(&mut self) -> Result<Screen, MachineError> {
        self.screen.lock().take().ok_or(MachineError::NotRunning)
    }

    async fn send_inputs(&mut self, _: &[playpen_api::keyboard::Input]) -> Result<(), MachineError> {
        Err(MachineError::NotRunning)
    }

    async fn check_saving(&mut self) -> Result<(), MachineError> {
        Ok(())
    }

    async fn pause(&mut self, _: Pause) -> Result<bool, MachineError> {
        self.note("pause");
        Ok(self.exits.is_empty())
    }

    async fn save(&mut self, folder: &Path, _: Room) -> Result<(), MachineError> {
        self.note("save");
        std::fs::write(folder.join(files::DEVICES), "devices")?;
        Ok(std::fs::File::create(folder.join(files::MEMORY))?.set_len(RunnerSettings::default().memory.0)?)
    }

    async fn stage(&mut self, _: &Path, _: Option<Startup<'_>>, _: &Ports) -> Result<(), MachineError> {
        self.note("stage");
        Ok(())
    }

    fn switch(&mut self, _: &Ports) {
        self.note("switch");
    }

    async fn resume(&mut self) -> Result<(), MachineError> {
        self.note("resume");
        Ok(())
    }

    async fn platform(&mut self, _: &Bios, _: SecureBoot) -> Result<String, MachineError> {
        Ok("a fake".into())
    }
}

struct Fixture {
    machine: Arc<Machine>,
    calls: Arc<Mutex<Vec<&'static str>>>,
    /// The last event that the test has read.
    seen: u64,
    stop: CancellationToken,
    tasks: JoinSet<()>,
    exits: mpsc::Sender<Exit<FailedPart>>,
    screen: Arc<Mutex<Option<Screen>>>,
    _folder: tempfile::TempDir,
}

impl Fixture {
    fn new() -> Self {
        let settings = RunnerSettings::default();
        let folder = tempfile::tempdir().unwrap();
        let store = Store::create(folder.path()).unwrap();
        std::fs::write(store.live_folder().join(files::VARIABLES), "variables").unwrap();
        let hardware =
            Hardware::plain(Board { has_secure_boot: true, ..Board::basic(Architecture::Amd64) }, &settings);
        let trust = Some(SnapshotTrust { key: "key".to_owned().into(), takes_any: false });
        let config = MachineConfig {
            shelf: ShelfConfig { store, limit: ByteSize::mib(1), trust, entry: hardware.parts() },
            hardware,
            username: "admin".into(),
            password: "the-password".to_owned().into(),
            uplink: Uplink::new(&settings),
            media_limit: settings.media_limit,
            cables: vec![Cable::default()],
            attributes: Default::default(),
            wants_secure_boot: false,
            quirks: Default::default(),
        };

        let calls = Arc::default();
        let (exits, queue) = mpsc::channel(1);
        let screen = Arc::default();
        let hypervisor =
            FakeHypervisor { calls: Arc::clone(&calls), exits: queue, screen: Arc::clone(&screen) };
        let stop = CancellationToken::new();
        let (machine, Workers { supervisor, transfers, .. }) = Machine::new(config, hypervisor, stop.clone());
        let mut tasks = JoinSet::new();
        tasks.spawn(supervisor.run());
        tasks.spawn(stop.clone().run_until_cancelled_owned(transfers).map(drop));
        Self { machine, calls, seen: 0, stop, tasks, exits, screen, _folder: folder }
    }

    /// Returns once the supervisor has dealt with it, which it does before any request.
    async fn end_boot(&self, exit: Exit<FailedPart>) {
        self.exits.send(exit).await.unwrap();
        self.machine.screenshot().await.unwrap_err();
    }

    async fn configure(&self, edit: impl Fn(&mut Setup)) -> Result<(), MachineError> {
        let choose = |status: &Status| {
            let mut setup = status.setup.clone();
            edit(&mut setup);
            Ok(setup)
        };
        self.machine.configure(choose).await
    }

    /// The events since the last call.
    fn messages(&mut self) -> Vec<String> {
        let entries = self.machine.events.after(self.seen);
        self.seen = self.machine.events.last_id();
        entries.iter().map(|entry| entry.event.to_string()).collect()
    }
}

#[tokio::test]
async fn a_graceful_restart_records_the_guests_shutdown_and_the_power_on_that_follows() {
    let mut fixture = Fixture::new();
    fixture.machine.reset(Reset::On).await.unwrap();
    fixture
        .configure(|setup| {
            setup.target = BootTarget::Pxe;
            setup.enabled = BootEnabled::Once;
        })
        .await
        .unwrap();
    fixture.machine.reset(Reset::GracefulRestart).await.unwrap();
    fixture.end_boot(Exit::PoweredOff).await;
    fixture.end_boot(Exit::Rebooted).await;
    assert_eq!(
        fixture.messages(),
        [
            "The BMC was asked for On.",
            "The machine powered on: boot mode UEFI, Secure Boot off, no boot override.",
            "The boot override was set to Pxe, Once.",
            "The BMC was asked for GracefulRestart.",
            "The guest powered off.",
            "The machine powered on: boot mode UEFI, Secure Boot off, boot override Pxe.",
            "The guest rebooted.",
            "The machine restarted: boot mode UEFI, Secure Boot off, no boot override.",
        ]
    );

    fixture.stop.cancel();
    fixture.tasks.join_all().await;
    assert_eq!(*fixture.calls.lock(), ["start", "button", "stop", "start", "stop", "start", "kill"]);
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_long_after_a_graceful_restart_leaves_the_machine_off() {
    let fixture = Fixture::new();
    fixture.machine.reset(Reset::On).await.unwrap();
    fixture.machine.reset(Reset::GracefulRestart).await.unwrap();
    tokio::time::sleep(Duration::from_secs(6 * 60)).await;
    fixture.end_boot(Exit::PoweredOff).await;
    assert_eq!(fixture.machine.status().power, Power::Off);
}

#[tokio::test]
async fn each_setting_that_changes_is_recorded_and_one_that_is_repeated_or_refused_is_not() {
    let mut fixture = Fixture::new();
    let edit = |setup: &mut Setup| {
        setup.http_boot_uri = Some("https://me:secret@host/boot.efi?signature=1".into());
        setup.bios.first_boot_device = BootDevice::Cd;
        setup.bios.network_boot_protocol = IpVersion::IPv6;
        setup.bios.active_cores = 1;
        setup.set_secure_boot(true, true).unwrap();
        setup.indicator = Indicator::Lit;
    };
    fixture.configure(edit).await.unwrap();
    assert_eq!(
        fixture.messages(),
        [
            "The HTTP boot URI was set to https://host/boot.efi.",
            "The BIOS setting ActiveCores was set to 1.",
            "The BIOS setting FirstBootDevice was set to Cd.",
            "The BIOS setting NetworkBootProtocol was set to IPv6.",
            "Secure Boot will be on from the next boot.",
            "The indicator LED was set to Lit.",
        ]
    );

    fixture.configure(edit).await.unwrap();
    fixture.configure(|setup| setup.bios.boot_mode = BootMode::LegacyBios).await.unwrap_err();
    assert_eq!(fixture.messages(), [""; 0]);

    fixture.machine.reset_keys(KeyReset::DeletePK).await.unwrap();
    assert_eq!(
        fixture.messages(),
        [
            "The BMC was asked for DeletePK of the Secure Boot keys.",
            "Secure Boot will be in setup mode from the next boot."
        ]
    );
}

#[tokio::test]
async fn a_boot_that_waits_for_its_image_says_so_once_and_powers_on_when_it_has_come() {
    let mut fixture = Fixture::new();
    fixture.configure(|setup| setup.bios.first_boot_device = BootDevice::Cd).await.unwrap();
    fixture.machine.force_disc(Slot::Cd, Disc::Fetching).await.unwrap();
    fixture.messages();
    fixture.machine.reset(Reset::On).await.unwrap();
    fixture.machine.force_disc(Slot::Cd, Disc::Fetching).await.unwrap();
    assert_eq!(
        fixture.messages(),
        ["The BMC was asked for On.", "The boot waits for the image that is being fetched."]
    );
    assert_eq!(*fixture.calls.lock(), [""; 0]);

    fixture.machine.force_disc(Slot::Cd, Disc::Present).await.unwrap();
    assert!(fixture.messages()[0].starts_with("The machine powered on"));
    assert_eq!(*fixture.calls.lock(), ["start"]);
}

#[tokio::test]
async fn a_crash_and_a_request_that_fails_are_critical_and_the_crash_shows_until_the_next_boot() {
    let mut fixture = Fixture::new();
    assert!(matches!(fixture.machine.reset(Reset::Nmi).await, Err(MachineError::NotRunning)));
    fixture.machine.reset(Reset::On).await.unwrap();
    fixture.messages();
    fixture.machine.reset(Reset::Nmi).await.unwrap_err();
    fixture.end_boot(Exit::Crashed(FailedPart::Tpm)).await;
    let severities =
        fixture.machine.events.after(fixture.seen).into_iter().map(|entry| entry.event.severity());
    assert_eq!(Vec::from_iter(severities), [Severity::Ok, Severity::Critical, Severity::Critical]);
    assert_eq!(fixture.messages()[2], "The machine failed and is off: it was told to");
    assert_eq!(fixture.machine.status().power, Power::Off);
    assert_eq!(fixture.machine.health().tpm(), Severity::Critical);

    fixture.machine.reset(Reset::On).await.unwrap();
    assert_eq!(fixture.machine.health().chassis(), Severity::Ok);
}

#[tokio::test]
async fn a_fault_reaches_a_running_machine_and_its_health_until_it_is_cleared() {
    let fixture = Fixture::new();
    let faults = &fixture.machine.faults;
    fixture.machine.reset(Reset::On).await.unwrap();
    faults
        .set(FaultChange { disk_failed: Some(true), bmc_unavailable_calls: Some(2), ..Default::default() })
        .await
        .unwrap();
    assert_eq!(*fixture.calls.lock(), ["start", "devices"]);
    assert!(matches!(faults.before_call().await, Err(MachineError::InjectedFault)));
    let health = fixture.machine.health();
    assert_eq!(
        [health.of(Part::Drive(0)), health.of(Part::Drive(1)), health.bmc()],
        [Severity::Critical, Severity::Ok, Severity::Warning]
    );

    faults.clear().await.unwrap();
    faults.before_call().await.unwrap();
    assert_eq!(fixture.machine.health().chassis(), Severity::Ok);
}

#[tokio::test]
async fn changes_to_users_are_recorded_without_their_passwords() {
    let mut fixture = Fixture::new();
    let machine = Arc::clone(&fixture.machine);
    let accounts = &machine.accounts;
    let password = "first-secret".to_owned().into();
    let user = User::new("ironic".into(), password, Role::Operator);
    let id = accounts.create(user.clone()).unwrap();
    assert_eq!(accounts.create(user), Err(AccountError::NameTaken));
    let principal = accounts.authenticate("ironic", "first-secret").unwrap();
    let edit = |user: &User| {
        Ok::<_, AccountError>(User { password: "second-secret".to_owned().into(), ..user.clone() })
    };
    assert_eq!(accounts.update(id, edit), Some(Ok(())));
    assert!(accounts.authenticate("ironic", "first-secret").is_none());

    assert_eq!(accounts.role_lost(principal, Role::Operator).now_or_never(), None);
    assert_eq!(accounts.delete(id), Some(Ok(())));
    assert_eq!(accounts.role_lost(principal, Role::Operator).now_or_never(), Some(()));
    assert_eq!(
        fixture.messages(),
        [
            "The user ironic was created: Operator.",
            "The user ironic was changed: Operator, enabled, with a new password.",
            "The user ironic was deleted.",
        ]
    );
}
