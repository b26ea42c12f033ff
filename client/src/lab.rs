//! Several machines on one wire, and a control plane for them to join.

use futures::future::OptionFuture;
use playpen_api::{AllocRequest, Allocation};
use tokio::time::Instant;

use crate::{
    ClaimOptions, Client, ConnectOptions, Connection, Error, Loan, Result, connection::Preparation,
    loan::seconds,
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
}

impl Client {
    /// Claims a lab, all of it or nothing, connects to it, and renews its leases from tasks of their own.
    ///
    /// What this host lacks is reported before anything is claimed. If it fails later, it gives back what it has
    /// claimed. If it is dropped, [`dealloc`](Self::dealloc) the keys, or let the leases run out.
    pub async fn claim_lab(&self, options: &LabOptions) -> Result<Lab> {
        let (claim, started) = (&options.claim, Instant::now());
        options.connect.check_for(options.count)?;
        if options.control_plane.is_some() && options.connect.control_plane.is_some() {
            return Err(Error::Option(
                "a lab has one control plane: claim one or give one, and not both".into(),
            ));
        }
        if options.control_plane.is_none() && options.control_plane_pool.is_some() {
            return Err(Error::Option("a pool is named for a control plane, and none is asked for".into()));
        }
        let preparation = Preparation::new(&options.connect).await?;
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
        let machines = match self.borrow(&request).await {
            Ok(machines) => machines,
            // Another job has this key, and so the control plane is that job's too.
            Err(error) if error.code() == Some(409) => return Err(error),
            Err(error) => {
                OptionFuture::from(control_plane.map(Loan::abandon)).await;
                return Err(error);
            }
        };
        let plane = control_plane.as_ref().map(Loan::allocation).or(options.connect.control_plane.as_ref());
        match preparation.connect(machines.allocation(), plane, &claim.private_key).await {
            Ok(connection) => Ok(Lab { machines, control_plane, connection }),
            Err(error) => {
                tokio::join!(machines.abandon(), OptionFuture::from(control_plane.map(Loan::abandon)));
                Err(error)
            }
        }
    }

    async fn borrow_control_plane(
        &self,
        version: &ControlPlaneVersion,
        options: &LabOptions,
        machines: &AllocRequest,
    ) -> Result<Loan> {
        let claim = &options.claim;
        let key = claim.key.for_control_plane().map_err(|invalid| Error::Option(invalid.to_string()))?;
        // No control plane is waited for, or spent, for machines that will be refused.
        if let Err(error) = self.dry_run(machines).await
            && matches!(error.code(), None | Some(400 | 403))
        {
            return Err(error);
        }
        let mut request = AllocRequest::control_plane(key, version.as_requested().map(str::to_owned));
        request.pool.clone_from(&options.control_plane_pool);
        (request.wait_seconds, request.ttl_seconds) =
            (Some(seconds(claim.wait)), Some(seconds(claim.lease).max(1)));
        self.borrow(&request).await.map_err(|error| match error {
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
}
