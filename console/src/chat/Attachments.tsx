import { FileText, X } from "lucide-preact";
import { Button } from "../ui/Button";
import type { Attachment } from "./prompt";

interface Props {
  attachments: Attachment[];
  onRemove?: (attachment: Attachment) => void;
}

export function Attachments({ attachments, onRemove }: Props) {
  if (!attachments.length) return null;
  return (
    <ul class="attachments">
      {attachments.map((it, index) => (
        <li key={index}>
          {"url" in it ? (
            <img src={it.url} alt={it.name} />
          ) : (
            <>
              <FileText />
              <span class="clipped">{it.name}</span>
            </>
          )}
          {onRemove && <Button icon={X} label={`Remove ${it.name}`} onClick={() => onRemove(it)} />}
        </li>
      ))}
    </ul>
  );
}
