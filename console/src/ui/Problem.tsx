import { CircleAlert } from "lucide-preact";
import type { ComponentChildren } from "preact";

/** The service's messages quote names in backticks. */
export function Quoted({ text }: { text: string }) {
  return <>{text.split(/`([^`\n]+)`/).map((piece, index) => (index % 2 ? <code>{piece}</code> : piece))}</>;
}

export function Problem({ message, children }: { message: string; children?: ComponentChildren }) {
  return (
    <div class="problem" role="alert">
      <CircleAlert />
      <p>
        <Quoted text={message} />
      </p>
      {children}
    </div>
  );
}
