import { Download, RefreshCw, X } from "lucide-preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { fleet } from "../api/service";
import { Button } from "../ui/Button";
import { bytes, duration } from "../ui/format";
import { Problem } from "../ui/Problem";
import { type Pull, pull, pulls } from "./pulls";

export function PullForm() {
  const [name, setName] = useState("");
  const input = useRef<HTMLInputElement>(null);

  // With no models, pulling one is all there is to do, and on a phone the field is below the fold.
  useLayoutEffect(() => {
    if (!fleet.peek()?.models.length) input.current?.focus();
  }, []);

  function submit(event: Event) {
    event.preventDefault();
    if (name.trim()) void pull(name.trim());
    setName("");
  }

  return (
    <>
      <form class="pull-form" onSubmit={submit}>
        <input
          ref={input}
          aria-label="Model to pull"
          placeholder="owner/repo on Hugging Face, such as unsloth/Qwen3.5-4B-GGUF"
          autocapitalize="none"
          spellcheck={false}
          required
          value={name}
          onInput={(event) => setName(event.currentTarget.value)}
        />
        <Button type="submit" kind="primary" icon={Download}>
          Pull
        </Button>
      </form>
      {pulls.value.map((it) => (
        <Progress key={it.model} pull={it} />
      ))}
    </>
  );
}

function Progress({
  pull: { model, status, completed, total, bytesPerSecond, error, cancel },
}: {
  pull: Pull;
}) {
  if (error) {
    return (
      <Problem message={`Could not pull \`${model}\`: ${error}`}>
        <Button icon={RefreshCw} label="Retry" onClick={() => void pull(model)} />
        <Button icon={X} label="Dismiss" onClick={cancel} />
      </Problem>
    );
  }
  const facts = [total ? `${bytes(completed)} of ${bytes(total)}` : status];
  if (bytesPerSecond > 0) {
    facts.push(
      `${bytes(bytesPerSecond)}/s`,
      `${duration(Math.ceil((total - completed) / bytesPerSecond) * 1000)} left`,
    );
  }
  return (
    <div class="card pull">
      <div class="subject">
        <strong>{model}</strong>
        <small class="muted">{facts.join(" · ")}</small>
      </div>
      <Button icon={X} label={`Stop pulling ${model}`} onClick={cancel} />
      <progress aria-label={`Pulling ${model}`} max={total || 1} value={completed} />
    </div>
  );
}
