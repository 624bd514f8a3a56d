import { Check, Copy, LoaderCircle, type LucideIcon } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { sleep } from "../api/client";
import { copy } from "./clipboard";
import { report } from "./Toasts";

interface Props {
  /** The accessible name, where the text alone is not enough. It is the tooltip of a button without text. */
  label?: string;
  icon?: LucideIcon;
  kind?: "plain" | "primary" | "danger" | "ghost";
  type?: "button" | "submit";
  disabled?: boolean;
  /** While a returned promise is pending the button is busy, and its failure is reported. */
  onClick?: () => unknown;
  children?: ComponentChildren;
}

export function Button({ label, icon, children, kind, type = "button", disabled, onClick }: Props) {
  const [isBusy, setBusy] = useState(false);
  const Icon = isBusy && icon ? LoaderCircle : icon;

  function click(event: Event) {
    if (isBusy || disabled) return event.preventDefault();
    const result = onClick?.();
    if (!(result instanceof Promise)) return;
    setBusy(true);
    void result.catch(report).finally(() => setBusy(false));
  }

  return (
    <button
      type={type}
      class={`button ${kind ?? (children ? "plain" : "ghost")} ${children ? "" : "square"}`}
      aria-label={label}
      title={children ? undefined : label}
      // A `disabled` button would drop the keyboard's focus.
      aria-disabled={isBusy || disabled}
      onClick={click}
    >
      {Icon && <Icon class={isBusy ? "spin" : ""} />}
      {children}
    </button>
  );
}

export function CopyButton({ label, text }: { label: string; text: string }) {
  const [isCopied, setCopied] = useState(false);

  async function click() {
    await copy(text);
    setCopied(true);
    void sleep(1500).then(() => setCopied(false));
  }

  return <Button label={isCopied ? "Copied" : label} icon={isCopied ? Check : Copy} onClick={click} />;
}
