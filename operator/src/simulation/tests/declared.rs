//! Declared pools over time: rollouts, autoscaling and schedules. The clock begins on 1970-01-01.

use playpen_api::pool::{PoolSpec, PoolStatus};
use serde_json::{Value, json};

use super::*;
use crate::RefusalKind;

const POOL: &str = "pool";

impl World {
    /// Declares the pool, and gives the operator two seconds.
    async fn declare(&self, spec: Value) {
        self.change(|state| {
            let now = state.now();
            state.cluster.objects.declare(POOL, PoolSpec::read(spec), now);
        });
        sleep(2 * SECOND).await;
    }

    fn status(&self) -> PoolStatus {
        self.lock().cluster.objects.pools[POOL].status.clone()
    }

    /// The message of a condition that is false.
    fn complaint(&self, name: &str) -> Option<String> {
        let condition =
            self.status().conditions.into_iter().find(|condition| condition.type_ == name).unwrap();
        (condition.status == "False").then_some(condition.message)
    }

    /// The image of each pod that can be handed out.
    fn images(&self) -> Vec<String> {
        self.pods()
            .into_iter()
            .filter(|pod| pod.pinned.is_some() && pod.owner.is_none())
            .map(|pod| pod.template)
            .collect()
    }

    fn member(&self, key: &str) -> Client {
        let mut client = self.client(key);
        client.request.pool = Some(POOL.into());
        client
    }

    /// Claims and releases `count` machines, one each second, without waiting for any.
    async fn steady_work(&self, count: usize) {
        for job in 0..count {
            granted(self.member("steady").alloc(job % 2).await);
            assert_eq!(self.member("steady").dealloc(job % 2).await, Some(Ok(())));
            sleep(SECOND).await;
        }
    }
}

#[test]
fn a_new_image_replaces_idle_pods_and_no_claimed_one_while_every_request_is_served() {
    script(async |world| {
        world.warm(0).await;
        world.declare(json!({"warm": 3, "image": "old"})).await;
        let held = granted(world.member("held").alloc(0).await);
        futures::join!(world.declare(json!({"warm": 3, "image": "new"})), world.steady_work(5));
        sleep(10 * MINUTE).await;
        assert_eq!((world.images(), world.complaint("UpToDate")), (vec!["new".to_owned(); 3], None));
        assert_eq!(granted(world.member("held").alloc(1).await), held);
    });
}

#[test]
fn a_bad_image_never_empties_the_pool_even_under_load_and_across_restarts_and_says_why() {
    for (image, why) in [("missing", "ErrImagePull"), ("crashing", "exec format error")] {
        script(move |world| async move {
            world.warm(0).await;
            world.declare(json!({"warm": 2, "image": "good"})).await;
            world.declare(json!({"warm": 2, "image": image})).await;
            world.steady_work(5).await;
            world.boot();
            world.steady_work(5).await;
            sleep(20 * MINUTE).await;
            assert_eq!((world.images(), world.complaint("Ready")), (vec!["good".to_owned(); 2], None));
            assert!(world.complaint("UpToDate").unwrap().contains(why));
            assert!(world.calls_of(Call::CreatePod) < 50, "the bad image is backed off");

            world.declare(json!({"warm": 2, "image": "mended"})).await;
            assert_eq!((world.images(), world.complaint("UpToDate")), (vec!["mended".to_owned(); 2], None));
        });
    }
}

#[test]
fn a_bad_image_in_the_flags_empties_neither_a_built_in_pool_nor_a_declared_one() {
    script(async |world| {
        world.warm(1).await;
        world.declare(json!({})).await;
        world.lock().template = "missing".into();
        world.boot();
        for _ in 0..3 {
            world.steady_work(1).await;
            granted(world.client("built-in").alloc(0).await);
            assert_eq!(world.client("built-in").dealloc(0).await, Some(Ok(())));
        }
        sleep(SECOND).await;
        assert_eq!(world.images(), ["first"; 2]);
        assert!(world.complaint("UpToDate").unwrap().contains("ErrImagePull"));
        world.lock().template = "mended".into();
        world.boot();
        sleep(2 * SECOND).await;
        assert_eq!(world.images(), ["mended"; 2]);
    });
}

