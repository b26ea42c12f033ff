//! From the operator's bind to the machine that it asks for.

use std::net::Ipv4Addr;

use ipnet::IpNet;
use playpen_api::lab::{HardwareInfo, MAX_NICS, MachinePlan, NetworkInfo};
use playpen_api::runner::{MAX_DISKS, RunnerSettings};
use playpen_api::{Access, IpmiInfo, MacAddress, PublicKey, Secret};
use playpen_protocol::{Bind, Order};

use crate::control::BindError;
use crate::ipmi::Address;
use crate::machine::{Board, Hardware, Unfit};

/// A bind that this runner can meet.
pub(crate) struct Accepted {
    /// The settings of its place in the claim, with its lab's user and gateway.
    pub member: RunnerSettings,
    pub order: Order,
    pub hardware: Hardware,
    pub password: Secret,
}

impl Accepted {
    /// It changes nothing, so a runner that refuses can still be given to another claim.
    pub fn of(bind: &Bind, settings: &RunnerSettings, board: Board) -> Result<Self, BindError> {
        let invalid = |cause: &dyn std::error::Error| BindError::Invalid(cause.to_string());
        let mut member = settings.for_member(bind.member_index).map_err(|error| invalid(&error))?;
        let order = bind.order.clone().unwrap_or_else(|| Order {
            machine: MachinePlan::plain(&member, bind.member_index),
            networks: vec![NetworkInfo::plain(member.vxlan_interface.clone(), member.gateway())],
        });
        let plan = &order.machine;
        if plan.nics.len() > MAX_NICS || plan.spec.disks.as_ref().is_some_and(|disks| disks.len() > MAX_DISKS)
        {
            return Err(BindError::Invalid(
                "the machine has more NICs or disks than there are slots for".into(),
            ));
        }
        let hardware = Hardware::of_plan(board, &member, plan).map_err(|unfit| match unfit {
            Unfit::TooLarge { .. } => invalid(&unfit),
            Unfit::NoSecureBoot => BindError::Impossible(format!("{}.{unfit}", plan.path())),
        })?;
        if let Some(username) = &plan.spec.bmc.username {
            member.redfish_username.clone_from(username);
        }
        member.guest_gateway =
            order.networks.iter().find_map(ipv4_gateway).map_or(member.guest_gateway, |net| net.addr());
        let password = plan.spec.bmc.password.clone().unwrap_or_else(Secret::generate_password);
        Ok(Self { member, order, hardware, password })
    }

    /// As the claim's answer has it.
    pub fn hardware_info(&self) -> HardwareInfo {
        let mut info = self.hardware.info();
        let suites = playpen_ipmi::channel::CIPHER_SUITES.into();
        let ipmi = IpmiInfo::new(self.member.wireguard_server_address.addr(), suites);
        info.ipmi = Some(ipmi).filter(|_| self.member.redfish_username.len() <= IpmiInfo::MAX_NAME_BYTES);
        info
    }

    pub fn bmc_address(&self) -> Address {
        let Some((name, own)) = self.hardware.bmc_place.clone() else {
            let holder = self.member.wireguard_client_address.addr();
            return Address {
                own: self.member.wireguard_server_address.into(),
                gateway: Some(holder.into()),
            };
        };
        let gateways =
            self.order.networks.iter().filter(|network| network.name == name).flat_map(|it| &it.gateways);
        Address { own, gateway: gateways.map(IpNet::addr).find(|gateway| own.contains(gateway)) }
    }

    /// What its holder is told. `mtu` is the tunnel's.
    pub fn access(&self, key: PublicKey, mtu: u16, certificate: String) -> Access {
        let first = self.hardware.nics.first();
        let mac = first.map_or(MacAddress([0; 6]), |nic| nic.mac);
        let mut access = self.member.access(key, mtu, mac, self.password.clone(), certificate);
        let network =
            first.and_then(|nic| self.order.networks.iter().find(|network| network.name == nic.network));
        let gateway = network.and_then(ipv4_gateway).unwrap_or_default();
        access.network.gateway_ipv4 = gateway.addr();
        access.network.subnet_mask = gateway.netmask();
        access.network.guest_ipv4 = match first.and_then(|nic| nic.address) {
            Some(std::net::IpAddr::V4(address)) => address,
            _ => Ipv4Addr::UNSPECIFIED,
        };
        access
    }
}

fn ipv4_gateway(network: &NetworkInfo) -> Option<ipnet::Ipv4Net> {
    if let Some(IpNet::V4(gateway)) = network.gateways.first() { Some(*gateway) } else { None }
}
