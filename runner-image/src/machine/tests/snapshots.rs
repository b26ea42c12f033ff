//! Saving and restoring, and what an upload can and cannot make of a machine.

use std::io::Cursor;

use playpen_api::snapshot::{MAX_SNAPSHOTS, Step};
use playpen_sparse::{Reader, Writer};
use serde_json::{Value, json};

use super::*;

type Parts = Vec<(String, u64, Vec<(u64, Vec<u8>)>)>;

impl Fixture {
    async fn begin(&self, purpose: Pause, name: &str) -> Result<Transaction, MachineError> {
        Transaction::begin(Arc::clone(&self.machine), purpose, name.into()).await
    }

    async fn transact(&self, purpose: Pause, name: &str) -> Result<(), MachineError> {
        let mut transaction = self.begin(purpose, name).await?;
        for step in Step::ALL {
            transaction.take(step).await?;
        }
        Ok(())
    }

    async fn export(&self, name: &str) -> Parts {
        let (input, output) = std::io::pipe().unwrap();
        self.machine.export_snapshot(name, output).await.unwrap();
        let mut reader = Reader::new(input);
        let mut parts = Parts::new();
        while let Some(part) = reader.next_part().unwrap() {
            let data =
                std::iter::from_fn(|| reader.next_data().unwrap().map(|(at, bytes)| (at, bytes.to_vec())));
            parts.push((part.name, part.size, data.collect()));
        }
        parts
    }

    async fn import(&self, parts: &Parts, is_cold: bool) -> Result<(), String> {
        let mut stream = Vec::new();
        let mut writer = Writer::new(&mut stream);
        for (name, size, data) in parts {
            writer.part(name, *size).unwrap();
            data.iter().for_each(|(offset, bytes)| writer.data(*offset, bytes).unwrap());
        }
        writer.end().unwrap();
        let imported = self.machine.import_snapshot("in".into(), is_cold, Cursor::new(stream)).await;
        imported.map_err(|error| error.to_string())
    }
}

fn with_head(parts: &Parts, edit: impl FnOnce(&mut Value)) -> Parts {
    let mut parts = parts.clone();
    let mut head = serde_json::from_slice(&parts[0].2[0].1).unwrap();
    edit(&mut head);
    let text = head.to_string().into_bytes();
    parts[0] = (parts[0].0.clone(), text.len() as u64, vec![(0, text)]);
    parts
}

#[tokio::test]
async fn a_restore_that_is_given_up_at_any_step_before_its_commit_changes_nothing() {
    let fixture = Fixture::new();
    fixture.transact(Pause::ToSave, "off").await.unwrap();
    fixture.machine.reset(Reset::On).await.unwrap();
    let status = fixture.machine.status();
    for (steps, calls) in
        [&["resume"][..], &["pause", "resume"], &["pause", "stage", "resume"]].into_iter().enumerate()
    {
        fixture.calls.lock().clear();
        let mut transaction = fixture.begin(Pause::ToRestore, "off").await.unwrap();
        for step in &Step::ALL[..steps] {
            transaction.take(*step).await.unwrap();
        }
        assert!(matches!(fixture.begin(Pause::ToSave, "b").await, Err(MachineError::Occupied)));
        assert!(transaction.take(Step::Resume).await.is_err(), "it is out of turn");
        drop(transaction);
        fixture.machine.screenshot().await.unwrap_err();
        assert_eq!((&fixture.calls.lock()[..], &fixture.machine.status()), (calls, &status));
    }
}

#[tokio::test]
async fn a_guest_that_powers_off_just_before_the_pause_is_saved_as_off() {
    let fixture = Fixture::new();
    fixture.machine.reset(Reset::On).await.unwrap();
    let mut transaction = fixture.begin(Pause::ToSave, "a").await.unwrap();
    fixture.exits.send(Exit::PoweredOff).await.unwrap();
    for step in Step::ALL {
        transaction.take(step).await.unwrap();
    }
    assert!(!fixture.machine.shelf.list().await.unwrap().snapshots[0].is_on);
}

