//! The GitHub Action and the examples for GitLab and pytest, each started as its own runner would start it.

#![allow(clippy::unwrap_used, reason = "helpers fail as the tests that call them do")]

use std::fs;

use playpen_tests::{LocalServer, Program, Shell, contract::Site, python_tool, repository};
use rustix::process::Signal;
use serde_json::{Value, json};

fn yaml(path: &str) -> Value {
    serde_saphyr::from_str(&fs::read_to_string(repository(path)).unwrap()).unwrap()
}

/// Starts the action's one step with these inputs.
fn action(shell: &Shell, inputs: &Value) -> Program {
    action_under(&[], shell, inputs)
}

/// The same, with the step's command line added to that of `wrapper`.
fn action_under(wrapper: &[&str], shell: &Shell, inputs: &Value) -> Program {
    let definition = yaml("action.yml");
    assert!(inputs.as_object().unwrap().keys().all(|name| definition["inputs"][name].is_object()));
    let step = &definition["runs"]["steps"][0];
    let mut words = vec!["env".to_owned(), format!("GITHUB_ACTION_PATH={}", repository("").display())];
    words.push(format!("RUNNER_TEMP={}", shell.path("").display()));
    words.push(format!("GITHUB_OUTPUT={}", shell.path("outputs").display()));
    for (variable, expression) in step["env"].as_object().unwrap() {
        let input = expression.as_str().unwrap().trim_matches(['$', '{', '}', ' ']).strip_prefix("inputs.");
        words
            .push(format!("{variable}={}", input.and_then(|name| inputs[name].as_str()).unwrap_or_default()));
    }
    words.extend(["bash", "-eo", "pipefail", "-c", step["run"].as_str().unwrap()].map(Into::into));
    shell.start(&Vec::from_iter(wrapper.iter().copied().chain(words.iter().map(String::as_str))))
}

const NEVER_ON: &str = "### Where the boot stopped\n\n    machine0 was never powered on.";

/// Runs a step of the composite action in this folder, with the outputs of its first.
async fn step(shell: &Shell, folder: &str, index: usize, variables: &str) {
    let step = yaml(&format!("{folder}action.yml"))["runs"]["steps"][index]["run"].take();
    let files = "GITHUB_OUTPUT=outputs GITHUB_STEP_SUMMARY=summary RUNNER_TEMP=$PWD";
    let path = repository(folder);
    let run = step.as_str().unwrap();
    shell
        .script(&format!("export {files} {variables} GITHUB_ACTION_PATH='{}'; {run}", path.display()))
        .await
        .success();
}

/// The first sentence that the action's second step adds to the job's summary. Its third must have a report to upload.
async fn summary(shell: &Shell, folder: &str) -> String {
    let upload = yaml(&format!("{folder}action.yml"))["runs"]["steps"][2].take();
    assert_eq!(upload["with"]["path"], "${{ steps.job.outputs.artifacts }}");
    let artifacts = shell.script("sed -n 's/^artifacts=//p' outputs").await.success();
    assert!(shell.path(artifacts.trim()).join("report.html").exists());
    step(shell, folder, 1, &format!("ARTIFACTS={}", artifacts.trim())).await;
    fs::read_to_string(shell.path("summary")).unwrap().split_inclusive('.').next().unwrap().into()
}

#[tokio::test]
async fn the_action_down_keeps_the_evidence_of_a_lab_that_is_up() {
    let shell = Shell::default();
    up_step(&shell, "main", "").await.success();
    step(&shell, "down/", 0, "$(cat variables)").await;
    assert_eq!(summary(&shell, "down/").await, NEVER_ON);
    shell.has_no_lab().await;
    up_step(&shell, "post", "STATE_$(cat state)").await.success();
}

#[tokio::test]
async fn the_action_runs_the_example_workflow_on_a_server_and_releases_when_it_is_cancelled() {
    let server = LocalServer::open().await;
    let mut inputs = yaml("examples/github-workflow.yml")["jobs"]["provision"]["steps"][1]["with"].take();
    inputs["kubeconfig"] =
        server.shell.script("playpen tokens create ci --pool runner-amd64").await.success().into();
    assert!(action(&server.shell, &inputs).wait().await.success().contains("Start PXE"));

    inputs["run"] = r#"echo "$PLAYPEN_MACHINE_COUNT machines${INPUT_KUBECONFIG-}."; sleep 600"#.into();
    inputs["count"] = "2".into();
    let mut job = action(&server.shell, &inputs);
    job.printed("2 machines.").await;
    job.signal(Signal::INT);
    job.wait().await.failure(130, &["released"]);

    inputs["pool"] = "$(touch injected)".into();
    action(&server.shell, &inputs).wait().await.failure(125, &["$(touch injected)", "not configured"]);
    server.close().await;
}

