import type { ComponentChildren } from "preact";
import { type Answer, hasEnded, type Part } from "../answer/answer";
import { breakdown, Ending, Speed } from "../answer/Ending";
import { PartView, visibleParts } from "../answer/PartView";
import type { Run } from "../api/types";
import { duration } from "../ui/format";

const NAMES = { text: "Text", reasoning: "Reasoning", call: "Tool call", nudge: "Nudge", restart: "Restart" };

/** Each step, with when it began and a bar for its share of the run. */
export function Timeline({ run, answer }: { run: Run; answer: Answer }) {
  const { startedAt, endedAt, finish } = answer;
  const parts = visibleParts(answer);
  // The run's own start is known only to the second, which would dwarf a short run's steps.
  const start = startedAt ?? parts[0]?.from ?? endedAt ?? run.created_at * 1000;
  const end = endedAt ?? Math.max(Date.now(), parts.at(-1)?.to ?? 0);
  const isOpen = (part: Part) => part.kind === "call" && ["asking", "running"].includes(part.state);
  const whole = { start, length: Math.max(end - start, 1) };
  return (
    <ol class="timeline" aria-label="Timeline">
      {startedAt !== undefined && (
        <Step name="Start" kind="edge" from={start} to={parts[0]?.from ?? end} whole={whole}>
          <p class="notice">{answer.model} took the prompt.</p>
        </Step>
      )}
      {parts.map((part, index) => (
        <Step
          key={index}
          name={NAMES[part.kind]}
          kind={part.kind}
          from={part.from}
          to={isOpen(part) ? end : part.to}
          whole={whole}
        >
          <PartView part={part} answer={answer} />
        </Step>
      ))}
      {hasEnded(answer) && (
        <Step name="End" kind="edge" from={end} to={end} whole={whole}>
          <Ending answer={answer} />
          {finish && (
            <p class="muted">
              <Speed finish={finish} />
              <br />
              {breakdown(finish).join(" · ")}
            </p>
          )}
        </Step>
      )}
      {answer.seen < 0 && !run.ended_at && <li class="notice">Waiting for the model…</li>}
    </ol>
  );
}

interface StepProps {
  name: string;
  kind: string;
  from: number;
  to: number;
  whole: { start: number; length: number };
  children: ComponentChildren;
}

function Step({ name, kind, from, to, whole, children }: StepProps) {
  const percent = (ms: number) => `${(ms / whole.length) * 100}%`;
  return (
    <li class="step" data-kind={kind}>
      <div class="when">
        <strong>{name}</strong>
        <span class="muted">+{duration(from - whole.start)}</span>
        <span class="track" title={`Took ${duration(to - from)}`}>
          <i style={{ left: `min(${percent(from - whole.start)}, 100% - 4px)`, width: percent(to - from) }} />
        </span>
      </div>
      <div class="answer">{children}</div>
    </li>
  );
}
