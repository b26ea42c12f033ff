//! What `inventory` prints, and what reads it.

use base64::{Engine, prelude::BASE64_STANDARD};
use playpen_tests::Shell;
use serde_json::{Value, json};

use crate::{down, host};

/// It means something to YAML, to Jinja and to a shell.
const PASSWORD: &str = r##"{{7*7}}'"#:$(id)\n"##;

async fn up() -> Shell {
    let lab = json!({
        "networks": [{"name": "lan", "bridge": "br0"}, {"name": "data", "subnet": "none"}],
        "machines": [
            {"name": "no", "nics": [{"mac": "52:54:00:12:34:56"}, {"network": "data"}], "secureBoot": true,
             "disks": [{"bus": "scsi", "wwn": "0x5000c50015ea71ac"}, {"bus": "nvme"}],
             "bmc": {"network": "lan", "username": "007", "password": PASSWORD}},
            {"name": "arm", "architecture": "arm64", "bmc": {"network": "lan"}},
        ],
    });
    let shell = host(&lab.to_string()).await;
    shell.script("playpen up --local --lab lab.yaml").await.success();
    shell
}

#[tokio::test]
async fn ansibles_redfish_modules_run_from_its_inventory() {
    let shell = up().await;
    let login = json!({
        "baseuri": "{{ redfish_baseuri }}", "username": "{{ redfish_username }}", "password": "{{ redfish_password }}",
        "ca_path": "{{ redfish_ca_path }}", "validate_certs": "{{ redfish_validate_certs }}",
    });
    let play = json!([{
        "hosts": "playpen", "connection": "local", "gather_facts": false,
        "module_defaults": {"community.general.redfish_command": login, "community.general.redfish_info": login},
        "tasks": [
            {"community.general.redfish_command": {"category": "Systems", "command": "PowerOn"}},
            {"community.general.redfish_info": {"category": "Systems", "command": "GetNicInventory"}, "register": "nics"},
            {"assert": {"that": "boot_mac in (nics | to_json)"}},
        ],
    }]);
    std::fs::write(shell.path("play.json"), play.to_string()).unwrap();
    let script = "playpen inventory -o ansible >hosts.yaml; ansible-playbook -i hosts.yaml play.json >&2
        playpen power -m no; playpen power -m arm; stat -c %a hosts.yaml";
    assert_eq!(shell.script(script).await.success(), "on\non\n600\n");
    down(&shell).await;
}

#[tokio::test]
async fn ansibles_ipmi_modules_run_from_its_inventory() {
    let mut shell = up().await;
    shell.set("ANSIBLE_PYTHON_INTERPRETER", playpen_tests::built("../hack/ipmi/bin/python"));
    let power = json!({
        "name": "{{ ipmi_name }}", "port": "{{ ipmi_port }}", "user": "{{ ipmi_user }}", "password": "{{ ipmi_password }}",
        "state": "on",
    });
    let tasks = json!([{"community.general.ipmi_power": power}]);
    let play = json!([{"hosts": "playpen", "connection": "local", "gather_facts": false, "tasks": tasks}]);
    std::fs::write(shell.path("play.json"), play.to_string()).unwrap();
    let script =
        "playpen inventory -o ansible --ipmi >hosts.yaml; ansible-playbook -i hosts.yaml play.json >&2
        playpen power -m no; playpen power -m arm";
    assert_eq!(shell.script(script).await.success(), "on\non\n");
    down(&shell).await;
}

/// The fields are those of each project's API reference.
#[tokio::test]
async fn metal3_and_tinkerbell_get_their_documented_fields() {
    let shell = up().await;
    let documents = async |flags: &str| -> Vec<Value> {
        serde_saphyr::from_multiple(&shell.script(&format!("playpen inventory {flags}")).await.success())
            .unwrap()
    };
    let metal3 = documents("-o metal3 --virtual-media").await;
    let data =
        json!({"username": BASE64_STANDARD.encode("007"), "password": BASE64_STANDARD.encode(PASSWORD)});
    assert_eq!(
        json!([metal3[0]["kind"], metal3[0]["metadata"], metal3[0]["data"]]),
        json!(["Secret", {"name": "no-bmc"}, data])
    );
    let address = "redfish-virtualmedia+https://172.22.0.101/redfish/v1/Systems/1";
    let expected = json!({
        "apiVersion": "metal3.io/v1alpha1", "kind": "BareMetalHost", "metadata": {"name": "no"},
        "spec": {
            "online": true, "architecture": "x86_64", "bootMACAddress": "52:54:00:12:34:56", "bootMode": "UEFISecureBoot",
            "bmc": {"address": address, "credentialsName": "no-bmc", "disableCertificateVerification": true},
            "rootDeviceHints": {"wwn": "0x5000c50015ea71ac"},
        },
    });
    assert_eq!(metal3[1], expected);
    let arm = &metal3[3]["spec"];
    assert_eq!(
        json!([arm["architecture"], arm["rootDeviceHints"]]),
        json!(["aarch64", {"deviceName": "/dev/vda"}])
    );

    let tinkerbell = documents("-o tinkerbell --namespace tink").await;
    assert_eq!(tinkerbell[0]["data"], data);
    let connection = &tinkerbell[1]["spec"]["connection"];
    assert_eq!(
        json!([connection["host"], connection["authSecretRef"]]),
        json!(["172.22.0.101", {"name": "no-bmc", "namespace": "tink"}])
    );
    let hardware = &tinkerbell[2]["spec"];
    assert_eq!(hardware["disks"], json!([{"device": "/dev/sda"}, {"device": "/dev/nvme0n1"}]));
    let expected = json!({
        "netboot": {"allowPXE": true, "allowWorkflow": true},
        "dhcp": {
            "arch": "x86_64", "hostname": "no", "mac": "52:54:00:12:34:56", "uefi": true, "lease_time": 86400,
            "ip": {"address": "172.22.0.10", "netmask": "255.255.255.0", "gateway": "172.22.0.1", "family": 4},
        },
    });
    assert_eq!(hardware["interfaces"][0], expected);
    assert_eq!(
        json!([hardware["interfaces"][1]["netboot"]["allowPXE"], hardware["bmcRef"]["name"]]),
        json!([false, "no"])
    );

    assert_eq!(documents("-o metal3 --ipmi").await[1]["spec"]["bmc"]["address"], "ipmi://172.22.0.101:623");
    assert_eq!(
        documents("-o tinkerbell --ipmi").await[1]["spec"]["connection"]["providerOptions"],
        json!({"preferredOrder": ["ipmitool"], "ipmitool": {"port": 623, "cipherSuite": "17"}})
    );

    let inside = shell.script("playpen exec -- playpen inventory").await.json();
    assert_eq!(inside, shell.script("playpen inventory").await.json());
    assert_eq!(inside["machines"][0]["bmc"]["password"], PASSWORD);
    shell.script("playpen inventory -o ansible --virtual-media").await.failure(1, &["ironic and -o metal3"]);
    down(&shell).await;
}
