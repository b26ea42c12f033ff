//! A picture of the screen, and the keyboard.

use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use http::{StatusCode, header};
use playpen_api::keyboard::{Chord, MAX_CHORDS};
use playpen_api::oem;

use crate::redfish::protocol::body::{Body, Member};
use crate::redfish::protocol::error::RedfishError;
use crate::redfish::service::{Routes, Shared};

pub(crate) fn routes(system: &str) -> Routes {
    Routes::new()
        .route(&format!("{system}{}", oem::SCREENSHOT), get(screenshot))
        .route(&format!("{system}{}", oem::SEND_KEYS), post(send_keys))
}

async fn screenshot(State(service): Shared) -> Result<impl IntoResponse, RedfishError> {
    Ok(([(header::CONTENT_TYPE, "image/png")], service.machine.screenshot().await?))
}

async fn send_keys(State(service): Shared, body: Body) -> Result<StatusCode, RedfishError> {
    let mut body = body.of_action("Unbounded.SendKeys");
    let (name, chords) = match (body.take("Text", Member::text)?, body.take("Keys", Member::text)?) {
        (Some(text), None) => ("Text", Chord::of_text(&text)),
        (None, Some(keys)) => ("Keys", keys.split_whitespace().map(str::parse).collect()),
        (None, None) => return Err(RedfishError::Missing(body.field("Text"))),
        (Some(_), Some(_)) => {
            return Err(RedfishError::Invalid {
                field: body.field("Keys"),
                must: "left out if Text is given".into(),
            });
        }
    };
    let field = body.field(name);
    body.finish()?;
    match chords {
        Ok(chords) if chords.len() <= MAX_CHORDS => service.machine.press(&chords).await?,
        Ok(_) => return Err(RedfishError::Invalid { field, must: format!("at most {MAX_CHORDS} keys") }),
        Err(error) => {
            return Err(RedfishError::Invalid { field, must: format!("keys that can be pressed ({error})") });
        }
    }
    Ok(StatusCode::NO_CONTENT)
}
