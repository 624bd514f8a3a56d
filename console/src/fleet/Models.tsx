import { Download, Play, Power, Trash2 } from "lucide-preact";
import { type Options, request } from "../api/client";
import { refresh } from "../api/service";
import type { Fleet, Model } from "../api/types";
import { Button } from "../ui/Button";
import { confirm } from "../ui/Dialog";
import { bytes, count } from "../ui/format";
import { Quoted } from "../ui/Problem";
import { Status } from "../ui/Status";
import { pull } from "./pulls";

async function change(path: string, model: string, method: Options["method"] = "POST") {
  await request(path, { method, body: { model } });
  await refresh();
}

async function remove({ name, size_bytes }: Model) {
  const detail = `Its files${size_bytes ? ` (${bytes(size_bytes)})` : ""} will be deleted, except any that another model shares.`;
  if (await confirm({ title: `Remove ${name}?`, detail, action: "Remove" }))
    await change("/api/delete", name, "DELETE");
}

export function Models({ fleet }: { fleet: Fleet }) {
  if (!fleet.models.length) return <p class="card nothing">There are no models on this machine yet.</p>;
  return (
    <ul class="card rows" aria-label="Models">
      {fleet.models.map((model) => (
        <li key={model.name} class="model">
          <div class="subject">
            <strong title={model.source}>{model.name}</strong>
            {model.name === fleet.default_model && <span class="tag">default</span>}
            {model.state === "ready" && <Status tone="good">loaded</Status>}
            {model.state === "loading" && <Status tone="warn">loading</Status>}
            <small class="muted">{describe(model)}</small>
          </div>
          {fleet.admin && <Actions model={model} />}
          {model.problem && (
            <p class="warning">
              <Quoted text={model.problem} />
            </p>
          )}
        </li>
      ))}
    </ul>
  );
}

function describe(model: Model): string {
  const facts = [
    model.downloaded ? model.backend : "not downloaded",
    model.size_bytes && bytes(model.size_bytes),
    model.context && `context ${count(model.context)}`,
    model.capabilities?.filter((it) => it !== "completion").join(", "),
    model.aliases.length && `also ${model.aliases.join(", ")}`,
  ];
  return facts.filter(Boolean).join(" · ");
}

function Actions({ model }: { model: Model }) {
  const { name } = model;
  const [text, icon, act] = !model.downloaded
    ? (["Pull", Download, () => pull(name)] as const)
    : model.state === "ready"
      ? (["Unload", Power, () => change("/v1/fleet/unload", name)] as const)
      : (["Load", Play, () => change("/v1/fleet/load", name)] as const);
  return (
    <div class="actions">
      {model.removable && <Button icon={Trash2} label={`Remove ${name}`} onClick={() => remove(model)} />}
      <Button icon={icon} label={`${text} ${name}`} disabled={model.state === "loading"} onClick={act}>
        {text}
      </Button>
    </div>
  );
}
