// The JSON of the service's public routes, as far as the console reads it.

export type Arguments = Record<string, unknown>;

export type ContentPart = { type: "text"; text: string } | { type: "image_url"; image_url: { url: string } };

/** A chat completion's message. Those that the service wrote have more fields, and go back unchanged. */
export interface Message {
  role: string;
  content: string | ContentPart[] | null;
  tool_call_id?: string;
}

export interface Usage {
  prompt_tokens: number;
  completion_tokens: number;
  prompt_tokens_details?: { cached_tokens: number };
}

export interface Timings {
  queue_ms: number;
  load_ms: number;
  prompt_ms: number;
  generation_ms: number;
}

export interface FileCard {
  id: string;
  name: string;
  bytes: number;
  media_type: string;
}

export interface Failure {
  code: string;
  message: string;
}

export interface Finish {
  type: "finish";
  reason: string;
  messages: Message[];
  usage?: Usage;
  timings?: Timings;
}

export type CallEvent = { tool_call_id: string } & (
  | { type: "tool_arguments"; tool_name: string; text: string }
  | { type: "tool_start" | "tool_call"; tool_name: string; arguments: Arguments }
  | { type: "tool_output"; text: string }
  | { type: "tool_end"; result: string; is_error: boolean; files?: FileCard[] }
  | {
      type: "approval_required";
      approval_id: string;
      tool_name: string;
      arguments: Arguments;
      preview: string | null;
    }
);

/** Only a stored run's events have a number and a time. */
export type RunEvent = { number?: number; at_ms?: number } & (
  | { type: "started"; model: string }
  | { type: "text" | "reasoning"; text: string }
  | CallEvent
  | { type: "nudge"; attempt: number }
  | { type: "worker_restarted"; reason: string }
  | Finish
  | { type: "error" | "detached"; error: Failure }
);

export interface Run {
  id: string;
  status: "queued" | "in_progress" | "completed" | "incomplete" | "failed" | "cancelled";
  api: string;
  model: string;
  title: string;
  session_id: string | null;
  created_at: number;
  ended_at: number | null;
  approval_id: string | null;
  usage: Usage | null;
}

export interface List<T> {
  data: T[];
  has_more: boolean;
}

export interface Device {
  name: string;
  total_bytes: number;
  free_bytes: number;
  models: { model: string; bytes: number }[];
}

export interface Worker {
  model: string;
  backend: string;
  pid: number;
  state: string;
  devices: string[];
  memory_bytes: number;
  context: number;
  active: number;
  parallel: number;
  expires_in_seconds: number | null;
  warnings: string[];
}

export interface Queue {
  model: string;
  waiting: number;
  running: number;
  deaths: number;
}

export interface Model {
  name: string;
  source: string;
  backend: string | null;
  downloaded: boolean;
  size_bytes: number | null;
  context: number | null;
  state: string;
  aliases: string[];
  capabilities: string[] | null;
  problem: string | null;
  removable: boolean;
}

/** Counters since the service started. */
export interface Totals {
  output_tokens: number;
  first_tokens: number;
  first_token_ms: number;
}

export interface Fleet {
  admin: boolean;
  stores_runs: boolean;
  default_model: string | null;
  devices: Device[];
  workers: Worker[];
  queues: Queue[];
  models: Model[];
  totals: Totals;
}

/** An entry of `/v1/models`, which also lists providers' models. */
export interface ModelCard {
  id: string;
  context_length: number | null;
  supports: string[] | null;
}

export interface Tools {
  data: { name: string; description: string }[];
  warnings: string[];
}
