//! Machines, the networks between them, and a control plane for them to join. Start at [`Client::claim_lab`].

mod options;

use futures::future::OptionFuture;
use playpen_api::{AllocRequest, Allocation, Cause, IdempotencyKey, Secret};
use tokio::time::Instant;

pub use self::options::{ClaimOptions, ControlPlaneVersion, LabOptions};
use crate::{
    Client, Error, Recorder, Result, Seed,
    claims::{Attempt, HeldClaim, seconds},
    connection::{Connection, Preparation},
    evidence,
};

/// Machines that are claimed and connected to their networks, with their control plane if they have one.
/// One machine is a lab too.
///
/// Dropping it closes the connection and stops renewing, so all goes back when the lease runs out.
/// [`release`](Self::release) gives it back now.
pub struct Lab {
    machines: HeldClaim,
    control_plane: Option<HeldClaim>,
    connection: Connection,
    attempts: Attempts,
    /// The idempotency key and the private key.
    keys: [Secret; 2],
}

/// What the lab's keys held before it was claimed.
#[derive(Clone)]
struct Attempts {
    client: Client,
    machines: Attempt,
    control_plane: Option<Attempt>,
}

impl Attempts {
    async fn begin(client: &Client, request: &AllocRequest, has_control_plane: bool) -> Result<Self> {
        let key = &request.idempotency_key;
        let machines = Attempt::begin(client, key, request.wire_guard_public_key).await?;
        let control_plane = match has_control_plane {
            true => Some(Attempt::begin(client, &control_plane_key(key)?, None).await?),
            false => None,
        };
        Ok(Self { client: client.clone(), machines, control_plane })
    }

    async fn withdraw_unless_ok<T>(&self, outcome: Result<T>) -> Result<T> {
        if outcome.is_err()
            && let Err(error) = self.withdraw().await
        {
            tracing::warn!(
                "what was claimed goes back when its lease runs out, as it cannot be released: {error}"
            );
        }
        outcome
    }

    async fn withdraw(&self) -> Result<()> {
        self.machines.withdraw(&self.client, self.control_plane.as_ref()).await
    }
}

impl Client {
    /// Claims a lab, all of it or nothing, connects to it, and renews its leases from tasks of their own.
    ///
    /// What this host lacks is reported before anything is claimed. If it fails later, it gives back what it has
    /// claimed, and nothing that the keys held before. If it is dropped, the leases run out.
    pub async fn claim_lab(&self, options: &LabOptions) -> Result<Lab> {
        let started = Instant::now();
        let mut options = options.clone();
        options.find_bridges().await?;
        options.take_images()?;
        let options = &options;
        options.check()?;
        let prepare = async {
            options.seed.check(&options.progress).await?;
            let preparation = Preparation::new(&options.connect, &options.machine_names()).await?;
            let attempts = Attempts::begin(self, &options.request(), options.control_plane.is_some()).await?;
            Ok::<_, Error>((preparation, attempts))
        };
        let (preparation, attempts) = tokio::select! {
            prepared = prepare => prepared?,
            () = options.cancel.cancelled() => return Err(Error::Cancelled),
        };
        let outcome = tokio::select! {
            outcome = self.claim_and_connect(options, preparation, &attempts, started) => outcome,
            () = options.cancel.cancelled() => Err(Error::Cancelled),
        };
        attempts.withdraw_unless_ok(outcome).await
    }

    /// Gives back what [`claim_lab`](Self::claim_lab) has claimed with these options, in this process or another. A claim
    /// that somebody else has made under the same key stays.
    pub async fn release_lab(&self, options: &LabOptions) -> Result<()> {
        let ClaimOptions { key, private_key, .. } = &options.claim;
        let plane = options.control_plane.as_ref().map(|_| control_plane_key(key)).transpose()?;
        let plane = plane.map(|key| Attempt::earlier(key, None));
        Attempt::earlier(key.clone(), Some(private_key.public_key())).release(self, plane.as_ref()).await
    }

    /// Claims a lab of one machine, with the default connection.
    pub async fn claim(&self, options: &ClaimOptions) -> Result<Lab> {
        self.claim_lab(&LabOptions { claim: options.clone(), ..LabOptions::default() }).await
    }

    async fn claim_and_connect(
        &self,
        options: &LabOptions,
        preparation: Preparation<'_>,
        attempts: &Attempts,
        started: Instant,
    ) -> Result<Lab> {
        let claim = &options.claim;
        let mut request = options.request();

        request.wait_seconds = Some(seconds(claim.wait));
        request.ttl_seconds = Some(seconds(claim.lease).max(1));

        // Every job takes the two in this order, so none holds machines while it waits for a control plane.
        let control_plane = match &options.control_plane {
            Some(_) => {
                let plane = self.control_plane_for(&request, options).await?;
                let held = self.alloc_and_renew(&plane).await.map_err(blame_added_key)?;
                options.configure(held.allocation()).await?;
                Some(held)
            }
            None => None,
        };
        request.wait_seconds = Some(wait_left(seconds(claim.wait), started));
        let machines = self.alloc_and_renew(&request).await?;
        let plane =
            control_plane.as_ref().map(HeldClaim::allocation).or(options.connect.control_plane.as_ref());
        let connection =
            Connection::establish(preparation, machines.allocation(), plane, &claim.private_key).await?;
        let keys = [claim.key.expose().to_owned().into(), claim.private_key.to_secret()];
        let lab = Lab { machines, control_plane, connection, attempts: attempts.clone(), keys };
        if options.seed != Seed::Blank {
            let snapshots = lab.connection.snapshots()?;
            tokio::select! {
                seeded = snapshots.seed(&options.seed, &options.progress) => seeded?,
                error = lab.lost() => return Err(error),
            }
        }
        Ok(lab)
    }

