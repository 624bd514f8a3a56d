import { key } from "./key";

/** The service answered, and refused. */
export class Refusal extends Error {
  constructor(
    readonly status: number,
    message: string,
    /** A background run can be stored although it fails at once. */
    readonly run: string | null,
  ) {
    super(message);
  }
}

export class Unreachable extends Error {
  constructor() {
    super("Drover cannot be reached.");
  }
}

export interface Options {
  method?: "POST" | "DELETE";
  body?: object;
  signal?: AbortSignal;
  /** In place of the stored one. */
  key?: string;
}

export async function request(path: string, options: Options = {}): Promise<Response> {
  const { body, signal, method = body ? "POST" : "GET", key: secret = key.peek() } = options;
  const headers = new Headers(secret ? { authorization: `Bearer ${secret}` } : {});
  const isForm = body instanceof FormData;
  if (body && !isForm) headers.set("content-type", "application/json");
  const sent = fetch(path, {
    method,
    headers,
    signal,
    cache: "no-store",
    body: isForm ? body : JSON.stringify(body),
  });
  const response = await sent.catch(() => {
    signal?.throwIfAborted();
    throw new Unreachable();
  });
  if (!response.ok)
    throw new Refusal(response.status, await explanation(response), response.headers.get("x-run-id"));
  return response;
}

export async function json<T>(path: string, options?: Options): Promise<T> {
  return (await request(path, options)).json() as Promise<T>;
}

/** Reads OpenAI's error shape and Ollama's. A proxy's error has neither. */
async function explanation(response: Response): Promise<string> {
  type Body = { error?: string | { message?: string } } | null;
  const error = ((await response.json().catch(() => null)) as Body)?.error;
  return (
    (typeof error === "string" ? error : error?.message) ??
    `The request failed with status ${response.status}.`
  );
}

export function isStatus(error: unknown, ...statuses: number[]): error is Refusal {
  return error instanceof Refusal && statuses.includes(error.status);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export function sleep(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms));
}
