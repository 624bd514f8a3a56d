// Folds a run's events into what the page shows. Every value is immutable, and can be stored as it is.

import type { Arguments, CallEvent, Failure, FileCard, Finish, RunEvent } from "../api/types";

/** Of a call's live output, the end. Its result replaces it anyway. */
const MAX_LIVE_OUTPUT = 64_000;

/** In milliseconds since 1970. */
interface Span {
  from: number;
  to: number;
}

export interface Passage extends Span {
  kind: "text" | "reasoning";
  text: string;
}

export interface Notice extends Span {
  kind: "nudge" | "restart";
  detail: string;
}

export interface Call extends Span {
  kind: "call";
  id: string;
  name: string;
  state: "writing" | "asking" | "running" | "done" | "failed" | "for client";
  /** The arguments' JSON, while the model writes it. */
  draft: string;
  arguments?: Arguments;
  approval?: { id: string; preview: string | null };
  /** When it was let run. */
  started?: number;
  output: string;
  files: FileCard[];
}

export type Part = Passage | Notice | Call;

export interface Answer {
  /** The number of the last event. */
  seen: number;
  model?: string;
  startedAt?: number;
  endedAt?: number;
  parts: Part[];
  finish?: Finish;
  error?: Failure;
}

export const NO_ANSWER: Answer = { seen: -1, parts: [] };

export const hasEnded = (answer: Answer) => answer.endedAt !== undefined;

export function textOf({ parts }: Answer): string {
  return parts
    .map((part) => (part.kind === "text" ? part.text : ""))
    .join("")
    .trim();
}

export function withEvents(before: Answer, events: RunEvent[]): Answer {
  const answer = { ...before, parts: [...before.parts] };
  for (const event of events) apply(answer, event);
  return answer;
}

function apply(answer: Answer, event: RunEvent) {
  const { parts } = answer;
  const at = event.at_ms ?? Date.now();
  const span = { from: at, to: at };
  answer.seen = event.number ?? answer.seen;
  switch (event.type) {
    case "started":
      answer.model = event.model;
      answer.startedAt = at;
      break;
    case "text":
    case "reasoning": {
      // A restart can fall inside a word or a code block, so the passage goes on across its notice.
      const index = parts.findLastIndex(({ kind }) => kind !== "restart");
      const last = parts[index];
      if (last?.kind === event.type) parts[index] = { ...last, text: last.text + event.text, to: at };
      else parts.push({ kind: event.type, text: event.text, ...span });
      break;
    }
    case "nudge":
      parts.push({ kind: "nudge", detail: "the model described a plan but called no tool", ...span });
      break;
    case "worker_restarted":
      parts.push({ kind: "restart", detail: event.reason, ...span });
      break;
    case "finish":
      answer.finish = event;
      answer.endedAt = at;
      break;
    case "error":
      answer.error = event.error;
      answer.endedAt = at;
      break;
    default:
      if ("tool_call_id" in event) applyToCall(parts, event, span);
  }
}

function applyToCall(parts: Part[], event: CallEvent, span: Span) {
  const id = event.tool_call_id;
  const found = parts.findLastIndex((part) => part.kind === "call" && part.id === id);
  const blank: Call = {
    kind: "call",
    id,
    name: "",
    state: "writing",
    draft: "",
    output: "",
    files: [],
    ...span,
  };
  const call = { ...(found < 0 ? blank : (parts[found] as Call)), to: span.to };
  if ("tool_name" in event) call.name = event.tool_name;
  if ("arguments" in event) [call.arguments, call.draft] = [event.arguments, ""];
  switch (event.type) {
    case "tool_arguments":
      call.draft += event.text;
      break;
    case "approval_required":
      call.state = "asking";
      call.approval = { id: event.approval_id, preview: event.preview };
      break;
    case "tool_call":
      call.state = "for client";
      break;
    case "tool_start":
      call.state = "running";
      call.started = span.from;
      break;
    case "tool_output":
      call.output = (call.output + event.text).slice(-MAX_LIVE_OUTPUT);
      break;
    case "tool_end":
      call.state = event.is_error ? "failed" : "done";
      call.output = event.result;
      call.files = event.files ?? [];
  }
  parts[found < 0 ? parts.length : found] = call;
}
