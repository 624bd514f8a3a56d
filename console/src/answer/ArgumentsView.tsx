import type { Arguments } from "../api/types";
import { Code } from "../markdown/Markdown";

/** The argument that is a tool's program, and its language. */
const PROGRAMS = new Map([
  ["python", { name: "code", language: "python" }],
  ["terminal", { name: "command", language: "bash" }],
]);

/** Spells out the characters that could hide or reorder what the reader is asked to approve. */
export function reveal(text: string): string {
  const spell = (character: string) => `\\u{${character.codePointAt(0)?.toString(16)}}`;
  return text.replace(/(?![\n\t]|\r\n)[\p{Cc}\p{Bidi_Control}\u200b\ufeff]/gu, spell);
}

const show = (value: unknown) => reveal(typeof value === "string" ? value : JSON.stringify(value, null, 2));

/** One line, for a call that is folded. */
export function summarize(values: Arguments = {}): string {
  const first = values.path ?? Object.values(values)[0];
  return typeof first === "string" ? reveal(first.trim().slice(0, 200).split("\n")[0] ?? "") : "";
}

export function ArgumentsView({ tool, values }: { tool: string; values: Arguments }) {
  const program = PROGRAMS.get(tool);
  const others = Object.entries(values).filter(([name]) => name !== program?.name);
  if (!Object.keys(values).length) return null;
  return (
    <div class="pane arguments">
      {program && program.name in values && (
        <Code code={show(values[program.name])} language={program.language} />
      )}
      {others.length > 0 && (
        <dl>
          {others.map(([name, value]) => (
            <div key={name}>
              <dt>{reveal(name)}</dt>
              <dd>{show(value)}</dd>
            </div>
          ))}
        </dl>
      )}
    </div>
  );
}
