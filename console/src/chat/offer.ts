// What a chat may choose from.

import { computed } from "@preact/signals";
import { cards, defaultModel, tools } from "../api/service";
import type { Settings } from "./settings";

/** A provider's model lists nothing, and is taken to support everything. */
export function supports(model: string, feature: string): boolean {
  const features = cards.value?.find(({ id }) => id === model)?.supports;
  return !features?.length || features.includes(feature);
}

export const chatModels = computed(() =>
  cards.value?.map(({ id }) => id).filter((id) => supports(id, "chat")),
);

/** The settings, less a model or tools that are no longer on offer. */
export function available(settings: Settings): Settings {
  const models = chatModels.value;
  if (!models) return settings;
  const model =
    [settings.model, defaultModel.value].find((it) => it && models.includes(it)) ?? models[0] ?? "";
  const names = supports(model, "tools") ? (tools.value?.data.map(({ name }) => name) ?? settings.tools) : [];
  return { ...settings, model, tools: settings.tools.filter((name) => names.includes(name)) };
}
