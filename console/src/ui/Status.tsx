export type Tone = "good" | "busy" | "warn" | "bad" | "idle";

export function Status({ tone, children }: { tone: Tone; children: string }) {
  return <span class={`status ${tone}`}>{children}</span>;
}
