//! Who gets in, what they may do, and a BMC that misbehaves.

use http::Method;
use playpen_tests::{Claimed, LocalServer};
use serde_json::json;

use crate::Rig;

const ACCOUNTS: &str = "/AccountService/Accounts";

#[tokio::test]
async fn a_wrong_password_and_a_weak_suite_get_nothing() {
    let rig = Rig::new("").await;
    for attempt in
        ["password=wrong ipmi", "user=nobody ipmi", "user= ipmi", "ipmi -C 0", "ipmi -C 1", "ipmi -C 2"]
    {
        rig.try_script(&format!("{attempt} power on")).await.failure(1, &["Unable to establish"]);
    }
    rig.try_script("password=short ipmi -I lan power on").await.failure(1, &["Unable to establish"]);
    assert_eq!(rig.run("playpen power; echo ${#password}").await, "off\n20");
}

#[tokio::test]
async fn users_are_redfishs_and_have_its_roles() {
    let rig = Rig::new("").await;
    let reader = json!({"UserName": "reader", "Password": "reads-only", "RoleId": "ReadOnly"});
    let made = rig.claimed.call(Method::POST, ACCOUNTS, Some(reader)).await.unwrap();
    let as_reader =
        async |command| rig.try_script(&format!("user=reader password=reads-only; ipmi {command}")).await;
    as_reader("-L USER power status").await.success();
    as_reader("-L USER power on").await.failure(1, &["Insufficient privilege"]);
    as_reader("-L USER sol activate").await.failure(1, &["Insufficient privilege"]);
    as_reader("power status").await.failure(1, &["Set Session Privilege Level"]);

    rig.expect(
        "ipmi user priv 3 3 1; ipmi user list 1",
        &["2 admin true true true ADMINISTRATOR", "3 reader"],
    )
    .await;
    let path = made["@odata.id"].as_str().unwrap();
    assert_eq!(rig.claimed.read(path).await["RoleId"], "Operator");
    as_reader("-L OPERATOR power off").await.success();
    as_reader("-L OPERATOR user priv 3 4 1").await.failure(1, &["Insufficient privilege"]);
    rig.claimed.call(Method::PATCH, path, Some(json!({"AccountTypes": ["Redfish"]}))).await.unwrap();
    as_reader("-L USER power status").await.failure(1, &["Unable to establish"]);

    rig.try_script("ipmi user set password 2 another-password").await.failure(1, &["present state"]);
    rig.run("ipmi user set name 3 ''").await;
    assert_eq!(rig.claimed.read(ACCOUNTS).await["Members@odata.count"], 1);
}

#[tokio::test]
async fn faults_and_quirks_apply() {
    let rig = Rig::new("machines: [{bmc: {quirks: [strict-power, no-continuous]}}]").await;
    rig.run("playpen fault bmc-busy 1").await;
    rig.try_script("ipmi power on").await.failure(1, &["Node busy"]);
    // Long enough for ipmitool to ask again.
    rig.run("playpen fault bmc-slow 3s --calls 1; ipmi -N 1 power on").await;
    assert_eq!(rig.logged("asked for On").await, 1);

    rig.try_script("ipmi power on").await.failure(1, &["present state"]);
    rig.try_script("ipmi raw 0 8 5 0xe0 4 0 0 0").await.failure(1, &["present state"]);

    let abandon = "for _ in 1 2 3 4; do mkfifo keys; ipmi -C 17 shell <>keys >said 2>&1 &
          echo 'power status' >keys; until grep -q Power said; do sleep 0.05; done; rm keys said; done";
    rig.run(&format!("playpen fault quirk few-sessions; {abandon}")).await;
    rig.try_script("ipmi power status").await.failure(1, &["insufficient resources"]);
    rig.claimed.call(Method::POST, "/Managers/1/Actions/Manager.Reset", Some(json!({}))).await.unwrap();
    rig.expect("ipmi mc reset cold; ipmi session info all", &["active sessions : 1"]).await;
}

#[tokio::test]
async fn it_answers_wherever_redfish_does() {
    let lab = "{networks: [{name: a, subnet: 10.1.0.0/24}, {name: b, subnet: 'fd00:5::/64'}],
        machines: [{bmc: {network: a, password: same}}, {bmc: {network: b, password: same}}]}";
    let rig = Rig::new(lab).await;
    rig.expect(
        "host=10.1.0.101 ipmi lan print",
        &["IP Address : 10.1.0.101", "Gateway IP : 10.1.0.1", ": 3,17"],
    )
    .await;
    rig.expect("host=fd00:5::65 ipmi lan6 print 1 static_addr 2>&1", &["fd00:5::65/64"]).await;
    let answer = json!(rig.claimed.lab.allocation());
    assert_eq!(
        answer["machines"][0]["ipmi"],
        json!({"address": "10.88.0.1", "port": 623, "cipherSuites": [3, 17]})
    );

    let server = LocalServer::start(&[]).await;
    let claimed =
        Claimed::with(&server.caller, |_, options| options.publish = vec!["0:bmc:623".parse().unwrap()])
            .await;
    let port = claimed.lab.connection().published()[0].port();
    let password = claimed.script("printf %s $PLAYPEN_REDFISH_PASSWORD").await.success();
    let status = format!("ipmitool -I lanplus -H 127.0.0.1 -p {port} -U admin -P {password} power status");
    assert_eq!(server.shell.script(&status).await.success(), "Chassis Power is off\n");
}
