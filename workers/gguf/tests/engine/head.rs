//! The MTP head's draft tokens depend on a sequence's tokens, and not on how the engine came by them.

use drover_runtime::{Engine, LoadRequest, SeqId, Token};
use drover_worker_gguf::Gguf;

use crate::{chunk, distance, tiny};

/// The head's logits for two draft tokens in a row, after the first `len` of `tokens`.
fn draft(engine: &mut Gguf, seq: SeqId, tokens: &[Token], len: usize) -> Vec<f32> {
    let next = |position: usize| {
        engine.step_head(&chunk(seq, position, &tokens[position..][..1], 1)).expect("a step");
        engine.logits(0).expect("a row").to_vec()
    };
    (len..len + 2).flat_map(next).collect()
}

#[test]
fn chunks_forks_and_rejected_drafts_leave_the_head_as_one_step_would() {
    let _alone = crate::LLAMA.lock();
    let file = tempfile::NamedTempFile::new().unwrap();
    tiny::model("qwen35").write(file.path());
    let path = file.path().display().to_string();
    let request =
        LoadRequest { path, parallel: 4, threads: 1, flash_attention: Some(false), ..LoadRequest::default() };
    let loaded = Gguf::load(&request).unwrap();
    assert!(loaded.limits.has_head);
    let (mut engine, mut random) = (loaded.engine, fastrand::Rng::with_seed(1));
    let tokens: Vec<Token> = (0..202).map(|_| random.u32(6..260)).collect();
    engine.step(&chunk(0, 0, &tokens[..200], 1)).unwrap();
    let expected = draft(&mut engine, 0, &tokens, 200);

    engine.step(&chunk(1, 0, &tokens[..70], 0)).unwrap();
    engine.step(&chunk(1, 70, &tokens[70..190], 1)).unwrap();
    draft(&mut engine, 1, &tokens, 190);
    engine.fork(1, 2, 190).unwrap();
    engine.fork(2, 3, 190).unwrap();
    engine.step(&chunk(2, 190, &[&tokens[190..195], &[7, 8, 9]].concat(), 8)).unwrap();
    engine.revert(2, 3, 190, 195).unwrap();
    draft(&mut engine, 2, &tokens, 195);
    engine.step(&chunk(2, 190, &tokens[190..200], 1)).unwrap();
    let error = distance(&draft(&mut engine, 2, &tokens, 200), &expected);
    assert!(error < 0.02, "{error}");

    // The comparison can tell one history from another.
    engine.step(&chunk(4, 0, &tokens[1..201], 1)).unwrap();
    assert!(distance(&draft(&mut engine, 4, &tokens, 200), &expected) > 0.2);
}
