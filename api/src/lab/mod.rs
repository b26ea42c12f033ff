//! The lab file: the machines that a job needs, and the networks between them.
//!
//! Start at [`LabSpec`]. It is read from a file by [`LabSpec::read`], and its `networks` and `machines` are fields of a
//! request too. [`Layout`] gives each machine its name and each NIC its addresses, and [`HardwareInfo`] is what the
//! answer says of the result.
//!
//! ```
//! use playpen_api::lab::LabSpec;
//!
//! let lab = LabSpec::read(b"machines: [{name: node, count: 3, memory: 2Gi}]")?;
//! assert_eq!(lab.machine_names(), ["node-0", "node-1", "node-2"]);
//! # Ok::<(), playpen_api::Invalid>(())
//! ```

mod answer;
pub mod bios;
mod bmcs;
mod control_plane;
mod field;
mod layout;
mod mistake;
mod plan;
mod reading;
mod spec;
#[cfg(test)]
mod tests;
mod tree;
mod validation;
mod values;

pub(crate) use self::reading::{read_machines, read_networks};
pub use self::{
    answer::{BmcInfo, DiskInfo, Firmware, HardwareInfo, NetworkInfo, NicInfo},
    control_plane::ControlPlaneSettings,
    layout::Layout,
    plan::{MachinePlan, NicPlan},
    reading::MAX_FILE_BYTES,
    spec::{
        BmcSpec, ControlPlaneSpec, DiskSpec, IdentitySpec, LabSpec, MAX_MTU, MAX_NETWORKS, MAX_NICS,
        MachineSpec, NetworkSpec, NicSpec, Size,
    },
    values::{DiskBus, NicModel, Subnets, Wwn},
};
