// What the user sends: text, images and files.

import { IMAGE_TYPES, uploadFile } from "../api/files";
import type { ContentPart, Message } from "../api/types";
import { bytes } from "../ui/format";
import type { Settings } from "./settings";

const MAX_IMAGE_BYTES = 20 << 20;
const MAX_QUOTED_BYTES = 256 << 10;

/** `text` is what the model reads of it. */
export type Attachment = { name: string; url: string } | { name: string; text: string };

export interface Prompt {
  text: string;
  attachments: Attachment[];
}

export const NO_PROMPT: Prompt = { text: "", attachments: [] };

/** A file goes into the chat's folder if a tool could read it there, and otherwise into the message. */
export async function attach(file: File, chat: string, { tools, workdir }: Settings): Promise<Attachment> {
  const { name } = file;
  if (IMAGE_TYPES.includes(file.type)) {
    if (file.size > MAX_IMAGE_BYTES) throw new Error(`${name} is larger than ${bytes(MAX_IMAGE_BYTES)}.`);
    return { name, url: await dataUrl(file) };
  }
  if (!workdir.trim() && tools.some((tool) => ["python", "terminal", "read_file"].includes(tool))) {
    const { filename } = await uploadFile(file, chat);
    return { name, text: `The file ${JSON.stringify(filename)} is in your work folder.` };
  }
  const content = file.size <= MAX_QUOTED_BYTES ? await file.text() : undefined;
  if (content === undefined || /[\0\ufffd]/.test(content)) {
    throw new Error(
      `${name} is neither an image nor a text of at most ${bytes(MAX_QUOTED_BYTES)}.\n` +
        "hint: turn on the `python` tool, with no project folder, and attach it again",
    );
  }
  return { name, text: `<file name=${JSON.stringify(name)}>\n${content}\n</file>` };
}

function dataUrl(file: File): Promise<string> {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result as string);
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    reader.readAsDataURL(file);
  });
}

export function userMessage(prompt: Prompt): Message {
  const images: ContentPart[] = [];
  const texts: string[] = [];
  for (const it of prompt.attachments) {
    if ("url" in it) images.push({ type: "image_url", image_url: { url: it.url } });
    else texts.push(it.text);
  }
  const text = [prompt.text, ...texts].filter(Boolean).join("\n\n");
  if (!images.length) return { role: "user", content: text };
  return { role: "user", content: text ? [...images, { type: "text", text }] : images };
}
