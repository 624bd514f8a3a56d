//! The commands, as a person or a script uses them.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use drover_tests::service::{Home, Ran, is_running, run, signal};
use drover_tests::worker::starter;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{call, endless, json_lines};

fn run_with_input(mut command: Command, input: &str) -> Ran {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    child.wait_with_output().unwrap().into()
}

fn coder(code: &str) -> Value {
    json!({"rules": [
        {"last_turn_contains": "<tool_response>", "reply": "Finished."},
        {"last_turn_contains": "Plan", "reply": "I'll run the script now."},
        {"reply": call("python", json!({"code": code}))},
    ]})
}

#[test]
fn the_answer_goes_to_stdout_and_the_loops_doings_to_stderr() {
    let home = Home::default().config("default_model = 'm'").scripted(
        "m",
        &coder("print('a\\x1b[2J'); exit(3)"),
        "",
    );
    let ran = run(home.drover(&["run", "--tools", "python", "Plan it."]));
    assert_eq!(ran.stdout, "I'll run the script now.\n\nFinished.\n");
    for part in ["[nudge]", "[python] print(", "  | a\u{fffd}[2J\n", "3]"] {
        assert_eq!(ran.stderr.matches(part).count(), 1, "{part}: {}", ran.stderr);
    }
    let ran = run(home.drover(&["run", "--tools", "python", "--no-nudge", "Plan it."]));
    assert_eq!(ran.stdout, "I'll run the script now.\n");
}

#[tokio::test]
async fn a_private_run_grants_its_folder_and_a_service_does_not() {
    let home = Home::default().scripted("m", &coder("open('made', 'w').write('hi')"), "");
    home.write("my project/README", "");
    let args = ["run", "-m", "m", "--tools", "all", "--dir", "my project", "Go."];
    assert_eq!(run(home.drover(&args)).code, Some(0));
    assert_eq!(std::fs::read_to_string(home.path("my project/made")).unwrap(), "hi");
    let ran = run(home.serve().await.drover(&args));
    assert!(ran.code == Some(1) && ran.stderr.contains("write"), "{ran:?}");
}

#[test]
fn a_call_that_needs_approval_asks_and_takes_silence_for_a_no() {
    let home = Home::default().config("[tools]\napprove = ['py*']").scripted("m", &coder("print(6 * 7)"), "");
    for (answer, approved) in [("y\n", true), ("n\n", false), ("", false)] {
        let ran = run_with_input(home.drover(&["run", "-m", "m", "--tools", "python", "Go."]), answer);
        assert!(ran.stderr.contains("[python] print(6 * 7)\nRun python? [y/N]"), "{ran:?}");
        assert_eq!((ran.stderr.contains("| 42"), &*ran.stdout), (approved, "Finished.\n"));
    }
}

#[test]
fn a_chat_remembers_until_it_is_cleared() {
    let script = json!({"rules": [{"contains": ["Ada", "Who"], "reply": "Ada."}, {"reply": "No idea."}]});
    let home = Home::default().scripted("m", &script, "");
    let ran =
        run_with_input(home.drover(&["run", "-m", "m"]), "I am Ada.\r\n\nWho am I?\n/clear\nWho am I?\n");
    assert_eq!((ran.code, &*ran.stdout), (Some(0), "No idea.\nAda.\nNo idea.\n"));
    assert_eq!(
        run_with_input(home.drover(&["run", "-m", "m", "-"]), "I am Ada.\nWho am I?").stdout,
        "Ada.\n"
    );
}

#[test]
fn ctrl_c_ends_a_run_and_its_worker() {
    let mut script = endless();
    script["record_loads"] = json!("loads");
    let home = Home::default().scripted("m", &script, "");
    let mut child = home
        .drover(&["run", "-m", "m", "--json", "Go on."])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    signal(child.id(), Signal::SIGINT);
    let ran = Ran::from(child.wait_with_output().unwrap());
    assert_eq!(
        (ran.code, &json_lines(ran.stdout.lines().last().unwrap())[0]["code"]),
        (Some(130), &json!("interrupted"))
    );
    assert!(!is_running(home.records("loads")[0]["pid"].as_u64().unwrap() as u32));
}

