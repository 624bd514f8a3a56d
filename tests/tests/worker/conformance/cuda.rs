//! What only the CUDA path has: graphs, pages, the self-check, and a GPU's faults.

use std::fs;
use std::process::Command;

use drover_proto::v1::ChatRequest;
use drover_proto::worker::{GenerateRequest, LoadRequest, Sampling};
use drover_tests::chat::ask;
use drover_tests::service::{Service, run};
use drover_tests::worker::{Worker, binary};
use futures::future::join_all;
use serde_json::json;
use tonic::Code;

use super::{Engine, FUSED, cases, committed, digits, distance, noise};

cases!(steps { decoding_replays_graphs_allocates_nothing_and_reads_only_candidates: Emulated; });
cases!(forks { a_fork_shares_its_pages: Emulated; });
cases!(every_width {
    emulated_cuda_passes_the_self_check_at_every_head_width: Emulated;
    safetensors_passes_the_self_check_at_every_head_width: Safetensors;
});
cases!(fallback { a_failed_self_check_takes_the_plain_path_and_says_so: Emulated; });
cases!(reported { the_log_ps_and_doctor_report_a_failed_self_check: Emulated; });
cases!(refusals { an_unusable_gpu_gets_its_remedy: Emulated; });
cases!(crash { a_cuda_error_ends_the_worker_and_the_answer_resumes: Emulated; });
cases!(unified { a_gpu_that_shares_system_memory_is_listed_and_used: Emulated; });
cases!(growth { a_cache_that_cannot_grow_goes_on_at_its_old_size_on_every_gpu: Emulated; });

async fn steps(engine: Engine) {
    for name in ["gemma3_text", "qwen3_moe"] {
        let worker = engine.model(name).start().await;
        let loading = fs::read_to_string(worker.file("trace")).expect("a trace").len();
        let request = |seed, grammar: &str| GenerateRequest {
            grammar: grammar.into(),
            sampling: Some(Sampling { top_k: 40, top_p: 0.95, ..noise("", 0).sampling.unwrap_or_default() }),
            logprobs: None,
            ..noise(&digits(seed, 9), 60)
        };
        // The third repeats itself, so its tokens are drafted.
        let requests = [request(1, ""), request(2, "start: /[a-k]+/"), request(3, "start: /(abc|abd)+/")];
        let answers = join_all(requests.map(|request| worker.generate(request))).await;
        assert!(answers.iter().all(|answer| answer.tokens.len() == 60), "{answers:?}");

        let (status, trace) =
            (worker.status().await, fs::read_to_string(worker.file("trace")).expect("a trace"));
        let count =
            |start: &str| trace[loading..].lines().filter(|line| line.starts_with(start)).count() as u64;
        assert!(status.accepted_tokens > 0, "{status:?}");
        assert_eq!([count("replay"), count("download")], [status.steps; 2]);
        assert_eq!(["allocate", "capture", "launch attention"].map(count), [0; 3]);

        // Nor does the largest step, which has no graph.
        worker.generate(noise(&digits(4, 1400), 1)).await;
        let trace = fs::read_to_string(worker.file("trace")).expect("a trace");
        assert!(trace[loading..].contains("launch attention") && !trace[loading..].contains("allocate"));
    }
}

async fn forks(engine: Engine) {
    let (model, opening) = (engine.model("llama"), digits(0, 803));
    let worker = model.start().await;
    for seed in 1..4 {
        let request = noise(&format!("{opening}x{}", digits(seed, 30)), 2);
        let answer = worker.generate(request.clone()).await;
        assert!(seed == 1 || answer.cached_tokens > 803, "{answer:?}");
        // The fork ends inside a page, so it had to copy that one.
        let afresh = model.start().await.generate(request).await;
        assert!(distance(&answer.logprobs[0], &afresh.logprobs[0]) < 0.05);
    }
    // Copies would not fit the cache of 1,500 twice.
    let used = worker.until(|status| status.running == 0).await.cache_used_tokens;
    assert_eq!(used, 800 + 3 * 48);
}