#[tokio::test]
async fn without_a_kubeconfig_the_action_runs_the_machine_itself_and_fails_as_its_script_does() {
    let shell = Shell::default();
    let inputs = json!({"run": "playpen power\n(exit 7) | cat\necho no", "flags": "--pcap\n  cable.pcap --mtu=1400\n"});
    let exit = action(&shell, &inputs).wait().await;
    assert_eq!((exit.code, &*exit.stdout), (7, "off\n"), "{}", exit.stderr);
    assert!(shell.path("cable.pcap").exists());
    assert_eq!(summary(&shell, "").await, NEVER_ON);
    action(&shell, &json!({"run": "true", "pool": "small"}))
        .wait()
        .await
        .failure(1, &["'pool'", "kubeconfig"]);
}

/// Runs a step of the action `up` with these variables.
async fn up_step(shell: &Shell, step: &str, variables: &str) -> playpen_tests::Exit {
    let script = repository("up").join(yaml("up/action.yml")["runs"][step].as_str().unwrap());
    let files = "GITHUB_STATE=state GITHUB_ENV=variables RUNNER_TEMP=$PWD";
    shell.script(&format!("env {files} {variables} node '{}' | cat", script.display())).await
}

#[tokio::test]
async fn the_action_up_keeps_a_lab_for_later_steps_and_its_last_step_takes_it_down() {
    let shell = Shell::default();
    up_step(&shell, "post", "").await.success();
    let lab = format!(
        "INPUT_LAB='{}' INPUT_CONTROL-PLANE=false",
        repository("examples/labs/bonded-pair.yaml").display()
    );
    up_step(&shell, "main", &lab).await.success();
    let later = shell.script("env $(cat variables) playpen inventory | jq -r '.machines[].name'").await;
    assert_eq!(later.success(), "node-0\nnode-1\n");
    up_step(&shell, "post", "STATE_$(cat state)").await.success();
    shell.has_no_lab().await;

    up_step(&shell, "main", "INPUT_CONTROL-PLANE=0.0").await.failure(1, &["0.0"]);
    up_step(&shell, "post", "STATE_$(tail -n 1 state)").await.success();
    shell.has_no_lab().await;
}

#[tokio::test]
async fn on_a_hosted_runner_kvm_stays_open_when_packages_make_udev_apply_its_rules_again() {
    let mut shell = Shell::isolated().await;
    shell.set("RUNNER_ENVIRONMENT", "github-hosted");
    // udev would act on this host's devices, so a script applies the last mode that a rule gives, or else the usual one.
    let udev = r#"mode=$(cat /etc/udev/rules.d/*.rules | sed -n 's/^KERNEL=="kvm".*MODE="\([0-7]*\)".*/\1/p')
        chmod "${mode:-0660}" /dev/kvm"#;
    for (program, script) in
        [("udevadm", udev), ("apt-get", udev), ("sysctl", ""), ("playpen", "stat -c %a /dev/kvm")]
    {
        shell.shadow(program, script).await;
    }
    let private = r#"mount -t tmpfs none /etc; mount -t tmpfs none /dev; touch /dev/kvm; exec "$@""#;
    let wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-ec", private, "sh"];
    assert_eq!(action_under(&wrapper, &shell, &json!({"run": "true"})).wait().await.success(), "666\n");
}

#[tokio::test]
async fn the_gitlab_job_boots_its_machine() {
    let mut server = LocalServer::open().await;
    let job = yaml("examples/gitlab-ci.yml")["provision"].take();
    let project = server.shell.path("").display().to_string();
    server.shell.set("HOME", "/proc");
    for (name, value) in job["variables"].as_object().unwrap() {
        let value = value.as_str().unwrap().replace("$CI_JOB_ID", "7").replace("$CI_PROJECT_DIR", &project);
        server.shell.set(name, value);
    }
    assert!(server.shell.script(job["script"][0].as_str().unwrap()).await.success().contains("Start PXE"));
    server.shell.script(job["after_script"][0].as_str().unwrap()).await.success();
    assert!(server.shell.path(job["artifacts"]["paths"][0].as_str().unwrap()).exists());
    server.close().await;
}

#[tokio::test]
async fn the_pytest_fixtures_lend_each_test_a_machine_or_rewind_one() {
    let mut server = LocalServer::open().await;
    server.shell.set("PYTHONDONTWRITEBYTECODE", "1");
    let pytest = python_tool("pytest");
    let example = repository("examples/pytest");
    let report =
        server.shell.run(&[&pytest, "-p", "no:cacheprovider", example.to_str().unwrap()]).await.success();
    assert!(report.contains(" 4 passed"), "{report}");
    server.close().await;
}
