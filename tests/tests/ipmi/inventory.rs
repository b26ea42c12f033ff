//! What the BMC says of the machine and of its health.

use playpen_tests::{eventually, when};

use crate::Rig;

const LAB: &str = "machines: [{disks: [{}, {}], identity: {manufacturer: Contoso, model: R, serial: CN01, \
    uuid: 00112233-4455-6677-8899-aabbccddeeff}}]";

#[tokio::test]
async fn both_toolkits_read_its_identity_and_settings() {
    let rig = Rig::new(LAB).await;
    rig.expect(
        "ipmi mc info; ipmi mc selftest; ipmi mc getsysinfo system_fw_version",
        &["IPMI Version : 2.0", "passed", "0.1.0"],
    )
    .await;
    rig.expect("ipmi mc guid; free bmc-info", &["00112233-4455-6677-8899-aabbccddeeff"]).await;
    rig.expect(
        "ipmi fru",
        &["Product Manufacturer : Contoso", "Product Name : R\n", "Chassis Serial : CN01"],
    )
    .await;
    rig.expect("free ipmi-fru --sdr-cache-directory=. 2>&1", &["FRU Board Serial Number: CN01"]).await;
    let mac = rig.claimed.read("/Managers/1/EthernetInterfaces/1").await["MACAddress"].take();
    rig.expect("ipmi lan print 1", &["IP Address : 10.88.0.1", mac.as_str().unwrap()]).await;
    rig.expect(
        "ipmi channel info 1; ipmi channel getciphers ipmi 1; ipmi sol info 1",
        &["802.3 LAN", "hmac_sha256", "115.2"],
    )
    .await;
    rig.expect("free ipmi-config --checkout -S Lan_Conf", &["IP_Address 10.88.0.1"]).await;
    // It exits with 1 if a BMC lacks any optional setting.
    rig.expect(
        "free ipmi-config --checkout -n all || [ $? = 1 ]; grep -m1 -w admin all; free ipmi-config --diff -n all",
        &["Username admin"],
    )
    .await;
    rig.try_script("ipmi raw 0x0c 1 1 3 10 0 0 9").await.failure(1, &["rsp=0x82"]);
}

#[tokio::test]
async fn sensors_and_the_sel_follow_the_power_and_the_faults_as_redfish_does() {
    let rig = Rig::new(LAB).await;
    rig.expect("ipmi sdr", &["Fan 1 | no reading | ns", "System Power | 16 Watts | ok"]).await;
    rig.run("ipmi power on").await;
    let watts = rig.claimed.read("/Chassis/1/Power").await["PowerControl"][0]["PowerConsumedWatts"].take();
    let readings = [
        &format!("System Power | {watts} Watts | ok"),
        "Fan 1 | 6000 RPM",
        &format!("reading: {watts} Watts"),
    ];
    rig.expect("ipmi sdr; ipmi dcmi power reading", &readings).await;
    rig.expect("ipmi sdr -v 2>&1; ipmi sensor", &["Upper critical : 95.000"]).await;

    rig.run("playpen fault fan --fan 1; playpen fault supply; playpen fault disk --disk 1; playpen fault overheat").await;
    let failed = [
        "Fan 2 | 05h | lcr",
        "Presence detected, Failure detected",
        "Drive Present, Drive Fault",
        "CPU Temp | 02h | ucr",
    ];
    rig.expect("ipmi sdr elist", &failed).await;
    rig.expect("ipmi chassis status", &["Main Power Fault : true", "Drive Fault : true", "Fan Fault : true"])
        .await;
    rig.run("playpen fault clear").await;
    let records = [
        "Power State | S0/G0: working | Asserted",
        "Fan Fan 2 | Lower Critical going low | Asserted",
        "PSU 1 Status | Failure detected | Deasserted",
        "Inlet Temp | Upper Critical going high | Asserted | Reading 46 > Threshold 42",
    ];
    rig.expect("ipmi sel elist; ipmi sel info", &records).await;
    rig.expect("free ipmi-sel --sdr-cache-directory=. 2>&1", &["Drive 2 | Drive Slot | Drive Fault"]).await;
    rig.expect(
        "ipmi sel clear; ipmi sel info; ipmi event 1; ipmi sel list",
        &["Entries : 0", "Temperature #0x30"],
    )
    .await;
    assert_eq!(rig.logged("The health of Fan 2").await, 2, "Redfish's log is its own");
}

#[tokio::test]
async fn the_exporter_scrapes_every_collector() {
    let rig = Rig::new(LAB).await;
    let start = r#"playpen power on; playpen fault fan
        echo "modules: {default: {user: $user, pass: $password, driver: LAN_2_0, privilege: user,
          collectors: [bmc, ipmi, chassis, dcmi, sel]}}" >exporter.yml
        HOME=$PWD TMPDIR=$PWD exec prometheus-ipmi-exporter --config.file exporter.yml --web.listen-address 127.0.0.1:9290"#;
    let _exporter = rig.claimed.start(&["bash", "-ec", &rig.whole(start)]);
    let scrape =
        async || rig.try_script(r#"curl -fsS "http://127.0.0.1:9290/ipmi?target=$host""#).await.stdout;
    let metrics =
        eventually("it answers", async || when(scrape().await, |metrics| !metrics.is_empty())).await;
    assert_eq!(
        metrics.lines().filter(|line| line.starts_with("ipmi_up{") && line.ends_with(" 1")).count(),
        5,
        "{metrics}"
    );
    for metric in [
        r#"ipmi_temperature_celsius{id="1",name="Inlet Temp"} 22"#,
        r#"ipmi_fan_speed_state{id="4",name="Fan 1"} 2"#,
        r#"ipmi_fan_speed_rpm{id="5",name="Fan 2"} 12000"#,
        r#"ipmi_sensor_state{id="13",name="PSU 1 Status",type="Power Supply"} 0"#,
        "ipmi_chassis_power_state 1",
        "ipmi_sel_logs_count 2",
    ] {
        assert!(metrics.contains(metric), "{metric} is not in {metrics}");
    }
}

#[tokio::test]
async fn it_reports_the_firmware_that_redfish_has_installed() {
    let rig = Rig::new("").await;
    let update = r#"push() {
            curl -fsS --cacert "$PLAYPEN_REDFISH_CA" -u $user:$password -F "UpdateFile=$1" -o /dev/null \
              "$PLAYPEN_REDFISH_URL/redfish/v1/UpdateService/Upload"
        }
        push 'bios 7.1'; until playpen log | grep -q 'BIOS will be'; do sleep 0.1; done; ipmi power on; push 'bmc 2.15'"#;
    rig.run(update).await;
    let ask = async || rig.try_script("ipmi mc info; ipmi mc getsysinfo system_fw_version").await.stdout;
    let said = eventually("it is back", async || when(ask().await, |said| said.contains(": 2.15\n"))).await;
    assert!(said.contains("7.1.0"), "{said}");
}
