//! Machines on one wire, and a control plane for them to join. Start at [`Client::claim_lab`].

mod options;

use futures::future::OptionFuture;
use playpen_api::{AllocRequest, Allocation};
use tokio::time::Instant;

pub use self::options::{ClaimOptions, ControlPlaneVersion, LabOptions};
use crate::{
    Client, Error, Result,
    claims::{Attempt, HeldClaim, seconds},
    connection::{Connection, Preparation},
};

/// Machines that are claimed and connected to one Ethernet segment, with their control plane if they have one.
/// One machine is a lab too.
///
/// Dropping it closes the connection and stops renewing, so all goes back when the lease runs out.
/// [`release`](Self::release) gives it back now.
pub struct Lab {
    machines: HeldClaim,
    control_plane: Option<HeldClaim>,
    connection: Connection,
    attempts: Attempts,
}

/// What the lab's keys held before it was claimed.
#[derive(Clone)]
struct Attempts {
    client: Client,
    machines: Attempt,
    control_plane: Option<Attempt>,
}

impl Attempts {
    async fn begin(client: &Client, options: &LabOptions) -> Result<Self> {
        let public_key = options.claim.private_key.public_key();
        let machines = Attempt::begin(client, &options.claim.key, Some(public_key)).await?;
        let control_plane = match options.control_plane {
            Some(_) => Some(Attempt::begin(client, &options.control_plane_key()?, None).await?),
            None => None,
        };
        Ok(Self { client: client.clone(), machines, control_plane })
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
        options.check()?;
        let prepare = async {
            let preparation = Preparation::new(&options.connect).await?;
            let attempts = Attempts::begin(self, options).await?;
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
        if outcome.is_err()
            && let Err(error) = attempts.withdraw().await
        {
            tracing::warn!(
                "what was claimed goes back when its lease runs out, as it cannot be released: {error}"
            );
        }
        outcome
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
        let mut request = AllocRequest::runner(claim.key.clone(), claim.private_key.public_key());
        request.architecture = claim.architecture;
        request.pool = claim.pool.clone();
        // Other servers of this protocol do not know the field.
        request.count = Some(options.count).filter(|count| *count != 1);

        // Every job takes the two in this order, so none holds machines while it waits for a control plane.
        let control_plane = match &options.control_plane {
            Some(version) => Some(self.claim_control_plane(version, options, &request).await?),
            None => None,
        };
        let left = seconds(claim.wait.saturating_sub(started.elapsed())).max((!claim.wait.is_zero()).into());
        request.wait_seconds = Some(left);
        request.ttl_seconds = Some(seconds(claim.lease).max(1));
        let machines = self.alloc_and_renew(&request).await?;
        let plane =
            control_plane.as_ref().map(HeldClaim::allocation).or(options.connect.control_plane.as_ref());
        let connection =
            Connection::establish(preparation, machines.allocation(), plane, &claim.private_key).await?;
        Ok(Lab { machines, control_plane, connection, attempts: attempts.clone() })
    }

    async fn claim_control_plane(
        &self,
        version: &ControlPlaneVersion,
        options: &LabOptions,
        machines: &AllocRequest,
    ) -> Result<HeldClaim> {
        let claim = &options.claim;
        let key = options.control_plane_key()?;
        // No control plane is waited for, or spent, for machines that will be refused.
        if let Err(error) = self.dry_run(machines).await
            && matches!(error.code(), None | Some(400 | 403 | 409))
        {
            return Err(error);
        }
        let mut request = AllocRequest::control_plane(key, version.as_requested().map(str::to_owned));
        request.pool.clone_from(&options.control_plane_pool);
        request.wait_seconds = Some(seconds(claim.wait));
        request.ttl_seconds = Some(seconds(claim.lease).max(1));
        self.alloc_and_renew(&request).await.map_err(|error| match error {
            Error::Refused(mut refused) if matches!(refused.code, 409 | 410) => {
                refused.message = format!("the key with /control-plane added: {}", refused.message);
                Error::Refused(refused)
            }
            other => other,
        })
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

    /// The way to the machines' segment and their BMCs.
    pub fn connection(&self) -> &Connection {
        &self.connection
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

    /// For a lab that turns out to be of no use: gives back what claiming it made, and leaves what its keys held
    /// before for another try.
    pub async fn withdraw(self) -> Result<()> {
        drop((self.machines, self.control_plane));
        tokio::join!(self.attempts.withdraw(), self.connection.close()).0
    }
}
