//! Nodes that die or move.

use super::*;
use crate::{
    RefusalKind,
    model::NODE_GRACE,
    simulation::{
        calls::{Failure, Landing},
        cluster::NODES,
        watches::Kind,
    },
};

fn only_node(world: &World) -> String {
    let [pod] = &*world.pods() else { panic!("there is not exactly one pod") };
    pod.node.clone().unwrap()
}

#[test]
fn a_pod_on_a_node_that_is_not_ready_is_replaced_and_not_handed_out() {
    script(async |world| {
        world.warm(1).await;
        world.stop_reconciling();
        let node = only_node(&world);
        let client = world.client("job");
        world.change(|state| state.report_down(&node));
        sleep(SECOND).await;
        assert_eq!(refused(client.alloc(0).await).kind, RefusalKind::ServiceUnavailable);
        world.lock().set_leaders([true, false]);
        assert_ne!(granted(client.waiting(5).alloc(0).await).pod.node_name, node);
    });
}

#[test]
fn a_pod_on_a_dead_node_is_not_handed_out_by_a_replica_that_has_not_heard() {
    script(async |world| {
        world.warm(1).await;
        world.stall(1, Kind::Nodes, MINUTE);
        world.stop_reconciling();
        let node = only_node(&world);
        world.lock().cluster.cut_off.insert(node.clone());
        world.change(|state| state.report_down(&node));
        assert_eq!(refused(world.client("job").alloc(1).await).kind, RefusalKind::ServiceUnavailable);
        assert_eq!(world.calls_of(Call::BindRunner), 1);
    });
}

#[test]
fn an_interrupted_bind_is_not_finished_on_a_node_that_has_gone_down_since() {
    script(async |world| {
        world.warm(1).await;
        let node = only_node(&world);
        let client = world.client("job").waiting(5);
        world.trap(Call::AssignPod, Fate::Fails(Landing::AtOnce, Failure::HangUp));
        assert_eq!(client.alloc(0).await, None);
        world.change(|state| state.report_down(&node));
        sleep(SECOND).await;
        assert_ne!(granted(client.alloc(0).await).pod.node_name, node);
    });
}

#[test]
fn a_node_that_has_moved_is_handed_out_at_its_new_address() {
    script(async |world| {
        world.warm(1).await;
        let client = world.client("job");
        for address in ["192.0.2.1", "192.0.2.2"] {
            for node in NODES {
                world.change(|state| state.edit_node(node, |node| node.address = Some(address.into())));
            }
            sleep(SECOND).await;
            let allocation = granted(client.alloc(1).await);
            assert_eq!([allocation.endpoint.host, allocation.pod.node_public_ip], [address; 2]);
        }
    });
}

#[test]
fn an_interrupted_bind_is_not_finished_at_an_address_that_its_node_has_lost() {
    script(async |world| {
        world.warm(1).await;
        world.stop_reconciling();
        let node = only_node(&world);
        let client = world.client("job");
        world.trap(Call::CreateClaim, Fate::Fails(Landing::AtOnce, Failure::HangUp));
        assert_eq!(client.alloc(0).await, None);
        world.change(|state| state.edit_node(&node, |node| node.address = None));
        sleep(SECOND).await;
        assert_eq!(refused(client.alloc(0).await).kind, RefusalKind::ServiceUnavailable);
    });
}

#[test]
fn a_claim_outlasts_missed_heartbeats_but_not_a_node_that_stays_down() {
    script(async |world| {
        world.warm(1).await;
        let client = world.client("job");
        let node = granted(client.alloc(0).await).pod.node_name;
        world.change(|state| state.report_down(&node));
        sleep(NODE_GRACE - SECOND).await;
        assert_eq!(client.phase(), Some(Phase::Bound));
        sleep(2 * SECOND).await;
        assert_eq!(client.phase(), Some(Phase::Lost));
    });
}

#[test]
fn a_cordoned_node_hands_out_nothing_and_keeps_its_claims() {
    script(async |world| {
        world.warm(2).await;
        let held = granted(world.client("held").alloc(0).await);
        sleep(SECOND).await;
        NODES.iter().for_each(|node| world.change(|state| state.set_cordoned(node, true)));
        sleep(MINUTE).await;
        assert!(
            refused(world.client("new").alloc(1).await).message.contains("2 pods are on a cordoned node")
        );
        assert_eq!(granted(world.client("held").alloc(1).await), held);

        world.change(|state| state.set_cordoned(NODES[1], false));
        sleep(MINUTE).await;
        let idle = world.pods().into_iter().filter(|pod| pod.owner.is_none());
        assert_eq!(Vec::from_iter(idle.filter_map(|pod| pod.node)), [NODES[1]; 2]);
    });
}

#[test]
fn runners_that_do_not_answer_leave_the_reconciler_room_for_other_work() {
    script(async |world| {
        (0..300).for_each(|_| world.trap(Call::Identify, delayed(2 * SECOND)));
        world.warm(70).await;
        world.lock().cluster.cut_off.extend(NODES.map(String::from));
        sleep(10 * SECOND).await;
        let before = world.calls_of(Call::Identify);
        sleep(2 * SECOND).await;
        assert!((1..=16).contains(&(world.calls_of(Call::Identify) - before)));
        world.lock().cluster.cut_off.clear();
        world.lock().traps.clear();
    });
}
