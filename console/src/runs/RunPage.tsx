import { ArrowLeft, SearchX } from "lucide-preact";
import { useCallback, useEffect, useState } from "preact/hooks";
import { type Answer, NO_ANSWER, withEvents } from "../answer/answer";
import { isStatus } from "../api/client";
import { followRun, getRun } from "../api/runs";
import type { Run } from "../api/types";
import { summaries } from "../chat/storage";
import { go, href } from "../shell/route";
import { Empty } from "../ui/Empty";
import { count } from "../ui/format";
import { usePolled } from "../ui/usePolled";
import { lengthOf, RunActions, RunStatus, titleOf } from "./RunControls";
import { Timeline } from "./Timeline";

function useAnswer(id: string): Answer {
  const [answer, setAnswer] = useState(NO_ANSWER);
  useEffect(() => {
    const reading = new AbortController();
    void (async () => {
      for await (const events of followRun(id, -1, reading.signal))
        setAnswer((last) => withEvents(last, events));
    })();
    return () => reading.abort();
  }, [id]);
  return answer;
}

export function RunPage({ id }: { id: string }) {
  const { value: run, error, reload } = usePolled(useCallback(() => getRun(id), [id]));
  const answer = useAnswer(id);
  return (
    <div class="page">
      <a class="back" href={href("runs")}>
        <ArrowLeft />
        All runs
      </a>
      {isStatus(error, 400, 404) ? (
        <Empty icon={SearchX} title="There is no such run">
          <p>It has expired or been deleted, or it belongs to another API key.</p>
        </Empty>
      ) : (
        run && (
          <div class="sections">
            <header class="run-header">
              <h1>{titleOf(run)}</h1>
              <RunActions run={run} onCancelled={reload} onDeleted={() => go("runs")} />
            </header>
            <Facts run={run} />
            <Timeline run={run} answer={answer} />
          </div>
        )
      )}
    </div>
  );
}

function Facts({ run }: { run: Run }) {
  const chat = summaries.value.find(({ id }) => id === run.session_id);
  const facts = {
    Status: <RunStatus run={run} />,
    Model: run.model,
    Started: new Date(run.created_at * 1000).toLocaleString(undefined, {
      dateStyle: "medium",
      timeStyle: "short",
    }),
    Time: lengthOf(run),
    Tokens: run.usage && `${count(run.usage.prompt_tokens)} in, ${count(run.usage.completion_tokens)} out`,
    From: chat ? <a href={href("chat", chat.id)}>This browser's chat</a> : run.api.replace("_", " "),
    ID: <code>{run.id}</code>,
  };
  return (
    <dl class="card facts">
      {Object.entries(facts).map(
        ([name, value]) =>
          value && (
            <div key={name}>
              <dt>{name}</dt>
              <dd>{value}</dd>
            </div>
          ),
      )}
    </dl>
  );
}
