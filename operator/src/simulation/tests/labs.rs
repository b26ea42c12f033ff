//! Claims of several machines.

use futures::future::{join_all, select};
use playpen_api::{Architecture, Cause};

use super::*;
use crate::{
    RefusalKind,
    allocator::PENDING_GRACE,
    simulation::{
        calls::{Failure, Landing},
        cluster::NODES,
    },
};

impl World {
    fn lab(&self, key: &str, count: u32) -> Client {
        let mut client = self.client(key);
        client.request.count = Some(count);
        client
    }

    /// Boots with room for four pods, as each of the two nodes has two ports.
    pub(super) async fn warm_with_room_for_four(&self, target: usize) {
        self.lock().config.host_ports = Some(1..=2);
        self.warm(target).await;
    }
}

impl Client {
    /// Asks again for as long as it is told to, as a real client does, but only for ten minutes.
    pub(super) async fn persist(&self, replica: usize) -> Allocation {
        let asking = async {
            loop {
                match self.alloc(replica).await {
                    Some(Ok(allocation)) => return allocation,
                    Some(Err(refusal)) if !refusal.kind.is_passing() => panic!("{refusal}"),
                    _ => sleep(SECOND).await,
                }
            }
        };
        tokio::time::timeout(10 * MINUTE, asking).await.expect("it starves")
    }

    /// Claims, works for a while and gives back, again and again.
    async fn churn(self, replica: usize) {
        loop {
            self.persist(replica).await;
            sleep(3 * SECOND).await;
            self.dealloc(replica).await;
        }
    }
}

#[test]
fn a_lab_takes_a_write_for_each_pod_and_two_more_and_replays_in_the_same_order() {
    script(async |world| {
        world.warm(16).await;
        let lab = world.lab("lab", 16);
        let first = granted(lab.alloc(0).await);
        let calls = [Call::CreateClaim, Call::AssignPod, Call::UpdateClaim, Call::GetPod];
        assert_eq!(calls.map(|call| world.calls_of(call)), [1, 16, 1, 0]);
        assert_eq!(granted(lab.alloc(1).await), first);
        let other_count = refused(world.lab("lab", 2).alloc(1).await);
        assert!(other_count.kind == RefusalKind::Conflict && other_count.message.contains("different count"));
        assert_eq!(lab.dealloc(1).await, Some(Ok(())));
        world.settle().await;
    });
}

#[test]
fn a_lab_that_cannot_have_all_its_machines_takes_none() {
    script(async |world| {
        world.warm(2).await;
        let refusal = refused(world.lab("lab", 3).alloc(0).await);
        assert_eq!(refusal.cause, Some(Cause::NoMachineReady));
        assert!(
            refusal.message.contains("3 amd64 machines") && refusal.message.contains("only 2 warm"),
            "{refusal}"
        );
        assert_eq!((world.calls_of(Call::CreateClaim), world.capacity(0).ready), (0, 2));
    });
}

#[test]
fn of_two_labs_that_race_for_the_same_machines_one_gets_them_all() {
    script(async |world| {
        world.warm(3).await;
        world.stop_reconciling();
        let labs = [world.lab("a", 3), world.lab("b", 3)];
        let answers = join_all([0, 1].map(|replica| labs[replica].alloc(replica))).await;
        assert_eq!(answers.into_iter().flatten().filter(Result::is_ok).count(), 1);
    });
}

#[test]
fn labs_that_each_need_most_of_the_fleet_take_turns_whatever_the_lag() {
    script(async |world| {
        world.warm_with_room_for_four(4).await;
        world.with(|state| (state.odds.lag, state.odds.slow_call) = (20, 30));
        let job = |turn: usize| {
            let lab = world.lab(&format!("job-{turn}"), 3).waiting(10);
            async move {
                lab.persist(turn % 2).await;
                while lab.dealloc(0).await != Some(Ok(())) {}
            }
        };
        join_all((0..6).map(job)).await;
        world.heal();
        world.settle().await;
    });
}

#[test]
fn a_lab_that_needs_the_whole_fleet_is_not_starved_by_a_stream_of_small_claims() {
    for maximum in [None, Some(4)] {
        script(|world| async move {
            world.lock().config.max_count = maximum;
            world.warm_with_room_for_four(2).await;
            let small =
                join_all((0..6).map(|job| world.client(&format!("job-{job}")).waiting(10).churn(job % 2)));
            let large = async {
                sleep(10 * SECOND).await;
                tokio::time::timeout(MINUTE, world.lab("lab", 4).waiting(10).persist(1)).await.unwrap();
            };
            select(Box::pin(small), Box::pin(large)).await;
        });
    }
}

#[test]
fn a_lab_that_waits_for_more_nodes_does_not_stop_the_pool() {
    script(async |world| {
        world.with(|state| (state.config.host_ports, state.cluster.held_ports) = (Some(1..=3), [3].into()));
        world.warm(1).await;
        let lab = world.lab("lab", 5).waiting(10);
        let small = async {
            sleep(MINUTE).await;
            granted(world.client("small").waiting(5).alloc(1).await);
            assert!(refused(lab.alloc(0).await).message.contains("number 1 in the queue"));
            world.change(|state| {
                state.cluster.held_ports.clear();
                state.place_waiting_pods();
            });
        };
        futures::join!(lab.persist(0), small);
    });
}

