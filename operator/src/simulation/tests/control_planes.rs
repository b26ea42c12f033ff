//! Which control plane a request gets.

use playpen_api::AllocRequest;

use super::*;
use crate::RefusalKind;

impl World {
    fn control_plane(&self, key: &str, version: Option<&str>) -> Client {
        let request = AllocRequest::control_plane(key.parse().unwrap(), version.map(str::to_owned));
        Client { request, ..self.client(key) }.waiting(5)
    }

    fn offer(&self, versions: &[&str]) {
        self.lock().config.control_planes.versions =
            versions.iter().map(|text| text.parse().unwrap()).collect();
    }
}

async fn version_for(client: &Client) -> String {
    granted(client.alloc(0).await).control_plane.unwrap().kubernetes_version
}

#[test]
fn a_request_gets_the_newest_version_that_it_allows() {
    script(async |world| {
        world.offer(&["1.33.4", "1.33.10", "1.34.3"]);
        world.warm(0).await;
        let cases = [(None, "v1.34.3"), (Some("1.33"), "v1.33.10"), (Some("v1.33.4"), "v1.33.4")];
        for (asked, expected) in cases {
            assert_eq!(version_for(&world.control_plane(expected, asked)).await, expected);
        }
        let refusal = refused(world.control_plane("old", Some("1.32")).alloc(0).await);
        assert_eq!(refusal.kind, RefusalKind::BadRequest);
        assert!(refusal.message.ends_with("use v1.33.4 or v1.33.10 or v1.34.3"), "{refusal}");
        let refusal = refused(world.control_plane("v1.34.3", Some("1.33")).alloc(0).await);
        assert!(
            refusal.kind == RefusalKind::Conflict && refusal.message.contains("different kubernetesVersion;")
        );
    });
}

#[test]
fn a_repeat_gets_its_own_control_plane_after_that_version_was_replaced() {
    script(async |world| {
        world.offer(&["1.34.2"]);
        world.warm(0).await;
        let first = granted(world.control_plane("job", None).alloc(0).await);
        world.offer(&["1.34.3"]);
        world.boot();
        for asked in [None, Some("1.34"), Some("1.34.2")] {
            assert_eq!(granted(world.control_plane("job", asked).alloc(1).await), first);
        }
        assert_eq!(version_for(&world.control_plane("next", Some("1.34"))).await, "v1.34.3");
        world.settle().await;
    });
}

#[test]
fn a_pool_that_is_named_must_hold_what_is_asked_for() {
    script(async |world| {
        world.offer(&["1.34.3"]);
        world.warm(0).await;
        for (mut client, pool, expected) in [
            (world.client("job"), "control-plane-v1-34-3", "resourceType: pool control-plane-v1-34-3 holds"),
            (world.control_plane("job", None), "runner-amd64", "holds amd64 machines; use runner"),
            (world.control_plane("job", Some("1.33")), "control-plane-v1-34-3", "kubernetesVersion: pool"),
        ] {
            client.request.pool = Some(pool.into());
            let refusal = refused(client.alloc(0).await);
            assert!(
                refusal.kind == RefusalKind::BadRequest && refusal.message.contains(expected),
                "{refusal}"
            );
        }
    });
}