/// Widths 64, 96, 128, 256 and 512, each over every GPU, against the plain path.
async fn every_width(engine: Engine) {
    if !engine.is_fused() {
        return eprintln!("skipped: only a GPU has a self-check; `make test-gpu` runs it");
    }
    let mut command = Command::new(binary(&engine.worker()));
    command.arg("--self-check").env("CUDA_EMULATOR", "gpus=2,multiprocessors=132");
    assert_eq!(run(command).stdout.trim(), r#"{"ran":true,"problem":null}"#);
}

async fn fallback(engine: Engine) {
    let load = engine.load_request(&committed("qwen3_moe"));
    let question = noise(&digits(0, 40), 1);
    let expected = engine.start(load.clone()).await.generate(question.clone()).await;
    for (settings, flash_attention, reason) in [
        ("fault=mma", None, Some("failed their self-check: the logits of a prompt are off")),
        ("fault=replay", None, Some("failed their self-check: the logits of a graph's replay are off")),
        ("fault=image", None, Some("CUDA_ERROR_NO_BINARY_FOR_GPU")),
        ("crash_after=0", Some(false), None),
    ] {
        let worker = Worker::spawn_emulating(&engine.worker(), settings).await;
        let warnings =
            worker.load(LoadRequest { flash_attention, ..load.clone() }).await.expect("a load").warnings;
        assert_eq!(warnings.len(), usize::from(reason.is_some()), "{warnings:?}");
        assert!(
            reason.is_none_or(|it| warnings[0].contains(it) && worker.log().contains(it)),
            "{warnings:?}"
        );
        assert!(!worker.log().contains(FUSED));
        let answer = worker.generate(question.clone()).await;
        assert!(distance(&answer.logprobs[0], &expected.logprobs[0]) < engine.tolerance());
    }
}

async fn serve(engine: Engine, settings: &str) -> Service {
    let (source, template) =
        (committed("llama"), committed("../src/bin/drover-worker-scripted/chatml.jinja"));
    let model = format!("[models.m]\nsource = {}\nchat_template = {}", json!(source), json!(template));
    engine.home(settings).config(&model).config(&engine.keys()).config("speculation = false").serve().await
}

fn noisy_chat(tokens: u32) -> ChatRequest {
    let (max_tokens, logit_bias) = (Some(tokens), [(0, -100.0), (1, -100.0)].into());
    ChatRequest {
        temperature: Some(1.0),
        seed: Some(1),
        ignore_eos: true,
        max_tokens,
        logit_bias,
        ..ask("m", "Hi")
    }
}

async fn reported(engine: Engine) {
    let (sound, faulty) = (serve(engine, "").await, serve(engine, "fault=mma").await);
    for (service, fails) in [(sound, false), (faulty, true)] {
        assert!(service.chat(noisy_chat(3)).await.error.is_none());
        let warning = "without the fused CUDA kernels";
        assert_eq!(service.log().lines().any(|line| line.contains("WARN") && line.contains(warning)), fails);
        let ps = run(service.drover(&["ps"]));
        assert!(ps.stdout.contains("gpu:0") && ps.stderr.contains(warning) == fails, "{ps:?}");

        // `doctor` checks the workers beside the program.
        let program = service.home.path("drover");
        fs::copy(binary("drover"), &program).expect("a copy");
        std::os::unix::fs::symlink(binary(&engine.worker()), service.home.path("drover-worker-safetensors"))
            .expect("a link");
        let doctor = run(service.home.command(&program, &["doctor"]));
        let line =
            doctor.stdout.lines().find(|line| line.contains("safetensors kernels")).unwrap_or_default();
        assert!(line.starts_with(if fails { "FAILED" } else { "ok" }), "{doctor:?}");
    }
}

async fn refusals(engine: Engine) {
    for (settings, cache_tokens, code, words) in [
        ("capability=75", 0, Code::InvalidArgument, ["compute capability 7.5", "GGUF"]),
        ("init_error=100", 0, Code::Aborted, ["CUDA_ERROR_NO_DEVICE", "nvidia-smi"]),
        ("init_error=803", 0, Code::Aborted, ["DRIVER_MISMATCH", "restart the machine"]),
        ("memory_mib=16", 0, Code::ResourceExhausted, ["16.0 MiB left", "stop what else"]),
        ("memory_mib=64", 1_000_000, Code::ResourceExhausted, ["a layer's cache needs", "`cache_tokens`"]),
        ("crash_after=0", 0, Code::Aborted, ["ILLEGAL_ADDRESS", "`flash_attention = false`"]),
    ] {
        let worker = Worker::spawn_emulating(&engine.worker(), settings).await;
        let load = LoadRequest { cache_tokens, ..engine.load_request(&committed("llama")) };
        let status = worker.load(load).await.expect_err(settings);
        assert!(
            status.code() == code && words.iter().all(|word| status.message().contains(word)),
            "{status:?}"
        );
    }
}

async fn crash(engine: Engine) {
    let calm = serve(engine, "").await.chat(noisy_chat(50)).await.text();
    let service = serve(engine, "crash_after=40").await;
    let reply = service.chat(noisy_chat(50)).await;
    assert_eq!(reply.outline(), ["worker_restarted", "finish"], "{:?}", reply.error);
    assert!(service.log().contains("CUDA_ERROR_ILLEGAL_ADDRESS"));
    // A token is a letter. The new worker computes the old ones together, which rounds differently.
    assert_eq!((reply.text().len(), &reply.text()[..35]), (50, &calm[..35]));
}

async fn unified(engine: Engine) {
    let probe =
        Command::new(binary(&engine.worker())).arg("--probe").env("CUDA_EMULATOR", "unified=1").output();
    let probe: serde_json::Value = serde_json::from_slice(&probe.expect("the worker").stdout).expect("JSON");
    let uuid = "00000000-0000-0000-0000-000000000000";
    let device = json!({"name": "Emulated GPU", "uuid": uuid, "memory_bytes": 8u64 << 30, "unified": true});
    assert_eq!(probe["devices"], json!([device]));

    let service = serve(engine, "unified=1").await;
    assert!(service.chat(noisy_chat(3)).await.error.is_none());
    assert!(
        service.log().contains(FUSED) && service.workers().await[0].devices == ["gpu:0"],
        "{}",
        service.log()
    );
}

async fn growth(engine: Engine) {
    let model = engine.model("llama");
    let worker = Worker::spawn_emulating(&engine.worker(), "memory_mib=64").await;
    let load =
        LoadRequest { gpus: 2, context: 1 << 21, first_cache_tokens: 64, ..engine.load_request(&model.path) };
    worker.load(load).await.expect("a load");
    let request = noise(&digits(1, 100), 3);
    let before = worker.generate(request.clone()).await;
    let size = worker.status().await.cache_tokens;

    let mut huge = worker.begin(noise(&digits(2, 1 << 20), 1)).await.expect("it is queued");
    assert!(huge.advance().await.is_err() && worker.log().contains("cannot grow"), "{}", worker.log());
    let after = worker.generate(request).await;
    assert!(size > 64 && worker.status().await.cache_tokens == size);
    assert!(distance(&before.logprobs[2], &after.logprobs[2]) < engine.tolerance());
}
