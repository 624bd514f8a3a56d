// The chats that this tab has open.

import { signal } from "@preact/signals";
import { Chat } from "./chat";
import { lastSettings } from "./settings";
import { loadChat, onChangeElsewhere } from "./storage";

/** A browser opens six connections to a host, and each answer that is followed holds one. */
const MAX_FOLLOWED = 3;

/** The one that was shown last comes last. */
const opened = new Map<string, Chat>();

/** `crypto.randomUUID` is missing over plain HTTP to another machine. */
function newChat(): Chat {
  const numbers = crypto.getRandomValues(new Uint32Array(3));
  return new Chat(`chat-${Array.from(numbers, (number) => number.toString(36)).join("")}`);
}

/** What "New chat" shows, until its first message. */
export const blankChat = signal(newChat());

export function keepBlankChat() {
  opened.set(blankChat.peek().id, blankChat.peek());
  blankChat.value = newChat();
}

lastSettings.subscribe((settings) => (blankChat.peek().settings.value = settings));

export const openedChat = (id: string) => opened.get(id);

export async function readChat(id: string): Promise<Chat> {
  const stored = opened.has(id) ? undefined : await loadChat(id);
  const chat = opened.get(id) ?? new Chat(id);
  if (!opened.has(id)) chat.restore(stored);
  opened.set(id, chat);
  return chat;
}

export function showChat(chat: Chat) {
  opened.delete(chat.id);
  opened.set(chat.id, chat);
  const answering = [...opened.values()].filter((it) => it.isAnswering.peek() && !it.holdsAnswer);
  answering.slice(0, -MAX_FOLLOWED).forEach((it) => it.detach());
  chat.attach();
}

onChangeElsewhere(async (id) => {
  const [chat, stored] = [opened.get(id), await loadChat(id)];
  if (!chat || chat.holdsAnswer) return;
  chat.restore(stored);
  // Until it has a run, the answer is the other tab's to read.
  if (stored?.exchanges.at(-1)?.run) chat.attach();
});
