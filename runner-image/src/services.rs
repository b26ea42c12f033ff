//! The tasks of a runner of either kind, and how they end together.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use playpen_https::{ClientAuth, ClientVerifier, Credentials};
use playpen_protocol::LocalReport;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::control;
use crate::error::RunnerError;
use crate::launch::Launch;

/// Bounds the connections to each TLS port, so that all three fit within the usual 1,024 descriptors.
const MAX_CONNECTIONS: usize = 256;

/// Runs a runner's life. A child dies with the thread that started it, and this way that is the main thread.
pub(crate) fn block_on(life: impl Future<Output = Result<(), RunnerError>>) -> Result<(), RunnerError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(RunnerError::io("start the async runtime"))?.block_on(life)
}

pub(crate) fn adopt(listener: std::net::TcpListener) -> Result<TcpListener, RunnerError> {
    TcpListener::from_std(listener).map_err(RunnerError::io("give a listener to the async runtime"))
}

/// Knows the operator's clients by the CA that the variable `name` gave.
pub(crate) fn verifier(name: &'static str, operator_ca: &str) -> Result<ClientVerifier, RunnerError> {
    ClientVerifier::new(operator_ca)
        .map_err(|error| RunnerError::BadVariable { name, problem: format!("operatorCA: {error}") })
}

pub(crate) struct ControlApi<'a> {
    pub listener: std::net::TcpListener,
    pub credentials: &'a Credentials,
    pub operator: ClientVerifier,
    pub router: Router,
}

/// Tasks that a runner cannot live without. Dropping this ends them, and tells everything else to stop.
pub(crate) struct Services {
    pub tasks: JoinSet<Result<(), RunnerError>>,
    pub stop: CancellationToken,
    ready: Arc<AtomicBool>,
}

impl Services {
    /// Starts with those that every runner has: the watch for the order to stop, and a pod's probes.
    pub fn start(launch: &Launch, probes: Option<std::net::TcpListener>) -> Result<Self, RunnerError> {
        let mut services =
            Self { tasks: JoinSet::new(), stop: CancellationToken::new(), ready: Arc::default() };
        services.stop_on_signals()?;
        launch.stop_with_parent(services.stop.clone())?;
        if let Some(listener) = probes {
            let router = control::probes(Arc::clone(&services.ready));
            let stop = services.stop.clone();
            services.spawn("the probe server", playpen_https::serve_plain(adopt(listener)?, router, stop));
        }
        Ok(services)
    }

    /// Serves the control API, and says that the runner can be claimed. `public` is where its holder will reach it.
    pub fn open_for_claims(
        &mut self,
        launch: &Launch,
        control: ControlApi<'_>,
        public: io::Result<SocketAddr>,
    ) -> Result<(), RunnerError> {
        let ControlApi { listener, credentials, operator, router } = control;
        let unbound = || RunnerError::io("read the address of a bound socket");
        let public = public.map_err(unbound())?;
        let control_address = listener.local_addr().map_err(unbound())?;
        self.serve("the control API", adopt(listener)?, credentials, ClientAuth::Required(operator), router)?;
        self.ready.store(true, Ordering::Relaxed);
        launch.report(&LocalReport::Ready { tunnel_port: public.port(), control_address });
        Ok(())
    }

    /// As PID 1, a runner would not even be killed by these signals if it did not handle them.
    fn stop_on_signals(&mut self) -> Result<(), RunnerError> {
        for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
            let mut signals = signal(kind).map_err(RunnerError::io("handle signals"))?;
            let stop = self.stop.clone();
            self.tasks.spawn(async move {
                signals.recv().await;
                stop.cancel();
                Ok(())
            });
        }
        Ok(())
    }

    pub fn serve(
        &mut self,
        name: &'static str,
        listener: TcpListener,
        credentials: &Credentials,
        clients: ClientAuth,
        router: Router,
    ) -> Result<(), RunnerError> {
        let credentials = credentials.clone();
        let mut tls = playpen_https::server_config(move || credentials.clone(), clients)?;
        // As on real BMCs. A client that agreed to HTTP/2 could not open the console's WebSocket.
        tls.alpn_protocols = vec![b"http/1.1".to_vec()];
        self.spawn(
            name,
            playpen_https::serve_at_most(MAX_CONNECTIONS, listener, tls, router, self.stop.clone()),
        );
        Ok(())
    }

    pub fn spawn(&mut self, name: &'static str, server: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(async move {
            server.await;
            Err(RunnerError::Died(name))
        });
    }

    /// Waits for the order to stop, or for a task to fail. It is cancel-safe.
    pub async fn ended(&mut self) -> Result<(), RunnerError> {
        let ended = self.stop.run_until_cancelled(self.tasks.join_next()).await.flatten();
        match ended.filter(|_| !self.stop.is_cancelled()) {
            Some(outcome) => outcome.unwrap_or(Err(RunnerError::Died("one of the runner's tasks"))),
            None => {
                tracing::info!("stopping");
                Ok(())
            }
        }
    }
}

impl Drop for Services {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}
