//! Each mistake gets its cause and its remedy, and the service goes on.

use std::fs;
use std::io::Read;
use std::net::TcpListener;

use drover_proto::v1::ChatRequest;
use drover_tests::chat::ask;
use drover_tests::service::{Home, run};
use drover_tests::worker::{binary, starter};
use serde_json::json;
use tonic::Code;

#[tokio::test]
async fn a_bad_request_or_model_gets_a_fitting_status() {
    let home = Home::default();
    let mut start = Vec::new();
    fs::File::open(starter("tools-q8_0.gguf")).unwrap().take(5 << 20).read_to_end(&mut start).unwrap();
    fs::write(home.path("cut.gguf"), start).unwrap();
    home.write("notes.txt", "not a model");
    let service = home
        .config("[fleet]\nmemory_limit = '1GiB'")
        .config("[models.missing]\nsource = 'gone.gguf'\n[models.cut]\nsource = 'cut.gguf'")
        .config("[models.text]\nsource = './notes.txt'\n[models.hub]\nsource = 'owner/repo:Q4_K_M'")
        .config("[models.no-worker]\nsource = './notes.txt'\nworker = 'gone'")
        .starter("huge", "tools-q8_0.gguf", "context = 1000000")
        .starter("on-gpu", "tools-q8_0.gguf", "devices = [63]")
        .starter("mixed", "tools", "cache_type = 'q8_0'")
        .starter("no-adapter", "tools-q8_0.gguf", "adapter = 'gone.gguf'")
        .scripted("broken", &json!({"fail_load": "tensor blk.3 has the wrong shape"}), "")
        .scripted("small", &json!({}), "context = 256")
        .serve()
        .await;

    let path = starter("tools-q8_0.gguf");
    for (request, code, parts) in [
        (ask("missing", "Hi"), Code::NotFound, &["gone.gguf does not exist"][..]),
        (ask("cut", "Hi"), Code::FailedPrecondition, &["cut off", "fetch the file again"]),
        (ask("text", "Hi"), Code::FailedPrecondition, &["neither GGUF nor safetensors"]),
        (ask("hub", "Hi"), Code::NotFound, &["drover pull hub"]),
        (ask("other/repo", "Hi"), Code::NotFound, &["drover pull other/repo"]),
        (ask(path.to_str().unwrap(), "Hi"), Code::NotFound, &["may not name the path", "drover load"]),
        (ask("smal", "Hi"), Code::NotFound, &["small"]),
        (ask("no-worker", "Hi"), Code::FailedPrecondition, &["worker is missing"]),
        (
            ask("huge", "Hi"),
            Code::ResourceExhausted,
            &["needs", "1.0 GiB of system memory", "`context` set to"],
        ),
        (ask("on-gpu", "Hi"), Code::FailedPrecondition, &["is set to use GPUs"]),
        (ask("mixed", "Hi"), Code::FailedPrecondition, &["`cache_type`", "GGUF only"]),
        (ask("no-adapter", "Hi"), Code::FailedPrecondition, &["gone.gguf"]),
        (ask("broken", "Hi"), Code::FailedPrecondition, &["tensor blk.3 has the wrong shape"]),
        (ChatRequest { top_p: Some(1.5), ..ask("small", "Hi") }, Code::InvalidArgument, &["top_p", "1.5"]),
        (
            ask("small", &"x".repeat(1000)),
            Code::InvalidArgument,
            &["prompt is too long: 10", " > 255 maximum"],
        ),
    ] {
        let reply = service.chat(request).await;
        let message = reply.status().message();
        assert_eq!(reply.status().code(), code, "{message}");
        assert!(parts.iter().all(|part| message.contains(part)), "{message}");
        assert!(message.contains("\nhint: ") || message.contains("must be between 0 and 1"), "{message}");
    }
    assert_eq!(service.chat(ask("small", "Hi")).await.text(), "OK.");
}

#[tokio::test]
async fn a_model_that_was_mended_loads_without_a_restart() {
    let service = Home::default().scripted("m", &json!({"fail_load": "not yet"}), "").serve().await;
    assert!(service.chat(ask("m", "Hi")).await.status().message().contains("not yet"));
    service.home.write("m.json", "{}");
    assert_eq!(service.chat(ask("m", "Hi")).await.text(), "OK.");
}

#[test]
fn a_service_that_cannot_start_says_why() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    for (config, grpc, more, parts) in [
        ("", &*taken, None, &[&*taken, "in use", "--grpc"][..]),
        ("", "7431", None, &["HOST:PORT"]),
        ("[server]\ngrcp = 'x'", "127.0.0.1:0", None, &["line 2", "did you mean `grpc`"]),
        ("", "127.0.0.1:0", Some("./gone.gguf"), &["gone.gguf does not exist"]),
    ] {
        let home = Home::default().config(config);
        let mut command = home.drover(&["serve", "--http", "127.0.0.1:0", "--grpc", grpc]);
        command.args(more);
        let ran = run(command);
        assert_eq!(ran.code, Some(1));
        assert!(parts.iter().chain(&["\nhint: "]).all(|part| ran.stderr.contains(part)), "{}", ran.stderr);
    }
}

#[test]
fn a_drover_without_its_workers_says_where_it_looked() {
    let home = Home::default();
    // Another process copies it: a file that this one had open for writing could be busy when it is run.
    assert!(
        std::process::Command::new("cp")
            .arg(binary("drover"))
            .arg(home.path("drover"))
            .status()
            .unwrap()
            .success()
    );
    let ran = run(home
        .command(&home.path("drover"), &["run", "-m", starter("tools-q8_0.gguf").to_str().unwrap(), "Hi"]));
    assert_eq!(ran.code, Some(1));
    assert!(ran.stderr.contains("/drover-worker-gguf\nhint: the workers belong beside"), "{}", ran.stderr);
}

#[tokio::test]
async fn a_worker_that_dies_while_loading_is_reported_with_the_end_of_its_log() {
    let home = Home::default();
    let answers = format!(
        "[ $# = 0 ] || exec {} \"$@\"",
        json!(drover_tests::worker::binary("drover-worker-scripted"))
    );
    home.write(
        "worker",
        &format!("#!/bin/sh\n{answers}\necho \"libfoo is too old$SECRET$LLAMA_API_KEY\" >&2\nexit 7\n"),
    );
    assert!(
        std::process::Command::new("chmod").arg("+x").arg(home.path("worker")).status().unwrap().success()
    );
    let home = home.config("[models.m]\nsource = './worker'\nworker = './worker'");
    let service = home.env("SECRET", "leaked").env("LLAMA_API_KEY", "leaked").serve().await;
    let reply = service.chat(ask("m", "Hi")).await;
    let message = reply.status().message();
    assert!(message.contains("exited with status 7. Its log ends:\nlibfoo is too old\n"), "{message}");
}
