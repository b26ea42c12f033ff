//! Reading pools, and refusing them.

use std::collections::BTreeMap;

use serde_json::json;

use super::*;
use crate::{
    ByteSize,
    runner::{Accelerator, RunnerSettings},
};

const HEAD: &str =
    "apiVersion: fleet.playpen.unbounded-cloud.io/v1alpha1\nkind: Pool\nmetadata: {name: big}\n";

fn read(text: &str) -> Result<BTreeMap<String, PoolSpec>, String> {
    read_file(text.as_bytes()).map_err(|error| error.to_string())
}

#[test]
fn the_example_reads_back_as_it_is_stored() {
    let pools = read(include_str!("../../../examples/pools.yaml")).unwrap();
    assert!(pools.len() > 1);
    for spec in pools.into_values() {
        assert_eq!(PoolSpec::read(json!(spec)), Ok(spec));
    }
}

#[test]
fn a_spec_changes_only_the_settings_that_it_has() {
    let spec = "spec: {machine: {cpus: 8, disks: [{size: 1Gi}, {size: 2Gi}]}, kvm: {source: optional}}";
    let settings = read(&format!("{HEAD}{spec}")).unwrap()["big"].runner_settings(RunnerSettings::default());
    let disk_size = ByteSize::mib(1024);
    let extra_disks = vec![ByteSize::mib(2048)];
    assert_eq!(
        settings,
        RunnerSettings { cpus: 8, disk_size, extra_disks, require_kvm: false, ..Default::default() }
    );
}

#[test]
fn the_accelerator_is_the_one_named_or_else_follows_from_the_source_of_kvm_or_the_flags() {
    use Accelerator::{Auto, Emulated, Kvm};
    for (spec, of_flags, expected) in [
        ("", Emulated, Emulated),
        ("machine: {accelerator: emulated}", Kvm, Emulated),
        ("machine: {accelerator: kvm}", Auto, Kvm),
        ("kvm: {source: hostDevice}", Auto, Kvm),
        ("kvm: {source: hostDevice}, machine: {accelerator: auto}", Kvm, Auto),
        ("kvm: {source: devicePlugin, resource: example.com/kvm}", Emulated, Kvm),
        ("kvm: {source: optional}", Kvm, Auto),
        ("kvm: {source: optional}", Emulated, Emulated),
    ] {
        let mut flags = RunnerSettings::default();
        flags.set_accelerator(of_flags);
        let pools = read(&format!("{HEAD}spec: {{{spec}}}")).unwrap();
        assert_eq!(pools["big"].runner_settings(flags).accelerator(), expected, "{spec}");
    }
}

#[test]
fn files_as_people_and_kubectl_write_them_mean_the_same() {
    let plain = format!("{HEAD}spec:\n  warm: 2\n");
    let object = json!({
        "apiVersion": "fleet.playpen.unbounded-cloud.io/v1alpha1", "kind": "Pool",
        "metadata": {"name": "big", "uid": "1"}, "spec": {"warm": 2}, "status": {},
    });
    for text in [
        format!("\u{feff}---\n# a comment\n---\n{plain}  maximum:\n---\n").replace('\n', "\r\n"),
        object.to_string(),
        json!({"kind": "List", "items": [object]}).to_string(),
    ] {
        assert_eq!(read(&text), Ok(read(&plain).unwrap()), "{text}");
    }
    assert_eq!(read("# none yet\n"), Ok(BTreeMap::new()));
}

