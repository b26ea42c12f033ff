//! The settings that shape a machine and its answer.

use std::{fmt, net::Ipv4Addr, ops::RangeInclusive, str::FromStr};

use ipnet::Ipv4Net;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Access, ByteSize, GuestNetwork, Invalid, MacAddress, MacPrefix, PublicKey, Redfish, Secret, Vxlan,
    WireGuard,
    lab::{NicModel, Size},
};

/// The most machines in one claim. A BMC's certificate names the address of each place.
pub const MAX_MEMBERS: u8 = 16;

/// The most disks in one machine.
pub const MAX_DISKS: usize = 8;

/// How many processors a machine may have.
pub const CPUS: RangeInclusive<u16> = 1..=255;

pub(crate) const MEMORY_SIZES: RangeInclusive<ByteSize> = ByteSize::mib(128)..=ByteSize::mib(1 << 20);
/// What one disk may have.
pub const DISK_SIZES: RangeInclusive<ByteSize> = ByteSize::mib(1)..=ByteSize::mib(8 << 20);

/// The folder in which a pod's runner keeps its machine's disk and firmware state.
pub const POD_WORK_DIR: &str = "/var/lib/playpen";

/// The BMC's port, inside the tunnel.
pub const REDFISH_PORT: u16 = 8443;

/// What runs a machine's processors.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Accelerator {
    /// KVM where it works, and emulation elsewhere.
    #[default]
    Auto,
    /// KVM. Where that does not work, the machine does not start.
    Kvm,
    /// Emulation, with no attempt at KVM.
    Emulated,
}

impl FromStr for Accelerator {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.trim().to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "kvm" => Ok(Self::Kvm),
            "emulated" => Ok(Self::Emulated),
            _ => Err(Invalid::new(format!("{} is unknown; use auto, kvm or emulated", Invalid::quote(text)))),
        }
    }
}

impl fmt::Display for Accelerator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Auto => "auto",
            Self::Kvm => "kvm",
            Self::Emulated => "emulated",
        })
    }
}

/// Each field is the `--runner-…` setting of the same name, unless only a Pool sets it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct RunnerSettings {
    /// Refuse to start without working KVM. Read it through [`accelerator`](Self::accelerator).
    pub require_kvm: bool,
    /// Unless KVM is required, do not try it. It is a field of its own because every runner reads `require_kvm`.
    pub(crate) skip_kvm: bool,
    /// Be ready without a trial start, and try KVM at the first power-on. It suits a machine that somebody is waiting
    /// for, and which no other could replace. No flag sets it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skip_trial: bool,
    /// The machine's processors.
    pub cpus: u16,
    /// The machine's memory.
    pub memory: ByteSize,
    /// The size of its sparse disk.
    pub disk_size: ByteSize,
    /// The sizes of its other disks. Only a Pool sets it.
    pub extra_disks: Vec<ByteSize>,
    /// Its network card. Only a Pool sets it.
    pub nic_model: NicModel,
    /// The largest image that its BMC fetches as virtual media.
    pub media_limit: ByteSize,
    /// The name of the WireGuard link.
    pub wireguard_interface: String,
    /// The runner's address on that link, and its subnet.
    pub wireguard_server_address: Ipv4Net,
    /// The caller's address on that link.
    pub wireguard_client_address: Ipv4Net,
    /// The tunnel's UDP port inside a pod.
    pub wireguard_listen_port: u16,
    /// The name of the link that carries the machine's frames.
    pub vxlan_interface: String,
    /// The VXLAN network identifier.
    pub vxlan_vni: u32,
    /// The VXLAN port.
    pub vxlan_port: u16,
    /// The first bytes of the machine's MAC address.
    pub guest_mac: MacPrefix,
    /// The address that the caller should lease to the machine.
    pub guest_ipv4: Ipv4Addr,
    /// The mask of the machine's subnet.
    pub guest_subnet_mask: Ipv4Addr,
    /// The caller's address on the machine's link.
    pub guest_gateway: Ipv4Addr,
    /// The name servers that the caller should offer.
    pub guest_dns: Vec<Ipv4Addr>,
    /// The BMC's user.
    pub redfish_username: String,
    /// The machine's id under `/redfish/v1/Systems`.
    pub redfish_device_id: String,
}

