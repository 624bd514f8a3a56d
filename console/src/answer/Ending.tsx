import { CircleStop } from "lucide-preact";
import type { Finish } from "../api/types";
import { count, duration, plural, rate } from "../ui/format";
import { Problem } from "../ui/Problem";
import type { Answer } from "./answer";

const REASONS = new Map([
  ["cancelled", "Stopped."],
  ["length", "The answer was cut off at the token limit, or where the context is full."],
  ["content_filter", "The provider declined to go on."],
]);

/** Says why an answer ended, unless the model ended it. */
export function Ending({ answer: { error, finish } }: { answer: Answer }) {
  if (error && error.code !== "cancelled") return <Problem message={error.message} />;
  const reason = REASONS.get(error?.code ?? finish?.reason ?? "");
  if (!reason) return null;
  return (
    <p class="notice">
      <CircleStop />
      {reason}
    </p>
  );
}

/** Where the time went, a fact a line. */
export function breakdown({ usage, timings }: Finish): string[] {
  const cached = usage?.prompt_tokens_details?.cached_tokens ?? 0;
  const lines = usage ? [`Prompt: ${plural(usage.prompt_tokens, "token")}, ${count(cached)} cached`] : [];
  if (timings) {
    const { queue_ms, load_ms, prompt_ms, generation_ms } = timings;
    lines.push(`Queue: ${duration(queue_ms)}`, `Load: ${duration(load_ms)}`);
    lines.push(`Prefill: ${duration(prompt_ms)}`, `Generation: ${duration(generation_ms)}`);
  }
  return lines;
}

export function Speed({ finish }: { finish: Finish }) {
  const { usage, timings } = finish;
  if (!usage) return null;
  return (
    <span title={breakdown(finish).join("\n")}>
      {plural(usage.completion_tokens, "token")}
      {!!timings?.generation_ms &&
        ` · ${rate((usage.completion_tokens * 1000) / timings.generation_ms)} tokens/s`}
    </span>
  );
}
