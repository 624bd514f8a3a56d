import { CircleStop, Trash2 } from "lucide-preact";
import { cancelRun, deleteRun } from "../api/runs";
import type { Run } from "../api/types";
import { Button } from "../ui/Button";
import { confirm } from "../ui/Dialog";
import { duration } from "../ui/format";
import { Status, type Tone } from "../ui/Status";

const TONES: Record<Run["status"], Tone> = {
  queued: "warn",
  in_progress: "busy",
  completed: "good",
  incomplete: "warn",
  failed: "bad",
  cancelled: "idle",
};

export const titleOf = (run: Run) => run.title || "Untitled";

/** The service gives these times in whole seconds. */
export function lengthOf({ created_at, ended_at }: Run): string {
  const seconds = (ended_at ?? Math.floor(Date.now() / 1000)) - created_at;
  return seconds < 1 ? "under 1 s" : duration(seconds * 1000);
}

export function RunStatus({ run }: { run: Run }) {
  if (run.approval_id && !run.ended_at) return <Status tone="warn">needs approval</Status>;
  return <Status tone={TONES[run.status]}>{run.status.replace("in_progress", "running")}</Status>;
}

interface Props {
  run: Run;
  onCancelled: () => unknown;
  onDeleted: () => unknown;
}

export function RunActions({ run, onCancelled, onDeleted }: Props) {
  const name = `“${titleOf(run)}”`;

  async function cancel() {
    const detail = `${name} will stop where it is, and cannot be resumed.`;
    if (await confirm({ title: "Cancel this run?", detail, action: "Cancel the run" })) {
      await cancelRun(run.id).then(onCancelled);
    }
  }

  async function remove() {
    const detail = `${name} will be ${run.ended_at ? "" : "cancelled, and "}deleted with its files.`;
    if (await confirm({ title: "Delete this run?", detail, action: "Delete" }))
      await deleteRun(run.id).then(onDeleted);
  }

  return (
    <div class="actions">
      {!run.ended_at && (
        <Button icon={CircleStop} label={`Cancel the run ${name}`} onClick={cancel}>
          Cancel
        </Button>
      )}
      <Button icon={Trash2} label={`Delete the run ${name}`} onClick={remove} />
    </div>
  );
}