impl Default for RunnerSettings {
    fn default() -> Self {
        Self {
            require_kvm: false,
            skip_kvm: false,
            skip_trial: false,
            cpus: 2,
            memory: ByteSize::mib(4 << 10),
            disk_size: ByteSize::mib(20 << 10),
            extra_disks: Vec::new(),
            nic_model: NicModel::Virtio,
            media_limit: ByteSize::mib(16 << 10),
            wireguard_interface: "wg0".into(),
            wireguard_server_address: Ipv4Net::new_assert(Ipv4Addr::new(10, 88, 0, 1), 24),
            wireguard_client_address: Ipv4Net::new_assert(Ipv4Addr::new(10, 88, 0, 2), 32),
            wireguard_listen_port: 51820,
            vxlan_interface: "vxlan0".into(),
            vxlan_vni: 12001,
            vxlan_port: 4789,
            guest_mac: MacPrefix::default(),
            guest_ipv4: Ipv4Addr::new(192, 168, 200, 10),
            guest_subnet_mask: Ipv4Addr::new(255, 255, 255, 0),
            guest_gateway: Ipv4Addr::new(192, 168, 200, 1),
            guest_dns: vec![Ipv4Addr::new(8, 8, 8, 8)],
            redfish_username: "admin".into(),
            redfish_device_id: "1".into(),
        }
    }
}

/// Fails with `remedy`, naming the flag, unless `holds`.
fn require(holds: bool, setting: &str, remedy: &str) -> Result<(), Invalid> {
    Invalid::unless(holds, &format!("--runner-{setting}"), remedy)
}

/// Fails unless `text` is a name that needs no escaping in a URL, a header or a link's name.
fn require_plain(text: &str, longest: usize, setting: &str) -> Result<(), Invalid> {
    let is_plain = (1..=longest).contains(&text.len())
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && crate::names::is_plain(text);
    let remedy = format!(
        "must be 1 to {longest} letters, digits, '-', '_' or '.', and begin with a letter or a digit"
    );
    require(is_plain, setting, &remedy)
}

fn is_host_of(subnet: Ipv4Net, address: Ipv4Addr) -> bool {
    let unicast = !(address.is_loopback() || address.is_multicast() || address.octets()[0] == 0);
    unicast && subnet.network() < address && address < subnet.broadcast()
}

impl RunnerSettings {
    /// What is to run the machine's processors.
    pub fn accelerator(&self) -> Accelerator {
        match (self.require_kvm, self.skip_kvm) {
            (true, _) => Accelerator::Kvm,
            (false, true) => Accelerator::Emulated,
            (false, false) => Accelerator::Auto,
        }
    }

    /// Chooses that.
    pub fn set_accelerator(&mut self, accelerator: Accelerator) {
        self.require_kvm = accelerator == Accelerator::Kvm;
        self.skip_kvm = accelerator == Accelerator::Emulated;
    }

    /// Checks that a machine can start, and be reached, with these settings.
    pub fn validate(&self) -> Result<(), Invalid> {
        require(CPUS.contains(&self.cpus), "cpus", "must be from 1 to 255")?;
        require(MEMORY_SIZES.contains(&self.memory), "memory", "must be from 128Mi to 1Ti")?;
        require(self.disks().all(|size| DISK_SIZES.contains(&size)), "disk-size", "must be from 1Mi to 8Ti")?;
        let remedy = format!("may have at most {} entries", MAX_DISKS - 1);
        Invalid::unless(self.extra_disks.len() < MAX_DISKS, "extraDisks", &remedy)?;
        require(DISK_SIZES.contains(&self.media_limit), "media-limit", "must be from 1Mi to 8Ti")?;
        for (setting, name) in
            [("wireguard-interface", &self.wireguard_interface), ("vxlan-interface", &self.vxlan_interface)]
        {
            require_plain(name, 15, setting)?;
            require(
                !["lo", "eth0"].contains(&name.as_str()),
                setting,
                "cannot be lo or eth0, which a runner already has",
            )?;
        }
        let distinct = self.wireguard_interface != self.vxlan_interface;
        require(distinct, "vxlan-interface", "must differ from --runner-wireguard-interface")?;
        require(self.wireguard_listen_port != 0, "wireguard-listen-port", "must be from 1 to 65535")?;
        require(self.vxlan_port != 0, "vxlan-port", "must be from 1 to 65535")?;
        require(self.vxlan_vni < 1 << 24, "vxlan-vni", "must be from 0 to 16777215")?;
        for (setting, name) in
            [("redfish-username", &self.redfish_username), ("redfish-device-id", &self.redfish_device_id)]
        {
            require_plain(name, 64, setting)?;
        }
        self.validate_addresses()
    }

