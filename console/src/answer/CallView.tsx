import { Check, ChevronRight, FilePen, FileText, SquareCode, SquareTerminal, Wrench, X } from "lucide-preact";
import { useRef, useState } from "preact/hooks";
import { answerApproval } from "../api/runs";
import { Button } from "../ui/Button";
import { duration } from "../ui/format";
import { Status, type Tone } from "../ui/Status";
import { type Answer, type Call, hasEnded } from "./answer";
import { ArgumentsView, summarize } from "./ArgumentsView";
import { Files } from "./Files";
import { Diff, isDiff, Output } from "./Output";

const ICONS = new Map([
  ["python", SquareCode],
  ["terminal", SquareTerminal],
  ["read_file", FileText],
  ["edit_file", FilePen],
]);

/** No event marks a denial; it is the call's result. */
const DENIED = /^The user (denied|did not approve) this call/;

function statusOf(call: Call, isOver: boolean): [Tone, string] {
  if (call.state === "done") return ["good", duration(call.to - (call.started ?? call.from))];
  if (call.state === "failed")
    return call.approval && DENIED.test(call.output) ? ["idle", "Denied"] : ["bad", "Failed"];
  if (call.state === "for client") return ["idle", "Sent to the client"];
  if (isOver) return ["idle", "Stopped"];
  if (call.state === "asking") return ["warn", "Needs approval"];
  return ["busy", call.state === "writing" ? "Writing" : "Running"];
}

export function CallView({ call, answer }: { call: Call; answer: Answer }) {
  const [chosen, choose] = useState<boolean | undefined>(undefined);
  const header = useRef<HTMLButtonElement>(null);
  const isOver = hasEnded(answer);
  const question = call.state === "asking" && !isOver ? call.approval : undefined;
  // Nobody should approve what they cannot see. A file that was only read is seldom worth the room.
  const isOpen = !!question || (chosen ?? !(call.name === "read_file" && call.state !== "failed"));
  const [tone, status] = statusOf(call, isOver);
  const Icon = ICONS.get(call.name) ?? Wrench;
  const hasDiff = call.name === "edit_file" && call.state === "done" && isDiff(call.output);
  return (
    <section class={question ? "call asking" : "call"} aria-label={`Call to ${call.name}`}>
      <button ref={header} class="disclosure" aria-expanded={isOpen} onClick={() => choose(!isOpen)}>
        <Icon />
        <strong>{call.name}</strong>
        <span class="summary">{!isOpen || hasDiff ? summarize(call.arguments) : ""}</span>
        <Status tone={tone}>{status}</Status>
        <ChevronRight class="chevron" />
      </button>
      {isOpen && (
        <>
          {call.draft && <Output text={unescapeJson(call.draft)} label="Arguments so far" isLive={!isOver} />}
          {call.arguments && !hasDiff && <ArgumentsView tool={call.name} values={call.arguments} />}
          {question?.preview && <Diff text={question.preview} />}
          {hasDiff && <Diff text={call.output} />}
          {call.output && !hasDiff && (
            <Output text={call.output} label="Output" isLive={call.state === "running"} />
          )}
        </>
      )}
      <Files files={call.files} images={imagesOf(call, answer)} />
      {question && (
        <Approval
          id={question.id}
          tool={call.name}
          onAnswer={() => header.current?.focus({ preventScroll: true })}
        />
      )}
    </section>
  );
}

/** Its buttons go away once one is pressed, so `onAnswer` has to move the focus. */
function Approval({ id, tool, onAnswer }: { id: string; tool: string; onAnswer: () => void }) {
  const [isAnswered, setAnswered] = useState(false);
  const answer = (approve: boolean) => async () => {
    onAnswer();
    await answerApproval(id, approve);
    setAnswered(true);
  };
  return (
    <div class="approval">
      <span role="alert">
        Run <strong>{tool}</strong>?
      </span>
      <Button icon={X} disabled={isAnswered} onClick={answer(false)}>
        Deny
      </Button>
      <Button icon={Check} kind="primary" disabled={isAnswered} onClick={answer(true)}>
        Approve
      </Button>
    </div>
  );
}

/** Half a JSON text cannot be parsed, but its strings can be made readable. */
function unescapeJson(draft: string): string {
  return draft.replace(/\\(["\\nt])/g, (_, code: string) => ({ n: "\n", t: "\t" })[code] ?? code);
}

/** A result's own images, such as an MCP tool's screenshot, arrive only with the finish. */
function imagesOf(call: Call, { finish }: Answer): string[] {
  const content = finish?.messages.find((message) => message.tool_call_id === call.id)?.content;
  const urls = Array.isArray(content)
    ? content.map((it) => (it.type === "image_url" ? it.image_url.url : ""))
    : [];
  return urls.filter((url) => /^data:image\/(gif|jpeg|png|webp);/.test(url));
}
