//! What every command shares.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use jiff::Timestamp;
use parking_lot::Mutex;
use playpen_ipmi::{Code, channel};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::machine::{AccountError, Machine, MachineError};

/// The channel of the guest's own interface.
pub(super) const SYSTEM_CHANNEL: u8 = 0x0f;

/// Where the BMC tells others that it is: on its lab's network if it has one, and else in the tunnel.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Address {
    pub own: IpNet,
    pub gateway: Option<IpAddr>,
}

pub(crate) struct Service {
    pub(super) machine: Arc<Machine>,
    pub(super) address: Address,
    pub(super) notes: Mutex<Notes>,
}

#[derive(Default)]
pub(super) struct Notes {
    pub open_sessions: u8,
    /// The id of the last event that the SEL no longer shows, and when it was cleared.
    pub sel_cleared: (u64, Option<Timestamp>),
    pub sel_reservation: u16,
    /// Which messages the guest's driver wants. There never are any.
    pub global_enables: u8,
    /// Who has yet to look at the boot flags.
    pub boot_acknowledgement: u8,
    /// Boot flags that named no device, and when they came.
    pub unused_boot_flags: Option<(u8, Instant)>,
    /// Turns the identify light off.
    pub identify_timer: Option<AbortOnDropHandle<()>>,
}

impl Service {
    pub fn new(machine: Arc<Machine>, address: Address) -> Arc<Self> {
        Arc::new(Self { machine, address, notes: Mutex::default() })
    }
}

/// One request.
#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub service: &'a Service,
    pub machine: &'a Arc<Machine>,
    /// The one that it came by.
    pub channel: u8,
    pub data: &'a [u8],
}

impl Call<'_> {
    /// Its data, which must have this length.
    pub fn bytes<const N: usize>(&self) -> Result<[u8; N], Code> {
        self.data.try_into().map_err(|_| Code::INVALID_LENGTH)
    }

    /// The channel in the low four bits.
    pub fn channel_named(&self, byte: u8) -> u8 {
        if byte & 0x0f == channel::CURRENT { self.channel } else { byte & 0x0f }
    }

    /// Users are the LAN's, also when the guest means "this channel".
    pub fn must_be_lan(&self, byte: u8) -> Result<(), Code> {
        matches!(byte & 0x0f, channel::LAN | channel::CURRENT).then_some(()).ok_or(Code::INVALID_DATA)
    }
}

/// The completion code of a parameter that the BMC lacks, in each command that has parameters.
pub(super) const NO_SUCH_PARAMETER: Code = Code(0x80);

/// What each answer with a parameter begins with.
pub(super) const PARAMETER_REVISION: u8 = 0x11;

pub(super) fn timestamp(time: Timestamp) -> [u8; 4] {
    u32::try_from(time.as_second()).unwrap_or_default().to_le_bytes()
}

pub(super) fn machine_refusal(error: MachineError) -> Code {
    match error {
        MachineError::Busy(_)
        | MachineError::Changed
        | MachineError::InjectedFault
        | MachineError::Stopping => Code::BUSY,
        MachineError::Hypervisor(_) | MachineError::Screen(_) => Code::UNSPECIFIED,
        _ => Code::NOT_IN_PRESENT_STATE,
    }
}

pub(super) fn account_refusal(error: AccountError) -> Code {
    if error == AccountError::HolderIsFixed { Code::NOT_IN_PRESENT_STATE } else { Code::INVALID_DATA }
}