    /// The size of each disk. The machine boots from the first.
    pub fn disks(&self) -> impl Iterator<Item = ByteSize> {
        [self.disk_size].into_iter().chain(self.extra_disks.iter().copied())
    }

    /// What each machine may have at most.
    pub fn size(&self) -> Size {
        Size { cpus: self.cpus, memory_mib: self.memory.to_mib(), disk: self.disks().sum() }
    }

    /// The most that a machine's snapshots may take together: as much as its pool lends of disk and memory.
    pub fn snapshot_limit(&self) -> ByteSize {
        self.disks().chain([self.memory]).sum()
    }

    /// The caller's address on the machine's link, with its prefix.
    pub fn gateway(&self) -> Ipv4Net {
        Ipv4Net::with_netmask(self.guest_gateway, self.guest_subnet_mask).unwrap_or(self.guest_gateway.into())
    }

    fn validate_addresses(&self) -> Result<(), Invalid> {
        let tunnel = self.wireguard_server_address;
        let client = self.wireguard_client_address.addr();
        let remedy = "must be a host's address with a subnet of /30 or wider, such as 10.88.0.1/24";
        require(is_host_of(tunnel, tunnel.addr()), "wireguard-server-address", remedy)?;
        let remedy = format!("must be another host in {}", tunnel.trunc());
        require(is_host_of(tunnel, client) && client != tunnel.addr(), "wireguard-client-address", &remedy)?;

        let Ok(link) = Ipv4Net::with_netmask(self.guest_gateway, self.guest_subnet_mask) else {
            return require(false, "guest-subnet-mask", "must be a mask such as 255.255.255.0");
        };
        let remedy = "must leave room for two hosts: 255.255.255.252 or wider";
        require(link.prefix_len() <= 30, "guest-subnet-mask", remedy)?;
        let remedy =
            format!("must be a unicast address, and neither the first nor the last of {}", link.trunc());
        require(is_host_of(link, self.guest_gateway), "guest-gateway", &remedy)?;
        let beside_gateway = is_host_of(link, self.guest_ipv4) && self.guest_ipv4 != self.guest_gateway;
        let remedy =
            format!("must be another host in {}, the subnet of --runner-guest-gateway", link.trunc());
        require(beside_gateway, "guest-ipv4", &remedy)?;
        let apart = !link.contains(&tunnel.network()) && !tunnel.contains(&link.network());
        require(apart, "guest-gateway", &format!("must be outside the tunnel's subnet, {}", tunnel.trunc()))
    }

    /// The settings of a claim's machine number `index`, which has the `index`th tunnel subnet, guest address and VXLAN
    /// port after the first machine's. The ports differ because Linux takes a VNI only once on each.
    pub fn for_member(&self, index: u8) -> Result<Self, Invalid> {
        let no_room = || Invalid::new(format!("the runner's addresses have no room for member {index}"));
        let after = |address: Ipv4Addr, step: u64| {
            let moved = u64::from(address.to_bits()) + step * u64::from(index);
            u32::try_from(moved).ok().filter(|_| index < MAX_MEMBERS).map(Ipv4Addr::from).ok_or_else(no_room)
        };
        let subnet_size = 1 << (32 - self.wireguard_server_address.prefix_len());
        let next_subnet = |net: Ipv4Net| {
            after(net.addr(), subnet_size).map(|addr| Ipv4Net::new_assert(addr, net.prefix_len()))
        };
        let member = Self {
            wireguard_server_address: next_subnet(self.wireguard_server_address)?,
            wireguard_client_address: next_subnet(self.wireguard_client_address)?,
            guest_ipv4: after(self.guest_ipv4, 1)?,
            vxlan_port: self.vxlan_port.checked_add(index.into()).ok_or_else(no_room)?,
            ..self.clone()
        };
        member.validate_addresses().map(|()| member)
    }

    /// The path of the machine's `ComputerSystem`.
    pub fn system_path(&self) -> String {
        format!("/redfish/v1/Systems/{}", self.redfish_device_id)
    }

    /// The path of the serial console's WebSocket.
    pub fn console_path(&self) -> String {
        format!("{}/Oem/Unbounded/SerialConsole/Stream", self.system_path())
    }