    /// Allocs the control plane of `options` under the key `KEY/control-plane` and then the machines, and answers with the machines
    /// first. If it fails, what it has claimed goes back. Neither is renewed afterwards.
    pub async fn alloc_with_control_plane(
        &self,
        machines: &AllocRequest,
        options: &LabOptions,
    ) -> Result<(Allocation, Allocation)> {
        let started = Instant::now();
        let request = self.control_plane_for(machines, options).await?;
        let attempts = Attempts::begin(self, machines, true).await?;
        let both = async {
            let control_plane = self.alloc(&request).await.map_err(blame_added_key)?;
            options.configure(&control_plane).await?;
            let mut machines = machines.clone();
            machines.wait_seconds = machines.wait_seconds.map(|wait| wait_left(wait, started));
            tokio::select! {
                machines = self.alloc(&machines) => Ok((machines?, control_plane.clone())),
                error = self.keep_alive(&request.idempotency_key, &control_plane) => Err(error),
            }
        };
        attempts.withdraw_unless_ok(both.await).await
    }

    /// The request for the control plane of these machines, with their times.
    async fn control_plane_for(&self, machines: &AllocRequest, options: &LabOptions) -> Result<AllocRequest> {
        let key = control_plane_key(&machines.idempotency_key)?;
        // No control plane is waited for, or spent, for machines that will be refused.
        let mut trial = self.dry_run(machines).await;
        // A lease is shortened to the server's limit when it is claimed.
        if trial
            .as_ref()
            .is_err_and(|error| matches!(error.refusal_cause(), Some(Cause::TtlOverLimit { .. })))
        {
            let mut machines = machines.clone();
            machines.ttl_seconds = None;
            trial = self.dry_run(&machines).await;
        }
        if let Err(error) = trial
            && matches!(error.code(), None | Some(400 | 403 | 409))
        {
            return Err(error);
        }
        let version = options.control_plane.as_ref().and_then(ControlPlaneVersion::as_requested);
        let mut request = AllocRequest::control_plane(key, version.map(str::to_owned));
        request.pool.clone_from(&options.control_plane_pool);
        request.wait_seconds = machines.wait_seconds;
        request.ttl_seconds = machines.ttl_seconds;
        Ok(request)
    }
}

/// A request that was to wait at all still does, since otherwise it would not join the queue.
fn wait_left(wait_seconds: u32, started: Instant) -> u32 {
    let spent = started.elapsed().as_secs().try_into().unwrap_or(u32::MAX);
    wait_seconds.saturating_sub(spent).max(wait_seconds.min(1))
}

fn control_plane_key(key: &IdempotencyKey) -> Result<IdempotencyKey> {
    key.for_control_plane().map_err(|invalid| Error::Option(invalid.to_string()))
}

fn blame_added_key(error: Error) -> Error {
    match error {
        Error::Refused(mut refused) if matches!(refused.code, 409 | 410) => {
            refused.message = format!("the key with /control-plane added: {}", refused.message);
            Error::Refused(refused)
        }
        other => other,
    }
}

impl Lab {
    /// The server's answer for the machines.
    pub fn allocation(&self) -> &Allocation {
        self.machines.allocation()
    }

    /// Its answer for the control plane.
    pub fn control_plane(&self) -> Option<&Allocation> {
        self.control_plane.as_ref().map(HeldClaim::allocation)
    }

    /// The way to the machines' networks and their BMCs.
    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    /// Begins to keep the evidence of every machine, from as far back as its BMC has it.
    pub fn record(&self) -> Recorder {
        let answers = [self.allocation()].into_iter().chain(self.control_plane());
        let secrets = self.keys.iter().chain(&*self.attempts.client.secrets).cloned();
        Recorder::start(
            &self.connection.handle(),
            self.connection.control_plane(),
            secrets.chain(answers.flat_map(evidence::secrets_of_answer)).collect(),
        )
    }

    /// Resolves, with the reason, if any part is lost or a tunnel stops.
    pub async fn lost(&self) -> Error {
        tokio::select! {
            error = self.machines.lost() => error,
            Some(error) = OptionFuture::from(self.control_plane.as_ref().map(HeldClaim::lost)) => error,
            error = self.connection.failed() => error,
        }
    }

    /// Ends whatever still runs in the namespace, and gives everything back.
    pub async fn release(self) -> Result<()> {
        let control_plane = OptionFuture::from(self.control_plane.map(HeldClaim::release));
        // Together, as a job that is being cancelled has only seconds left.
        let (machines, control_plane, ()) =
            tokio::join!(self.machines.release(), control_plane, self.connection.close());
        machines.and(control_plane.unwrap_or(Ok(())))
    }

    /// Ends whatever still runs in the namespace, and stops renewing. With the same keys, it can be had again while
    /// its lease lasts.
    pub async fn disconnect(self) {
        self.connection.close().await;
    }

    /// For a lab that turns out to be of no use: gives back what claiming it made, and leaves what its keys held
    /// before for another try.
    pub async fn withdraw(self) -> Result<()> {
        drop((self.machines, self.control_plane));
        tokio::join!(self.attempts.withdraw(), self.connection.close()).0
    }
}
