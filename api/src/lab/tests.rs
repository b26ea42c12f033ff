//! Reading labs, laying them out, and refusing them.

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::*;
use crate::{AllocRequest, ByteSize, runner::RunnerSettings};

const WHOLE: &str = "
networks:
  - name: provision
    subnet: 172.22.0.0/24
  - name: storage
    subnet: [fd00:5::/64, 10.5.0.0/29]
    mtu: 9000
  - {name: wire, subnet: none}
  - name: spare
machines:
  - name: node
    count: 2
    architecture: amd64
    pool: large
    cpus: 4
    memory: 8Gi
    nics:
      - {network: provision, model: e1000e, mac: 52:54:00:12:34:ff}
      - network: storage
      - network: wire
    disks:
      - {size: 50Gi, bus: scsi, wwn: 0x5000c50015ea71ac, serial: 0012, sectorSize: 4096, rotational: true}
    identity: {manufacturer: 'Contoso, Inc.', model: 1.10, serial: 1e999, uuid: 5f0c9c1e-7b0a-4d53-9d0e-3a1f6c2b8e47}
    bios: {bootmode: uefi, ProcTurboMode: on, Delay: 5, Code: 007, Quiet: true, Quoted: '5'}
    secureBoot: true
    bmc: {username: root, password: 0x10}
  - {}
controlPlane: 1.30
";

fn read(text: &str) -> Result<LabSpec, String> {
    LabSpec::read(text.as_bytes()).map_err(|error| error.to_string())
}

fn lay_out(text: &str) -> Result<Layout, String> {
    Layout::of(&read(text)?, &RunnerSettings::default()).map_err(|error| error.to_string())
}

#[test]
fn what_yaml_takes_for_a_number_stays_as_it_was_typed() {
    let lab = json!(read(WHOLE).unwrap());
    let node = &lab["machines"][0];
    assert_eq!(lab["controlPlane"], "1.30");
    assert_eq!(node["nics"][0]["mac"], "52:54:00:12:34:ff");
    assert_eq!([&node["disks"][0]["wwn"], &node["disks"][0]["serial"]], ["0x5000c50015ea71ac", "0012"]);
    assert_eq!([&node["identity"]["model"], &node["identity"]["serial"]], ["1.10", "1e999"]);
    assert_eq!(node["bmc"]["password"], "0x10");
    let bios = json!({"BootMode": "Uefi", "ProcTurboMode": "on", "Delay": 5, "Code": "007", "Quiet": true, "Quoted": "5"});
    assert_eq!(node["bios"], bios);
    let digits =
        read("machines: [{nics: [{mac: 52:54:00:12:34:00}], disks: [{wwn: 5000000000000001}]}]").unwrap();
    assert_eq!(json!(digits)["machines"][0]["nics"][0]["mac"], "52:54:00:12:34:00");
    assert_eq!(json!(digits)["machines"][0]["disks"][0]["wwn"], "0x5000000000000001");
}

