//! Sensors, in both of Redfish's models.

use playpen_tests::{Claimed, LocalServer};
use serde_json::{Value, json};

/// Watts, the second fan's speed and the processor's temperature. Both models must agree.
async fn readings(claimed: &Claimed) -> [u64; 3] {
    let chassis = claimed.read("/Chassis/1?$expand=.($levels=3)").await;
    let at = |paths: [&str; 3]| paths.map(|path| chassis.pointer(path).and_then(Value::as_u64).unwrap());
    let old = at([
        "/Power/PowerControl/0/PowerConsumedWatts",
        "/Thermal/Fans/1/Reading",
        "/Thermal/Temperatures/1/ReadingCelsius",
    ]);
    let new = [
        "/EnvironmentMetrics/PowerWatts/Reading",
        "/ThermalSubsystem/Fans/Members/1/SpeedPercent/SpeedRPM",
        "/Sensors/Members/1/Reading",
    ];
    assert_eq!(at(new), old);
    old
}

#[tokio::test]
async fn readings_follow_the_machine_and_each_fault_rolls_up() {
    let (_server, claimed) = LocalServer::lend_lab("").await;
    let off = readings(&claimed).await;
    claimed.script("playpen power on").await.success();
    let on = readings(&claimed).await;
    claimed.script("playpen fault fan").await.success();
    let strained = readings(&claimed).await;
    assert!(
        (0..3).all(|index| off[index] < on[index] && on[index] < strained[index]),
        "{off:?} {on:?} {strained:?}"
    );

    for (fault, part, words) in [
        ("fan --fan 3", "ThermalSubsystem/Fans/4", "fan 3 has failed"),
        ("supply --supply 1", "PowerSubsystem/PowerSupplies/2", "supply 1 has failed"),
        ("overheat", "Sensors/CPUTemp", "the machine is overheated"),
    ] {
        let paths = [format!("/Chassis/1/{part}"), "/Chassis/1".into(), "/Systems/1".into()];
        for (script, health) in
            [("playpen fault clear".into(), "OK"), (format!("playpen fault {fault}"), "Critical")]
        {
            claimed.script(&script).await.success();
            for path in &paths {
                assert_eq!(claimed.read(path).await["Status"]["Health"], health, "{fault}: {path}");
            }
        }
        assert_eq!(claimed.script("playpen fault").await.success().trim(), words);
    }
}

#[tokio::test]
async fn without_both_supplies_it_loses_its_power_and_stays_off() {
    let (_server, claimed) = LocalServer::lend_lab("").await;
    let script = "playpen power on; playpen fault supply; playpen power; playpen fault supply --supply 1; playpen power";
    assert_eq!(claimed.script(script).await.success(), "on\noff\n");
    claimed.script("playpen power on").await.failure(1, &["every power supply has failed"]);
    claimed.script("playpen fault supply mend; playpen power on").await.success();
    let supplies = claimed.read("/Chassis/1/Power").await["PowerSupplies"].take();
    assert_eq!(json!([supplies[0]["LineInputVoltage"], supplies[1]["LineInputVoltage"]]), json!([230, 0]));
}
