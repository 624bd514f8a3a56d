import { signal } from "@preact/signals";

const ITEM = "drover.key";

export const key = signal(sessionStorage.getItem(ITEM) ?? localStorage.getItem(ITEM) ?? "");

/** Unless it is remembered, the key lasts as long as the tab. */
export function setKey(value: string, remember = false) {
  sessionStorage.removeItem(ITEM);
  localStorage.removeItem(ITEM);
  if (value) (remember ? localStorage : sessionStorage).setItem(ITEM, value);
  key.value = value;
}
