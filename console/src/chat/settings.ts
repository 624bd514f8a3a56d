import { signal } from "@preact/signals";

const ITEM = "drover.settings";

/** An empty text leaves the choice to the service. */
export interface Settings {
  model: string;
  system: string;
  temperature: string;
  effort: string;
  tools: string[];
  approval: "all" | "changes" | "none";
  nudge: "" | "on" | "off";
  workdir: string;
  readOnly: boolean;
}

const DEFAULTS: Settings = {
  model: "",
  system: "",
  temperature: "",
  effort: "",
  tools: [],
  approval: "changes",
  nudge: "",
  workdir: "",
  readOnly: false,
};

function stored(): Settings {
  try {
    return { ...DEFAULTS, ...(JSON.parse(localStorage.getItem(ITEM) ?? "{}") as Partial<Settings>) };
  } catch {
    return DEFAULTS;
  }
}

/** What a new chat starts with: the settings that were chosen last. */
export const lastSettings = signal(stored());

export function rememberSettings(settings: Settings) {
  lastSettings.value = settings;
  localStorage.setItem(ITEM, JSON.stringify(settings));
}

/** A field that is undefined is left out of the JSON. */
export function requestFields(settings: Settings): object {
  const { model, temperature, effort, tools, approval, nudge, workdir, readOnly } = settings;
  const loop = {
    enabled_tools: tools,
    stream_tool_arguments: true,
    confirm_tool_calls: approval === "all" || undefined,
    confirm_changes: approval === "changes" || undefined,
    nudge_tool_calls: nudge ? nudge === "on" : undefined,
    workdir: workdir.trim() || undefined,
    read_only: (workdir.trim() && readOnly) || undefined,
  };
  return {
    model,
    temperature: temperature ? Number(temperature) : undefined,
    reasoning_effort: effort || undefined,
    // A model's own defaults could turn tools on, which would then run unasked.
    ...(tools.length ? loop : { enable_tools: false }),
  };
}
