// Streamed bodies. `EventSource` cannot send a key, so these read `fetch` responses.

import { createParser } from "eventsource-parser";
import { Unreachable } from "./client";

/** The service sends a keep-alive every five seconds, so a stream this quiet has lost its connection. */
const SILENCE_MS = 20_000;

async function* pieces(response: Response, silenceMs?: number): AsyncGenerator<string> {
  if (!response.body) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const close = () => void reader.cancel().catch(() => {});
  try {
    for (;;) {
      const watchdog = silenceMs && setTimeout(close, silenceMs);
      const { done, value } = await reader.read().finally(() => clearTimeout(watchdog));
      if (done) return;
      yield value;
    }
  } catch {
    throw new Unreachable();
  } finally {
    close();
  }
}

/** Server-sent events, in the batches in which they arrive, so that a replay renders once and not per token. */
export async function* eventBatches<T>(response: Response): AsyncGenerator<T[]> {
  const batch: T[] = [];
  const parser = createParser({
    onEvent({ data }) {
      if (data !== "[DONE]") batch.push(JSON.parse(data) as T);
    },
  });
  for await (const piece of pieces(response, SILENCE_MS)) {
    parser.feed(piece);
    if (batch.length) yield batch.splice(0);
  }
}

export async function* jsonLines<T>(response: Response): AsyncGenerator<T> {
  let unfinished = "";
  for await (const piece of pieces(response)) {
    const lines = (unfinished + piece).split("\n");
    unfinished = lines.pop() ?? "";
    for (const line of lines) if (line.trim()) yield JSON.parse(line) as T;
  }
}
