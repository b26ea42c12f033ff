//! A picture of the screen.

use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use http::header;
use playpen_api::oem;

use crate::redfish::protocol::error::RedfishError;
use crate::redfish::service::{Routes, Shared};

pub(crate) fn routes(system: &str) -> Routes {
    Routes::new().route(&format!("{system}{}", oem::SCREENSHOT), get(read))
}

async fn read(State(service): Shared) -> Result<impl IntoResponse, RedfishError> {
    Ok(([(header::CONTENT_TYPE, "image/png")], service.machine.screenshot().await?))
}
