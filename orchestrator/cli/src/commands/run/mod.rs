//! `drover run`: one answer, or a chat.

mod background;
mod chat;
mod choose;
mod display;
mod json;
mod line;
mod save;
mod suggest;
mod transcript;
mod viewer;

use std::io::{IsTerminal, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use drover_chat::Image;
use drover_chat::limits::MAX_IMAGE_BYTES;
use drover_proto::MAX_MESSAGE_BYTES;
use drover_proto::v1::{ChatRequest, Message, Part, ToolNames, part};

use crate::args::Run;
use crate::client::Client;
use crate::config::{Config, Paths};
use crate::input::Input;
use crate::signals::Signals;
use crate::terminal;
pub use background::attach;
use chat::Chat;
pub use choose::ready_model;
use save::Saver;
use viewer::Viewer;

pub async fn run(mut args: Run, mut config: Config) -> Result<()> {
    if let Some(prompt) = args.after_model.take() {
        args.model = args.prompt.replace(prompt);
    }
    let mut prompt = args.prompt.as_deref().map(read_prompt).transpose()?;
    let request = request(&args)?;
    let images = args.image.iter().map(|path| read_image(path)).collect::<Result<_>>()?;
    // Only a private orchestrator reads this config; the service has its own.
    config.tools.write.extend(request.workdir.iter().map(Into::into));

    let memory_limit = config.fleet.memory_limit;
    let mut signals = Signals::catch()?;
    let client = match args.background {
        true => signals.guard(Client::connect_to_service(&config)).await?,
        false => signals.guard(Client::connect_or_start(config)).await?,
    };
    let result = async {
        if let (None, Some(word), false) = (&args.model, &args.prompt, args.background)
            && signals.guard(choose::is_meant_as_model(&client, word)).await?
        {
            args.model = prompt.take();
        }
        let mut input = Input::new();
        let model = signals
            .guard(ready_model(
                &client,
                args.model.as_deref(),
                request.enable_tools(),
                memory_limit,
                &mut input,
            ))
            .await?;
        let mut request = ChatRequest { model, ..request };
        if args.background {
            request.messages.push(user_message(prompt.unwrap_or_default(), images));
            return signals.guard(background::start(&client, request, args.view.json)).await;
        }
        let saver = (args.dir.is_none() || args.read_only).then(|| Saver::new(&args.view.save_to));
        let mut chat = Chat::new(Viewer::new(&client, input, saver, &args.view), request, images);
        let result = match prompt {
            Some(prompt) => chat.answer(prompt, &mut signals).await,
            None => chat.converse(&mut signals).await,
        };
        chat.close().await;
        result
    }
    .await;
    client.close().await;
    if let (true, Err(error)) = (args.view.json, &result) {
        json::error(error);
    }
    result
}

fn request(args: &Run) -> Result<ChatRequest> {
    let names =
        args.tools.iter().flatten().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty());
    let names: Vec<String> = names.collect();
    let every_tool = names == ["all"];
    if args.dir.is_some() && args.tools.is_none() {
        terminal::notice("--dir is for the code tools: enable them with --tools all.");
    }
    let is_person = std::io::stdin().is_terminal() && std::io::stderr().is_terminal() && !args.view.json;
    let asks = is_person && args.dir.is_some() && !args.read_only && !args.view.yes;
    Ok(ChatRequest {
        confirm_changes: asks.then_some(true),
        read_only: args.read_only.then_some(true),
        messages: args.system.iter().map(|text| message("system", text.clone())).collect(),
        temperature: args.temperature,
        seed: args.seed,
        max_tokens: args.max_tokens,
        enable_tools: args.tools.as_ref().map(|_| !names.is_empty()),
        enabled_tools: (args.tools.is_some() && !every_tool).then_some(ToolNames { names }),
        nudge_tool_calls: Some(!args.no_nudge),
        workdir: args.dir.as_deref().map(workdir).transpose()?,
        ..ChatRequest::default()
    })
}

fn workdir(typed: &std::path::Path) -> Result<String> {
    let path = Paths::here()?.resolve(typed)?;
    let path = path.canonicalize().map_err(|error| {
        anyhow!(
            "cannot use {} as the work folder: {error}\nhint: give --dir a folder that exists",
            path.display()
        )
    })?;
    ensure!(path.is_dir(), "{} is not a folder\nhint: give --dir the folder that holds it", path.display());
    path.into_os_string()
        .into_string()
        .map_err(|_| anyhow!("the path of --dir is not UTF-8\nhint: rename the folder"))
}

fn read_image(typed: &std::path::Path) -> Result<Part> {
    let (path, mut bytes) = (Paths::here()?.resolve(typed)?, Vec::new());
    let name = path.display();
    let read = std::fs::File::open(&path)
        .and_then(|file| file.take(MAX_IMAGE_BYTES as u64 + 1).read_to_end(&mut bytes));
    let read =
        read.map_err(|error| anyhow!("cannot read {name}: {error}\nhint: give --image the path of a file"))?;
    ensure!(read <= MAX_IMAGE_BYTES, "{name} is over {} MiB\nhint: scale it down", MAX_IMAGE_BYTES >> 20);
    let image = Image::new(bytes).map_err(|error| anyhow!("{name} {error}\nhint: {}", error.hint()))?;
    Ok(Part { kind: Some(part::Kind::Image(image.bytes().into())) })
}

fn read_prompt(typed: &str) -> Result<String> {
    let mut prompt = typed.to_owned();
    if typed == "-" {
        prompt.clear();
        let read = std::io::stdin().take(MAX_MESSAGE_BYTES as u64).read_to_string(&mut prompt);
        let read = read.context("cannot read the prompt from standard input as UTF-8 text")?;
        ensure!(
            read < MAX_MESSAGE_BYTES,
            "the prompt is over {} MiB\nhint: send less",
            MAX_MESSAGE_BYTES >> 20
        );
    }
    if prompt.trim().is_empty() {
        bail!("the prompt is empty\nhint: ask something, or leave the prompt out to start a chat");
    }
    Ok(prompt)
}

fn message(role: &str, content: String) -> Message {
    Message { role: role.into(), content, ..Message::default() }
}

fn user_message(prompt: String, mut parts: Vec<Part>) -> Message {
    if !parts.is_empty() {
        parts.push(Part { kind: Some(part::Kind::Text(prompt.clone())) });
    }
    Message { parts, ..message("user", prompt) }
}
