//! Whom a change wakes.

use futures::FutureExt;
use jiff::Timestamp;
use playpen_api::{PrivateKey, claim::ClaimStatus};

use super::{Indexes, signals::Subscription};
use crate::model::{Change, Claim, ClaimSpec, Event, Meta, Node, Pinned, Pod, PodState, PublicIdentity};

fn meta(name: &str, version: u64) -> Meta {
    Meta { name: name.into(), uid: name.into(), version, ..Meta::default() }
}

fn waiter(name: &str, caller: &str, version: u64) -> Claim {
    Claim {
        meta: meta(name, version),
        spec: ClaimSpec::example(caller, "pool"),
        status: ClaimStatus::pending(Vec::new(), Timestamp::UNIX_EPOCH, Timestamp::MAX),
    }
}

fn pod(name: &str, state: PodState, version: u64) -> Change<Pod> {
    let identity = PublicIdentity::Machine(PrivateKey::generate().public_key());
    Change::Applied(Pod {
        meta: meta(name, version),
        pool: "pool".into(),
        kind: Default::default(),
        image: None,
        template: String::new(),
        host_port: Some(1),
        node: Some("node".into()),
        control_address: None,
        pinned: (state == PodState::Ready).then(|| Pinned { certificate: String::new(), identity }),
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
    let indexes = Indexes::new(0, [].into());
    let node = Node { name: "node".into(), address: Some("host".into()), ..Node::default() };
    indexes.apply(Event::Nodes(Change::Listed(vec![node])));
    let names = Vec::from_iter((0..100).map(|place| format!("{place:03}")));
    indexes.apply(Event::Claims(Change::Listed(names.iter().map(|name| waiter(name, "me", 1)).collect())));
    let mut waiters = Vec::from_iter(names.iter().map(|name| indexes.inventory.subscribe_to_waiter(name)));

    indexes.apply(Event::Pods(pod("a", PodState::Starting(None), 1)));
    assert_eq!(woken(&mut waiters), [0; 0]);
    indexes.apply(Event::Claims(Change::Applied(waiter("050", "me", 2))));
    assert_eq!(woken(&mut waiters), [50]);
    indexes.apply(Event::Pods(pod("a", PodState::Ready, 2)));
    indexes.apply(Event::Pods(pod("b", PodState::Ready, 3)));
    assert_eq!(woken(&mut waiters), [0, 1]);
    indexes.apply(Event::Claims(Change::Deleted(waiter("000", "me", 3))));
    assert_eq!(woken(&mut waiters), [0, 1, 2]);
}

#[test]
fn a_watcher_is_seldom_woken_by_others_claims_but_never_falls_behind_for_that() {
    let indexes = Indexes::new(0, [].into());
    let mut watchers = ["busy", "quiet"].map(|caller| indexes.journal.subscribe(caller));
    let (_, mut cursor) = indexes.journal.start("quiet", None).unwrap();
    let mut wakings = 0;
    for version in 1..=5000 {
        indexes.apply(Event::Claims(Change::Applied(waiter("claim", "busy", version))));
        if woken(&mut watchers) != [0] {
            wakings += 1;
            assert_eq!(indexes.journal.follow("quiet", &mut cursor), Some(Vec::new()));
        }
    }
    assert!((3..20).contains(&wakings), "{wakings}");
}

#[test]
fn the_latest_good_image_is_that_of_the_youngest_pod_whatever_its_name() {
    let listed = [("a", "new", 2), ("b", "old", 1)].map(|(name, image, second)| {
        let Change::Applied(mut pod) = pod(name, PodState::Ready, 1) else { unreachable!() };
        pod.image = Some(image.into());
        pod.meta.created_at = Timestamp::from_second(second).unwrap();
        pod
    });
    let indexes = Indexes::new(0, [].into());
    indexes.apply(Event::Pods(Change::Listed(listed.into())));
    let inputs = indexes.declarations.subscribe();
    assert_eq!(Vec::from_iter(inputs.borrow().good_images.values()), [&["old", "new"]]);
}
