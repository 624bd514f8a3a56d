// Markdown as models write it: GitHub's, with TeX.

import { Marked, type TokenizerAndRendererExtension } from "marked";

const escape = (text: string) => text.replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);

const BLOCK_MATH = /^ {0,3}(?:\$\$((?:[^$]|\$(?!\$))+)\$\$|\\\[((?:[^\\]|\\[^\]])+)\\\]) *(?:\n|$)/;
const DISPLAY_MATH = /^(?:\$\$([^$]+)\$\$|\\\[(\s[^]+?)\\\])/;
// Pandoc's rule for single dollars, which leaves "$5 and $10" alone.
const INLINE_MATH = /^(?:\\\((.+?)\\\)|\$(?!\s)([^$`\n]*[^$`\s\\])\$(?!\w))/;

function math(
  name: string,
  level: "block" | "inline",
  pattern: RegExp,
  kind: string,
): TokenizerAndRendererExtension {
  return {
    name,
    level,
    start: (source) => (level === "inline" ? /\$|\\[([]/ : /\n(?:\$\$|\\\[)\n/).exec(source)?.index,
    tokenizer(source) {
      const match = pattern.exec(source);
      return match ? { type: name, raw: match[0], text: match[1] ?? match[2] } : undefined;
    },
    renderer: (token) => `<span class="math ${kind}">${escape(token.text as string)}</span>`,
  };
}

export const parser = new Marked({
  breaks: true,
  extensions: [
    math("blockMath", "block", BLOCK_MATH, "display"),
    math("displayMath", "inline", DISPLAY_MATH, "display"),
    math("inlineMath", "inline", INLINE_MATH, "inline"),
  ],
  // HTML is never recognized, so it is escaped as any other text is. Models do break lines in tables with <br>.
  tokenizer: {
    html: () => undefined,
    tag(source) {
      const raw = /^<br ?\/?>/i.exec(source)?.[0];
      return raw
        ? { type: "html", raw, text: "<br>", block: false, inLink: false, inRawBlock: false }
        : undefined;
    },
  },
  renderer: {
    // Loading it would send whatever the model put in the address to that host.
    image: ({ href, text }) => `<a href="${escape(href)}">[Image${text && `: ${escape(text)}`}]</a>`,
    checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
  },
});
