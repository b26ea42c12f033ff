//! The part of the kubelet's `v1beta1` device plugin API that is used here. Other fields keep their defaults.

use prost::Message;

pub const VERSION: &str = "v1beta1";

/// The kubelet's socket, in its folder for device plugins.
pub const KUBELET_SOCKET: &str = "kubelet.sock";

pub const REGISTER: &str = "/v1beta1.Registration/Register";
pub const GET_OPTIONS: &str = "/v1beta1.DevicePlugin/GetDevicePluginOptions";
pub const LIST_AND_WATCH: &str = "/v1beta1.DevicePlugin/ListAndWatch";
pub const ALLOCATE: &str = "/v1beta1.DevicePlugin/Allocate";

#[derive(Clone, PartialEq, Message)]
pub struct RegisterRequest {
    #[prost(string, tag = "1")]
    pub version: String,
    /// The name of the plugin's socket, beside the kubelet's.
    #[prost(string, tag = "2")]
    pub endpoint: String,
    #[prost(string, tag = "3")]
    pub resource_name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct ListAndWatchResponse {
    #[prost(message, repeated, tag = "1")]
    pub devices: Vec<Slot>,
}

/// What the kubelet calls a device. It gives each to one container at a time.
#[derive(Clone, PartialEq, Message)]
pub struct Slot {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub health: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct AllocateRequest {
    /// Each names its slots, which are all alike.
    #[prost(message, repeated, tag = "1")]
    pub container_requests: Vec<()>,
}

#[derive(Clone, PartialEq, Message)]
pub struct AllocateResponse {
    #[prost(message, repeated, tag = "1")]
    pub container_responses: Vec<ContainerResponse>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ContainerResponse {
    #[prost(message, repeated, tag = "3")]
    pub devices: Vec<DeviceSpec>,
}

#[derive(Clone, PartialEq, Message)]
pub struct DeviceSpec {
    #[prost(string, tag = "1")]
    pub container_path: String,
    #[prost(string, tag = "2")]
    pub host_path: String,
    /// For the device cgroup.
    #[prost(string, tag = "3")]
    pub permissions: String,
}