#[test]
fn each_mistake_in_a_spec_is_named_by_its_field() {
    let schedule = |fields: &str| {
        format!("autoscaling: {{schedules: [{{warm: 1, start: 2027-01-02T08:00, {fields}}}]}}")
    };
    let in_utc = |fields: &str| schedule(&format!("timeZone: UTC, {fields}"));
    for (spec, expected) in [
        ("wram: 1", "wram: is not a field"),
        ("warm: -1", "warm: must be a whole number from 0 to 100000"),
        ("warm: many", "warm: must be a whole number"),
        ("maximum: 0", "maximum: must be a whole number from 1 to"),
        ("machine: {cpus: 70000}", "machine.cpus: must be a whole number from 1 to 255"),
        ("warm: 200000, maximum: 2", "warm: cannot be more than maximum, which is 2"),
        ("warm: 3, maximum: 2", "warm: cannot be more than maximum"),
        ("architecture: mips", "architecture: unknown variant `mips`, expected `amd64` or `arm64`"),
        ("resourceType: controlPlane", "kubernetesVersion: is for"),
        (
            "resourceType: controlPlane, kubernetesVersion: '1.34'",
            "kubernetesVersion: \"1.34\" is not a full",
        ),
        ("resourceType: controlPlane, kubernetesVersion: 1.34.3, machine: {}", "machine: is for machines"),
        ("machine: {memory: 4gigs}", "machine.memory: \"4gigs\" is not a size"),
        ("machine: {memory: 1Mi}", "machine.memory: must be from"),
        ("machine: {disks: [{size: 1Gi}, {sise: 1Gi}]}", "machine.disks[1].sise: is not a field"),
        ("architecture: arm64, machine: {nicModel: e1000}", "machine.nicModel: must be virtio"),
        ("kvm: {source: devicePlugin, resource: kvm}", "kvm.resource: is for"),
        ("kvm: {source: hostDevice}, placement: {nodeArchitecture: arm64}", "kvm.source: must be optional"),
        (
            "kvm: {source: optional}, machine: {accelerator: kvm}",
            "machine.accelerator: kvm contradicts spec.kvm.source optional",
        ),
        (
            "kvm: {source: hostDevice}, machine: {accelerator: emulated}",
            "machine.accelerator: emulated contradicts spec.kvm.source hostDevice",
        ),
        (
            "machine: {accelerator: kvm}, placement: {nodeArchitecture: arm64}",
            "machine.accelerator: cannot be kvm",
        ),
        ("placement: {tolerations: [{key: a, efect: b}]}", "placement.tolerations[0].efect: is not a field"),
        ("placement: {tolerations: [{operator: Exists}]}", "placement.tolerations[0].key: would defeat"),
        ("placement: {nodeSelector: {'a b': c}}", "placement.nodeSelector: \"a b=c\" is not a label"),
        ("volumes: [{name: tun}]", "volumes[0].name: is taken"),
        ("volumeMounts: [{name: a, mountPath: /a}]", "volumeMounts[0].name: names no entry"),
        (
            "volumes: [{name: a, hostPath: {path: /a}}], volumeMounts: [{name: a, mountPath: /var/lib/playpen/}]",
            "volumeMounts[0].name: must name an emptyDir",
        ),
        ("access: {}", "access: must name"),
        ("autoscaling: {scaleDownDelay: soon}", "autoscaling.scaleDownDelay: use a length of time"),
        ("autoscaling: {github: {labels: []}}", "autoscaling.github.labels: must have"),
        (&schedule("end: 2027-01-03, timeZone: Mars/Olympus"), "autoscaling.schedules[0].timeZone: \"Mars"),
        (&in_utc("end: 2027-01-01"), "autoscaling.schedules[0].end: must be after"),
        (
            &in_utc("end: 2027-01-03T08:00+01:00"),
            "autoscaling.schedules[0].end: \"2027-01-03T08:00+01:00\" has a zone",
        ),
        (&in_utc("end: 2027-02-01, repeat: daily"), "autoscaling.schedules[0].end: is more than 1 day"),
        (&in_utc("end: 2027-02-01, until: 2028-01-01"), "autoscaling.schedules[0].until: needs repeat"),
    ] {
        let error = read(&format!("{HEAD}spec: {{{spec}}}")).unwrap_err();
        assert!(error.starts_with(&format!("pool big: spec.{expected}")), "{spec}: {error}");
    }
}

#[test]
fn each_mistake_around_a_spec_is_named_too() {
    for (text, expected) in [
        (format!("{HEAD}spec:\n\twarm: 1"), "line 5"),
        (format!("{HEAD}spec: {{warm: 1, warm: 2}}"), "duplicate"),
        (format!("{HEAD}spec:\n\u{a0}\u{a0}warm: 1"), "line 5 has a no-break space"),
        (format!("{HEAD}warm: 1"), "document 1: warm: is not a field"),
        (format!("{HEAD}---\n{HEAD}"), "pool big: metadata.name: is given twice"),
        (HEAD.replace("big", "Big"), "document 1: metadata.name: \"Big\" is not a name"),
        (HEAD.replace("Pool", "Pod"), "document 1: kind: must be Pool"),
        ("- 1".into(), "document 1: must be a Pool"),
    ] {
        let error = read(&text).unwrap_err();
        assert!(error.contains(expected) && !error.contains('\n'), "{text}: {error}");
    }
}