#[tokio::test]
async fn a_change_of_volumes_that_waits_is_rewound_with_a_task_of_its_own() {
    let fixture = Fixture::new();
    let machine = &fixture.machine;
    let design = Design { name: None, level: Level::Raid0, members: None, bytes: None };
    machine.change_storage(StorageChange::Create(design, Some(ApplyTime::OnReset))).await.unwrap();
    fixture.transact(Pause::ToSave, "a").await.unwrap();
    fixture.transact(Pause::ToRestore, "a").await.unwrap();
    machine.reset(Reset::On).await.unwrap();
    let outcomes = [1, 2].map(|id| machine.tasks.get(id).unwrap().ended.unwrap().1);
    assert_eq!(outcomes, [Err(TaskError::Failed("a snapshot was restored".into())), Ok(())]);
    assert_eq!(machine.status().raid.volumes.len(), 1);
    fixture.transact(Pause::ToSave, "b").await.unwrap();
    assert_eq!(fixture.import(&fixture.export("b").await, false).await, Ok(()));
}

#[tokio::test]
async fn a_full_shelf_takes_no_new_name_and_still_replaces_an_old_one() {
    let fixture = Fixture::new();
    for name in 0..MAX_SNAPSHOTS {
        fixture.transact(Pause::ToSave, &name.to_string()).await.unwrap();
    }
    assert!(fixture.transact(Pause::ToSave, "more").await.unwrap_err().to_string().contains("delete one"));
    fixture.transact(Pause::ToSave, "0").await.unwrap();
    let all = fixture.machine.shelf.list().await.unwrap().snapshots;
    assert_eq!((all.len(), &*all[MAX_SNAPSHOTS - 1].name), (MAX_SNAPSHOTS, "0"));
}

#[tokio::test]
async fn memory_is_loaded_only_as_it_was_signed_and_a_cold_import_needs_no_signature() {
    let fixture = Fixture::new();
    fixture.machine.reset(Reset::On).await.unwrap();
    fixture.transact(Pause::ToSave, "a").await.unwrap();
    let parts = fixture.export("a").await;
    assert_eq!(fixture.import(&parts, false).await, Ok(()));

    let with_part = |name: &str, data: Vec<(u64, Vec<u8>)>| {
        let mut parts = parts.clone();
        parts.iter_mut().find(|part| part.0 == name).unwrap().2 = data;
        parts
    };
    let cores = "/description/machine/state/status/bios/active_cores";
    for (parts, problem) in [
        (with_part("devices", vec![(0, b"DEVICES".into())]), "has changed since"),
        (with_part("memory", vec![(4096, b"x".into())]), "has changed since"),
        (with_part("signature", Vec::new()), "has changed since"),
        (with_head(&parts, |head| *head.pointer_mut(cores).unwrap() = json!(1)), "has changed since"),
        (with_head(&parts, |head| head["memory"]["signer"] = json!("other")), "another server saved it"),
        (
            with_head(&parts, |head| head["memory"]["platform"] = json!("QEMU 1")),
            "by QEMU 1, and this runner has a fake",
        ),
    ] {
        let refusal = fixture.import(&parts, false).await.unwrap_err();
        assert!(refusal.contains(problem) && refusal.contains("--cold"), "{refusal}");
        assert_eq!(fixture.import(&parts, true).await, Ok(()));
        assert!(!fixture.machine.shelf.list().await.unwrap().snapshots[1].is_on);
    }
}

#[tokio::test]
async fn a_watchdog_that_is_turned_off_during_a_save_stays_off() {
    let fixture = Fixture::new();
    let watchdog = &fixture.machine.watchdog;
    let settings = WatchdogSettings { countdown: Duration::from_secs(600), ..Default::default() };
    watchdog.set(settings, false, 0);
    watchdog.feed();
    let mut transaction = fixture.begin(Pause::ToSave, "a").await.unwrap();
    for step in Step::ALL {
        transaction.take(step).await.unwrap();
        watchdog.set(settings, step != Step::Pause, 0);
    }
    drop(transaction);
    assert_eq!(watchdog.status().deadline, None);
    fixture.transact(Pause::ToRestore, "a").await.unwrap();
    assert!(watchdog.status().deadline.is_some());
}

