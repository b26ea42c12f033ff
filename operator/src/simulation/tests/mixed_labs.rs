//! Claims that describe their machines, and so may span pools.

use futures::future::join_all;
use playpen_api::{
    Architecture::{Amd64, Arm64},
    lab::LabSpec,
    pool::PoolSpec,
};
use serde_json::{Value, json};

use super::*;
use crate::{RefusalKind, simulation::cluster::NODES};

impl World {
    fn described(&self, key: &str, machines: Value) -> Client {
        let mut client = self.client(key);
        let lab = LabSpec::read(json!({"machines": machines}).to_string().as_bytes()).unwrap();
        client.request.count = Some(lab.machine_names().len() as u32);
        client.request.machines = lab.machines;
        client
    }

    fn declare_pool(&self, name: &str, spec: Value) {
        self.change(|state| {
            let now = state.now();
            state.cluster.objects.declare(name, PoolSpec::read(spec), now);
        });
    }

    fn pools_of(&self, allocation: &Allocation) -> Vec<String> {
        allocation.machines.iter().map(|machine| self.pod(&machine.pod.name).unwrap().pool).collect()
    }
}

/// Claims, and gives back at once.
async fn job(lab: Client, replica: usize) {
    lab.persist(replica).await;
    while lab.dealloc(replica).await != Some(Ok(())) {}
}

#[test]
fn each_machine_comes_from_the_smallest_pool_that_it_fits_and_that_the_caller_may_use() {
    script(async |world| {
        world.warm(1).await;
        world.declare_pool("tiny", json!({"maximum": 1, "machine": {"cpus": 1, "memory": "1Gi"}}));
        world.declare_pool("private", json!({"machine": {"memory": "6Gi"}, "access": {"users": ["other"]}}));
        world.declare_pool("large", json!({"machine": {"cpus": 8, "memory": "16Gi"}}));
        sleep(SECOND).await;
        let machines =
            json!([{"memory": "5Gi"}, {"memory": "1G"}, {}, {"cpus": 1}, {"architecture": "arm64"}]);
        let lab = granted(world.described("lab", machines).waiting(10).alloc(0).await);
        assert_eq!(world.pools_of(&lab), ["large", "tiny", "runner-amd64", "runner-amd64", "runner-arm64"]);
        assert_eq!(lab.machines[4].pod.architecture, Arm64);

        for (machines, kind, expected) in [
            (
                json!([{}, {"cpus": 9}]),
                400,
                "machines[1]: needs 9 cores, and no pool that you may use has that; the largest, large, has 8 cores, 16Gi of memory and 20Gi of disk",
            ),
            (
                json!([{"pool": "tiny", "memory": "2Gi"}]),
                400,
                "needs 2Gi of memory, and pool tiny has 1 core, 1Gi",
            ),
            (json!([{"pool": "tiny", "count": 2}]), 400, "pool tiny is limited to 1 by its maximum"),
            (json!([{"pool": "tiny", "architecture": "arm64"}]), 400, "holds amd64 machines, not arm64"),
            (json!([{"pool": "runner-arm64", "disks": [{"bus": "sata"}]}]), 400, "cannot be sata on arm64"),
            (json!([{"pool": "private"}]), 403, "may not use pool private"),
        ] {
            let refusal = refused(world.described("other", machines).waiting(10).alloc(1).await);
            assert!(refusal.kind as u16 == kind && refusal.message.contains(expected), "{refusal}");
        }
    });
}

#[test]
fn a_lab_of_two_pools_takes_nothing_of_one_while_the_other_is_short() {
    script(async |world| {
        world.warm(2).await;
        let refusal = refused(world.client("lab").of_machines(&[Amd64, Arm64]).alloc(0).await);
        assert!(refusal.message.starts_with("no arm64 machine is ready"), "{refusal}");
        assert_eq!((world.calls_of(Call::CreateClaim), world.capacity(0).ready), (0, 2));
    });
}

#[test]
fn a_repeat_must_describe_the_same_lab_whose_password_is_stored_nowhere() {
    script(async |world| {
        world.warm(1).await;
        let with =
            |password| world.described("lab", json!([{"memory": "1Gi", "bmc": {"password": password}}]));
        let first = granted(with("hunter2").alloc(0).await);
        assert_eq!(granted(with("hunter2").alloc(1).await), first);
        for other in [with("hunter3"), world.client("lab")] {
            let refusal = refused(other.alloc(1).await);
            assert!(
                refusal.kind == RefusalKind::Conflict && refusal.message.contains("different lab"),
                "{refusal}"
            );
        }
        let stored =
            world.with(|state| json!(state.cluster.objects.claims.values().next().unwrap().to_stored()));
        assert!(
            stored["spec"]["labDigest"].is_string() && !stored.to_string().contains("hunter2"),
            "{stored}"
        );
    });
}

