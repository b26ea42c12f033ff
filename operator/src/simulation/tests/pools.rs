//! Keeping pools full, and no fuller.

use super::*;
use crate::simulation::{
    calls::{Failure, Landing},
    cluster::NODES,
    cluster::Start,
    watches::Kind,
};

#[test]
fn a_lagging_cache_creates_no_more_than_the_target() {
    script(async |world| {
        world.warm(0).await;
        world.lock().config.amd64_count = 5;
        world.restart(0);
        sleep(Duration::from_millis(1)).await;
        world.stall(0, Kind::Pods, 2 * MINUTE);
        // Some answers are slow too, and one says that a create failed which did not.
        world.trap(Call::CreatePod, Fate::Answered(2 * SECOND, 2 * SECOND));
        world.trap(Call::CreatePod, Fate::Fails(Landing::AtOnce, Failure::Error));
        sleep(3 * MINUTE).await;
        assert_eq!((world.calls_of(Call::CreatePod), world.capacity(0).ready), (5, 5));
    });
}

/// After ten minutes of pods that fail for `reason`, few have been made and everybody is told why.
async fn expect_back_off(world: &World, reason: &str) {
    sleep(10 * MINUTE).await;
    let created = world.calls_of(Call::CreatePod);
    assert!((4..=20).contains(&created), "{created} pods were created");
    for replica in 0..2 {
        let capacity = world.capacity(replica);
        assert!(capacity.reason.as_ref().is_some_and(|text| text.contains(reason)), "{capacity:?}");
        assert!((1..=created).contains(&capacity.failed_starts), "{capacity:?}");
        let refusal = refused(world.client("job").alloc(replica).await);
        assert!(refusal.message.contains(reason), "{refusal}");
    }
}

#[test]
fn a_broken_template_backs_off_and_says_why_until_it_is_mended() {
    for (start, reason) in [(Start::Ends("no KVM"), "no KVM"), (Start::Hangs("ErrImagePull"), "ErrImagePull")]
    {
        script(|world| {
            world.lock().start = Some(start.clone());
            async move {
                world.warm(3).await;
                expect_back_off(&world, reason).await;
                world.lock().start = None;
                sleep(7 * MINUTE).await;
                let capacity = world.capacity(1);
                assert_eq!((capacity.ready, capacity.reason, capacity.last_failure), (3, None, None));
            }
        });
    }
}

#[test]
fn a_template_that_the_api_server_refuses_backs_off_and_says_why() {
    script(async |world| {
        (0..100).for_each(|_| world.trap(Call::CreatePod, Fate::Fails(Landing::Never, Failure::Error)));
        world.warm(3).await;
        expect_back_off(&world, "cannot create a pod").await;
        assert!(world.capacity(1).failed_starts >= 4);
    });
}

#[test]
fn a_template_whose_pods_die_just_after_they_are_ready_backs_off_too() {
    script(async |world| {
        world.warm(1).await;
        let kill = async {
            loop {
                for pod in world.pods().iter().filter(|pod| pod.pinned.is_some()) {
                    world.set_pod_state(&pod.meta.name, PodState::Failed("OOMKilled".into()));
                }
                sleep(SECOND).await;
            }
        };
        tokio::select! {
            biased;
            () = expect_back_off(&world, "OOMKilled") => {}
            () = kill => {}
        }
    });
}

#[test]
fn a_slow_delete_does_not_let_the_successors_of_failed_pods_escape_the_back_off() {
    script(async |world| {
        world.lock().start = Some(Start::Ends("no KVM"));
        (0..30).for_each(|_| world.trap(Call::DeletePod, Fate::Answered(Duration::ZERO, 2 * SECOND)));
        world.warm(3).await;
        assert_eq!(world.calls_of(Call::CreatePod), 3);
    });
}

#[test]
fn failed_evicted_unready_and_terminating_pods_are_not_capacity() {
    script(async |world| {
        world.warm(3).await;
        sleep(MINUTE).await;
        world.stop_reconciling();
        let bad = world.pods();
        // No kubelet is ever going to finish this one.
        world.lock().cluster.stopping.insert(bad[0].meta.name.clone());
        let states = [PodState::Terminating, PodState::Failed("Evicted".into()), PodState::Starting(None)];
        bad.iter().zip(states).for_each(|(pod, state)| world.set_pod_state(&pod.meta.name, state));
        sleep(SECOND).await;
        let capacity = world.capacity(1);
        assert_eq!((capacity.ready, capacity.starting, capacity.failed, capacity.terminating), (0, 0, 2, 1));
        refused(world.client("job").alloc(1).await);

        world.lock().set_leaders([true, false]);
        sleep(SECOND).await;
        let capacity = world.capacity(1);
        assert_eq!((capacity.ready, capacity.failed, capacity.terminating), (3, 0, 1));
    });
}

