import { ListTree, LoaderCircle, Pencil, RefreshCw } from "lucide-preact";
import { useMemo } from "preact/hooks";
import { hasEnded, textOf } from "../answer/answer";
import { Ending, Speed } from "../answer/Ending";
import { PartView, visibleParts } from "../answer/PartView";
import { fleet, isOnline } from "../api/service";
import { href } from "../shell/route";
import { Button, CopyButton } from "../ui/Button";
import { Attachments } from "./Attachments";
import type { Chat } from "./chat";
import type { Exchange } from "./storage";

/** Only the last exchange gets its `chat`, since only it can be taken back. */
export function ExchangeView({ exchange, chat }: { exchange: Exchange; chat?: Chat }) {
  // The same nodes again let Preact skip the earlier exchanges while the last one streams.
  return useMemo(() => {
    const { prompt, answer, model } = exchange;
    const parts = visibleParts(answer);
    const last = parts.at(-1);
    const isBetweenTurns =
      last?.kind === "call" ? ["done", "failed"].includes(last.state) : !last || "detail" in last;
    return (
      <>
        <article class="prompt" aria-label="You">
          <Attachments attachments={prompt.attachments} />
          {prompt.text && <p>{prompt.text}</p>}
        </article>
        <article class="answer" aria-label="Answer" aria-busy={!hasEnded(answer)}>
          {parts.map((part, index) => (
            <PartView key={index} part={part} answer={answer} />
          ))}
          <Ending answer={answer} />
          {hasEnded(answer) ? (
            <Footer exchange={exchange} chat={chat} />
          ) : (
            isBetweenTurns && <Waiting model={model} />
          )}
        </article>
      </>
    );
  }, [exchange, chat]);
}

function Waiting({ model }: { model: string }) {
  const isLoading = fleet.value?.models.some(({ name, state }) => name === model && state === "loading");
  return (
    <p class="notice">
      <LoaderCircle class="spin" />
      {!isOnline.value ? "Waiting for the service…" : isLoading ? `Loading ${model}…` : "Working…"}
    </p>
  );
}

function Footer({ exchange: { answer, model, run }, chat }: { exchange: Exchange; chat?: Chat }) {
  const text = textOf(answer);
  // The button goes away with its exchange, and would take the focus along.
  const focusComposer = () => document.getElementById("message")?.focus();
  return (
    <footer>
      {text && <CopyButton label="Copy the answer" text={text} />}
      {chat && (
        <>
          <Button
            icon={RefreshCw}
            label="Answer again"
            onClick={() => (chat.send(chat.undo()), focusComposer())}
          />
          <Button
            icon={Pencil}
            label="Edit your message"
            onClick={() => ((chat.draft.value = chat.undo()), focusComposer())}
          />
        </>
      )}
      {run && (
        <a
          class="button ghost square"
          href={href("runs", run)}
          aria-label="Show the run"
          title="Show the run"
        >
          <ListTree />
        </a>
      )}
      <span class="clipped">{answer.model ?? model}</span>
      {answer.finish && <Speed finish={answer.finish} />}
    </footer>
  );
}
