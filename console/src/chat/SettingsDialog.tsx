import { Choice } from "../ui/Choice";
import { Dialog } from "../ui/Dialog";
import type { Chat } from "./chat";

const EFFORTS: Record<string, string> = {
  "": "The model's default",
  none: "Off",
  low: "Low",
  medium: "Medium",
  high: "High",
};

export function SettingsDialog({ chat, onClose }: { chat: Chat; onClose: () => void }) {
  const { system, temperature, effort } = chat.settings.value;
  return (
    <Dialog title="Chat settings" onClose={onClose}>
      <label class="field">
        System prompt
        <textarea
          rows={5}
          placeholder="The model's default"
          value={system}
          onInput={(event) => chat.configure({ system: event.currentTarget.value })}
        />
      </label>
      <div class="fields">
        <label class="field">
          Temperature
          <input
            type="number"
            min="0"
            max="2"
            step="any"
            placeholder="The model's default"
            defaultValue={temperature}
            onInput={(event) => chat.configure({ temperature: event.currentTarget.value })}
          />
        </label>
        <Choice
          label="Reasoning"
          value={effort}
          options={EFFORTS}
          onChange={(it) => chat.configure({ effort: it })}
        />
      </div>
    </Dialog>
  );
}
