//! Who may do what.

use super::*;

const ACCOUNTS: &str = "/redfish/v1/AccountService/Accounts";
const SESSIONS: &str = "/redfish/v1/SessionService/Sessions";

/// Makes a user who is named for their role. Returns the account's path.
async fn add_user(machine: &Fixture, role: &str) -> String {
    let user = json!({"UserName": role, "Password": "their-password", "RoleId": role, "AccountTypes": ["Redfish"], "Locked": false});
    machine.send("POST", ACCOUNTS, &[admin()], user).await.header("location")
}

#[tokio::test]
async fn each_role_may_do_its_share_and_only_the_holder_causes_faults() {
    let machine = Fixture::new(Architecture::Arm64).await;
    let faults = format!("{SYSTEM}{}", playpen_api::oem::SET_FAULTS);
    let clear = format!("{SYSTEM}{}", playpen_api::oem::CLEAR_FAULTS);
    let calls = [
        ("GET", SYSTEM, json!({})),
        ("POST", RESET, json!({"ResetType": "ForceOff"})),
        ("POST", "/redfish/v1/Managers/1/Actions/Manager.Reset", json!({})),
        ("POST", ACCOUNTS, json!({"UserName": "new", "Password": "a-password", "RoleId": "Administrator"})),
        ("POST", &faults, json!({"CablePulled": true})),
        ("POST", &clear, json!({})),
    ];
    for (role, allowed) in [("ReadOnly", 1), ("Operator", 2), ("Administrator", 4)] {
        add_user(&machine, role).await;
        let login = basic(role, "their-password");
        for (index, (method, path, body)) in calls.iter().enumerate() {
            let status = machine.send(method, path, std::slice::from_ref(&login), body).await.status;
            assert!(
                if index < allowed { status.is_success() } else { status == 403 },
                "{role} {path}: {status}"
            );
        }
        assert_eq!(machine.terminal(login).await.is_ok(), allowed > 1, "{role}");
    }
    assert_eq!(machine.send("POST", &faults, &[], "{}").await.status, 401);
    assert_eq!(machine.send("POST", &faults, &[admin()], json!({"CablePulled": true})).await.status, 204);
    machine.end().await;
}

#[tokio::test]
async fn a_user_changes_only_their_own_password_and_nobody_changes_the_holder() {
    let machine = Fixture::new(Architecture::Arm64).await;
    let own = add_user(&machine, "Operator").await;
    let holder = format!("{ACCOUNTS}/1");
    let patch =
        async |path: &str, login, body: Value| machine.send("PATCH", path, &[login], body).await.status;
    let operator = basic("Operator", "their-password");
    let password = json!({"Password": "a-new-password"});
    assert_eq!(patch(&own, operator.clone(), json!({"RoleId": "Administrator"})).await, 403);
    assert_eq!(patch(&holder, operator.clone(), password.clone()).await, 403);
    assert_eq!(patch(&own, admin(), json!({"Locked": false})).await, 204);
    assert_eq!(patch(&holder, admin(), password.clone()).await, 409);
    assert_eq!(machine.send("DELETE", &holder, &[admin()], "").await.status, 409);
    assert_eq!(patch(&own, operator.clone(), json!({"Password": ""})).await, 400);
    assert_eq!(patch(&own, operator.clone(), password).await, 204);
    assert_eq!(machine.send("GET", SYSTEM, &[operator], "").await.status, 401);

    let session = machine
        .send("POST", SESSIONS, &[], json!({"UserName": "Operator", "Password": "a-new-password"}))
        .await;
    let token = [("x-auth-token", session.header("x-auth-token"))];
    for (is_enabled, status) in [(false, 401), (true, 200)] {
        assert_eq!(patch(&own, admin(), json!({"Enabled": is_enabled})).await, 204);
        assert_eq!(machine.send("GET", SYSTEM, &token, "").await.status, status);
    }
    assert_eq!(machine.send("DELETE", &own, &[admin()], "").await.status, 204);
    assert_eq!(machine.send("GET", SYSTEM, &token, "").await.status, 401);
    machine.end().await;
}

#[tokio::test]
async fn a_user_who_may_no_longer_type_loses_the_console() {
    let machine = Fixture::new(Architecture::Arm64).await;
    for (method, body) in [
        ("PATCH", json!({"Enabled": false})),
        ("PATCH", json!({"RoleId": "ReadOnly"})),
        ("DELETE", json!({})),
    ] {
        let account = add_user(&machine, "Operator").await;
        let mut terminal = machine.terminal(basic("Operator", "their-password")).await.unwrap();
        assert_eq!(machine.send(method, &account, &[admin()], body).await.status, 204);
        let closed = async { while let Some(Ok(_)) = terminal.socket.next().await {} };
        tokio::time::timeout(DEADLINE, closed).await.unwrap();
        machine.send("DELETE", &account, &[admin()], "").await;
    }
    machine.end().await;
}
