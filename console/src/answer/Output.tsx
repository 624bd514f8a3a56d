import { useMemo } from "preact/hooks";
import { usePinnedScroll } from "../ui/usePinnedScroll";
import { reveal } from "./ArgumentsView";

/** As a terminal would leave it: no colour codes, and only the last state of a progress bar. */
function plain(output: string): string {
  // eslint-disable-next-line no-control-regex
  const lines = output.replace(/\x1b\[[\d;?]*[A-Za-z]/g, "").split("\n");
  return lines.map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n");
}

export function Output({ text, label, isLive }: { text: string; label: string; isLive: boolean }) {
  const { scroller } = usePinnedScroll<HTMLDivElement>(isLive);
  const shown = useMemo(() => plain(text), [text]);
  return (
    <div ref={scroller} class="pane output" role="group" aria-label={label}>
      <pre>{shown}</pre>
    </div>
  );
}

export const isDiff = (text: string) => /^@@ .* @@/m.test(text);

/** A unified diff. */
export function Diff({ text }: { text: string }) {
  const lines = useMemo(() => {
    let isInHunk = false;
    return reveal(text.replace(/\n$/, ""))
      .split("\n")
      .map((line) => {
        isInHunk ||= line.startsWith("@@");
        if (!isInHunk || line.startsWith("@@")) return <span class="muted">{line}</span>;
        if (line.startsWith("+")) return <ins>{line}</ins>;
        return line.startsWith("-") ? <del>{line}</del> : <span>{line}</span>;
      });
  }, [text]);
  return (
    <div class="pane diff" role="group" aria-label="Diff">
      <pre>{lines}</pre>
    </div>
  );
}
