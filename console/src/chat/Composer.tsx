import { ArrowUp, Paperclip, SlidersHorizontal, Square, Wrench } from "lucide-preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { isOnline } from "../api/service";
import { Button } from "../ui/Button";
import { plural } from "../ui/format";
import { report } from "../ui/Toasts";
import { Attachments } from "./Attachments";
import type { Chat } from "./chat";
import { available, chatModels } from "./offer";
import { attach, type Attachment, NO_PROMPT, type Prompt } from "./prompt";
import { SettingsDialog } from "./SettingsDialog";
import { ToolsDialog } from "./ToolsDialog";

/** There, Enter is the only way to a new line, and focus raises a keyboard over half the page. */
const touchScreen = matchMedia("(pointer: coarse)");

export function Composer({ chat, onSend }: { chat: Chat; onSend: (prompt: Prompt) => void }) {
  const input = useRef<HTMLTextAreaElement>(null);
  const picker = useRef<HTMLInputElement>(null);
  const [dialog, setDialog] = useState<"tools" | "settings" | undefined>(undefined);
  const [attaching, setAttaching] = useState(0);
  const draft = chat.draft.value;
  const settings = available(chat.settings.value);
  const isReady = isOnline.value && !!chatModels.value?.length && !chat.isAnswering.value && !attaching;
  const canSend = isReady && (!!draft.text.trim() || draft.attachments.length > 0);

  useLayoutEffect(() => {
    if (!touchScreen.matches) input.current?.focus();
  }, []);

  useLayoutEffect(() => {
    if (!input.current) return;
    input.current.style.height = "auto";
    input.current.style.height = `${input.current.scrollHeight}px`;
  }, [draft.text]);

  function send() {
    if (!canSend) return;
    chat.draft.value = NO_PROMPT;
    onSend({ ...draft, text: draft.text.trim() });
  }

  function changeAttachments(change: (attachments: Attachment[]) => Attachment[]) {
    chat.draft.value = { ...chat.draft.peek(), attachments: change(chat.draft.peek().attachments) };
  }

  async function add(files: File[]) {
    setAttaching((count) => count + 1);
    for (const file of files) {
      await attach(file, chat.id, settings).then(
        (made) => changeAttachments((all) => [...all, made]),
        report,
      );
    }
    setAttaching((count) => count - 1);
  }

  function receive(event: Event, data: DataTransfer | null) {
    // A copy from a spreadsheet has a picture of its text too.
    if (!data?.files.length || (event.type === "paste" && data.types.includes("text/rtf"))) return;
    event.preventDefault();
    void add([...data.files]);
  }

  function onKeyDown(event: KeyboardEvent) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || touchScreen.matches) return;
    event.preventDefault();
    send();
  }

  return (
    <div
      class="composer"
      onDragOver={(event) => event.dataTransfer?.types.includes("Files") && event.preventDefault()}
      onDrop={(event) => receive(event, event.dataTransfer)}
    >
      <Attachments
        attachments={draft.attachments}
        onRemove={(removed) => changeAttachments((all) => all.filter((it) => it !== removed))}
      />
      <textarea
        ref={input}
        id="message"
        rows={1}
        aria-label="Message"
        placeholder="Send a message"
        value={draft.text}
        onInput={(event) => (chat.draft.value = { ...draft, text: event.currentTarget.value })}
        onKeyDown={onKeyDown}
        onPaste={(event) => receive(event, event.clipboardData)}
      />
      <div class="controls">
        <Button icon={Paperclip} label="Attach files" onClick={() => picker.current?.click()} />
        <input
          ref={picker}
          type="file"
          multiple
          hidden
          onChange={({ currentTarget }) => {
            void add([...(currentTarget.files ?? [])]);
            currentTarget.value = "";
          }}
        />
        <Button icon={SlidersHorizontal} label="Chat settings" onClick={() => setDialog("settings")} />
        <Button
          kind={settings.tools.length ? "plain" : "ghost"}
          icon={Wrench}
          onClick={() => setDialog("tools")}
        >
          {settings.tools.length ? plural(settings.tools.length, "tool") : "Tools"}
        </Button>
        <span class="spacer" />
        {attaching > 0 && <span class="muted">Attaching…</span>}
        {!!chatModels.value?.length && (
          <select
            aria-label="Model"
            value={settings.model}
            onChange={(event) => chat.configure({ model: event.currentTarget.value })}
          >
            {chatModels.value.map((name) => (
              <option key={name} value={name}>
                {name}
              </option>
            ))}
          </select>
        )}
        {chat.isAnswering.value ? (
          <Button kind="primary" icon={Square} label="Stop" onClick={() => chat.stop()} />
        ) : (
          <Button kind="primary" icon={ArrowUp} label="Send" disabled={!canSend} onClick={send} />
        )}
      </div>
      {dialog === "tools" && <ToolsDialog chat={chat} onClose={() => setDialog(undefined)} />}
      {dialog === "settings" && <SettingsDialog chat={chat} onClose={() => setDialog(undefined)} />}
    </div>
  );
}
