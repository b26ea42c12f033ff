//! The settings that shape a machine, which `run --local` has too.

use std::net::Ipv4Addr;

use clap::{Args, builder::BoolishValueParser};
use ipnet::Ipv4Net;
use playpen_api::runner::CPUS;
use playpen_api::{
    ByteSize, Invalid, MacPrefix,
    runner::{Accelerator, RunnerSettings},
};

use crate::flags::values::{trimmed, variable, within};

fn machine() -> RunnerSettings {
    RunnerSettings::default()
}

#[derive(Args)]
pub struct Machines {
    /// kvm, emulated, or auto: KVM where it works, and emulation elsewhere [default: auto]
    #[arg(long, env = variable("PLAYPEN_RUNNER_ACCELERATOR"), value_name = "KIND")]
    runner_accelerator: Option<Accelerator>,
    /// true is the same as --runner-accelerator kvm [default: false]
    #[arg(long, env = variable("PLAYPEN_RUNNER_REQUIRE_KVM"), value_name = "BOOL", hide_possible_values = true)]
    #[arg(num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    runner_require_kvm: Option<bool>,
    /// The machine's processors
    #[arg(long, env = variable("PLAYPEN_RUNNER_CPUS"), value_name = "N")]
    #[arg(default_value_t = machine().cpus, value_parser = within(CPUS))]
    runner_cpus: u16,
    /// The machine's memory
    #[arg(long, env = variable("PLAYPEN_RUNNER_MEMORY"), value_name = "SIZE")]
    #[arg(default_value_t = machine().memory, value_parser = trimmed::<ByteSize>)]
    runner_memory: ByteSize,
    /// The size of the machine's sparse disk
    #[arg(long, env = variable("PLAYPEN_RUNNER_DISK_SIZE"), value_name = "SIZE")]
    #[arg(default_value_t = machine().disk_size, value_parser = trimmed::<ByteSize>)]
    runner_disk_size: ByteSize,
    /// The largest image that its BMC fetches as virtual media
    #[arg(long, env = variable("PLAYPEN_RUNNER_MEDIA_LIMIT"), value_name = "SIZE")]
    #[arg(default_value_t = machine().media_limit, value_parser = trimmed::<ByteSize>)]
    runner_media_limit: ByteSize,
    /// The name of the WireGuard link
    #[arg(long, env = variable("PLAYPEN_RUNNER_WIREGUARD_INTERFACE"), value_name = "NAME")]
    #[arg(default_value_t = machine().wireguard_interface, value_parser = trimmed::<String>)]
    runner_wireguard_interface: String,
    /// The BMC's address on that link, and the link's subnet
    #[arg(long, env = variable("PLAYPEN_RUNNER_WIREGUARD_SERVER_ADDRESS"), value_name = "CIDR")]
    #[arg(default_value_t = machine().wireguard_server_address, value_parser = trimmed::<Ipv4Net>)]
    runner_wireguard_server_address: Ipv4Net,
    /// The caller's address on that link
    #[arg(long, env = variable("PLAYPEN_RUNNER_WIREGUARD_CLIENT_ADDRESS"), value_name = "CIDR")]
    #[arg(default_value_t = machine().wireguard_client_address, value_parser = trimmed::<Ipv4Net>)]
    runner_wireguard_client_address: Ipv4Net,
    /// The tunnel's UDP port inside a pod
    #[arg(long, env = variable("PLAYPEN_RUNNER_WIREGUARD_LISTEN_PORT"), value_name = "PORT")]
    #[arg(default_value_t = machine().wireguard_listen_port, value_parser = within(1..=u16::MAX))]
    runner_wireguard_listen_port: u16,
    /// The name of the link that carries the machine's frames
    #[arg(long, env = variable("PLAYPEN_RUNNER_VXLAN_INTERFACE"), value_name = "NAME")]
    #[arg(default_value_t = machine().vxlan_interface, value_parser = trimmed::<String>)]
    runner_vxlan_interface: String,
    /// Its VXLAN network identifier
    #[arg(long, env = variable("PLAYPEN_RUNNER_VXLAN_VNI"), value_name = "N")]
    #[arg(default_value_t = machine().vxlan_vni, value_parser = within(0..=0xff_ffff_u32))]
    runner_vxlan_vni: u32,
    /// Its UDP port inside the tunnel
    #[arg(long, env = variable("PLAYPEN_RUNNER_VXLAN_PORT"), value_name = "PORT")]
    #[arg(default_value_t = machine().vxlan_port, value_parser = within(1..=u16::MAX))]
    runner_vxlan_port: u16,
    /// The first three bytes of each machine's MAC address
    #[arg(long, env = variable("PLAYPEN_RUNNER_GUEST_MAC"), value_name = "PREFIX")]
    #[arg(default_value_t = machine().guest_mac, value_parser = trimmed::<MacPrefix>)]
    runner_guest_mac: MacPrefix,
    /// The address that the caller should lease to the machine
    #[arg(long, env = variable("PLAYPEN_RUNNER_GUEST_IPV4"), value_name = "IP")]
    #[arg(default_value_t = machine().guest_ipv4, value_parser = trimmed::<Ipv4Addr>)]
    runner_guest_ipv4: Ipv4Addr,
    /// The mask of the machine's subnet
    #[arg(long, env = variable("PLAYPEN_RUNNER_GUEST_SUBNET_MASK"), value_name = "MASK")]
    #[arg(default_value_t = machine().guest_subnet_mask, value_parser = trimmed::<Ipv4Addr>)]
    runner_guest_subnet_mask: Ipv4Addr,
    /// The caller's address on the machine's link
    #[arg(long, env = variable("PLAYPEN_RUNNER_GUEST_GATEWAY"), value_name = "IP")]
    #[arg(default_value_t = machine().guest_gateway, value_parser = trimmed::<Ipv4Addr>)]
    runner_guest_gateway: Ipv4Addr,
    /// The BMC's user
    #[arg(long, env = variable("PLAYPEN_RUNNER_REDFISH_USERNAME"), value_name = "NAME")]
    #[arg(default_value_t = machine().redfish_username, value_parser = trimmed::<String>)]
    runner_redfish_username: String,
    /// The machine's id under /redfish/v1/Systems
    #[arg(long, env = variable("PLAYPEN_RUNNER_REDFISH_DEVICE_ID"), value_name = "ID")]
    #[arg(default_value_t = machine().redfish_device_id, value_parser = trimmed::<String>)]
    runner_redfish_device_id: String,
    /// The name servers that the caller should offer the machine
    #[arg(long, env = variable("PLAYPEN_RUNNER_GUEST_DNS"), value_name = "IPS", value_delimiter = ',')]
    #[arg(default_values_t = machine().guest_dns, value_parser = trimmed::<Ipv4Addr>)]
    runner_guest_dns: Vec<Ipv4Addr>,
}

