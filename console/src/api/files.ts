import { json, request } from "./client";

/** No browser finds a script in these. An SVG can hold one. */
export const IMAGE_TYPES = ["image/gif", "image/jpeg", "image/png", "image/webp"];

export function uploadFile(file: File, session: string) {
  const body = new FormData();
  body.set("session_id", session);
  body.set("file", file);
  return json<{ filename: string }>("/v1/files", { body });
}

/** The caller revokes the URL. It has the page's origin, so it must never name a type that could run. */
export async function fileUrl(id: string): Promise<string> {
  const blob = await (await request(`/v1/files/${encodeURIComponent(id)}/content`)).blob();
  const type = IMAGE_TYPES.includes(blob.type) ? blob.type : "application/octet-stream";
  return URL.createObjectURL(blob.slice(0, blob.size, type));
}
