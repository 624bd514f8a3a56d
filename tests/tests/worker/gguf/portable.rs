//! A portable worker runs wherever its libraries go with it.

use std::fs;
use std::path::Path;

use drover_tests::worker::{Worker, binary, load_request};

use super::{WORKER, noise, tiny};

fn copy_libraries(to: &Path, wanted: impl Fn(&str) -> bool) {
    fs::create_dir_all(to).expect("a folder");
    for entry in fs::read_dir(binary(WORKER).with_file_name("")).expect("the built files").flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.contains(".so")
            && (name.starts_with("libggml") || name.starts_with("libllama"))
            && wanted(&name)
        {
            fs::copy(entry.path(), to.join(name)).expect("a copy");
        }
    }
}

#[tokio::test]
async fn it_finds_its_kernels_when_installed_and_says_when_they_are_missing() {
    if std::env::var("DROVER_TEST_PORTABLE").as_deref() != Ok("1") {
        return eprintln!("skipped: the worker was not built with PORTABLE=1");
    }
    for libraries in ["bin", "lib/drover"] {
        let root = tempfile::tempdir().unwrap();
        let (program, model) = (root.path().join("bin").join(WORKER), root.path().join("tiny.gguf"));
        fs::create_dir(root.path().join("bin")).unwrap();
        // Another process makes the copy, since a file that a forked child still has open for writing cannot run.
        assert!(
            std::process::Command::new("cp").arg(binary(WORKER)).arg(&program).status().unwrap().success()
        );
        tiny::model("llama").write(&model);
        let program = program.to_str().unwrap();

        copy_libraries(&root.path().join(libraries), |name| !name.starts_with("libggml-cpu"));
        let refusal = Worker::spawn(program).await.load(load_request(&model)).await.unwrap_err();
        assert!(refusal.message().contains("finds no CPU kernels"), "{refusal}");

        copy_libraries(&root.path().join(libraries), |name| name.starts_with("libggml-cpu"));
        let (worker, _) = Worker::start(program, load_request(&model)).await;
        assert_eq!(worker.generate(noise("123", 5)).await.tokens.len(), 5);
        #[cfg(target_arch = "x86_64")]
        assert_eq!(worker.log().contains(" AVX2 "), is_x86_feature_detected!("avx2"), "{}", worker.log());
    }
}