#[test]
fn a_lab_that_fitted_before_a_cordon_does_not_stop_the_pool_after_it() {
    script(async |world| {
        world.warm_with_room_for_four(4).await;
        world.change(|state| state.set_cordoned(NODES[0], true));
        sleep(SECOND).await;
        let lab = world.lab("lab", 3).waiting(30);
        let single = world.client("single");
        let ask = async {
            sleep(5 * SECOND).await;
            granted(single.alloc(0).await);
        };
        refused(futures::join!(lab.alloc(1), ask).0);
    });
}

#[test]
fn labs_of_two_pools_that_each_have_half_the_room_are_both_served() {
    script(async |world| {
        world.lock().config.arm64_count = 2;
        world.warm_with_room_for_four(2).await;
        // Each pool keeps the two pods that it has, for its waiter alone.
        world.stop_reconciling();
        let first = world.lab("first", 3).waiting(30);
        let mut second = world.lab("second", 3).waiting(30);
        second.request.architecture = Some(Architecture::Arm64);
        let work = async |lab: Client, replica| {
            lab.persist(replica).await;
            assert_eq!(lab.dealloc(replica).await, Some(Ok(())));
        };
        let resume = async {
            sleep(SECOND).await;
            world.with(|state| (state.config.amd64_count, state.config.arm64_count) = (0, 0));
            world.boot();
        };
        futures::join!(work(first, 0), work(second, 1), resume);
    });
}

#[test]
fn a_lab_that_can_never_fit_is_refused_at_once_with_the_limit() {
    type Limit = fn(&mut crate::Config);
    let cases: [(Limit, u32, &str); 4] = [
        (|_| {}, 17, "from 1 to 16"),
        (|config| config.max_count = Some(3), 4, "limited to 3 by its maximum"),
        (|config| config.host_ports = Some(1..=2), 5, "limited to 4 by the host ports"),
        (|config| config.runner.guest_ipv4 = [192, 168, 200, 253].into(), 3, "limited to 2 by the addresses"),
    ];
    for (limit, count, expected) in cases {
        script(|world| async move {
            limit(&mut world.lock().config);
            world.warm(1).await;
            let refusal = refused(world.lab("lab", count).waiting(30).alloc(0).await);
            assert!(
                refusal.kind == RefusalKind::BadRequest && refusal.message.contains(expected),
                "{refusal}"
            );
            assert_eq!(world.calls_of(Call::CreateClaim), 0);
            world.lab("lab", count - 1).waiting(30).persist(0).await;
        });
    }
}

#[test]
fn a_waiting_lab_is_sent_away_when_the_pool_shrinks_below_it() {
    script(async |world| {
        world.warm(0).await;
        world.stop_reconciling();
        let lab = world.lab("lab", 3).waiting(1);
        assert_eq!(refused(lab.alloc(0).await).cause, Some(Cause::Queued { position: 1 }));
        world.lock().config.max_count = Some(2);
        world.restart(0);
        assert_eq!((refused(lab.alloc(0).await).kind, lab.phase()), (RefusalKind::BadRequest, None));
    });
}

#[test]
fn a_lab_whose_caller_vanishes_in_mid_bind_leaks_no_machine() {
    script(async |world| {
        world.warm(3).await;
        world.trap(Call::AssignPod, delayed(Duration::ZERO));
        world.trap(Call::AssignPod, Fate::Fails(Landing::AtOnce, Failure::HangUp));
        assert_eq!(world.lab("lab", 3).alloc(0).await, None);
        assert_eq!((world.claimed_pods().len(), world.calls_of(Call::BindRunner)), (2, 0));
        sleep(PENDING_GRACE + SECOND).await;
        assert_eq!((world.claimed_pods().len(), world.capacity(0).ready), (0, 3));
    });
}

#[test]
fn losing_one_machine_loses_the_lab_and_frees_the_others() {
    script(async |world| {
        world.warm(3).await;
        let lab = world.lab("lab", 3);
        let last = granted(lab.alloc(0).await).machines.remove(2).pod.name;
        world.set_pod_state(&last, PodState::Failed("out of memory".into()));
        sleep(SECOND).await;
        let refusal = refused(lab.renew(1).await);
        assert!(refusal.kind == RefusalKind::Gone && refusal.message.contains(&last), "{refusal}");
        assert_eq!(world.claimed_pods(), [""; 0]);
    });
}

#[test]
fn machines_that_have_drawn_the_same_mac_are_not_handed_out_together() {
    script(async |world| {
        world.warm(2).await;
        world.lock().cluster.shares_macs = true;
        assert_eq!(refused(world.lab("lab", 2).alloc(0).await).kind, RefusalKind::ServiceUnavailable);
    });
}
