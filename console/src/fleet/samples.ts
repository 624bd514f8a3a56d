// The last minutes of the service's counters, as rates. They are gathered on every page.

import { signal } from "@preact/signals";
import { fleet } from "../api/service";
import type { Totals } from "../api/types";

export const WINDOW_MS = 120_000;
/** Over a shorter time, a step's few tokens would make a spike. */
const MIN_INTERVAL_MS = 500;
/** A longer time between polls is drawn as a gap. */
export const MAX_INTERVAL_MS = 5000;

export interface Point {
  at: number;
  value: number;
}

export const samples = signal({ now: 0, tokensPerSecond: [] as Point[], firstTokenMs: [] as Point[] });

let last: (Totals & { at: number }) | undefined;

fleet.subscribe((fresh) => {
  const [at, before] = [Date.now(), last];
  if (!fresh || (before && at - before.at < MIN_INTERVAL_MS)) return;
  last = { ...fresh.totals, at };
  const recent = (points: Point[]) => points.filter((point) => at - point.at <= WINDOW_MS);
  const tokensPerSecond = recent(samples.peek().tokensPerSecond);
  const firstTokenMs = recent(samples.peek().firstTokenMs);
  // The counters start again with the service.
  if (before && at - before.at <= MAX_INTERVAL_MS && last.output_tokens >= before.output_tokens) {
    tokensPerSecond.push({
      at,
      value: ((last.output_tokens - before.output_tokens) * 1000) / (at - before.at),
    });
    const answers = last.first_tokens - before.first_tokens;
    if (answers > 0)
      firstTokenMs.push({ at, value: (last.first_token_ms - before.first_token_ms) / answers });
  }
  samples.value = { now: at, tokensPerSecond, firstTokenMs };
});
