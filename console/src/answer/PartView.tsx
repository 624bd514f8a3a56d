import { Brain, ChevronRight, Hand, RotateCw } from "lucide-preact";
import { useState } from "preact/hooks";
import { Markdown } from "../markdown/Markdown";
import { duration } from "../ui/format";
import { usePinnedScroll } from "../ui/usePinnedScroll";
import { type Answer, hasEnded, type Notice, type Part, type Passage } from "./answer";
import { CallView } from "./CallView";
import "./answer.css";

/** Leaves out the blank lines that separate one turn from the next. */
export function visibleParts({ parts }: Answer): Part[] {
  return parts.filter((part) => !("text" in part) || /\S/.test(part.text));
}

export function PartView({ part, answer }: { part: Part; answer: Answer }) {
  const isLive = !hasEnded(answer) && part === answer.parts.findLast(({ kind }) => kind !== "restart");
  switch (part.kind) {
    case "text":
      return <Markdown text={part.text} isLive={isLive} />;
    case "reasoning":
      return <Reasoning passage={part} isLive={isLive} />;
    case "call":
      return <CallView call={part} answer={answer} />;
    default:
      return <NoticeView notice={part} />;
  }
}

/** Open while the model thinks, unless the reader has chosen otherwise. */
function Reasoning({ passage, isLive }: { passage: Passage; isLive: boolean }) {
  const [chosen, choose] = useState<boolean | undefined>(undefined);
  const isOpen = chosen ?? isLive;
  const { scroller } = usePinnedScroll<HTMLDivElement>(isOpen && isLive);
  return (
    <div class="reasoning">
      <button class="disclosure" aria-expanded={isOpen} onClick={() => choose(!isOpen)}>
        <Brain class={isLive ? "pulse" : ""} />
        {isLive ? "Thinking…" : `Thought for ${duration(passage.to - passage.from)}`}
        <ChevronRight class="chevron" />
      </button>
      {isOpen && (
        <div ref={scroller} class={isLive ? "thoughts live" : "thoughts"}>
          <Markdown text={passage.text} isLive={isLive} />
        </div>
      )}
    </div>
  );
}

function NoticeView({ notice }: { notice: Notice }) {
  const [Icon, title] = notice.kind === "nudge" ? [Hand, "Nudged"] : [RotateCw, "Worker restarted"];
  return (
    <p class="notice">
      <Icon />
      <span>
        <strong>{title}:</strong> {notice.detail}
      </span>
    </p>
  );
}
