// One block of Markdown, from its HTML to its nodes.

import temml from "temml";
import { copy } from "../ui/clipboard";
import { report } from "../ui/Toasts";
import { highlight } from "./highlight";
import { sanitize } from "./sanitize";

export function renderBlock(html: string): HTMLElement {
  const block = element("div", "block", sanitize(html));
  block.querySelectorAll("a").forEach(finishLink);
  block.querySelectorAll("pre").forEach(finishCode);
  block.querySelectorAll("table").forEach(finishTable);
  block.querySelectorAll<HTMLElement>(".math").forEach(typeset);
  return block;
}

function element(tag: string, className: string, ...children: (Node | string)[]): HTMLElement {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function finishLink(link: HTMLAnchorElement) {
  // The tooltip shows where it leads, whatever its text claims.
  if (link.href) Object.assign(link, { target: "_blank", rel: "noopener noreferrer", title: link.href });
  else link.replaceWith(...link.childNodes);
}

function finishCode(pre: HTMLPreElement) {
  const code = pre.textContent.replace(/\n$/, "");
  const language = pre.firstElementChild?.className.replace("language-", "") ?? "";
  const button = element("button", "button ghost", "Copy");
  button.onblur = button.onpointerleave = () => (button.textContent = "Copy");
  button.onclick = () => copy(pre.textContent).then(() => (button.textContent = "Copied"), report);
  const header = element("div", "code-header", element("span", "", language), button);
  const frame = element("div", "code", header);
  pre.replaceWith(frame);
  pre.replaceChildren(highlight(code, language));
  frame.append(pre);
}

function finishTable(table: HTMLTableElement) {
  const scroller = element("div", "table");
  table.replaceWith(scroller);
  scroller.append(table);
}

function typeset(span: HTMLElement) {
  const source = span.textContent;
  try {
    temml.render(source, span, {
      displayMode: span.matches(".display"),
      throwOnError: true,
      maxSize: [10, 100],
    });
  } catch {
    span.replaceChildren(element("code", "", source));
  }
  // `\ref` links to a fragment, which is a route here.
  for (const link of span.querySelectorAll("[href]")) link.removeAttribute("href");
}