#[tokio::test]
async fn an_import_pays_for_each_page_takes_no_users_id_and_if_cold_is_read_as_after_a_power_cut() {
    let fixture = Fixture::new();
    let accounts = &fixture.machine.accounts;
    let id = accounts.create(User::new("bob".into(), "password".to_owned().into(), Role::Operator)).unwrap();
    fixture.machine.reset(Reset::On).await.unwrap();
    fixture.transact(Pause::ToSave, "a").await.unwrap();
    let mut parts = fixture.export("a").await;
    assert_eq!(fixture.import(&parts, true).await, Ok(()));
    fixture.calls.lock().clear();
    fixture.transact(Pause::ToRestore, "in").await.unwrap();
    assert_eq!(*fixture.calls.lock(), ["pause", "stage", "switch", "stop", "resume"]);
    assert!(accounts.get(id).is_none() && accounts.authenticate("bob", "password").is_some());

    // The stream is not read as far as the part that follows.
    parts.push(("cd".into(), 1 << 40, Vec::from_iter((0..300).map(|page| (page << 12, vec![1])))));
    parts.push(("unknown".into(), 0, Vec::new()));
    assert!(fixture.import(&parts, true).await.unwrap_err().contains("more than the 1Mi"));
}

/// Every place in a JSON value.
#[tokio::test]
async fn users_ids_grow_by_one_for_each_import() {
    let fixture = Fixture::new();
    let accounts = &fixture.machine.accounts;
    let id = accounts.create(User::new("bob".into(), "password".to_owned().into(), Role::Operator)).unwrap();
    fixture.transact(Pause::ToSave, "in").await.unwrap();
    for _ in 0..5 {
        fixture.import(&fixture.export("in").await, false).await.unwrap();
    }
    fixture.transact(Pause::ToRestore, "in").await.unwrap();
    assert_eq!(accounts.get(id + 5).unwrap().name, "bob");
}

#[tokio::test]
async fn a_restore_takes_away_the_last_screen_of_a_later_boot() {
    let fixture = Fixture::new();
    fixture.transact(Pause::ToSave, "off").await.unwrap();
    fixture.machine.reset(Reset::On).await.unwrap();
    *fixture.screen.lock() = Some(Screen { width: 1, height: 1, rgb: vec![0; 3] });
    fixture.machine.reset(Reset::ForceOff).await.unwrap();
    assert!(fixture.machine.latest_screen().await.is_some());
    fixture.transact(Pause::ToRestore, "off").await.unwrap();
    assert!(fixture.machine.latest_screen().await.is_none());
}

fn pointers(value: &Value, at: String) -> Vec<String> {
    let below: Vec<(String, &Value)> = match value {
        Value::Object(fields) => fields.iter().map(|(name, value)| (name.clone(), value)).collect(),
        Value::Array(items) => {
            items.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect()
        }
        _ => Vec::new(),
    };
    let below = below.into_iter().flat_map(|(name, value)| pointers(value, format!("{at}/{name}")));
    Vec::from_iter(below).into_iter().chain([at]).collect()
}

#[tokio::test]
async fn no_odd_value_in_an_upload_gives_a_machine_more_than_it_has_or_stops_it() {
    let fixture = Fixture::new();
    let machine = &fixture.machine;
    let design = Design { name: None, level: Level::Raid0, members: None, bytes: None };
    machine.change_storage(StorageChange::Create(design, None)).await.unwrap();
    machine.accounts.create(User::new("bob".into(), "password".to_owned().into(), Role::Operator)).unwrap();
    machine.watchdog.set(
        WatchdogSettings { countdown: Duration::from_secs(600), ..Default::default() },
        false,
        0,
    );
    machine.watchdog.feed();
    fixture.transact(Pause::ToSave, "a").await.unwrap();
    let parts = fixture.export("a").await;
    let head: Value = serde_json::from_slice(&parts[0].2[0].1).unwrap();

    let mut taken = 0;
    for pointer in pointers(&head, String::new()) {
        for odd in [json!(0), json!(9), json!(255), json!(u64::MAX), json!([]), json!(true), json!("")] {
            let parts = with_head(&parts, |head| *head.pointer_mut(&pointer).unwrap() = odd);
            if fixture.import(&parts, false).await.is_err() {
                continue;
            }
            taken += 1;
            fixture.transact(Pause::ToRestore, "in").await.unwrap();
            machine.reset(Reset::On).await.unwrap();
            machine
                .accounts
                .create(User::new("eve".into(), "password".to_owned().into(), Role::Operator))
                .unwrap();
            let status = machine.status();
            assert!((1..=machine.hardware.cores).contains(&status.bios.active_cores), "{pointer}");
            assert!(status.raid.volumes.iter().all(|volume| volume.members == [0]), "{pointer}");
            machine.health().system();
        }
    }
    assert!(taken > 50, "only {taken} were taken, so the rest of this has shown little");
}
