import type { Fleet, Queue, Worker } from "../api/types";
import { bytes, count, duration } from "../ui/format";
import { Quoted } from "../ui/Problem";
import { Status } from "../ui/Status";

export function Workers({ fleet: { workers, queues } }: { fleet: Fleet }) {
  // Between a worker's death and its successor, or while there is no room, a queue has no worker.
  const unserved = queues.filter(
    (it) => it.waiting + it.running > 0 && !workers.some(({ model }) => model === it.model),
  );
  if (!workers.length && !unserved.length) {
    return <p class="card nothing">No model is loaded. Each loads when it is first asked for.</p>;
  }
  return (
    <ul class="card rows" aria-label="Workers">
      {workers.map((worker, index) => (
        <Row
          key={index}
          model={worker.model}
          worker={worker}
          queue={queues.find((it) => it.model === worker.model)}
        />
      ))}
      {unserved.map((queue) => (
        <Row key={queue.model} model={queue.model} queue={queue} />
      ))}
    </ul>
  );
}

function Row({ model, worker, queue }: { model: string; worker?: Worker; queue?: Queue }) {
  const state = worker?.state === "ready" && worker.active ? "answering" : (worker?.state ?? "waiting");
  const facts = {
    Running: worker ? `${worker.active} of ${worker.parallel}` : "–",
    Queued: count(queue?.waiting ?? 0),
    Restarts: count(queue?.deaths ?? 0),
    Memory: worker ? bytes(worker.memory_bytes) : "–",
    "Unloads in":
      worker?.expires_in_seconds == null ? "–" : duration(Math.max(worker.expires_in_seconds, 1) * 1000),
  };
  const about = worker && [
    worker.backend,
    worker.devices.join(", "),
    worker.context && `context ${count(worker.context)}`,
    worker.pid && `pid ${worker.pid}`,
  ];
  return (
    <li class="worker">
      <div class="subject">
        <strong>{model}</strong>
        <Status tone={state === "ready" ? "good" : state === "answering" ? "busy" : "warn"}>{state}</Status>
        <small class="muted">{about?.filter(Boolean).join(" · ")}</small>
      </div>
      <dl class="facts">
        {Object.entries(facts).map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
      </dl>
      {worker?.warnings.map((warning) => (
        <p key={warning} class="warning">
          <Quoted text={warning} />
        </p>
      ))}
    </li>
  );
}