#[test]
fn the_trial_pod_of_a_full_pool_is_not_handed_out() {
    script(async |world| {
        world.warm(0).await;
        world.declare(json!({"maximum": 1, "image": "old"})).await;
        granted(world.member("holder").alloc(0).await);
        let waiter = world.member("waiter").waiting(10);
        let (answer, ()) =
            futures::join!(waiter.alloc(1), world.declare(json!({"maximum": 1, "image": "new"})));
        assert!(refused(answer).message.contains("maximum of 1"));
    });
}

#[test]
fn a_mistake_leaves_the_pool_as_it_was_across_restarts() {
    for (mistake, field) in
        [(json!({"wram": 9}), "spec.wram"), (json!({"architecture": "arm64"}), "spec.architecture")]
    {
        script(|world| {
            let mistake = mistake.clone();
            async move {
                world.warm(0).await;
                world.declare(json!({"warm": 2})).await;
                let before = world.pods();
                world.declare(mistake).await;
                world.boot();
                sleep(MINUTE).await;
                assert!(world.complaint("Valid").unwrap().starts_with(field));
                assert_eq!(world.pods(), before);
                granted(world.member("job").alloc(1).await);
            }
        });
    }
}

#[test]
fn a_pool_grows_from_zero_to_its_maximum_and_shrinks_back_after_the_delay() {
    script(async |world| {
        world.warm(0).await;
        world.declare(json!({"warm": 0, "maximum": 2, "autoscaling": {"scaleDownDelay": "10m"}})).await;
        let [first, second, third] = ["a", "b", "c"].map(|key| world.member(key).waiting(3));
        granted(first.alloc(0).await);
        granted(second.alloc(1).await);
        assert!(refused(third.alloc(0).await).message.contains("at its maximum of 2"));
        assert_eq!(world.calls_of(Call::CreatePod), 2);
        for client in [third, second, first] {
            assert_eq!(client.dealloc(0).await, Some(Ok(())));
        }
        // The follower has seen the same demand.
        world.lock().set_leaders([false, true]);
        sleep(10 * MINUTE - SECOND).await;
        assert_eq!((world.images().len(), world.status().target), (2, 2));
        sleep(3 * SECOND).await;
        assert_eq!((world.pods().len(), world.status().target), (0, 0));
    });
}

#[test]
fn a_schedule_takes_effect_on_time_with_no_event_to_prompt_it() {
    script(async |world| {
        world.lock().config.reconcile_interval = 24 * 60 * MINUTE;
        world.warm(0).await;
        // Tokyo is nine hours ahead.
        let schedule = json!({
            "start": "1970-01-01T09:10", "end": "1970-01-01T09:20", "timeZone": "Asia/Tokyo",
            "repeat": "daily", "until": "1970-01-02", "warm": 3,
        });
        world.declare(json!({"warm": 1, "autoscaling": {"schedules": [schedule]}})).await;
        let mut sizes = Vec::new();
        for minutes in [9, 1, 9, 1, 24 * 60 - 1, 1, 24 * 60 - 1] {
            sleep(minutes * MINUTE).await;
            sizes.push(world.images().len());
        }
        assert_eq!(sizes, [1, 3, 3, 1, 3, 1, 1]);
    });
}

#[test]
fn deleting_a_pool_lets_its_claims_finish_and_sends_its_waiters_away() {
    script(async |world| {
        world.warm(0).await;
        world.declare(json!({"warm": 1, "maximum": 1})).await;
        let holder = world.member("holder");
        let waiter = world.member("waiter").waiting(30);
        let held = granted(holder.alloc(0).await);
        let delete = world.change_after(SECOND, |state| state.cluster.objects.remove_pool(POOL));
        let refusal = refused(futures::join!(waiter.alloc(1), delete).0);
        assert_eq!(
            (refusal.kind, &*refusal.message),
            (RefusalKind::BadRequest, "pool: pool has been deleted")
        );
        sleep(MINUTE).await;
        assert_eq!(granted(holder.alloc(1).await), held);
        assert!(holder.renew(0).await.unwrap().is_ok());
        assert_eq!(holder.dealloc(0).await, Some(Ok(())));
        world.settle().await;
    });
}
