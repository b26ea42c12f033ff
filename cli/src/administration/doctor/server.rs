//! The checks of the server, and of the way to its machines.

use std::time::{Duration, Instant};

use playpen_api::{AllocRequest, Architecture, Capacity, Cause, IdempotencyKey, PoolCapacity, ResourceType};
use playpen_client::{ClaimOptions, Client, EndpointOverride, Error};

use super::{
    check::{Check, Verdict},
    cluster,
};
use crate::{flags::ServerFlags, process::output::progress};

/// Enough for a pool that scales from zero.
const WAIT: Duration = Duration::from_secs(60);

/// How long the machine stays claimed if this program is interrupted.
const LEASE: Duration = Duration::from_secs(30);

const NAMES: [&str; 4] = ["API", "permissions", "pools", "tunnel"];

/// Which machine to try the tunnel with.
pub(super) struct Wanted {
    pub arch: Option<Architecture>,
    pub pool: Option<String>,
}

pub(super) async fn examine(server: &ServerFlags, wanted: &Wanted, can_connect: bool) -> Vec<Check> {
    let mut checks = Vec::new();
    let client = server.client().await.map(|client| client.with_patience(Duration::ZERO));
    let outcome = match &client {
        Ok(client) => check_in_order(wanted, client, can_connect, &mut checks).await,
        Err(error) => Err(format!("{error:#}")),
    };
    let answers = !checks.is_empty();
    if let Err(failure) = outcome {
        checks.push(Check::new(NAMES[checks.len()], Verdict::Failed, failure));
    }
    let rest = NAMES.into_iter().skip(checks.len());
    checks.extend(rest.map(|name| Check::new(name, Verdict::Skipped, "it needs the above")));
    if let Some(client) = client.ok().filter(|_| answers) {
        let has_tunnel = checks.last().is_some_and(|tunnel| tunnel.verdict == Verdict::Ok);
        checks.extend(cluster::devices(&client).await);
        if !has_tunnel {
            checks.extend(cluster::host_ports(&client).await);
        }
    }
    checks
}

/// Adds the checks in the order of `NAMES`, up to the first that fails.
async fn check_in_order(
    wanted: &Wanted,
    client: &Client,
    can_connect: bool,
    checks: &mut Vec<Check>,
) -> Result<(), String> {
    let mut add = |verdict, detail: String| checks.push(Check::new(NAMES[checks.len()], verdict, detail));
    let capacity = match client.capacity().await {
        Err(error) if !matches!(error.code(), Some(401 | 403)) => return Err(with_fix(error)),
        answer => answer,
    };
    add(Verdict::Ok, format!("{} answers", client.server()));

    let Capacity { pools, endpoint_address_types, .. } = capacity.map_err(with_fix)?;
    let is_kubernetes = !endpoint_address_types.is_empty();
    let mut options = ClaimOptions::default();
    options.architecture = wanted.arch;
    options.wait = WAIT;
    options.lease = LEASE;
    let choice = choose_pool(client, wanted, &pools, &options).await;
    try_the_other_verbs(client).await.map_err(with_fix)?;
    let pool = match choice {
        Ok(pool) => {
            add(Verdict::Ok, format!("you may claim from pool {pool}, and list, renew and release"));
            Some(pool)
        }
        Err(error) if matches!(error.refusal_cause(), Some(Cause::OverQuota { .. })) => {
            add(Verdict::Warning, error.to_string());
            None
        }
        Err(error) if matches!(error.code(), Some(401 | 403)) => return Err(with_fix(error)),
        Err(error) => {
            add(Verdict::Ok, "you may list, renew and release".into());
            return Err(with_fix(error));
        }
    };

    let trouble = |pool: &PoolCapacity| {
        Some(format!("{}: {}", pool.name, pool.reason.as_ref().or(pool.last_failure.as_ref())?))
    };
    match &Vec::from_iter(pools.iter().filter_map(trouble))[..] {
        [] => add(Verdict::Ok, format!("all {} are at their targets", pools.len())),
        short => {
            add(Verdict::Warning, format!("{}; if that lasts, see the operator's log", short.join("; ")))
        }
    }

    if can_connect && pool.is_some() {
        options.pool = pool;
        let explain = |error| match error {
            Error::Handshake { .. } if is_kubernetes => {
                format!(
                    "{error}; the pod network must also serve host ports, so with Cilium {}",
                    cluster::CILIUM_FIX
                )
            }
            other => with_fix(other),
        };
        add(Verdict::Ok, round_trip(client, &options).await.map_err(explain)?);
    }
    Ok(())
}

/// The pool that was asked for, or else the one that the caller may use and that will have a machine soonest.
async fn choose_pool(
    client: &Client,
    wanted: &Wanted,
    pools: &[PoolCapacity],
    options: &ClaimOptions,
) -> Result<String, Error> {
    let suits = |pool: &&PoolCapacity| {
        pool.resource_type == ResourceType::Runner
            && wanted.arch.is_none_or(|asked| asked == pool.architecture)
    };
    let mut suitable = Vec::from_iter(pools.iter().filter(suits));
    let is_stuck = |pool: &PoolCapacity| pool.last_failure.is_some() || pool.unschedulable > 0;
    suitable.sort_by_key(|pool| (pool.ready == 0, is_stuck(pool), pool.target == 0));
    let names =
        wanted.pool.as_ref().map_or(suitable.iter().map(|pool| &pool.name).collect(), |named| vec![named]);
    let mut request = AllocRequest::runner(options.key.clone(), options.private_key.public_key());
    let mut outcome = Err(Error::Answer("it lists no pool of such machines".into()));
    for name in names {
        request.pool = Some(name.clone());
        request.architecture = wanted.arch;
        outcome = client.dry_run(&request).await.map(|()| name.clone());
        if outcome.as_ref().err().and_then(Error::refusal_cause) != Some(Cause::PoolNotAllowed) {
            break;
        }
    }
    outcome
}

/// With a key that holds nothing, so that they change nothing.
async fn try_the_other_verbs(client: &Client) -> Result<(), Error> {
    let key = IdempotencyKey::random();
    client.allocs().await?;
    match client.renew(&key, None).await {
        Err(error) if error.refusal_cause() != Some(Cause::NoSuchClaim) => Err(error),
        _ => client.dealloc(&key).await,
    }
}

async fn round_trip(client: &Client, options: &ClaimOptions) -> Result<String, Error> {
    progress("borrowing a machine, to try its tunnel");
    let machine = client.claim(options).await?;
    let endpoint = machine.allocation().endpoint.clone();
    let started = Instant::now();
    let took = async { machine.connection().bmc()?.is_on().await.map(|_| started.elapsed()) }.await;
    machine.release().await?;
    Ok(format!(
        "a BMC answered in {} ms, through UDP port {} of {}",
        took?.as_millis(),
        endpoint.wire_guard_udp_port,
        EndpointOverride::default().apply(&endpoint).0
    ))
}

/// Most errors say what to do already.
fn with_fix(error: Error) -> String {
    let fix = match (&error, error.code()) {
        (Error::Unreachable { .. }, _) => "; check that the server runs, and the address in the kubeconfig",
        (_, Some(401)) => "; get a new kubeconfig or token",
        (_, Some(503)) if error.refusal_cause().is_none() => {
            "; see `kubectl get pods,events --namespace playpen`"
        }
        _ => "",
    };
    format!("{error}{fix}")
}
