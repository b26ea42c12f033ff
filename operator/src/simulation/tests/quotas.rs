//! Quotas. The seeded histories hold them under faults.

use futures::future::join_all;

use super::*;
use crate::{
    RefusalKind,
    simulation::{
        calls::{Failure, Landing},
        watches::Kind,
    },
};

#[test]
fn of_32_racing_requests_under_a_quota_of_3_exactly_3_are_granted() {
    script(async |world| {
        world.lock().set_quota(3);
        world.warm(1).await;
        let clients: Vec<_> = (0..32).map(|job| world.client(&format!("job-{job}")).waiting(30)).collect();
        let answers = join_all(clients.iter().zip(0..).map(|(client, index)| client.alloc(index % 2))).await;
        let kinds: Vec<_> =
            answers.into_iter().filter_map(|answer| Some(answer.unwrap().err()?.kind)).collect();
        assert_eq!(kinds, [RefusalKind::Forbidden; 29]);
        assert!(world.calls_of(Call::CreateClaim) <= 4, "the others never made a claim");
    });
}

#[test]
fn a_release_frees_its_share_at_once_even_for_a_replica_that_has_not_heard_of_it() {
    script(async |world| {
        world.lock().set_quota(1);
        world.warm(2).await;
        let first = world.client("first");
        let second = world.client("second");
        granted(first.alloc(0).await);
        assert_eq!(refused(second.alloc(1).await).kind, RefusalKind::Forbidden);
        granted(first.alloc(1).await);
        world.stall(1, Kind::Claims, MINUTE);
        assert_eq!(first.dealloc(0).await, Some(Ok(())));
        granted(second.alloc(1).await);
    });
}

#[test]
fn a_claim_whose_charge_was_cut_short_is_charged_by_the_repeat() {
    script(async |world| {
        world.lock().set_quota(1);
        world.warm(2).await;
        world.trap(Call::PutNote, Fate::Fails(Landing::Never, Failure::Crash));
        assert_eq!(world.client("first").alloc(1).await, None);
        granted(world.client("second").alloc(0).await);
        assert_eq!(refused(world.client("first").alloc(1).await).kind, RefusalKind::Forbidden);
        assert_eq!(world.client("first").phase(), None);
    });
}

#[test]
fn claims_from_before_the_quota_count() {
    script(async |world| {
        world.warm(2).await;
        granted(world.client("old").alloc(0).await);
        world.lock().set_quota(1);
        world.boot();
        assert!(refused(world.client("new").alloc(0).await).message.contains("holds or waits for 1"));
    });
}

#[test]
fn control_planes_are_counted_apart_from_machines_against_the_same_number() {
    script(async |world| {
        world.lock().config.control_planes.versions.insert("1.34.3".parse().unwrap());
        world.lock().set_quota(1);
        world.warm(1).await;
        let plane = |key: &str| {
            let mut client = world.client(key);
            client.request = playpen_api::AllocRequest::control_plane(client.request.idempotency_key, None);
            client.waiting(30)
        };
        granted(plane("first").alloc(0).await);
        granted(world.client("machine").alloc(0).await);
        assert!(refused(plane("second").alloc(1).await).message.contains("may hold 1 control plane(s)"));
    });
}

#[test]
fn an_account_does_not_grow_with_the_claims_that_have_ended() {
    script(async |world| {
        world.lock().set_quota(5000);
        world.warm(1).await;
        for job in 0..40 {
            let client = world.client(&format!("job-{job}")).waiting(30);
            granted(client.alloc(job % 2).await);
            assert_eq!(client.dealloc(0).await, Some(Ok(())));
        }
        let notes = world.lock().cluster.objects.notes.clone();
        let entries: usize = notes.values().map(|note| note.text.matches("machines").count()).sum();
        assert!((1..=17).contains(&entries), "{entries}");
    });
}
