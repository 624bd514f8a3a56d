// One conversation: sending, following and stopping its answers.

import { batch, computed, signal } from "@preact/signals";
import { hasEnded, NO_ANSWER, textOf, withEvents } from "../answer/answer";
import { startRun, streamChat } from "../api/chat";
import { isStatus, messageOf, Refusal, sleep, Unreachable } from "../api/client";
import { cancelRun, deleteRun, followRun, listRuns } from "../api/runs";
import { storesRuns } from "../api/service";
import type { Message, RunEvent } from "../api/types";
import { report } from "../ui/Toasts";
import { available } from "./offer";
import { NO_PROMPT, type Prompt, userMessage } from "./prompt";
import { lastSettings, rememberSettings, requestFields, type Settings } from "./settings";
import { eraseChat, type Exchange, saveChat, type StoredChat } from "./storage";

const TITLE_CHARACTERS = 80;
const RUNS_SEARCHED = 1000;
const SEARCHES = 3;
const LOST = "The connection closed before this answer ended.";

export class Chat {
  readonly settings = signal(lastSettings.peek());
  readonly exchanges = signal<Exchange[]>([]);
  readonly draft = signal(NO_PROMPT);
  readonly isAnswering = computed(() => this.exchanges.value.some(({ answer }) => !hasEnded(answer)));
  private runs: string[] = [];
  private updated = 0;
  /** Set while this tab is starting or reading the last answer. */
  private reading?: AbortController;
  private isStopWanted = false;

  /** The id is also the `session_id`, which keeps the tools' folder from one answer to the next. */
  constructor(readonly id: string) {}

  /** Whether letting go of its connection would lose the answer. */
  get holdsAnswer() {
    return !!this.reading && !this.last?.run;
  }

  private get last() {
    return this.exchanges.peek().at(-1);
  }

  restore(stored: StoredChat | undefined) {
    this.detach();
    batch(() => {
      this.settings.value = { ...lastSettings.peek(), ...stored?.settings };
      this.exchanges.value = stored?.exchanges ?? [];
    });
    this.runs = stored?.runs ?? [];
    this.updated = stored?.updated ?? 0;
  }

  configure(change: Partial<Settings>) {
    this.settings.value = { ...this.settings.peek(), ...change };
    rememberSettings(this.settings.peek());
    void this.save();
  }

  send(prompt: Prompt) {
    const settings = available(this.settings.peek());
    const earlier = this.exchanges.peek();
    const system = settings.system.trim() ? [{ role: "system", content: settings.system }] : [];
    const messages = [...system, ...earlier.flatMap(history), userMessage(prompt)];
    const body = { ...requestFields(settings), messages, session_id: this.id };
    this.exchanges.value = [...earlier, { prompt, answer: NO_ANSWER, model: settings.model }];
    [this.updated, this.isStopWanted] = [Date.now(), false];
    void this.read(async (signal) => {
      await this.save();
      if (!storesRuns.peek()) return streamChat(body, signal);
      return this.follow(await this.start(body, signal), signal);
    });
  }

  /** Goes on reading an unfinished answer. */
  attach() {
    if (this.reading || !this.isAnswering.peek()) return;
    void this.read(async (signal) => this.follow(this.last?.run ?? (await this.awaitRun(signal)), signal));
  }

  /** A stored run goes on without its reader. */
  detach() {
    this.reading?.abort();
    this.reading = undefined;
  }

  async stop() {
    this.isStopWanted = true;
    if (this.last?.run || storesRuns.peek()) {
      const run = this.last?.run ?? (await this.findRun());
      if (run) await cancelRun(run);
    } else {
      this.detach();
      this.fail("cancelled", "");
    }
  }

  /** Takes the last exchange back, and gives its prompt. */
  undo(): Prompt {
    const prompt = this.last?.prompt ?? NO_PROMPT;
    this.exchanges.value = this.exchanges.peek().slice(0, -1);
    return prompt;
  }

  async erase() {
    const unnamed = this.holdsAnswer && storesRuns.peek() ? await this.findRun() : undefined;
    for (const run of unnamed ? [...this.runs, unnamed] : this.runs) {
      await deleteRun(run).catch((error: unknown) => {
        if (!isStatus(error, 400, 404)) throw error;
      });
    }
    this.restore(undefined);
    await eraseChat(this.id);
  }

  private async read(open: (signal: AbortSignal) => Promise<AsyncIterable<RunEvent[]>>) {
    const reading = (this.reading = new AbortController());
    try {
      for await (const events of await open(reading.signal)) {
        if (!reading.signal.aborted) this.see(events);
      }
    } catch (error) {
      if (!reading.signal.aborted) this.fail(this.isStopWanted ? "cancelled" : "", messageOf(error));
    } finally {
      if (this.reading === reading) this.reading = undefined;
    }
  }

  private async start(body: object, signal: AbortSignal): Promise<string> {
    try {
      return await startRun(body);
    } catch (error) {
      if (error instanceof Unreachable) return this.awaitRun(signal);
      if (error instanceof Refusal && error.run) this.runs.push(error.run);
      throw error;
    }
  }

  private async follow(run: string, signal: AbortSignal) {
    signal.throwIfAborted();
    if (this.last?.run !== run) {
      this.runs.push(run);
      this.changeLast((last) => ({ ...last, run }));
      await this.save();
    }
    if (this.isStopWanted) cancelRun(run).catch(report);
    return followRun(run, this.last?.answer.seen ?? -1, signal);
  }

  /** The service names a run only once its model has loaded, or after ten seconds. Until then it has to be looked up. */
  private async findRun(): Promise<string | undefined> {
    const { data } = await listRuns(RUNS_SEARCHED);
    return data.find((run) => run.session_id === this.id && !this.runs.includes(run.id))?.id;
  }

  /** After a reload or a broken connection that came before the run's name. */
  private async awaitRun(signal: AbortSignal): Promise<string> {
    for (let misses = 0; misses < SEARCHES && storesRuns.peek(); await sleep(1000)) {
      signal.throwIfAborted();
      const run = await this.findRun().catch(() => null);
      if (run) return run;
      if (run !== null) misses++;
    }
    throw new Error(LOST);
  }

  private see(events: RunEvent[]) {
    this.changeLast((last) => ({ ...last, answer: withEvents(last.answer, events) }));
    if (!this.isAnswering.peek()) void this.save();
  }

  private fail(code: string, message: string) {
    this.see([{ type: "error", error: { code, message } }]);
  }

  private changeLast(change: (last: Exchange) => Exchange) {
    const last = this.last;
    if (last) this.exchanges.value = this.exchanges.peek().with(-1, change(last));
  }

  private async save() {
    const exchanges = this.exchanges.peek();
    const first = exchanges[0]?.prompt;
    if (!first) return;
    const title = (first.text || (first.attachments[0]?.name ?? "")).slice(0, TITLE_CHARACTERS);
    const { id, updated, runs } = this;
    await saveChat(
      { id, title, updated },
      { settings: this.settings.peek(), exchanges, runs, updated },
    ).catch((error: unknown) => report(`The browser could not store this chat: ${messageOf(error)}`));
  }
}

/** A prompt that got no answer is left out, so that one which is refused does not spoil the rest of the chat. */
function history({ prompt, answer }: Exchange): Message[] {
  const text = textOf(answer);
  const messages = answer.finish?.messages ?? (text ? [{ role: "assistant", content: text }] : []);
  return messages.length ? [userMessage(prompt), ...messages] : [];
}
