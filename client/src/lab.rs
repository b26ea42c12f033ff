//! Several machines on one wire, and a control plane for them to join.

use std::{future::pending, pin::pin};

use futures::future::OptionFuture;
use playpen_api::{AllocRequest, Allocation, IdempotencyKey};
use tokio::time::Instant;

use crate::{
    ClaimOptions, Client, ConnectOptions, Connection, Error, Loan, Result, connection::Preparation,
    holding::Attempt, loan::seconds,
};

/// What to borrow, and how to connect to it. The default is what [`Client::claim`] gives.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct LabOptions {
    /// The machines. Its times hold for the whole lab.
    pub claim: ClaimOptions,
    /// How many of them, up to 16.
    pub count: u32,
    /// A control plane too, which is claimed first, under the key `KEY/control-plane`.
    pub control_plane: Option<ControlPlaneVersion>,
    /// The pool to take that control plane from, if not the one that the server chooses.
    pub control_plane_pool: Option<String>,
    /// The connection.
    pub connect: ConnectOptions,
}

impl Default for LabOptions {
    fn default() -> Self {
        Self {
            claim: ClaimOptions::default(),
            count: 1,
            control_plane: None,
            control_plane_pool: None,
            connect: ConnectOptions::default(),
        }
    }
}

impl LabOptions {
    fn check(&self) -> Result<()> {
        self.connect.check_for(self.count)?;
        if self.control_plane.is_some() && self.connect.control_plane.is_some() {
            return Err(Error::Option(
                "a lab has one control plane: claim one or give one, and not both".into(),
            ));
        }
        if self.control_plane.is_none() && self.control_plane_pool.is_some() {
            return Err(Error::Option("a pool is named for a control plane, and none is asked for".into()));
        }
        Ok(())
    }

    fn control_plane_key(&self) -> Result<IdempotencyKey> {
        self.claim.key.for_control_plane().map_err(|invalid| Error::Option(invalid.to_string()))
    }
}

/// Which version of Kubernetes to ask for.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ControlPlaneVersion {
    /// The newest that the server has.
    #[default]
    Newest,
    /// One such as `1.34.3`, or `1.34` for its newest patch.
    Of(String),
}

impl ControlPlaneVersion {
    /// The `kubernetesVersion` of a request.
    pub fn as_requested(&self) -> Option<&str> {
        match self {
            Self::Newest => None,
            Self::Of(version) => Some(version),
        }
    }
}

/// Machines that are claimed and connected to one Ethernet segment, with their control plane if they have one.
///
/// Dropping it closes the connection and stops renewing, so all goes back when the lease runs out.
/// [`release`](Self::release) gives it back now.
pub struct Lab {
    machines: Loan,
    control_plane: Option<Loan>,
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
        self.claim_lab_until(options, pending()).await
    }

    /// As [`claim_lab`](Self::claim_lab), but it fails with [`Error::Cancelled`] if `stop` resolves first.
    pub async fn claim_lab_until(&self, options: &LabOptions, stop: impl Future<Output = ()>) -> Result<Lab> {
        let started = Instant::now();
        let mut stop = pin!(stop);
        options.check()?;
        let prepare = async {
            Ok::<_, Error>((Preparation::new(&options.connect).await?, Attempts::begin(self, options).await?))
        };
        let (preparation, attempts) = tokio::select! {
            prepared = prepare => prepared?,
            () = &mut stop => return Err(Error::Cancelled),
        };
        let outcome = tokio::select! {
            outcome = self.claim_and_connect(options, preparation, &attempts, started) => outcome,
            () = stop => Err(Error::Cancelled),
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

    async fn claim_and_connect(
        &self,
        options: &LabOptions,
        preparation: Preparation<'_>,
        attempts: &Attempts,
        started: Instant,
    ) -> Result<Lab> {
        let claim = &options.claim;
        let mut request = AllocRequest::runner(claim.key.clone(), claim.private_key.public_key());
        (request.architecture, request.pool) = (claim.architecture, claim.pool.clone());
        // Other servers of this protocol do not know the field.
        request.count = Some(options.count).filter(|count| *count != 1);

        // Every job takes the two in this order, so none holds machines while it waits for a control plane.
        let control_plane = match &options.control_plane {
            Some(version) => Some(self.borrow_control_plane(version, options, &request).await?),
            None => None,
        };
        let left = seconds(claim.wait.saturating_sub(started.elapsed())).max((!claim.wait.is_zero()).into());
        (request.wait_seconds, request.ttl_seconds) = (Some(left), Some(seconds(claim.lease).max(1)));
        let machines = self.alloc_and_keep(&request).await?;
        let plane = control_plane.as_ref().map(Loan::allocation).or(options.connect.control_plane.as_ref());
        let connection = preparation.connect(machines.allocation(), plane, &claim.private_key).await?;
        Ok(Lab { machines, control_plane, connection, attempts: attempts.clone() })
    }

    async fn borrow_control_plane(
        &self,
        version: &ControlPlaneVersion,
        options: &LabOptions,
        machines: &AllocRequest,
    ) -> Result<Loan> {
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
        (request.wait_seconds, request.ttl_seconds) =
            (Some(seconds(claim.wait)), Some(seconds(claim.lease).max(1)));
        self.alloc_and_keep(&request).await.map_err(|error| match error {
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
        self.control_plane.as_ref().map(Loan::allocation)
    }

    /// The way to the machines' segment and their BMCs.
    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    /// Resolves, with the reason, if any part is lost or a tunnel stops.
    pub async fn lost(&self) -> Error {
        tokio::select! {
            error = self.machines.lost() => error,
            Some(error) = OptionFuture::from(self.control_plane.as_ref().map(Loan::lost)) => error,
            error = self.connection.failed() => error,
        }
    }

    /// Ends whatever still runs in the namespace, and gives everything back.
    pub async fn release(self) -> Result<()> {
        let control_plane = OptionFuture::from(self.control_plane.map(Loan::release));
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
