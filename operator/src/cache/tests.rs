//! Whom a change wakes.

use futures::FutureExt;
use playpen_api::{PrivateKey, claim::ClaimStatus};

use super::*;
use crate::model::{Face, Pinned};

fn meta(name: &str, version: u64) -> Meta {
    Meta { name: name.into(), uid: name.into(), version, ..Meta::default() }
}

fn waiter(name: &str, caller: &str, version: u64) -> Claim {
    Claim {
        meta: meta(name, version),
        spec: ClaimSpec::new(caller.into(), Default::default(), "pool".into(), Default::default()),
        status: ClaimStatus::pending(Vec::new(), Timestamp::UNIX_EPOCH, Timestamp::MAX),
    }
}

fn pod(name: &str, state: PodState, version: u64) -> Change<Pod> {
    let face = Face::Machine(PrivateKey::generate().public_key());
    Change::Applied(Pod {
        meta: meta(name, version),
        pool: "pool".into(),
        resource_type: Default::default(),
        kind: Default::default(),
        image: None,
        template: String::new(),
        host_port: Some(1),
        node: Some("node".into()),
        control_address: None,
        pinned: (state == PodState::Ready).then(|| Pinned { certificate: String::new(), face }),
        state,
        owner: None,
    })
}

fn woken(subscriptions: &mut [Subscription]) -> Vec<usize> {
    (0..subscriptions.len())
        .filter(|index| subscriptions[*index].changed().now_or_never().is_some())
        .collect()
}

#[test]
fn a_change_wakes_only_the_waiters_that_it_can_serve_or_that_it_is_about() {
    let cache = Cache::new(0, [].into());
    let node = Node { name: "node".into(), address: Some("host".into()), ..Node::default() };
    cache.apply_nodes(Change::Listed(vec![node]));
    let names = Vec::from_iter((0..100).map(|place| format!("{place:03}")));
    cache.apply_claims(Change::Listed(names.iter().map(|name| waiter(name, "me", 1)).collect()));
    let mut waiters = Vec::from_iter(names.iter().map(|name| cache.subscribe_to_waiter(name)));

    cache.apply_pods(pod("a", PodState::Starting(None), 1));
    assert_eq!(woken(&mut waiters), [0; 0]);
    cache.apply_claims(Change::Applied(waiter("050", "me", 2)));
    assert_eq!(woken(&mut waiters), [50]);
    cache.apply_pods(pod("a", PodState::Ready, 2));
    cache.apply_pods(pod("b", PodState::Ready, 3));
    assert_eq!(woken(&mut waiters), [0, 1]);
    cache.apply_claims(Change::Deleted(waiter("000", "me", 3)));
    assert_eq!(woken(&mut waiters), [0, 1, 2]);
}

#[test]
fn a_watcher_is_seldom_woken_by_others_claims_but_never_falls_behind_for_that() {
    let cache = Cache::new(0, [].into());
    let mut watchers = ["busy", "quiet"].map(|caller| cache.subscribe_to_caller(caller));
    let (_, mut cursor) = cache.with_journal(|journal| journal.start("quiet", None)).unwrap();
    let mut wakings = 0;
    for version in 1..=5000 {
        cache.apply_claims(Change::Applied(waiter("claim", "busy", version)));
        if woken(&mut watchers) != [0] {
            wakings += 1;
            assert_eq!(cache.with_journal(|journal| journal.follow("quiet", &mut cursor)), Some(Vec::new()));
        }
    }
    assert!((3..20).contains(&wakings), "{wakings}");
}