#[test]
fn a_lab_reads_the_same_as_json_as_a_request_and_however_it_was_saved() {
    let lab = read(WHOLE).unwrap();
    let json = serde_json::to_string_pretty(&lab).unwrap();
    for text in [json.replace("  ", "\t"), format!("\u{feff}---{}...\r\n", WHOLE.replace('\n', "\r\n"))] {
        assert_eq!(read(&text).as_ref(), Ok(&lab), "{text}");
    }
    let utf16: Vec<u8> = format!("\u{feff}# é{WHOLE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(LabSpec::read(&utf16).as_ref(), Ok(&lab));

    let body = json!({"networks": lab.networks, "machines": lab.machines}).to_string();
    let request = AllocRequest::parse(Some(b"key"), body.as_bytes()).unwrap();
    assert_eq!(request.lab(), Some(LabSpec { control_plane: None, ..lab }));
}

#[test]
fn anchors_and_merges_work() {
    let lab = read(
        "machines:\n- &base {name: a, cpus: 2, identity: {model: &m 1.10}}\n- {<<: *base, name: b, identity: {sku: *m}}",
    );
    let expected = json!({"name": "b", "cpus": 2, "identity": {"sku": "1.10"}});
    assert_eq!(json!(lab.unwrap().machines[1]), expected);
}

#[test]
fn sizes_mean_what_they_do_in_a_pool_file() {
    let memory = |text| read(&format!("machines: [{{memory: {text}}}]")).unwrap().machines[0].memory.unwrap();
    let decimal = ByteSize(8_000_000_000);
    assert_eq!(
        ["8G", "8Gi", "8 GiB", "8gb"].map(memory),
        [decimal, ByteSize(8 << 30), ByteSize(8 << 30), decimal]
    );
}

#[test]
fn an_empty_file_is_the_machine_that_a_claim_without_one_gets() {
    let settings = RunnerSettings::default();
    for text in ["", "# nothing\n", "---\n", "{}", "machines:\nnetworks:\n", "machines: [{}]"] {
        let Layout { networks, machines } = lay_out(text).unwrap();
        assert_eq!(networks, [NetworkInfo::plain("vxlan0".into(), settings.gateway())], "{text}");
        assert_eq!(machines, [MachinePlan::plain(&settings, 0)], "{text}");
    }
}

#[test]
fn names_macs_uuids_and_addresses_count_up() {
    let Layout { networks, machines } = lay_out(WHOLE).unwrap();
    let gateways = json!(Vec::from_iter(networks.iter().map(|network| &network.gateways)));
    assert_eq!(
        gateways,
        json!([["172.22.0.1/24"], ["10.5.0.1/29", "fd00:5::1/64"], [], ["192.168.200.1/24"]])
    );
    assert_eq!(
        Vec::from_iter(machines.iter().map(|machine| &*machine.name)),
        ["node-0", "node-1", "machine2"]
    );
    let second = &machines[1];
    assert_eq!(second.nics[0].mac.unwrap().to_string(), "52:54:00:12:35:00");
    assert!(second.spec.identity.uuid.unwrap().to_string().ends_with("8e48"));
    let addresses =
        json!(Vec::from_iter(second.nics.iter().chain(&machines[2].nics).map(|nic| &nic.addresses)));
    assert_eq!(addresses, json!([["172.22.0.11"], ["10.5.0.3", "fd00:5::b"], [], ["172.22.0.12"]]));

    let unnamed = lay_out("networks: [{}, {}, {subnet: 192.168.201.0/24}]").unwrap().networks;
    let seen =
        Vec::from_iter(unnamed.iter().map(|network| format!("{} {}", network.name, network.gateways[0])));
    assert_eq!(seen, ["vxlan0 192.168.200.1/24", "network1 192.168.202.1/24", "network2 192.168.201.1/24"]);
}

#[test]
fn a_mistake_is_given_with_its_line_and_what_is_nearest() {
    for (from, to, expected) in [
        (
            "memory:",
            "memroy:",
            r#"line 16: machines[0].memroy: is an unknown key; the nearest known one is "memory""#,
        ),
        (
            "- network: storage",
            "- network: storge",
            r#"line 19: machines[0].nics[1].network: "storge" is unknown; the nearest of provision, storage, wire, spare is "storage""#,
        ),
        (
            "bus: scsi",
            "bus: nvm",
            r#"line 22: machines[0].disks[0].bus: "nvm" is unknown; the nearest of virtio, scsi, sata, nvme is "nvme""#,
        ),
        ("mtu: 9000", "mtu: 90000", "line 7: networks[1].mtu: must be from 1280 to 9216 for IPv6"),
        ("mtu: 9000", "bridge: br 0", "line 7: networks[1].bridge: must be an interface's name"),
        ("cpus: 4", "cpus: 4\n    CPUs: 2", "line 16: machines[0].cpus: is given twice"),
        ("cpus: 4", "cpus: -1", "line 15: machines[0].cpus: must be from 1 to 255"),
        ("cpus: 4", "cpus:\u{a0}4", "line 15 has a no-break space"),
        ("cpus: 4", "cpus: [", "it is not YAML or JSON"),
        ("count: 2", "count: 16", "line 10: machines: come to 17"),
        (
            "architecture: amd64",
            "architecture: aarch64",
            "line 18: machines[0].nics[0].model: must be virtio on arm64",
        ),
        ("bus: scsi", "bus: virtio", "line 22: machines[0].disks[0].wwn: a virtio disk has none"),
        ("bus: scsi", "bus: sata", "machines[0].disks[0].sectorSize: QEMU's SATA disks have only 512"),
        ("bus: scsi", "bus: nvme", "machines[0].disks[0].rotational: no NVMe disk spins"),
        ("bootmode: uefi", "bootmode: legacybios", "line 25: machines[0].secureBoot: needs BootMode Uefi"),
        ("bootmode: uefi", "BootMode: Legacy", r#"line 24: machines[0].bios.BootMode: "Legacy" is unknown"#),
        ("Delay: 5", "ActiveCores: 5", "machines[0].bios.ActiveCores: cannot be more than cpus"),
        ("Delay: 5", "Dhcpv4: Disabled", "needs an Ipv4Address"),
        ("172.22.0.0/24", "172.22.0.9/24", "line 4: networks[0].subnet: 172.22.0.9/24 names a host"),
        ("172.22.0.0/24", "10.0.0.0/9", "line 6: networks[1].subnet: 10.5.0.0/29 overlaps 10.0.0.0/9"),
        (
            "172.22.0.0/24",
            "10.88.1.0/24",
            "networks[0].subnet: 10.88.1.0/24 overlaps 10.88.1.0/24, which is the tunnel's",
        ),
        (
            "10.5.0.0/29",
            "10.5.0.0/30",
            "line 6: networks[1].subnet: 10.5.0.0/30 has no room for the job and 2 NICs",
        ),
        ("name: spare", "name: Wire", r#"line 9: networks[3].name: "Wire" is the name of another network"#),
        ("name: spare", "name: wg0", "networks[3].name: is the name of the tunnel's link"),
        ("name: spare", "name: machine0", "has another use in the job's namespace"),
        ("name: spare", "name: a-name-of-16-char", "must be 1 to 15 letters"),
        ("- {}", "- {name: node-1}", r#"line 27: machines[1].name: "node-1" is the name of another machine"#),
        ("- {}", "- {nics: [{mac: '52:54:00:12:35:00'}]}", "as NIC 0 of node-1 does"),
        ("mac: 52:", "mac: 53:", "its first byte must be even"),
        ("1.30", "newest", r#"line 28: controlPlane: "newest" is not a version"#),
        ("1.30", "1.30\n---\nmachines: []", "line 30: a second document begins"),
    ] {
        assert!(WHOLE.contains(from), "{from}");
        let error = lay_out(&WHOLE.replacen(from, to, 1)).unwrap_err();
        assert!(error.contains(expected), "{to}: {error}");
    }
}

#[test]
fn no_error_repeats_a_password() {
    for bmc in [
        "{password: a,hunter2}",
        "{password:hunter2}",
        "{password: 'hunter2 x'}",
        "{password: *hunter2}",
        "{password: !hunter2}",
        "{password: a,hunter2: b}",
        "{}\n  bmc.password:hunter2: ",
        "{password: &hunter2 }",
        "\n    password: #hunter2",
        "{password: !!int hunter2}",
        "{password: 'hunter2}",
        "{password: [hunter2]}",
        "{pasword: hunter2}",
        "hunter2",
    ] {
        let error = read(&format!("machines:\n- bmc: {bmc}")).unwrap_err();
        assert!(!error.contains("hunter2"), "{bmc}: {error}");
    }
}

#[test]
fn a_file_that_would_take_much_memory_is_refused() {
    let levels = (1..30).map(|level| format!("k{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1));
    for text in [
        format!("k0: &a0 x\n{}", String::from_iter(levels)),
        "[".repeat(100_000),
        "#".repeat(MAX_FILE_BYTES + 1),
    ] {
        assert!(read(&text).is_err_and(|error| error.len() < 400));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_slip_is_accepted_or_refused_in_one_short_line(at in 0..WHOLE.len(), length in 0..8usize, text in "(?s).{0,6}") {
        let mut lab = WHOLE.to_owned();
        lab.replace_range(at..(at + length).min(WHOLE.len()), &text);
        if let Err(error) = lay_out(&lab) {
            prop_assert!(!error.contains('\n') && error.len() < 600, "{error}");
        }
    }
}
