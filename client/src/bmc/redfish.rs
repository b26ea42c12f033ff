//! The BMC itself, and the calls for power, boot, the log and the console.

use std::net::SocketAddrV4;

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{HeaderValue, Method, Uri};
use playpen_api::{
    Allocation, Redfish,
    console::{MARKS_HEADER, MARKS_QUERY},
    keyboard::{Chord, MAX_CHORDS},
    lab::HardwareInfo,
    oem::{self, Diagnosis},
};
use playpen_https::Connector;
use playpen_netlink::Namespace;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::transport::failed;
use crate::{
    Console, Error, Result,
    answer::{find_machine, machine_names, of_environment},
    console::{Scope, Stream},
    error::printable,
};

/// Bounds an answer. The largest is a screenshot.
const MAX_ANSWER_BYTES: usize = 32 << 20;

/// What to do with the power. Each is Redfish's `ResetType` of the same name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Reset {
    /// Turn it on.
    On,
    /// Cut the power.
    ForceOff,
    /// Press the power button, and leave the rest to the operating system.
    GracefulShutdown,
    /// Press the reset button.
    ForceRestart,
    /// Cut the power, and turn it on again.
    PowerCycle,
    /// Press the power button, and turn it on again once the operating system has shut down.
    GracefulRestart,
    /// Press the power button, which turns it on if it is off.
    PushPowerButton,
    /// Send a non-maskable interrupt. Only amd64 machines have one.
    Nmi,
}

/// Where to boot from. Each is Redfish's `BootSourceOverrideTarget` of the same name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum BootSource {
    /// The network.
    Pxe,
    /// The disk.
    Hdd,
    /// The virtual CD: see [`Bmc::cd`].
    Cd,
    /// The firmware's own menu.
    BiosSetup,
    /// The network, by HTTP: see [`Bmc::set_http_boot_uri`].
    UefiHttp,
    /// The virtual USB stick: see [`Bmc::usb`].
    Usb,
}

/// The kind of firmware.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum BootMode {
    /// What a new machine has.
    #[serde(rename = "UEFI")]
    Uefi,
    /// A legacy BIOS. Only amd64 machines have one.
    Legacy,
}

/// Something that happened to the machine, such as a reset or a crash.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
#[non_exhaustive]
pub struct LogEntry {
    /// When, in the form of RFC 3339.
    pub created: String,
    /// `OK`, `Warning` or `Critical`.
    pub severity: String,
    /// What.
    pub message: String,
}

/// A machine's BMC, known by the certificate in the alloc answer.
pub struct Bmc<'a> {
    /// `None` if this process is inside.
    pub(super) namespace: Option<&'a Namespace>,
    pub(super) connector: Connector,
    pub(super) address: SocketAddrV4,
    pub(super) authorization: HeaderValue,
    pub(super) system_path: String,
    console_path: String,
    hardware: HardwareInfo,
}

impl Bmc<'static> {
    /// The BMC of a machine, by its name or counting from 0, for a process that was started in its namespace, as by
    /// `playpen run`.
    pub fn from_environment(machine: impl ToString) -> Result<Self> {
        Self::named(&of_environment()?, &machine.to_string(), None)
    }
}

impl<'a> Bmc<'a> {
    pub(crate) fn named(
        answer: &Allocation,
        machine: &str,
        namespace: Option<&'a Namespace>,
    ) -> Result<Self> {
        let index = find_machine(&machine_names(answer), machine)?;
        Self::new(
            &answer.all_machines()[index].access.redfish,
            answer.all_hardware().swap_remove(index),
            namespace,
        )
    }

    pub(crate) fn new(
        redfish: &Redfish,
        hardware: HardwareInfo,
        namespace: Option<&'a Namespace>,
    ) -> Result<Self> {
        let bad_url = || Error::Answer(format!("{:?} is not the URL of a BMC", redfish.system_url));
        let url: Uri = redfish.system_url.parse().map_err(|_| bad_url())?;
        let ip = url.host().and_then(|host| host.parse().ok()).ok_or_else(bad_url)?;
        let login = BASE64_STANDARD.encode(format!("{}:{}", redfish.username, redfish.password.expose()));
        let mut authorization = HeaderValue::try_from(format!("Basic {login}")).map_err(failed)?;
        authorization.set_sensitive(true);
        Ok(Self {
            namespace,
            connector: Connector::pinned(&redfish.cert_pem, None)
                .map_err(|e| Error::Answer(e.to_string()))?
                .with_answer_limit(MAX_ANSWER_BYTES),
            address: SocketAddrV4::new(ip, url.port_u16().unwrap_or(443)),
            authorization,
            system_path: url.path().to_owned(),
            console_path: redfish.serial_console_stream_uri.clone(),
            hardware,
        })
    }

