// Chats live in the browser. The service keeps only their runs.

import { signal } from "@preact/signals";
import { createStore, del, get, set, values } from "idb-keyval";
import type { Answer } from "../answer/answer";
import type { Prompt } from "./prompt";
import type { Settings } from "./settings";

export interface Summary {
  id: string;
  title: string;
  updated: number;
}

export interface Exchange {
  prompt: Prompt;
  answer: Answer;
  model: string;
  run?: string;
}

export interface StoredChat {
  settings: Settings;
  exchanges: Exchange[];
  /** Every run that it has started, those of discarded answers too. */
  runs: string[];
  updated: number;
}

// Apart, so that listing chats does not read their images.
const summaryStore = createStore("drover-chat-list", "summaries");
const chatStore = createStore("drover-chats", "chats");
const otherTabs = new BroadcastChannel("drover-chats");

/** The newest first. */
export const summaries = signal<Summary[]>([]);

export async function loadSummaries() {
  summaries.value = (await values<Summary>(summaryStore)).sort((a, b) => b.updated - a.updated);
}

export const loadChat = (id: string) => get<StoredChat>(id, chatStore);

export async function saveChat(summary: Summary, chat: StoredChat) {
  await Promise.all([set(summary.id, chat, chatStore), set(summary.id, summary, summaryStore)]);
  await announce(summary.id);
}

export async function eraseChat(id: string) {
  await Promise.all([del(id, chatStore), del(id, summaryStore)]);
  await announce(id);
}

function announce(id: string) {
  otherTabs.postMessage(id);
  return loadSummaries();
}

export function onChangeElsewhere(listener: (id: string) => Promise<void>) {
  otherTabs.onmessage = ({ data }: MessageEvent<string>) => void loadSummaries().then(() => listener(data));
}
