//! The `AccountService`. The holder can make users with fewer rights, such as for the provisioner under test.

use std::ops::RangeInclusive;

use axum::Extension;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use http::{HeaderMap, StatusCode, Uri, header};
use playpen_api::Secret;
use serde_json::json;

use super::body::{Body, Member};
use super::error::Refusal;
use super::login::Caller;
use super::resource::{Resource, find, healthy, link};
use super::users::{HOLDER, MAX_USERS, Role, User, Users};
use super::{Routes, Shared};

pub(super) const ACCOUNT_SERVICE: &str = "/redfish/v1/AccountService";
const ACCOUNTS: &str = "/redfish/v1/AccountService/Accounts";
const ROLES: &str = "/redfish/v1/AccountService/Roles";

const PASSWORD_CHARACTERS: RangeInclusive<usize> = 8..=128;

const IS_HOLDER: &str = "This user is in the claim's answer, and so cannot change; make another.";

pub(super) fn routes() -> Routes {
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

fn render_role(role: Role) -> Resource {
    let properties = json!({"Id": role, "Name": role, "RoleId": role, "IsPredefined": true, "AssignedPrivileges": role.privileges()});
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
        "AccountTypes": ["Redfish"],
        "Links": {"Role": link(&role_path(user.role))},
    });
    Resource::new(&format!("{ACCOUNTS}/{id}"), "ManagerAccount", properties).at_revision(user.revision)
}

async fn list(State(bmc): Shared) -> Resource {
    Resource::collection(ACCOUNTS, "ManagerAccount", "Accounts", bmc.users.lock().by_id.keys())
}

async fn read(
    State(bmc): Shared,
    Extension(caller): Extension<Caller>,
    uri: Uri,
) -> Result<Resource, Refusal> {
    let (id, user) = find(&uri, |id| bmc.users.lock().by_id.get(&id).cloned())?;
    caller.must_be_or_administer(id).map(|()| render(id, &user))
}

/// The schema lets clients write these, and each has only one value here.
fn take_fixed(body: &mut Body) -> Result<(), Refusal> {
    body.take("Locked", |value| value.exactly(&json!(false), "false, as no account is ever locked"))?;
    body.take("AccountTypes", |value| value.exactly(&json!(["Redfish"]), r#"["Redfish"], the only service"#))
        .map(drop)
}

async fn create(
    State(bmc): Shared,
    Extension(caller): Extension<Caller>,
    mut body: Body,
) -> Result<Response, Refusal> {
    caller.must_have(Role::Administrator)?;
    let users = &mut *bmc.users.lock();
    let user = User {
        name: body.require("UserName", |value| free_name(value, users, None))?,
        password: body.require("Password", password)?,
        role: body.require("RoleId", |value| value.one_of(&Role::ALL))?,
        is_enabled: body.take("Enabled", Member::boolean)?.unwrap_or(true),
        revision: 0,
    };
    take_fixed(&mut body)?;
    body.finish()?;
    let id = users.add(user.clone()).ok_or_else(|| Refusal::Full(format!("{MAX_USERS} users")))?;
    Ok((StatusCode::CREATED, [(header::LOCATION, format!("{ACCOUNTS}/{id}"))], render(id, &user))
        .into_response())
}

async fn change(
    State(bmc): Shared,
    Extension(caller): Extension<Caller>,
    uri: Uri,
    headers: HeaderMap,
    mut body: Body,
) -> Result<StatusCode, Refusal> {
    let users = &mut *bmc.users.lock();
    let (id, before) = find(&uri, |id| users.by_id.get(&id).cloned())?;
    caller.must_be_or_administer(id)?;
    let (current, mut user) = (render(id, &before), before.clone());
    current.check_if_match(&headers)?;
    body.set("UserName", &mut user.name, |value| free_name(value, users, Some(id)))?;
    body.set("RoleId", &mut user.role, |value| value.one_of(&Role::ALL))?;
    body.set("Enabled", &mut user.is_enabled, Member::boolean)?;
    if user != before {
        caller.must_have(Role::Administrator)?;
    }
    user.password =
        body.take("Password", |value| value.or_null(password))?.flatten().unwrap_or(user.password);
    take_fixed(&mut body)?;
    body.finish_patch(&current.json)?;
    if user != before {
        if id == HOLDER {
            return Err(Refusal::Conflict(IS_HOLDER));
        }
        users.by_id.insert(id, User { revision: user.revision + 1, ..user });
        bmc.users_changed.notify_waiters();
    }
    Ok(StatusCode::NO_CONTENT)
}

async fn delete(
    State(bmc): Shared,
    Extension(caller): Extension<Caller>,
    uri: Uri,
) -> Result<StatusCode, Refusal> {
    caller.must_have(Role::Administrator)?;
    match find(&uri, |id| bmc.users.lock().by_id.contains_key(&id).then_some(()))? {
        (HOLDER, ()) => return Err(Refusal::Conflict(IS_HOLDER)),
        (id, ()) => {
            bmc.users.lock().by_id.remove(&id);
            bmc.users_changed.notify_waiters();
            bmc.sessions.lock().close_where(|session| session.user == id);
        }
    }
    Ok(StatusCode::NO_CONTENT)
}

fn free_name(value: Member, users: &Users, owner: Option<u64>) -> Result<String, Refusal> {
    // Basic authentication ends the name at a colon.
    let is_plain = |name: &str| name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b':');
    value.parse(|name| match users.id_of(name) {
        Some(other) if Some(other) != owner => Err("a name that no other user has".into()),
        _ if (1..=64).contains(&name.len()) && is_plain(name) => Ok(name.into()),
        _ => Err("1 to 64 ASCII characters, without spaces or colons".into()),
    })
}

fn password(value: Member) -> Result<Secret, Refusal> {
    value.parse(|text| match PASSWORD_CHARACTERS.contains(&text.chars().count()) {
        true => Ok(text.to_owned().into()),
        false => Err(format!("{} to {} characters", PASSWORD_CHARACTERS.start(), PASSWORD_CHARACTERS.end())),
    })
}
