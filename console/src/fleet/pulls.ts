// Downloads under way. They go on while another page is shown.

import { signal } from "@preact/signals";
import { messageOf, request, Unreachable } from "../api/client";
import { refresh } from "../api/service";
import { jsonLines } from "../api/streams";

/** The speed is an average over about this long. */
const SPEED_WINDOW_MS = 5000;

export interface Pull {
  model: string;
  status: string;
  completed: number;
  total: number;
  bytesPerSecond: number;
  error?: string;
  cancel: () => void;
}

interface Progress {
  status?: string;
  digest?: string;
  total?: number;
  completed?: number;
  error?: string;
}

export const pulls = signal<Pull[]>([]);

export async function pull(model: string) {
  if (pulls.peek().some((it) => it.model === model && !it.error)) return;
  const connection = new AbortController();
  const drop = () => (pulls.value = pulls.peek().filter((it) => it.model !== model));
  const cancel = () => (connection.abort(), drop());
  const update = (change: Partial<Pull>) => {
    if (connection.signal.aborted) return;
    pulls.value = pulls.peek().map((it) => (it.model === model ? { ...it, ...change } : it));
  };
  pulls.value = [...drop(), { model, status: "starting", completed: 0, total: 0, bytesPerSecond: 0, cancel }];
  try {
    await download(model, connection.signal, update);
    await refresh();
    drop();
  } catch (error) {
    update({ error: messageOf(error) });
  }
}

async function download(model: string, signal: AbortSignal, update: (change: Partial<Pull>) => void) {
  const files = new Map<string, Progress>();
  const sum = (field: "completed" | "total") =>
    [...files.values()].reduce((all, it) => all + (it[field] ?? 0), 0);
  let marks: { at: number; completed: number }[] = [];
  for await (const line of jsonLines<Progress>(await request("/api/pull", { body: { model }, signal }))) {
    if (line.error) throw new Error(line.error);
    if (line.status === "success") return;
    if (line.total) files.set(line.digest ?? "", line);
    const [at, completed] = [performance.now(), sum("completed")];
    if (completed) marks = [...marks.filter((mark) => at - mark.at < SPEED_WINDOW_MS), { at, completed }];
    const since = marks[0] ?? { at, completed };
    const bytesPerSecond = at - since.at > 500 ? ((completed - since.completed) * 1000) / (at - since.at) : 0;
    update({ status: line.status ?? "", completed, total: sum("total"), bytesPerSecond });
  }
  throw new Unreachable();
}