#[test]
fn without_a_model_it_suggests_one_with_its_size_and_downloads_nothing() {
    let home = Home::default();
    let ran = run(home.drover(&["run", "Hi"]));
    assert!(
        ran.code == Some(1) && ran.stderr.contains("drover pull unsloth/Qwen") && ran.stderr.contains("GB"),
        "{ran:?}"
    );
    assert!(!home.path(".cache").exists());
}

#[tokio::test]
async fn models_are_listed_loaded_and_unloaded_in_the_running_service() {
    let service = Home::default().config("[models.later]\nsource = 'owner/repo'").serve().await;
    let listed =
        |command| serde_json::from_str::<Value>(&run(service.drover(&[command, "--json"])).stdout).unwrap();
    assert_eq!(listed("ps"), json!([]));
    assert_eq!(
        run(service.drover(&["load", starter("tools-q8_0.gguf").to_str().unwrap()])).stdout,
        "tools-q8_0\n"
    );

    let (worker, models) = (listed("ps")[0].clone(), listed("ls"));
    assert_eq!([&worker["model"], &worker["backend"], &worker["state"]], ["tools-q8_0", "gguf", "ready"]);
    assert!(
        worker["context"] == 8192
            && worker["memory_bytes"].as_u64() > Some(140 << 20)
            && worker["devices"][0].is_string()
    );
    assert!(
        is_running(worker["pid"].as_u64().unwrap() as u32)
            && worker["expires_in_seconds"].as_u64() > Some(400)
    );
    assert_eq!([&models[0]["downloaded"], &models[1]["downloaded"]], [false, true]);
    assert!(run(service.drover(&["ls"])).stdout.contains("not downloaded"));
    assert!(run(service.drover(&["ps"])).stdout.lines().nth(1).unwrap().contains("0/8"));

    assert_eq!(run(service.drover(&["unload", "tools-q8_0"])).code, Some(0));
    assert_eq!(listed("ps"), json!([]));
    assert!(
        run(service.home.drover(&["load", "later"])).stderr.contains("hint: start one with `drover serve`")
    );
}

#[tokio::test]
async fn a_model_on_the_command_line_is_loaded_and_becomes_the_default() {
    let service = Home::default().serve_with(&[starter("tools-q8_0.gguf").to_str().unwrap()]).await;
    crate::worker_pid(&service, "tools-q8_0", "ready").await;
    let ran = run(service.drover(&["run", "--temperature", "0", "--tools", "python", "Hello!"]));
    assert_eq!((&*ran.stdout, &*ran.stderr), ("Hello! How can I help you today?\n", ""));
}

#[test]
fn doctor_passes_a_sound_setup_and_gives_each_problem_its_remedy() {
    let ran = run(Home::default().starter("toy", "tools-q8_0.gguf", "").drover(&["doctor"]));
    assert!(
        ran.code == Some(0) && ran.stdout.contains("gguf worker") && !ran.stdout.contains("FAILED"),
        "{ran:?}"
    );

    let home = Home::default().config("[models.lost]\nsource = 'gone.gguf'").env("DROVER_LANDLOCK_ABI", "0");
    let ran = run(home.drover(&["doctor"]));
    assert!(ran.code == Some(1) && ran.stdout.contains("gone.gguf does not exist"), "{ran:?}");
    assert_eq!(ran.stdout.contains("FAILED   sandbox"), cfg!(target_os = "linux"), "{ran:?}");
    assert!(ran.stdout.matches("hint: ").count() >= ran.stdout.matches("FAILED").count(), "{ran:?}");
}

#[tokio::test]
async fn a_plain_key_may_ask_but_not_unload() {
    let home = Home::default().config("[server]\napi_keys = ['plain']\nadmin_keys = ['boss']");
    let service = home.scripted("m", &json!({}), "").serve().await;
    let with_key = |key, args: &[&str]| {
        let mut command = service.drover(args);
        command.env("DROVER_API_KEY", key);
        run(command)
    };
    assert!(with_key("", &["ls"]).stderr.contains("DROVER_API_KEY"));
    assert_eq!(with_key("plain", &["run", "-m", "m", "Hi"]).stdout, "OK.\n");
    assert!(with_key("plain", &["unload", "m"]).stderr.contains("admin_keys"));
    assert_eq!(with_key("boss", &["unload", "m"]).code, Some(0));
}
