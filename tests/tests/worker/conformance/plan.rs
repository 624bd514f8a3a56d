//! A worker's plan is what it then takes.

use std::io::Write;
use std::process::{Command, Stdio};

use drover_proto::worker::LoadRequest;
use drover_shared::{Plan, Size};
use drover_tests::worker::{Worker, binary};
use prost::Message;

use super::{Engine, cases};

fn plan(engine: Engine, request: &LoadRequest) -> Plan {
    let mut command = Command::new(binary(&engine.worker()));
    let mut child =
        command.arg("--plan").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("the worker");
    child.stdin.take().expect("a pipe").write_all(&request.encode_to_vec()).expect("the request is sent");
    let answer =
        serde_json::from_slice::<Result<Plan, String>>(&child.wait_with_output().expect("its end").stdout);
    answer.expect("JSON").expect("a plan")
}

#[test]
fn llama_cpp_tells_what_each_kind_of_cache_takes() {
    // Keys and values of 64 numbers at two bytes, and eleven sequences for four requests.
    let (layer, sequences) = (2 * 64 * 2, 11);
    let size = Size { context: 0, cache_tokens: 10_000, parallel: 4, batch_tokens: 512 };
    for (name, cache_type, expected) in [
        ("llama", "", 10_000 * 2 * layer),
        ("llama", "q8_0", 10_000 * 2 * layer / 64 * 34),
        ("gemma3", "", (sequences * 24 + 512 + 256) * 2 * layer),
        ("mamba", "", sequences * 2 * (3 + 16) * 128 * 4),
        ("lfm2", "", 10_000 * layer + sequences * 2 * 64 * 4),
        ("qwen35", "", 10_000 * 2 * layer + sequences * (3 * 128 + 16 * 64) * 4),
    ] {
        let model = Engine::Gguf.model(name);
        let request = LoadRequest { cache_type: cache_type.into(), ..Engine::Gguf.load_request(&model.path) };
        let plan = plan(Engine::Gguf, &request);
        assert_eq!(plan.on_cpu.cache_bytes(size), expected, "{name} {cache_type}");
        assert_eq!(plan.on_gpu.weights.input, 274 * 64 * 4);
    }
}

cases!(check {
    gguf: Gguf, "tools-q8_0.gguf";
    safetensors: Safetensors, "tools";
});

async fn check(engine: Engine, name: &str) {
    if engine.gpus() > 0 {
        return eprintln!("skipped: this measures system memory");
    }
    let request = LoadRequest { context: 512, ..engine.load_request(&drover_tests::worker::starter(name)) };
    let footprint = plan(engine, &request).on_cpu;
    let size = Size { context: 512, cache_tokens: 512, parallel: request.parallel, batch_tokens: 512 };
    let planned = footprint.weights.total() + footprint.cache_bytes(size) + footprint.scratch.at(size);

    let (worker, _) = Worker::start(&engine.worker(), request).await;
    worker.generate(super::noise(&super::digits(1, 100), 2)).await;
    let output =
        Command::new("ps").args(["-o", "rss=", "-p", &worker.pid().to_string()]).output().expect("ps");
    let held = String::from_utf8_lossy(&output.stdout).trim().parse::<f64>().expect("KiB") * 1024.0;
    assert!((0.7..1.15).contains(&(held / planned as f64)), "it holds {held} of {planned}");
}
