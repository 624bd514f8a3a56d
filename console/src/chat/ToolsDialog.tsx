import { tools } from "../api/service";
import { Choice } from "../ui/Choice";
import { Dialog } from "../ui/Dialog";
import { Quoted } from "../ui/Problem";
import type { Chat } from "./chat";
import { available, supports } from "./offer";

const APPROVALS = {
  all: "Every call",
  changes: "Calls that can change things",
  none: "What the config requires",
};
const NUDGES = { "": "The model's default", on: "On", off: "Off" };

export function ToolsDialog({ chat, onClose }: { chat: Chat; onClose: () => void }) {
  const settings = chat.settings.value;
  const { model } = available(settings);
  const { data, warnings } = tools.value ?? { data: [], warnings: [] };

  function toggle(name: string, isOn: boolean) {
    const others = settings.tools.filter((other) => other !== name);
    chat.configure({ tools: isOn ? [...others, name] : others });
  }

  return (
    <Dialog title="Tools" onClose={onClose}>
      <p class="muted">
        {data.length
          ? "They run on the service's machine."
          : tools.value
            ? "The service offers no tools."
            : "Waiting for the service's list…"}
      </p>
      {!supports(model, "tools") && (
        <p class="warning">{model} cannot call tools, so it gets none of these.</p>
      )}
      {warnings.map((warning) => (
        <p key={warning} class="warning">
          <Quoted text={warning} />
        </p>
      ))}
      <div class="tool-list">
        {data.map(({ name, description }) => (
          <label key={name} class="check" title={description}>
            <input
              type="checkbox"
              aria-label={name}
              checked={settings.tools.includes(name)}
              onChange={(event) => toggle(name, event.currentTarget.checked)}
            />
            <span class="clipped">
              <strong>{name}</strong>
              <small class="clipped muted">{description}</small>
            </span>
          </label>
        ))}
      </div>
      <div class="fields">
        <Choice
          label="Ask before"
          value={settings.approval}
          options={APPROVALS}
          onChange={(approval) => chat.configure({ approval })}
        />
        <Choice
          label="Nudge a model that only plans"
          value={settings.nudge}
          options={NUDGES}
          onChange={(nudge) => chat.configure({ nudge })}
        />
      </div>
      <label class="field">
        Project folder
        <input
          placeholder="None: the chat has a folder of its own"
          spellcheck={false}
          value={settings.workdir}
          onInput={(event) => chat.configure({ workdir: event.currentTarget.value })}
        />
      </label>
      {settings.workdir && (
        <label class="check">
          <input
            type="checkbox"
            checked={settings.readOnly}
            onChange={(event) => chat.configure({ readOnly: event.currentTarget.checked })}
          />
          Read only
        </label>
      )}
    </Dialog>
  );
}
