//! The chart, installed on the cluster of `hack/cluster`.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use kube::config::AuthInfo;
use playpen_api::{host::Device, labels};
use serde_json::Value;
use tokio::sync::{Mutex, MutexGuard};

use crate::{
    Caller, Exit, Program, Shell,
    contract::{MAX_WAITING, Site, control_planes::versions},
    eventually, repository, when,
};

/// Tests share one installation.
static TURN: Mutex<()> = Mutex::const_new(());

/// The cluster, for one test. alice and bob may claim machines, and mallory may not.
pub struct Cluster {
    /// An ordinary user.
    pub alice: Caller,
    /// alice's environment.
    pub shell: Shell,
    /// The administrator's.
    pub admin: Shell,
    _turn: MutexGuard<'static, ()>,
}

impl Cluster {
    /// Waits for its turn, and takes the cluster as it is.
    pub async fn take_turn() -> Self {
        let turn = TURN.lock().await;
        let [shell, admin] = ["alice", "admin"].map(|name| {
            let mut shell = Shell::default();
            shell.set("KUBECONFIG", Self::file(&format!("{name}.kubeconfig")));
            shell
        });
        Self { alice: Self::user("alice").await, shell, admin, _turn: turn }
    }

    /// Waits for its turn, and installs the chart with these values added.
    pub async fn open_with(values: &str) -> Self {
        let cluster = Self::take_turn().await;
        // Whatever a failed test left behind should not fail the next.
        cluster.install(values).await;
        // kubectl deletes nothing if it is given a namespace as well.
        let delete = ["kubectl", "delete", "pools,claims", "--all", "--all-namespaces"];
        cluster.admin.run(&delete).await.success();
        cluster.at_rest(2).await;
        cluster
    }

    /// A file of the cluster's state folder.
    pub fn file(name: &str) -> PathBuf {
        let folder = std::env::var_os("PLAYPEN_TEST_CLUSTER");
        PathBuf::from(folder.unwrap_or_else(|| panic!("this needs a cluster: run it through hack/test")))
            .join(name)
    }

    /// One of the cluster's users.
    pub async fn user(name: &str) -> Caller {
        Caller::of(&Self::file(&format!("{name}.kubeconfig"))).await
    }

    /// Runs kubectl as the administrator, in Playpen's namespace unless told otherwise.
    pub async fn try_kubectl(&self, words: &[&str]) -> Exit {
        self.admin.run(&[&["kubectl", "--namespace=playpen"], words].concat()).await
    }

    /// The output of a kubectl command that must succeed. Its words are split at spaces.
    pub async fn kubectl(&self, words: &str) -> String {
        self.try_kubectl(&words.split(' ').collect::<Vec<_>>()).await.success()
    }

