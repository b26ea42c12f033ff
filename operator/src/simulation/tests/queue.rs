//! Waiting for a machine.

use futures::future::join_all;
use playpen_api::{Architecture, Cause};

use super::*;
use crate::{RefusalKind, allocator::PENDING_GRACE, simulation::cluster::NODES};

/// Boots with empty pools that nobody fills.
async fn drought(world: &World) {
    world.warm(0).await;
    world.stop_reconciling();
}

async fn position(client: &Client, replica: usize) -> usize {
    let refusal = refused(client.alloc(replica).await);
    let Some(Cause::Queued { position }) = refusal.cause else { panic!("not queued: {refusal}") };
    assert_eq!(refusal.kind, RefusalKind::ServiceUnavailable);
    assert!(refusal.message.contains(&format!("number {position} in the queue")), "{refusal}");
    position
}

#[test]
fn waiters_are_served_in_the_order_in_which_they_came() {
    script(async |world| {
        // With one port, the two nodes hold two pods, and each machine that is given back makes room for one.
        world.lock().config.host_ports = Some(1..=1);
        world.warm(2).await;
        let holders = [world.client("holder"), world.client("keeper")];
        for holder in &holders {
            granted(holder.alloc(0).await);
        }
        let served = parking_lot::Mutex::new(Vec::new());
        let job = |turn: u32| {
            let client = world.client(&format!("job-{turn}")).waiting(40);
            let served = &served;
            async move {
                sleep(turn * SECOND).await;
                granted(client.alloc(turn as usize % 2).await);
                served.lock().push(turn);
                client.dealloc(0).await;
            }
        };
        let give_back = async {
            sleep(6 * SECOND).await;
            holders[0].dealloc(0).await;
        };
        futures::join!(join_all((0..5).map(job)), give_back);
        assert_eq!(*served.lock(), [0, 1, 2, 3, 4]);
    });
}

#[test]
fn a_newcomer_does_not_take_the_machine_of_a_waiter_that_is_between_two_calls() {
    script(async |world| {
        drought(&world).await;
        let waiter = world.client("waiter").waiting(1);
        assert_eq!(position(&waiter, 0).await, 1);
        world.lock().set_leaders([true, false]);
        sleep(SECOND).await;
        assert_eq!(world.capacity(1).ready, 1);
        assert_eq!(refused(world.client("newcomer").alloc(1).await).cause, Some(Cause::NoMachineReady));
        granted(waiter.alloc(1).await);
    });
}

#[test]
fn each_pool_has_a_queue_of_its_own() {
    script(async |world| {
        drought(&world).await;
        let mut arm = world.client("arm").waiting(1);
        arm.request.architecture = Some(Architecture::Arm64);
        assert_eq!(position(&world.client("first").waiting(1), 0).await, 1);
        assert_eq!(position(&arm, 0).await, 1);
        assert_eq!(position(&world.client("second").waiting(1), 0).await, 2);
    });
}

#[test]
fn waiters_add_to_the_demand_of_a_pool_that_keeps_nothing_warm() {
    script(async |world| {
        world.warm(0).await;
        let clients = ["a", "b", "c"].map(|key| world.client(key).waiting(1));
        for answer in join_all(clients.iter().map(|client| client.alloc(1))).await {
            granted(answer);
        }
        sleep(SECOND).await;
        assert_eq!((world.calls_of(Call::CreatePod), world.pods().len()), (3, 3));
    });
}

#[test]
fn repeating_the_call_at_any_replica_keeps_the_place_that_the_503_gives() {
    script(async |world| {
        drought(&world).await;
        let clients = ["c", "a", "b"].map(|key| world.client(key).waiting(1));
        for (ahead, client) in clients.iter().enumerate() {
            assert_eq!(position(client, 0).await, ahead + 1);
        }
        // For several times as long as a place is kept without a call.
        for round in 0..20 {
            for (ahead, client) in clients.iter().enumerate().rev() {
                assert_eq!(position(client, round % 2).await, ahead + 1);
            }
        }
        assert_eq!(clients[0].dealloc(0).await, Some(Ok(())));
        assert_eq!(position(&clients[2], 1).await, 2);
    });
}

#[test]
fn a_waiter_that_stops_asking_is_dropped_and_given_no_machine() {
    script(async |world| {
        drought(&world).await;
        let client = world.client("job").waiting(1);
        assert_eq!(position(&client, 0).await, 1);
        world.lock().set_leaders([true, false]);
        sleep(SECOND).await;
        assert_eq!((world.capacity(0).ready, world.capacity(0).waiting), (1, 1));
        sleep(PENDING_GRACE).await;
        assert_eq!((client.phase(), world.calls_of(Call::AssignPod)), (None, 0));
        assert_eq!(world.pods(), []);
    });
}

#[test]
fn a_full_queue_refuses_newcomers_with_429_and_keeps_those_in_it() {
    script(async |world| {
        world.lock().config.max_waiting = 3;
        drought(&world).await;
        let clients: Vec<_> = (0..10).map(|job| world.client(&format!("job-{job}")).waiting(1)).collect();
        let answers = join_all(clients.iter().map(|client| client.alloc(0))).await;
        let kinds = answers.into_iter().map(|answer| refused(answer).kind);
        let (turned_away, queued): (Vec<_>, Vec<_>) =
            clients.iter().zip(kinds).partition(|(_, kind)| *kind == RefusalKind::TooManyRequests);
        assert_eq!((turned_away.len(), queued.len()), (7, 3));
        assert_eq!(refused(turned_away[0].0.alloc(1).await).kind, RefusalKind::TooManyRequests);
        assert!(position(queued[2].0, 1).await <= 3);
    });
}

#[test]
fn a_waiter_whose_machine_turns_out_dead_keeps_its_place_in_a_full_queue() {
    script(async |world| {
        world.lock().config.max_waiting = 1;
        world.warm(1).await;
        world.stop_reconciling();
        world.lock().cluster.cut_off.extend(NODES.map(String::from));
        world.trap(Call::BindRunner, delayed(2 * SECOND));
        let first = world.client("first").waiting(3);
        let second = world.client("second").waiting(1);
        let come_later = async {
            sleep(SECOND).await;
            position(&second, 0).await
        };
        assert_eq!(futures::join!(position(&first, 0), come_later).0, 1);
    });
}
