//! The `AccountService`. The holder can make users with fewer rights, such as for the provisioner under test.

use axum::Extension;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use http::{HeaderMap, StatusCode, Uri, header};
use playpen_api::IpmiInfo;
use serde_json::json;

use crate::machine::accounts::{IpmiAccess, PASSWORD_CHARACTERS, parse_name, parse_password};
use crate::machine::{Principal, Role, User};
use crate::redfish::paths::ACCOUNT_SERVICE;
use crate::redfish::protocol::body::{Body, Member};
use crate::redfish::protocol::error::RedfishError;
use crate::redfish::protocol::resource::{Resource, find, healthy, link};
use crate::redfish::service::{Routes, Shared};

const ACCOUNTS: &str = "/redfish/v1/AccountService/Accounts";
const ROLES: &str = "/redfish/v1/AccountService/Roles";

const ACCOUNT_TYPES: [&str; 2] = ["Redfish", "IPMI"];

pub(crate) fn routes() -> Routes {
    let list_roles =
        async || Resource::collection(ROLES, "Role", "Roles", Role::ALL.map(|role| format!("{role:?}")));
    let routes = Routes::new()
        .route(ACCOUNT_SERVICE, get(read_service))
        .route(ACCOUNTS, get(list).post(create))
        .route(&format!("{ACCOUNTS}/Members"), post(create))
        .route(&format!("{ACCOUNTS}/{{id}}"), get(read).patch(change).delete(delete))
        .route(ROLES, get(list_roles));
    Role::ALL
        .into_iter()
        .fold(routes, |routes, role| routes.route(&role_path(role), get(async move || render_role(role))))
}

async fn read_service() -> Resource {
    let properties = json!({
        "Id": "AccountService",
        "Name": "Account service",
        "Status": healthy(),
        "ServiceEnabled": true,
        "MinPasswordLength": PASSWORD_CHARACTERS.start(),
        "MaxPasswordLength": PASSWORD_CHARACTERS.end(),
        "Accounts": link(ACCOUNTS),
        "Roles": link(ROLES),
    });
    Resource::new(ACCOUNT_SERVICE, "AccountService", properties)
}

fn role_path(role: Role) -> String {
    format!("{ROLES}/{role:?}")
}

fn privileges(role: Role) -> &'static [&'static str] {
    let all = &["Login", "ConfigureSelf", "ConfigureComponents", "ConfigureManager", "ConfigureUsers"];
    match role {
        Role::ReadOnly => &all[..2],
        Role::Operator => &all[..3],
        Role::Administrator => all,
    }
}

fn render_role(role: Role) -> Resource {
    let properties = json!({
        "Id": role,
        "Name": role,
        "RoleId": role,
        "IsPredefined": true,
        "AssignedPrivileges": privileges(role),
    });
    Resource::new(&role_path(role), "Role", properties)
}

fn render(id: u64, user: &User) -> Resource {
    let properties = json!({
        "Id": id.to_string(),
        "Name": "User",
        "UserName": user.name,
        "Password": null,
        "RoleId": user.role,
        "Enabled": user.is_enabled,
        "Locked": false,
        "AccountTypes": &ACCOUNT_TYPES[..1 + usize::from(user.has_ipmi())],
        "Links": {"Role": link(&role_path(user.role))},
    });
    Resource::new(&format!("{ACCOUNTS}/{id}"), "ManagerAccount", properties).at_revision(user.revision)
}

async fn list(State(service): Shared) -> Resource {
    Resource::collection(ACCOUNTS, "ManagerAccount", "Accounts", service.machine.accounts.ids())
}

async fn read(
    State(service): Shared,
    Extension(principal): Extension<Principal>,
    uri: Uri,
) -> Result<Resource, RedfishError> {
    let (id, user) = find(&uri, |id| service.machine.accounts.get(id))?;
    principal.must_be_or_administer(id)?;
    Ok(render(id, &user))
}

/// Reads the ways in which a user may log in. The name and the password must be set by now.
fn take_access(body: &mut Body, user: &mut User) -> Result<(), RedfishError> {
    body.take("Locked", |value| value.exactly(&json!(false), "false, as no account is ever locked"))?;
    let read = |value: Member| value.list(ACCOUNT_TYPES.len(), |value| value.one_of(&ACCOUNT_TYPES));
    let Some(types) = body.take("AccountTypes", read)? else { return Ok(()) };
    let wants_ipmi = types.contains(&"IPMI");
    if !types.contains(&"Redfish") || wants_ipmi && !user.fits_ipmi() {
        let must = format!(
            "Redfish, with IPMI only if the name has at most {} bytes and the password {}",
            IpmiInfo::MAX_NAME_BYTES,
            IpmiInfo::MAX_PASSWORD_BYTES
        );
        return Err(RedfishError::Invalid { field: body.field("AccountTypes"), must });
    }
    if wants_ipmi != user.has_ipmi() {
        user.ipmi =
            IpmiAccess { has_messaging: wants_ipmi, has_console: user.ipmi.has_console, ..IpmiAccess::FULL };
    }
    Ok(())
}

async fn create(
    State(service): Shared,
    Extension(principal): Extension<Principal>,
    mut body: Body,
) -> Result<Response, RedfishError> {
    principal.must_have(Role::Administrator)?;
    let mut user = User::new(
        body.require("UserName", |value| value.parse(parse_name))?,
        body.require("Password", |value| value.parse(parse_password))?,
        body.require("RoleId", |value| value.one_of(&Role::ALL))?,
    );
    body.set("Enabled", &mut user.is_enabled, Member::boolean)?;
    take_access(&mut body, &mut user)?;
    body.finish()?;
    let id = service.machine.accounts.create(user.clone())?;
    Ok((StatusCode::CREATED, [(header::LOCATION, format!("{ACCOUNTS}/{id}"))], render(id, &user))
        .into_response())
}

async fn change(
    State(service): Shared,
    Extension(principal): Extension<Principal>,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<StatusCode, RedfishError> {
    let update = |id| service.machine.accounts.update(id, |user| edit(id, user, principal, &headers, body));
    let (_, outcome) = find(&uri, update)?;
    outcome.map(|()| StatusCode::NO_CONTENT)
}

/// What a PATCH makes of a user.
fn edit(
    id: u64,
    before: &User,
    principal: Principal,
    headers: &HeaderMap,
    mut body: Body,
) -> Result<User, RedfishError> {
    principal.must_be_or_administer(id)?;
    let current = render(id, before);
    current.check_if_match(headers)?;
    let mut user = before.clone();
    body.set("UserName", &mut user.name, |value| value.parse(parse_name))?;
    body.set("RoleId", &mut user.role, |value| value.one_of(&Role::ALL))?;
    body.set("Enabled", &mut user.is_enabled, Member::boolean)?;
    let password = body.take("Password", |value| value.or_null(|value| value.parse(parse_password)))?;
    user.password = password.flatten().unwrap_or(user.password);
    take_access(&mut body, &mut user)?;
    if user != (User { password: user.password.clone(), ..before.clone() }) {
        principal.must_have(Role::Administrator)?;
    }
    body.finish_patch(&current.json)?;
    Ok(user)
}

async fn delete(
    State(service): Shared,
    Extension(principal): Extension<Principal>,
    uri: Uri,
) -> Result<StatusCode, RedfishError> {
    principal.must_have(Role::Administrator)?;
    let (_, outcome) = find(&uri, |id| service.machine.accounts.delete(id))?;
    outcome?;
    Ok(StatusCode::NO_CONTENT)
}