    /// `kubectl get`, as JSON.
    pub async fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get {what} --output=json")).await).unwrap()
    }

    /// Creates or updates an object.
    pub async fn apply(&self, object: &Value) {
        self.try_apply(object).await.success();
    }

    /// The same, for an object that may be refused.
    pub async fn try_apply(&self, object: &Value) -> Exit {
        std::fs::write(self.admin.path("object.json"), object.to_string()).unwrap();
        self.admin.run(&["kubectl", "apply", "--filename=object.json"]).await
    }

    /// The URL of the operator's public listener, once it answers.
    pub async fn public_url(&self) -> String {
        let url = format!(
            "http://{}",
            self.get("service playpen-operator-public").await["spec"]["clusterIP"].as_str().unwrap()
        );
        let probe =
            async || when(self.shell.run(&["curl", "--max-time", "2", &url]).await.code, |code| *code == 0);
        eventually("the public listener answers", probe).await;
        url
    }

    /// Installs or upgrades the chart, with these values added, and waits until it serves.
    pub async fn install(&self, values: &str) {
        self.install_from(&repository("manifests/chart"), values).await;
    }

    /// The same, with any chart.
    pub async fn install_from(&self, chart: &Path, values: &str) {
        let values = format!(
            "--set=runner.amd64Count=2,runner.arm64Count=0,\
             runner.cpus=1,runner.memory=512Mi,runner.diskSize=1Gi,maxWaiting={MAX_WAITING},\
             users[0].kind=User,users[0].name=alice,users[1].kind=User,users[1].name=bob,{values}"
        );
        self.helm(chart, &[&values]).await;
        self.kubectl("rollout status deployment/playpen-operator").await;
        self.serving().await;
    }

    /// Installs or upgrades a chart with only these options, and does not wait.
    pub async fn helm(&self, chart: &Path, options: &[&str]) {
        let install =
            ["helm", "upgrade", "--install", "--namespace=playpen", "--create-namespace", "playpen"];
        self.admin.run(&[&install[..], &[chart.to_str().unwrap()], options].concat()).await.success();
    }

    /// Replaces the device plugin's pods, and waits for the new ones.
    pub async fn restart_device_plugin(&self) {
        self.kubectl("delete pods --selector=app.kubernetes.io/name=playpen-device-plugin").await;
        let nodes = self.get("nodes").await["items"].as_array().unwrap().len();
        let have_registered = async || {
            let selector = "--selector=app.kubernetes.io/name=playpen-device-plugin";
            let logs = self.try_kubectl(&["logs", "--tail=-1", selector]).await.stdout;
            when(logs, |logs| {
                logs.matches("registered with the kubelet").count() >= nodes * Device::ALL.len()
            })
        };
        eventually("the new plugins have registered", have_registered).await;
    }

    /// Waits until a node offers a device, or until it does not.
    pub async fn offers(&self, node: &str, device: Device, expected: bool) {
        let probe = async || {
            let node = serde_json::from_value(self.get(&format!("node {node}")).await).unwrap();
            when(device.is_offered_by(&node), |offered| *offered == expected)
        };
        eventually("the node's offer has changed", probe).await;
    }

    /// Gives a node a `/dev` of its own, with or without `kvm`, whatever the host has. Nothing runs under that KVM.
    pub async fn set_kvm(&self, node: &str, is_present: bool) {
        let script = r#"if ! mountpoint --quiet /run/own-dev; then
                mount --mkdir -t tmpfs -o mode=755 tmpfs /run/own-dev
                cp --archive --one-file-system /dev/. /run/own-dev
                mount --bind /dev/pts /run/own-dev/pts
                mount --rbind /run/own-dev /dev
            fi
            rm -f /run/own-dev/kvm
            [ "$0" = false ] || mknod --mode=660 /run/own-dev/kvm c 1 3"#;
        Self::inside(node, &["sh", "-ec", script, &is_present.to_string()]).await;
        self.restart_device_plugin().await;
        self.offers(node, Device::Tun, true).await;
        self.offers(node, Device::Kvm, is_present).await;
    }

    /// Gives it the host's `/dev` back.
    pub async fn reset_kvm(&self, node: &str) {
        Self::inside(node, &["umount", "--lazy", "/dev", "/run/own-dev"]).await;
        self.restart_device_plugin().await;
    }

    /// Waits until there are two replicas, both ready, and the API server reaches them.
    pub async fn serving(&self) {
        let is_ready = |pod: &Value| pod["status"]["containerStatuses"][0]["ready"] == true;
        let both = |pods: &Vec<Value>| pods.len() == 2 && pods.iter().all(is_ready);
        eventually("both replicas are ready", async || when(self.operators().await, both)).await;
        self.kubectl(
            "wait --for=condition=Available --timeout=3m apiservice/v1alpha1.playpen.unbounded-cloud.io",
        )
        .await;
        self.alice.pool(|_| true).await;
    }

    async fn pods(&self, selector: &str) -> Vec<Value> {
        self.get(&format!("pods --selector={selector}")).await["items"].as_array().unwrap().clone()
    }

    /// The operator's pods.
    pub async fn operators(&self) -> Vec<Value> {
        self.pods("app.kubernetes.io/name=playpen-operator").await
    }

    /// The runners' pods.
    pub async fn runners(&self) -> Vec<Value> {
        self.pods(labels::POOL).await
    }

    /// A way past the API server to each replica, with the client certificate `pki/NAME`, if any.
    pub async fn replicas(&self, certificate: Option<&str>) -> Vec<Caller> {
        let authority = self.get("secret playpen-operator-tls").await["data"]["tls.crt"].take();
        let authority =
            String::from_utf8(BASE64_STANDARD.decode(authority.as_str().unwrap()).unwrap()).unwrap();
        let file = |extension| {
            certificate.map(|name| Self::file(&format!("pki/{name}.{extension}")).display().to_string())
        };
        let direct = |pod: &Value| {
            let url = format!("https://{}:10250", pod["status"]["podIP"].as_str().unwrap());
            let mut config = kube::Config::new(url.parse().unwrap());
            config.tls_server_name = Some("playpen-operator.playpen.svc".into());
            config.root_cert = Some(vec![playpen_https::parse_certificates(&authority).unwrap()[0].to_vec()]);
            config.auth_info = AuthInfo::default();
            config.auth_info.client_certificate = file("crt");
            config.auth_info.client_key = file("key");
            Caller::new(config)
        };
        self.operators().await.iter().map(direct).collect()
    }

    /// Runs a command as root in the `lab` or on a node.
    pub async fn inside(place: &str, words: &[&str]) {
        Self::start_inside(place, words).wait().await.success();
    }

    /// Starts one there.
    pub fn start_inside(place: &str, words: &[&str]) -> Program {
        let mut command = Command::new(repository("hack/cluster"));
        command.args(["exec", place]).args(words);
        Program::start(command)
    }

    /// Sends SIGKILL to a pod's container, behind Kubernetes's back.
    pub async fn kill(&self, pod: &str) {
        let pod = self.get(&format!("pod {pod}")).await;
        let id = pod["status"]["containerStatuses"][0]["containerID"].as_str().unwrap();
        let kill = [
            "ctr",
            "--namespace=k8s.io",
            "task",
            "kill",
            "--signal=KILL",
            id.trim_start_matches("containerd://"),
        ];
        Self::inside(pod["spec"]["nodeName"].as_str().unwrap(), &kill).await;
    }

    /// Waits until Kubernetes itself shows no claim, and exactly `count` runner pods, all idle and ready.
    pub async fn at_rest(&self, count: usize) {
        let is_idle = |pod: &Value| {
            let metadata = &pod["metadata"];
            metadata["labels"][labels::ALLOCATED] == "false"
                && metadata["deletionTimestamp"].is_null()
                && metadata["annotations"][labels::SERVER_WIREGUARD_PUBLIC_KEY].is_string()
        };
        let probe = async || {
            let claims = self.kubectl("get claims --output=name").await;
            let pods = self.runners().await;
            let rests = claims.is_empty() && pods.len() == count && pods.iter().all(is_idle);
            if rests { Ok(()) } else { Err(self.kubectl("get claims,pods --output=wide").await) }
        };
        eventually("nothing is claimed and the pool is full", probe).await;
        self.alice.pool_at_rest().await;
    }
}

impl Site for Cluster {
    async fn open() -> Self {
        Self::open_with("").await
    }

    async fn open_with_control_planes() -> Self {
        Self::open_with(&format!("runner.memory=2Gi,controlPlane.versions={{{}}}", versions().join(",")))
            .await
    }

    fn caller(&self) -> &Caller {
        &self.alice
    }

    fn shell(&self) -> &Shell {
        &self.shell
    }

    async fn kill_runner(&self, pod: &str) {
        self.kill(pod).await;
    }

    async fn kill_program(&self, pod: &str, name: &str) {
        let kill = r#"for pid in $(ls /proc | grep '^[0-9]'); do
            case $(readlink "/proc/$pid/exe") in */"$1") kill -KILL "$pid" ;; esac
        done"#;
        // The pod may end before this has.
        self.try_kubectl(&["exec", pod, "--", "sh", "-c", kill, "sh", name]).await;
    }

    async fn close(self) {
        self.at_rest(2).await;
    }
}
