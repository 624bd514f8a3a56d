import { signal } from "@preact/signals";
import { X } from "lucide-preact";
import { messageOf } from "../api/client";
import { Problem } from "./Problem";

const MAX_SHOWN = 3;
const messages = signal<string[]>([]);

function dismiss(message: string) {
  messages.value = messages.value.filter((other) => other !== message);
}

/** Shows a failure until it is dismissed, since its hint may take a while to follow. */
export function report(error: unknown) {
  const message = messageOf(error);
  dismiss(message);
  messages.value = [...messages.value, message].slice(-MAX_SHOWN);
}

export function Toasts() {
  return (
    <div class="toasts">
      {messages.value.map((message) => (
        <Problem key={message} message={message}>
          <button class="button ghost square" aria-label="Dismiss" onClick={() => dismiss(message)}>
            <X />
          </button>
        </Problem>
      ))}
    </div>
  );
}
