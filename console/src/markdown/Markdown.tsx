import { useLayoutEffect, useRef } from "preact/hooks";
import { highlight } from "./highlight";
import { MarkdownStream } from "./stream";
import "temml/dist/Temml-Local.css";
import "./markdown.css";

const MIN_PAUSE_MS = 30;
/** A block that is slow to render, such as a long listing, renders less often, so that the page stays responsive. */
const PAUSE_PER_RENDER = 8;

export function Markdown({ text, isLive }: { text: string; isLive: boolean }) {
  const root = useRef<HTMLDivElement>(null);
  const stream = useRef<MarkdownStream | undefined>(undefined);
  const due = useRef(0);

  useLayoutEffect(() => {
    const render = () => {
      if (!root.current) return;
      const start = performance.now();
      try {
        (stream.current ??= new MarkdownStream(root.current)).update(text, !isLive);
      } catch {
        // Thousands of nested quotes overflow the parser's stack.
        root.current.textContent = text;
        stream.current = undefined;
      }
      due.current = start + Math.max(MIN_PAUSE_MS, (performance.now() - start) * PAUSE_PER_RENDER);
    };
    const wait = isLive ? due.current - performance.now() : 0;
    if (wait <= 0) return render();
    const timer = setTimeout(render, wait);
    return () => clearTimeout(timer);
  }, [text, isLive]);

  return <div ref={root} class="markdown" />;
}

export function Code({ code, language }: { code: string; language: string }) {
  const pre = useRef<HTMLPreElement>(null);
  useLayoutEffect(() => pre.current?.replaceChildren(highlight(code, language)), [code, language]);
  return <pre ref={pre} />;
}
