import { Download } from "lucide-preact";
import { useEffect, useState } from "preact/hooks";
import { fileUrl, IMAGE_TYPES } from "../api/files";
import type { FileCard } from "../api/types";
import { Button } from "../ui/Button";
import { bytes } from "../ui/format";
import { reveal } from "./ArgumentsView";

const MAX_PREVIEWS = 8;
const MAX_PREVIEW_BYTES = 20 << 20;
const DOWNLOAD_START_MS = 60_000;

/** What a call made. `images` are data URLs. */
export function Files({ files, images }: { files: FileCard[]; images: string[] }) {
  if (!files.length && !images.length) return null;
  const previews = files.filter((it) => IMAGE_TYPES.includes(it.media_type) && it.bytes <= MAX_PREVIEW_BYTES);
  return (
    <div class="files">
      {images.map((url) => (
        <img key={url} src={url} alt="The tool's image" />
      ))}
      {previews.slice(0, MAX_PREVIEWS).map((file) => (
        <Preview key={file.id} file={file} />
      ))}
      <div class="chips">
        {files.map((file) => (
          <Button
            key={file.id}
            icon={Download}
            label={`Download ${file.name}`}
            onClick={() => download(file)}
          >
            <span class="clipped">{reveal(file.name)}</span>
            <span class="muted">{bytes(file.bytes)}</span>
          </Button>
        ))}
      </div>
    </div>
  );
}

/** An `img` cannot send the key, so the file is fetched. One that has expired shows nothing. */
function Preview({ file }: { file: FileCard }) {
  const [url, setUrl] = useState("");
  useEffect(() => {
    const made = fileUrl(file.id).catch(() => "");
    void made.then(setUrl);
    return () => void made.then((it) => URL.revokeObjectURL(it));
  }, [file.id]);
  return url ? <img src={url} alt={file.name} onError={() => setUrl("")} /> : null;
}

async function download(file: FileCard) {
  const href = await fileUrl(file.id);
  Object.assign(document.createElement("a"), { href, download: file.name.split("/").at(-1) }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_START_MS);
}