#[test]
fn a_runner_that_passes_over_the_lab_is_not_handed_out() {
    script(async |world| {
        world.warm(2).await;
        world.lock().cluster.runners_are_old = true;
        let refusal = refused(world.described("lab", json!([{"cpus": 1}])).alloc(0).await);
        assert_eq!(refusal.kind, RefusalKind::BadRequest);
    });
}

#[test]
fn a_quota_counts_the_machines_of_all_pools_together() {
    script(async |world| {
        world.lock().set_quota(3);
        world.warm(2).await;
        granted(world.client("first").of_machines(&[Amd64, Arm64]).waiting(10).alloc(0).await);
        let refusal = refused(world.client("second").of_machines(&[Arm64, Amd64]).waiting(10).alloc(1).await);
        assert_eq!(refusal.kind, RefusalKind::Forbidden);
        granted(world.client("third").of_machines(&[Arm64]).waiting(10).alloc(1).await);
    });
}

#[test]
fn labs_that_name_two_full_pools_in_opposite_orders_take_turns_whatever_the_lag() {
    script(async |world| {
        world.lock().config.max_count = Some(2);
        world.lock().config.arm64_count = 2;
        world.warm(2).await;
        world.lock().odds.lag = 20;
        world.lock().odds.slow_call = 30;
        let shapes = [[Amd64, Amd64, Arm64], [Arm64, Arm64, Amd64]];
        let lab =
            |turn: usize| world.client(&format!("job-{turn}")).of_machines(&shapes[turn % 2]).waiting(10);
        join_all((0..6).map(|turn| job(lab(turn), turn / 3))).await;
        world.heal();
        world.settle().await;
    });
}

#[test]
fn labs_whose_first_pool_has_taken_all_the_room_on_the_nodes_are_all_served() {
    script(async |world| {
        // Four pods for the two labs' amd64 machines fill the cluster, before any of arm64 is made.
        world.warm_with_room_for_four(4).await;
        world.stop_reconciling();
        let lab = |key| world.client(key).of_machines(&[Amd64, Amd64, Arm64]).waiting(30);
        let resume = async {
            sleep(SECOND).await;
            world.lock().config.amd64_count = 0;
            world.boot();
        };
        futures::join!(job(lab("first"), 0), job(lab("second"), 1), resume);
    });
}

#[test]
fn a_lab_that_one_pool_cannot_serve_does_not_stop_its_other_pool() {
    script(async |world| {
        world.lock().config.max_count = Some(1);
        world.warm(1).await;
        world.declare_pool("broken", json!({"image": "crashing"}));
        sleep(SECOND).await;
        let lab = world.described("lab", json!([{}, {"pool": "broken"}])).waiting(30);
        let single = async {
            sleep(5 * SECOND).await;
            granted(world.client("single").alloc(0).await);
        };
        refused(futures::join!(lab.alloc(1), single).0);
    });
}

#[test]
fn a_lab_is_served_though_the_spares_of_one_of_its_pools_have_taken_the_room_that_the_other_needs() {
    script(async |world| {
        world.warm_with_room_for_four(4).await;
        world.stop_reconciling();
        let resume = async {
            sleep(SECOND).await;
            world.lock().config.amd64_count = 3;
            world.boot();
        };
        futures::join!(job(world.client("lab").of_machines(&[Amd64, Arm64]).waiting(30), 0), resume);
    });
}

#[test]
fn a_lab_whose_parts_fit_the_nodes_only_one_at_a_time_is_passed() {
    script(async |world| {
        // That leaves room for three.
        world.lock().config.host_ports = Some(1..=3);
        world.change(|state| state.set_cordoned(NODES[0], true));
        world.warm(0).await;
        for architecture in [Amd64, Arm64] {
            job(world.client("part").of_machines(&[architecture; 2]).waiting(30), 0).await;
        }
        let lab = world.client("lab").of_machines(&[Amd64, Amd64, Arm64, Arm64]).waiting(30);
        let single = async {
            sleep(10 * SECOND).await;
            let is_ready = |pod: &Pod| pod.state == PodState::Ready;
            let ready = world
                .lock()
                .cluster
                .objects
                .pods
                .values()
                .find(|pod| is_ready(pod))
                .unwrap()
                .kind
                .architecture();
            granted(world.client("single").of_machines(&[ready]).alloc(0).await);
        };
        refused(futures::join!(lab.alloc(1), single).0);
    });
}