    /// What a runner with these settings, and these values of its own, tells its holder.
    pub fn access(
        &self,
        key: PublicKey,
        mtu: u16,
        mac: MacAddress,
        password: Secret,
        cert_pem: String,
    ) -> Access {
        let url = format!("https://{}:{REDFISH_PORT}", self.wireguard_server_address.addr());
        Access {
            wire_guard: WireGuard {
                interface: self.wireguard_interface.clone(),
                server_public_key: key,
                server_address: self.wireguard_server_address,
                client_address: self.wireguard_client_address,
                listen_port: self.wireguard_listen_port,
                mtu: Some(mtu),
            },
            vxlan: Vxlan {
                interface: self.vxlan_interface.clone(),
                vni: self.vxlan_vni,
                udp_port: self.vxlan_port,
                server_address: self.wireguard_server_address.addr(),
                client_address: self.wireguard_client_address.addr(),
            },
            network: GuestNetwork {
                guest_mac: mac,
                guest_ipv4: self.guest_ipv4,
                subnet_mask: self.guest_subnet_mask,
                gateway_ipv4: self.guest_gateway,
                dns: self.guest_dns.clone(),
            },
            redfish: Redfish {
                system_url: format!("{url}{}", self.system_path()),
                url,
                username: self.redfish_username.clone(),
                password,
                cert_pem,
                device_id: self.redfish_device_id.clone(),
                serial_console_stream_uri: self.console_path(),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_setting_that_cannot_work_is_named() {
        assert_eq!(RunnerSettings::default().validate(), Ok(()));
        for (changed, flag) in [
            (json!({"cpus": 0}), "cpus"),
            (json!({"memory": "512"}), "memory"),
            (json!({"diskSize": "0"}), "disk-size"),
            (json!({"mediaLimit": "0"}), "media-limit"),
            (json!({"wireguardInterface": "a b"}), "wireguard-interface"),
            (json!({"vxlanInterface": "eth0"}), "vxlan-interface"),
            (json!({"vxlanInterface": "wg0"}), "vxlan-interface"),
            (json!({"vxlanVni": 1 << 24}), "vxlan-vni"),
            (json!({"redfishUsername": "a:b"}), "redfish-username"),
            (json!({"redfishDeviceId": ".."}), "redfish-device-id"),
            (json!({"wireguardServerAddress": "10.88.0.0/24"}), "wireguard-server-address"),
            (json!({"wireguardClientAddress": "10.89.0.2/32"}), "wireguard-client-address"),
            (json!({"guestSubnetMask": "255.0.255.0"}), "guest-subnet-mask"),
            (json!({"guestSubnetMask": "255.255.255.255"}), "guest-subnet-mask"),
            (json!({"guestIpv4": "192.168.200.1"}), "guest-ipv4"),
            (json!({"guestIpv4": "10.88.0.10", "guestGateway": "10.88.0.9"}), "guest-gateway"),
        ] {
            let settings: RunnerSettings = serde_json::from_value(changed.clone()).unwrap();
            let error = settings.validate().unwrap_err().to_string();
            assert!(error.starts_with(&format!("--runner-{flag}:")), "{changed}: {error}");
        }
    }

    #[test]
    fn an_accelerator_reaches_runners_that_know_only_whether_kvm_is_required() {
        for (text, is_required) in [("auto", false), (" KVM\n", true), ("Emulated", false)] {
            let accelerator = text.parse().unwrap();
            let mut settings = RunnerSettings::default();
            settings.set_accelerator(accelerator);
            let sent = json!(settings);
            assert_eq!(sent["requireKvm"], is_required);
            assert_eq!(serde_json::from_value::<RunnerSettings>(sent).unwrap().accelerator(), accelerator);
        }
        for (is_required, meant) in [(true, Accelerator::Kvm), (false, Accelerator::Auto)] {
            let settings: RunnerSettings =
                serde_json::from_value(json!({"requireKvm": is_required})).unwrap();
            assert_eq!(settings.accelerator(), meant);
        }
    }

    #[test]
    fn each_member_has_a_subnet_and_a_guest_address_of_its_own() {
        let first = RunnerSettings::default();
        assert_eq!(first.for_member(0).as_ref(), Ok(&first));
        let last = first.for_member(15).unwrap();
        assert_eq!(last.wireguard_server_address.to_string(), "10.88.15.1/24");
        assert_eq!(last.wireguard_client_address.to_string(), "10.88.15.2/32");
        assert_eq!(last.guest_ipv4.to_string(), "192.168.200.25");
        assert!(first.for_member(16).is_err());
    }
}
