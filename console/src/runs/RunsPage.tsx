import { ListTree } from "lucide-preact";
import { useCallback, useState } from "preact/hooks";
import { messageOf, Refusal } from "../api/client";
import { listRuns } from "../api/runs";
import { isOnline, storesRuns } from "../api/service";
import { href } from "../shell/route";
import { Button } from "../ui/Button";
import { Empty } from "../ui/Empty";
import { ago, plural } from "../ui/format";
import { Problem } from "../ui/Problem";
import { usePolled } from "../ui/usePolled";
import { lengthOf, RunActions, RunStatus, titleOf } from "./RunControls";
import "./runs.css";

const PAGE_SIZE = 50;

export function RunsPage() {
  return (
    <div class="page">
      <h1>Runs</h1>
      {storesRuns.value ? (
        <RunList />
      ) : (
        <Empty icon={ListTree} title="This service stores no runs">
          <p>
            Set <code>run_retention</code> under <code>[server]</code> to keep them.
          </p>
        </Empty>
      )}
    </div>
  );
}

function RunList() {
  const [limit, setLimit] = useState(PAGE_SIZE);
  const { value: runs, error, reload } = usePolled(useCallback(() => listRuns(limit), [limit]));
  if (!runs) return error instanceof Refusal ? <Problem message={messageOf(error)} /> : null;
  if (!runs.data.length) {
    return (
      <Empty icon={ListTree} title="No runs yet">
        <p>
          Each answer in a chat is stored here, as is any request with <code>background</code> set.
        </p>
      </Empty>
    );
  }
  return (
    <div class={isOnline.value ? "sections" : "sections stale"}>
      <ul class="card rows" aria-label="Runs">
        {runs.data.map((run) => (
          <li key={run.id} class="run">
            <a href={href("runs", run.id)}>
              <strong class="clipped">{titleOf(run)}</strong>
              <small class="muted">
                {[run.model, ago(run.created_at * 1000), lengthOf(run)].join(" · ")}
                {run.usage && ` · ${plural(run.usage.completion_tokens, "token")}`}
              </small>
            </a>
            <RunStatus run={run} />
            <RunActions run={run} onCancelled={reload} onDeleted={reload} />
          </li>
        ))}
      </ul>
      {runs.has_more && <Button onClick={() => setLimit(limit + PAGE_SIZE)}>Show older runs</Button>}
    </div>
  );
}
