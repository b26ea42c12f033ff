//! A node whose devices come and go, and a kubelet that misbehaves. The `cluster` suite has the real kubelet.

use std::{collections::BTreeMap, fs, os::unix::fs::symlink, path::PathBuf, time::Duration};

use axum::{Router, routing::post};
use futures::stream;
use playpen_api::host::Device;
use tempfile::TempDir;
use tokio::{net::UnixListener, sync::mpsc, time::timeout};
use tonic::Streaming;

use crate::{
    Folders, grpc, messages,
    messages::{AllocateRequest, AllocateResponse, ListAndWatchResponse, RegisterRequest},
    run,
    service::SLOTS,
};

struct Node {
    folders: Folders,
    registrations: mpsc::Receiver<RegisterRequest>,
    /// By resource.
    sockets: BTreeMap<String, PathBuf>,
    _root: TempDir,
}

impl Node {
    /// The plugin starts first, as it may after a reboot. The kubelet takes registrations, and never calls back.
    async fn start() -> Self {
        let root = TempDir::new().unwrap();
        let folders = Folders { plugins: root.path().into(), devices: root.path().join("dev") };
        fs::create_dir_all(folders.devices.join("net")).unwrap();
        symlink("/dev/null", folders.devices.join("net/tun")).unwrap();
        let given = folders.clone();
        tokio::spawn(async move { run(&given).await });
        tokio::task::yield_now().await;

        let (sender, registrations) = mpsc::channel(64);
        let register = async move |request| {
            grpc::respond(request, |asked| stream::iter(sender.try_send(asked).ok())).await
        };
        let listener = UnixListener::bind(root.path().join(messages::KUBELET_SOCKET)).unwrap();
        tokio::spawn(
            axum::serve(listener, Router::new().route(messages::REGISTER, post(register))).into_future(),
        );
        let mut node = Self { folders, registrations, sockets: BTreeMap::new(), _root: root };
        node.all_register().await;
        node
    }

    async fn all_register(&mut self) {
        self.sockets.clear();
        while self.sockets.len() < Device::ALL.len() {
            let asked = soon(self.registrations.recv()).await.unwrap();
            self.sockets.insert(asked.resource_name, self.folders.plugins.join(asked.endpoint));
        }
    }

    async fn watch(&self, device: Device) -> Streaming<ListAndWatchResponse> {
        grpc::call(&self.sockets[device.resource()], messages::LIST_AND_WATCH, ()).await.unwrap()
    }

    /// The files that a container gets.
    async fn allocate(&self, device: Device) -> Vec<String> {
        let request = AllocateRequest { container_requests: vec![()] };
        let mut answers =
            grpc::call(&self.sockets[device.resource()], messages::ALLOCATE, request).await.unwrap();
        let mut answer: AllocateResponse = answers.message().await.unwrap().unwrap();
        answer.container_responses.remove(0).devices.into_iter().map(|file| file.host_path).collect()
    }
}

async fn soon<T>(work: impl Future<Output = T>) -> T {
    timeout(Duration::from_secs(120), work).await.unwrap()
}

async fn next_count(lists: &mut Streaming<ListAndWatchResponse>) -> usize {
    soon(lists.message()).await.unwrap().unwrap().devices.len()
}

#[tokio::test]
async fn kvm_is_offered_only_while_the_node_has_it_and_its_optional_form_always() {
    let node = Node::start().await;
    let mut tun = node.watch(Device::Tun).await;
    let mut kvm = node.watch(Device::Kvm).await;
    let mut optional = node.watch(Device::KvmIfPresent).await;
    assert_eq!(next_count(&mut tun).await, SLOTS);
    assert_eq!(next_count(&mut kvm).await, 0);
    assert_eq!(next_count(&mut optional).await, SLOTS);
    assert_eq!(node.allocate(Device::Tun).await, ["/dev/net/tun"]);
    assert!(node.allocate(Device::KvmIfPresent).await.is_empty());

    let file = node.folders.devices.join("kvm");
    symlink("/dev/null", &file).unwrap();
    assert_eq!(next_count(&mut kvm).await, SLOTS);
    assert_eq!(next_count(&mut optional).await, SLOTS);
    assert_eq!(node.allocate(Device::Kvm).await, ["/dev/kvm"]);
    assert_eq!(node.allocate(Device::KvmIfPresent).await, ["/dev/kvm"]);

    // What a runtime leaves behind when a pod mounts a host path that is not there.
    fs::remove_file(&file).unwrap();
    fs::create_dir(&file).unwrap();
    assert_eq!(next_count(&mut kvm).await, 0);
}

#[tokio::test]
async fn it_registers_again_when_its_sockets_are_deleted_and_when_nobody_watches() {
    let mut node = Node::start().await;
    let watches = futures::future::join_all(Device::ALL.map(|device| node.watch(device))).await;
    node.sockets.values().for_each(|socket| fs::remove_file(socket).unwrap());
    node.all_register().await;
    drop(watches);
    node.all_register().await;
}

#[tokio::test]
async fn a_folder_that_is_not_there_is_named() {
    let root = TempDir::new().unwrap();
    let missing = root.path().join("missing");
    for (folders, flag) in [
        (Folders { plugins: missing.clone(), devices: root.path().into() }, "--plugin-dir"),
        (Folders { plugins: root.path().into(), devices: missing.clone() }, "--device-dir"),
    ] {
        let error = run(&folders).await.unwrap_err().to_string();
        assert!(error.contains(flag) && error.contains("missing"), "{error}");
    }
}
