//! What a worker answers without loading a model. Each answer is one line of JSON.

use drover_proto::worker::CountRequest;
use drover_shared::Plan;
use prost::Message;
use serde_json::{Value, json};

use crate::devices;
use crate::engine::{Engine, EngineError, LoadRequest, Probe};
use crate::load::draft_request;
use crate::pieces::encode_in_pieces;

/// `None` if `flag` is no question.
pub fn answer<E: Engine>(flag: &str, argument: Option<&str>) -> Option<Value> {
    Some(match flag {
        "--probe" => {
            let Probe { accelerator, problem, unsupported } = E::probe(argument);
            // Even without an accelerator, so that a GPU which goes unused is seen.
            let (devices, problem) = match devices::list() {
                Ok(devices) if devices.is_empty() => (devices, None),
                Ok(devices) => (devices, problem),
                Err(problem) => (Vec::new(), Some(problem)),
            };
            json!({ "accelerator": accelerator, "devices": devices, "problem": problem, "unsupported": unsupported })
        }
        "--plan" => json!(plan::<E>().map_err(|error| error.to_string())),
        "--count-tokens" => json!(count_tokens::<E>().ok()),
        "--self-check" => {
            let outcome = E::self_check();
            let problem = outcome.as_ref().and_then(|it| it.as_ref().err()).map(EngineError::to_string);
            json!({ "ran": outcome.is_some(), "problem": problem })
        }
        _ => return None,
    })
}

fn read_input<M: Message + Default>() -> Result<M, EngineError> {
    let mut bytes = Vec::new();
    let read = std::io::copy(&mut std::io::stdin(), &mut bytes).ok();
    let request = read.and_then(|_| M::decode(&bytes[..]).ok());
    request
        .ok_or_else(|| EngineError::Invalid("standard input is not the request that this flag takes".into()))
}

fn count_tokens<E: Engine>() -> Result<usize, EngineError> {
    let CountRequest { model, text } = read_input()?;
    let tokenizer = E::tokenizer(&model.unwrap_or_default())?;
    Ok(encode_in_pieces(&text, |piece| tokenizer.encode(piece))?.len())
}

fn plan<E: Engine>() -> Result<Plan, EngineError> {
    let request: LoadRequest = read_input()?;
    let mut plan = E::plan(&request)?;
    if let Some(draft) = draft_request(&request) {
        let refused =
            |error| EngineError::Invalid(format!("the draft {} cannot be loaded: {error}", draft.path));
        plan.add_draft(&E::plan(&draft).map_err(refused)?);
    }
    Ok(plan)
}
