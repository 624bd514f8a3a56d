import { request, Unreachable } from "./client";
import { eventBatches } from "./streams";
import type { Failure, Finish, Message, RunEvent, Timings, Usage } from "./types";

const CHAT = "/v1/chat/completions";

interface Chunk {
  choices?: { delta: { content?: string; reasoning_content?: string }; finish_reason: string | null }[];
  usage?: Usage | null;
  timings?: Timings;
  error?: Failure;
  _toolEvent?: RunEvent;
  _messages?: Message[];
}

/** Starts a background run, hangs up, and gives the run's id. */
export async function startRun(body: object): Promise<string> {
  const response = await request(CHAT, { body: { ...body, stream: true, background: true } });
  void response.body?.cancel();
  const id = response.headers.get("x-run-id");
  if (!id) throw new Error("The reply has no x-run-id header. A proxy may have removed it.");
  return id;
}

/** For a service that stores no runs: a plain stream, read as a run's events. */
export async function* streamChat(body: object, signal: AbortSignal): AsyncGenerator<RunEvent[], void, void> {
  const streamed = { ...body, stream: true, stream_options: { include_usage: true } };
  // It is spread over the last two chunks.
  const finish: Finish = { type: "finish", reason: "", messages: [] };
  for await (const chunks of eventBatches<Chunk>(await request(CHAT, { body: streamed, signal }))) {
    const events: RunEvent[] = [];
    for (const chunk of chunks) {
      const choice = chunk.choices?.[0];
      if (choice?.delta.reasoning_content)
        events.push({ type: "reasoning", text: choice.delta.reasoning_content });
      if (choice?.delta.content) events.push({ type: "text", text: choice.delta.content });
      if (chunk._toolEvent) events.push(chunk._toolEvent);
      if (chunk.error) return yield [...events, { type: "error", error: chunk.error }];
      finish.reason = choice?.finish_reason ?? finish.reason;
      finish.messages = chunk._messages ?? finish.messages;
      finish.usage = chunk.usage ?? finish.usage;
      finish.timings = chunk.timings ?? finish.timings;
    }
    yield events;
  }
  if (!finish.reason) throw new Unreachable();
  yield [finish];
}
