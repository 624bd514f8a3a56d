// Routes live in the fragment, so the service has one page to serve.

import { signal } from "@preact/signals";

const PAGES = ["chat", "fleet", "runs"] as const;
export type Page = (typeof PAGES)[number];

function current(): { page: Page; id: string } {
  const [, name, id = ""] = /^#\/(\w+)(?:\/([\w-]+))?/.exec(location.hash) ?? [];
  const page = PAGES.find((it) => it === name);
  return page ? { page, id } : { page: "chat", id: "" };
}

export const route = signal(current());
addEventListener("hashchange", () => (route.value = current()));

export const href = (page: Page, id = "") => `#/${page}${id && `/${id}`}`;

export function go(page: Page, id = "") {
  location.hash = href(page, id);
  route.value = current();
}
