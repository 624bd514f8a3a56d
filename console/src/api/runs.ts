import { isStatus, json, request, sleep } from "./client";
import { eventBatches } from "./streams";
import type { List, Run, RunEvent } from "./types";

const RETRY_MS = 1000;
const GONE = "This run is no longer stored, or belongs to another API key.";

const path = (id: string) => `/v1/runs/${encodeURIComponent(id)}`;

export const listRuns = (limit: number) => json<List<Run>>(`/v1/runs?limit=${limit}`);
export const getRun = (id: string) => json<Run>(path(id));
export const cancelRun = (id: string) => json<Run>(`${path(id)}/cancel`, { method: "POST" });
export const deleteRun = (id: string) => json(path(id), { method: "DELETE" });

export function answerApproval(id: string, approve: boolean) {
  return json(`/v1/approvals/${encodeURIComponent(id)}`, { body: { approve } });
}

/** A run's events after the given one, until its end. It attaches again whenever the connection breaks. */
export async function* followRun(id: string, after: number, signal: AbortSignal): AsyncGenerator<RunEvent[]> {
  while (!signal.aborted) {
    try {
      const response = await request(`${path(id)}/events?after=${after}`, { signal });
      for await (const batch of eventBatches<RunEvent>(response)) {
        if (signal.aborted) return;
        after = batch.findLast((event) => event.number !== undefined)?.number ?? after;
        yield batch;
        if (batch.some(({ type }) => type === "finish" || type === "error")) return;
      }
    } catch (error) {
      if (isStatus(error, 400, 404)) {
        yield [{ type: "error", error: { code: "not_found", message: GONE } }];
        return;
      }
    }
    await sleep(RETRY_MS);
  }
}