#[test]
fn a_pod_that_never_gets_ready_is_not_capacity_and_is_replaced_when_its_time_is_up() {
    script(async |world| {
        world.lock().start = Some(Start::Hangs("ErrImagePull"));
        world.warm(1).await;
        world.lock().start = None;
        let limit = world.lock().config.start_timeout;
        sleep(limit - 2 * SECOND).await;
        assert_eq!((world.capacity(0).ready, world.capacity(0).starting), (0, 1));
        sleep(3 * SECOND).await;
        assert_eq!((world.capacity(0).ready, world.pods().len()), (1, 1));
    });
}

#[test]
fn a_pod_that_waited_long_for_a_node_gets_its_full_time_to_start() {
    script(async |world| {
        NODES.iter().for_each(|node| world.change(|state| state.report_down(node)));
        world.warm(1).await;
        sleep(10 * MINUTE).await;
        assert_eq!(world.capacity(0).unschedulable, 1);
        world.change(|state| state.bring_up(NODES[0]));
        sleep(MINUTE).await;
        assert_eq!((world.capacity(0).ready, world.calls_of(Call::CreatePod)), (1, 1));
    });
}

#[test]
fn a_freed_host_port_is_used_again_only_after_all_the_others() {
    script(async |world| {
        world.lock().config.host_ports = Some(1..=4);
        world.warm(1).await;
        let client = world.client("job");
        let mut ports = Vec::new();
        for _ in 0..9 {
            ports.push(granted(client.alloc(0).await).endpoint.wire_guard_udp_port);
            assert_eq!(client.dealloc(0).await, Some(Ok(())));
            sleep(SECOND).await;
        }
        assert_eq!(ports, [1, 2, 3, 4, 1, 2, 3, 4, 1]);
    });
}

#[test]
fn a_pool_moves_on_from_a_host_port_that_another_program_holds() {
    script(async |world| {
        world.lock().config.host_ports = Some(1..=4);
        world.lock().cluster.held_ports.extend([1, 2]);
        world.warm(1).await;
        sleep(MINUTE).await;
        assert_eq!(granted(world.client("job").alloc(0).await).endpoint.wire_guard_udp_port, 3);
    });
}

#[test]
fn the_range_of_host_ports_does_not_cap_the_fleet() {
    script(async |world| {
        world.lock().config.host_ports = Some(1..=3);
        world.warm(3 * NODES.len()).await;
        assert_eq!(world.capacity(0).ready, 3 * NODES.len());
    });
}

#[test]
fn a_host_port_that_another_program_holds_does_not_stall_a_pool_whose_other_ports_are_all_in_use() {
    script(async |world| {
        world.lock().config.host_ports = Some(1..=3);
        world.lock().cluster.held_ports.insert(1);
        world.warm(1).await;
        for job in 0..2 * NODES.len() {
            sleep(MINUTE).await;
            granted(world.client(&format!("job-{job}")).alloc(0).await);
        }
    });
}

#[test]
fn a_waiter_that_is_being_served_does_not_start_a_second_machine() {
    for replica in 0..2 {
        script(move |world| async move {
            world.warm(0).await;
            world.trap(Call::UpdateClaim, delayed(2 * SECOND));
            let client = world.client("job").waiting(30);
            // If it asks the follower, the leader hears of the pod's owner before the claim's pod.
            let lag = async {
                sleep(SECOND).await;
                world.stall(0, Kind::Claims, 10 * SECOND);
            };
            granted(futures::join!(client.alloc(replica), lag).0);
            sleep(MINUTE).await;
            assert_eq!(world.calls_of(Call::CreatePod), 1);
        });
    }
}

#[test]
fn new_pods_wait_for_a_bind_only_briefly_and_only_while_most_of_the_pool_is_ready() {
    for (target, created_at_once) in [(2, 1), (4, 0)] {
        script(move |world| async move {
            world.warm(target).await;
            world.trap(Call::AssignPod, delayed(3 * SECOND));
            let created = async {
                sleep(SECOND / 2).await;
                let at_once = world.calls_of(Call::CreatePod);
                sleep(SECOND).await;
                (at_once - target, world.calls_of(Call::CreatePod) - target)
            };
            let client = world.client("job");
            assert_eq!(futures::join!(client.alloc(0), created).1, (created_at_once, 1));
        });
    }
}