    /// That of each of the answer's machines.
    pub(crate) fn all(answer: &Allocation, namespace: Option<&'a Namespace>) -> Result<Vec<Self>> {
        let machines = answer.all_machines().into_iter().zip(answer.all_hardware());
        machines.map(|(machine, hardware)| Self::new(&machine.access.redfish, hardware, namespace)).collect()
    }

    /// What the claim's answer says of the machine.
    pub fn hardware(&self) -> &HardwareInfo {
        &self.hardware
    }

    /// Whether the machine is on.
    pub async fn is_on(&self) -> Result<bool> {
        Ok(self.request(Method::GET, &self.system_path, None).await?["PowerState"] == "On")
    }

    /// Changes the power.
    pub async fn reset(&self, reset: Reset) -> Result<()> {
        self.write(Method::POST, "/Actions/ComputerSystem.Reset", json!({"ResetType": reset})).await
    }

    /// Makes the next boot, and only that, start from `source`.
    pub async fn boot_once(&self, source: BootSource) -> Result<()> {
        self.set_override(json!(source), "Once").await
    }

    /// Makes every boot start from `source`.
    pub async fn boot_always(&self, source: BootSource) -> Result<()> {
        self.set_override(json!(source), "Continuous").await
    }

    /// Leaves the choice to the firmware again.
    pub async fn boot_normally(&self) -> Result<()> {
        self.set_override(json!("None"), "Disabled").await
    }

    async fn set_override(&self, target: Value, enabled: &str) -> Result<()> {
        self.change_boot(json!({"BootSourceOverrideTarget": target, "BootSourceOverrideEnabled": enabled}))
            .await
    }

    /// Sets what [`BootSource::UefiHttp`] boots. With `None`, the firmware asks DHCP.
    pub async fn set_http_boot_uri(&self, uri: Option<&str>) -> Result<()> {
        self.change_boot(json!({"HttpBootUri": uri})).await
    }

    /// Chooses the firmware for every boot from the next.
    pub async fn set_boot_mode(&self, mode: BootMode) -> Result<()> {
        self.change_boot(json!({"BootSourceOverrideMode": mode})).await
    }

    /// Turns Secure Boot on or off, for every boot from the next.
    pub async fn set_secure_boot(&self, enabled: bool) -> Result<()> {
        self.write(Method::PATCH, "/SecureBoot", json!({"SecureBootEnable": enabled})).await
    }

    pub(super) async fn change_boot(&self, boot: Value) -> Result<()> {
        self.write(Method::PATCH, "", json!({"Boot": boot})).await
    }

    /// The machine's screen, as a PNG. The machine must be on.
    pub async fn screenshot(&self) -> Result<Bytes> {
        Ok(self.call(Method::GET, &self.below_system(oem::SCREENSHOT), None).await?.into_body())
    }

    /// Presses keys on the machine's keyboard, at about 16 a second. [`Chord::of_text`] gives those of a text.
    pub async fn press(&self, chords: &[Chord]) -> Result<()> {
        for some in chords.chunks(MAX_CHORDS / 4) {
            let keys = Vec::from_iter(some.iter().map(Chord::to_string)).join(" ");
            self.write(Method::POST, oem::SEND_KEYS, json!({"Keys": keys})).await?;
        }
        Ok(())
    }

    /// Where the machine's last boot has stopped. `None` if it has gone well, or may yet.
    pub async fn diagnosis(&self) -> Result<Option<Diagnosis>> {
        let found: Option<Diagnosis> = self.read(oem::DIAGNOSIS).await?;
        Ok(found.map(|found| Diagnosis::new(printable(&found.cause), printable(&found.message))))
    }

    /// The machine's event log, oldest first.
    pub async fn log(&self) -> Result<Vec<LogEntry>> {
        let mut entries: Value = self.read("/LogServices/EventLog/Entries").await?;
        serde_json::from_value(entries.get_mut("Members").map(Value::take).unwrap_or_default())
            .map_err(failed)
    }

    /// Opens the serial console. It starts with what the machine has printed since it was last powered on
    /// or reset. [`Console::read_until`] says what a wait for text may match.
    pub async fn console(&self) -> Result<Console> {
        self.open_console(Scope::Current).await
    }

    /// Like [`console`](Self::console), with earlier boots too, as far as the BMC has kept them.
    pub async fn console_with_history(&self) -> Result<Console> {
        self.open_console(Scope::History).await
    }

    async fn open_console(&self, scope: Scope) -> Result<Console> {
        let since = if scope == Scope::Current { "&since=reset" } else { "" };
        let (socket, headers) =
            self.open_socket(&format!("{}?{MARKS_QUERY}{since}", self.console_path)).await?;
        Ok(Console::new(Stream::new(socket, headers.contains_key(MARKS_HEADER)), scope))
    }
}