impl Machines {
    fn accelerator(&self) -> Result<Accelerator, Invalid> {
        match (self.runner_accelerator, self.runner_require_kvm) {
            (Some(named), Some(is_required)) if is_required != (named == Accelerator::Kvm) => {
                Err(Invalid::new(format!(
                    "--runner-accelerator={named} contradicts --runner-require-kvm={is_required}; \
                     leave one of them out, as a flag and as a variable"
                )))
            }
            (Some(named), _) => Ok(named),
            (None, Some(true)) => Ok(Accelerator::Kvm),
            (None, _) => Ok(Accelerator::Auto),
        }
    }

    pub fn apply(&self, settings: &mut RunnerSettings) -> Result<(), Invalid> {
        settings.set_accelerator(self.accelerator()?);
        settings.cpus = self.runner_cpus;
        settings.memory = self.runner_memory;
        settings.disk_size = self.runner_disk_size;
        settings.media_limit = self.runner_media_limit;
        settings.wireguard_interface = self.runner_wireguard_interface.clone();
        settings.wireguard_server_address = self.runner_wireguard_server_address;
        settings.wireguard_client_address = self.runner_wireguard_client_address;
        settings.wireguard_listen_port = self.runner_wireguard_listen_port;
        settings.vxlan_interface = self.runner_vxlan_interface.clone();
        settings.vxlan_vni = self.runner_vxlan_vni;
        settings.vxlan_port = self.runner_vxlan_port;
        settings.guest_mac = self.runner_guest_mac;
        settings.guest_ipv4 = self.runner_guest_ipv4;
        settings.guest_subnet_mask = self.runner_guest_subnet_mask;
        settings.guest_gateway = self.runner_guest_gateway;
        settings.redfish_username = self.runner_redfish_username.clone();
        settings.redfish_device_id = self.runner_redfish_device_id.clone();
        settings.guest_dns = self.runner_guest_dns.clone();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use clap::{Command, FromArgMatches};

    use super::*;

    fn accelerator(flags: &str) -> Result<Accelerator, Invalid> {
        let command = Machines::augment_args(Command::new("serve").no_binary_name(true));
        let machines =
            Machines::from_arg_matches(&command.get_matches_from(flags.split_whitespace())).unwrap();
        let mut settings = machine();
        machines.apply(&mut settings).map(|()| settings.accelerator())
    }

    #[test]
    fn the_two_settings_of_the_accelerator_must_agree() {
        for (flags, expected) in [
            ("", Accelerator::Auto),
            ("--runner-require-kvm", Accelerator::Kvm),
            ("--runner-require-kvm=false", Accelerator::Auto),
            ("--runner-accelerator=KVM --runner-require-kvm", Accelerator::Kvm),
            ("--runner-accelerator=emulated --runner-require-kvm=false", Accelerator::Emulated),
        ] {
            assert_eq!(accelerator(flags), Ok(expected), "{flags}");
        }
        for (named, is_required) in [("auto", true), ("emulated", true), ("kvm", false)] {
            let flags =
                [format!("--runner-accelerator={named}"), format!("--runner-require-kvm={is_required}")];
            let error = accelerator(&flags.join(" ")).unwrap_err().to_string();
            assert!(flags.iter().all(|flag| error.contains(flag)), "{error}");
        }
    }
}
