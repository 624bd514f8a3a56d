//! A worker whose model is a JSON script, on the real runtime. It is for faults and for outputs that real models
//! seldom give.
//!
//! ```toml
//! [models.fake]
//! source = "script.json"
//! worker = "target/release/drover-worker-scripted"
//! ```
//!
//! Every key is optional, and an unknown one fails the load. Paths are relative to the script.
//!
//! ```json
//! {
//!   "rules": [
//!     {"last_turn_contains": "<tool_response>", "reply": "It is sunny."},
//!     {"contains": "weather", "reply": "<tool_call>\n{\"name\": \"get_weather\", \"arguments\": {}}\n</tool_call>"},
//!     {"ends_with": "Once upon", "reply": " a time", "then_repeat": " and again"},
//!     {"contains": "bytes", "reply": ["bad: ", [255, 254], "!"]},
//!     {"contains": "noise", "random": {"seed": 1, "bytes": 200}},
//!     {"reply": "Hello."}
//!   ],
//!   "faults": [{"action": "crash", "after": "It is", "times": 1}],
//!   "step_ms": 5,
//!   "record": "prompts.jsonl"
//! }
//! ```
//!
//! # Rules
//!
//! The first rule whose conditions all hold for the prompt gives the reply. With none, it is `OK.` The reply is a pure
//! function of the sequence, at any temperature, so a restart continues with exactly the same text.
//!
//! | Key | Meaning |
//! |---|---|
//! | `contains`, `ends_with` | The rendered prompt does. `contains` may be a list, of which all must be there. |
//! | `last_turn_contains` | The text since the previous assistant turn ended does: user messages and tool results. |
//! | `reply` | Text, or a list of texts and lists of bytes. Reserved spellings come out as their tokens. |
//! | `then_repeat` | Follows `reply` for ever, in place of the end token. |
//! | `random` | Text whose logits depend on `seed` and every token so far. It ends after `bytes`, or never. |
//!
//! A reply whose reasoning was closed for it, by the template or a budget, goes on after its own `</think>`.
//!
//! # Faults
//!
//! | Key | Meaning |
//! |---|---|
//! | `action` | `crash` (SIGKILL), `hang`, `panic`, `error` (the engine fails), `out_of_memory` or `nan` (that sequence's logits). |
//! | `after`, `after_bytes` | Once a reply contains this text, or is this long. |
//! | `contains` | When a sequence in the batch, prompt included, contains this text: a poison prompt. |
//! | `times` | Only the first N times, over all workers. The file `SCRIPT.fault-INDEX` gains a byte each time. |
//!
//! # The rest
//!
//! | Key | Default | Meaning |
//! |---|---|---|
//! | `chat_template` | ChatML, Hermes tools, `<think>` | Jinja source. `null` for none. |
//! | `reserved` | ChatML's, the tool and think tags | Reserved spellings. Those with a `|` are control tokens. |
//! | `end_tokens` | `["<|im_end|>", "<|endoftext|>"]` | Reserved too. The first ends a reply, and is `eos_token`. |
//! | `start_token` | none | Reserved too. Begins raw prompts, and is `bos_token`. |
//! | `pieces` | some words and split characters | Tokens besides the 256 bytes, as texts or lists of bytes. |
//! | `reply_after` | `<|im_start|>assistant\n` | What precedes a reply. Set it along with `chat_template`. |
//! | `nudge_by_default` | `false` | |
//! | `context` | 262144 | The trained length. A token is about a byte. |
//! | `sampling`, `warnings` | none | For the handshake: `{"temperature": 0.5}`, and a list of texts. |
//! | `load_ms`, `step_ms` | 0 | Delays. |
//! | `batch_tokens` | 512 | Tokens in a step. Lower it, with `step_ms`, for a slow prefill. |
//! | `draft_tokens` | 0 | Draft tokens in a chunk. Off by default, since a fault would strike on a draft token too. |
//! | `fail_load` | none | Fail to load, with this reason. |
//! | `out_of_memory` | `false` | On load: `true` always, or N for the first N, counted in `SCRIPT.out-of-memory`. |
//! | `record` | none | Appends `{"prompt", "reserved"}` for each prompt computed; `reserved` lists its reserved tokens. |
//! | `record_steps` | none | Appends `{"sequences", "tokens"}` for each step. |
//! | `record_rows` | none | Appends a line for each row of logits that the runtime reads whole. |
//! | `vision` | `false` | Takes images. Each reads as `[WIDTHxHEIGHT `, a `#` for each of its 100 tokens, and `]`. |
//! | `record_images` | none | Appends the colour of each encoded image's first pixel. |
//! | `record_loads` | none | Appends `{"pid", "context", "cache_tokens", "parallel", "gpus"}` as each load starts. |
//! | `candidates` | none | Lists this many candidates of each row, as an engine with a device does. |
//! | `forks` | `"share"` | Or `"pages"`, `"copy"` or `"never"`. |
//! | `rewind` | any | The most tokens that can be cut off: 0 is a recurrent model, and more is a sliding window. |
//! | `sequences` | the runtime's | Cached sequences. |
//! | `scans_whole_cache` | `false` | Says that idle tokens slow its steps, as llama.cpp does. |
//! | `memory_tokens` | none | The cache runs out of memory if it grows past this. |
//! | `real_cache_tokens` | none | Report a full cache past this, although the limits promise more. |
//!
//! The engine panics if the runtime breaks one of its limits.

mod engine;
mod faults;
mod paged;
mod reply;
mod script;
mod tokenizer;
mod top;
mod vision;

fn main() -> std::process::ExitCode {
    drover_runtime::main::<engine::Scripted>()
}
