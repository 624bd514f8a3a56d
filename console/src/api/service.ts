// What the service holds, kept fresh by one poll that also shows whether it is there.

import { batch, computed, signal } from "@preact/signals";
import { isStatus, json, messageOf, Refusal, sleep } from "./client";
import { key } from "./key";
import type { Fleet, List, ModelCard, Tools } from "./types";

const POLL_MS = 1000;
const TIMEOUT_MS = 10_000;

export const connection = signal<"connecting" | "online" | "offline" | "needs key" | "refused">("connecting");
/** Why the connection is "refused". */
export const refusal = signal("");
export const fleet = signal<Fleet | undefined>(undefined);
export const cards = signal<ModelCard[] | undefined>(undefined);
export const tools = signal<Tools | undefined>(undefined);

export const isOnline = computed(() => connection.value === "online");
export const storesRuns = computed(() => fleet.value?.stores_runs ?? true);
export const defaultModel = computed(() => fleet.value?.default_model);

/** What `cards` and `tools` were fetched for. Listing them may ask a provider, so they are not polled. */
let listedFor = "";
let newest = 0;

export async function refresh() {
  const number = ++newest;
  try {
    const fresh = await json<Fleet>("/v1/fleet", { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (number !== newest) return;
    batch(() => {
      fleet.value = fresh;
      connection.value = "online";
    });
    const subject = JSON.stringify([
      key.peek(),
      fresh.models.map((it) => [it.name, it.downloaded, it.capabilities]),
    ]);
    if (subject !== listedFor) {
      listedFor = subject;
      list().catch(() => (listedFor = ""));
    }
  } catch (error) {
    // A busy service is still there.
    if (number !== newest || isStatus(error, 429)) return;
    listedFor = "";
    refusal.value = messageOf(error);
    const isRefused = error instanceof Refusal && error.status < 500;
    connection.value = isStatus(error, 401) ? "needs key" : isRefused ? "refused" : "offline";
  }
}

async function list() {
  await Promise.all([
    json<List<ModelCard>>("/v1/models").then(({ data }) => (cards.value = data)),
    json<Tools>("/v1/tools").then((found) => (tools.value = found)),
  ]);
}

export async function watchService() {
  for (;;) {
    // Asking again with a key that was refused would only fill the log.
    if (!document.hidden && connection.peek() !== "needs key") await refresh();
    await sleep(POLL_MS);
  }
}
