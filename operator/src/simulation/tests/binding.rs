//! One key, one pod.

use futures::future::{join, join_all};
use playpen_api::Cause;

use super::*;
use crate::{
    RefusalKind,
    simulation::{
        calls::{Failure, Landing},
        watches::Kind,
    },
};

#[test]
fn one_key_gets_one_pod_through_a_stale_cache() {
    script(async |world| {
        world.warm(3).await;
        world.stall(1, Kind::Claims, MINUTE);
        world.stall(1, Kind::Pods, MINUTE);
        let client = world.client("job");
        let first = granted(client.alloc(0).await);
        assert_eq!(granted(client.alloc(1).await), first);
        assert_eq!(world.claimed_pods(), [first.pod.name]);
    });
}

#[test]
fn sixty_four_racing_requests_with_one_key_all_get_the_same_pod() {
    script(async |world| {
        world.warm(3).await;
        let client = world.client("job");
        let answers = join_all((0..64).map(|copy| client.alloc(copy % 2))).await;
        for answer in answers {
            assert_eq!(world.claimed_pods(), [granted(answer).pod.name]);
        }
    });
}

#[test]
fn two_keys_that_reach_for_one_pod_do_not_both_get_it() {
    script(async |world| {
        world.warm(1).await;
        world.stop_reconciling();
        world.stall(1, Kind::Claims, MINUTE);
        world.stall(1, Kind::Pods, MINUTE);
        let winner = world.client("winner");
        let loser = world.client("loser");
        let pod = granted(winner.alloc(0).await).pod.name;
        assert_eq!(refused(loser.alloc(1).await).cause, Some(Cause::NoMachineReady));
        assert_eq!(world.calls_of(Call::AssignPod), 2);
        assert_eq!(world.pod(&pod).unwrap().owner.unwrap().name, winner.claim);
        assert_eq!(loser.phase(), None);
    });
}

#[test]
fn a_lost_answer_is_given_again_to_a_client_that_repeats_its_request() {
    script(async |world| {
        world.warm(2).await;
        world.trap(Call::UpdateClaim, Fate::Fails(Landing::AtOnce, Failure::HangUp));
        let client = world.client("job");
        assert_eq!(client.alloc(0).await, None);
        let claimed = world.claimed_pods();
        assert_eq!([granted(client.alloc(1).await).pod.name], *claimed);
        assert_eq!(world.claimed_pods(), claimed);
    });
}

#[test]
fn a_pod_does_not_stay_claimed_when_the_answer_is_lost_at_any_step_and_the_client_never_returns() {
    for call in [Call::CreateClaim, Call::AssignPod, Call::BindRunner, Call::UpdateClaim] {
        for landing in [Landing::Never, Landing::AtOnce, Landing::After(5 * SECOND)] {
            script(|world| async move {
                world.warm(1).await;
                world.trap(call, Fate::Fails(landing, Failure::Crash));
                let mut client = world.client("job");
                client.request.ttl_seconds = Some(30);
                assert_eq!(client.alloc(0).await, None);
                sleep(MINUTE).await;
                assert_eq!(world.claimed_pods(), [""; 0]);
                world.settle().await;
            });
        }
    }
}

#[test]
fn scale_down_spares_a_pod_that_is_claimed_while_the_delete_is_on_its_way() {
    script(async |world| {
        world.warm(1).await;
        world.trap(Call::DeletePod, delayed(2 * SECOND));
        world.lock().config.amd64_count = 0;
        world.restart(0);
        sleep(SECOND).await;
        assert_eq!(world.calls_of(Call::DeletePod), 1);
        let client = world.client("job");
        let pod = granted(client.alloc(1).await).pod.name;
        sleep(MINUTE).await;
        assert_eq!(world.pod(&pod).unwrap().state, PodState::Ready);
        assert_eq!(client.phase(), Some(Phase::Bound));
    });
}

#[test]
fn a_request_whose_pod_is_deleted_under_it_takes_another() {
    script(async |world| {
        world.warm(2).await;
        world.trap(Call::AssignPod, delayed(2 * SECOND));
        let client = world.client("job");
        let delete = async {
            sleep(SECOND).await;
            let member = world.lock().cluster.objects.claims[&client.claim].status.members[0].clone();
            world.set_pod_state(&member.pod_name, PodState::Terminating);
            member.pod_name
        };
        let (answer, deleted) = join(client.alloc(1), delete).await;
        assert_ne!(granted(answer).pod.name, deleted);
    });
}

#[test]
fn a_leader_that_sees_a_claimed_pod_before_its_claim_leaves_it_alone() {
    script(async |world| {
        world.warm(1).await;
        world.stall(0, Kind::Claims, MINUTE);
        let pod = granted(world.client("job").alloc(1).await).pod.name;
        sleep(2 * MINUTE).await;
        assert_eq!(world.claimed_pods(), [pod]);
    });
}

#[test]
fn a_claim_whose_pod_is_evicted_answers_gone_with_the_reason() {
    script(async |world| {
        world.warm(1).await;
        let client = world.client("job");
        let pod = granted(client.alloc(0).await).pod.name;
        world.set_pod_state(&pod, PodState::Failed("Evicted".into()));
        sleep(SECOND).await;
        for refusal in [refused(client.alloc(1).await), refused(client.renew(1).await)] {
            assert_eq!(refusal.kind, RefusalKind::Gone);
            assert!(refusal.message.contains("Evicted"), "{refusal}");
        }
    });
}

#[test]
fn the_usual_alloc_is_three_writes_and_no_reads_whatever_the_size_of_the_pool() {
    for size in [1, 10, 100] {
        script(|world| async move {
            world.warm(size).await;
            assert_eq!(world.capacity(1).ready, size);
            granted(world.client("job").alloc(1).await);
            let calls = world.lock().calls.clone();
            let own = calls.into_iter().filter_map(|(call, in_request)| in_request.then_some(call));
            // The runner is not the API server, so telling it is no write.
            let expected = [Call::CreateClaim, Call::AssignPod, Call::BindRunner, Call::UpdateClaim];
            assert_eq!(own.collect::<Vec<_>>(), expected);
        });
    }
}
