import { ArrowDown, Boxes } from "lucide-preact";
import { useEffect, useState } from "preact/hooks";
import logo from "../shell/logo.svg";
import { go } from "../shell/route";
import { Button } from "../ui/Button";
import { Empty } from "../ui/Empty";
import { report } from "../ui/Toasts";
import { usePinnedScroll } from "../ui/usePinnedScroll";
import type { Chat } from "./chat";
import { blankChat, keepBlankChat, openedChat, readChat, showChat } from "./chats";
import { Composer } from "./Composer";
import { ExchangeView } from "./ExchangeView";
import { chatModels } from "./offer";
import type { Prompt } from "./prompt";
import "./chat.css";

export function ChatPage({ id }: { id: string }) {
  const [, setLoaded] = useState<Chat | undefined>(undefined);
  useEffect(() => {
    if (id) readChat(id).then((chat) => (showChat(chat), setLoaded(chat)), report);
  }, [id]);
  const chat = id ? openedChat(id) : blankChat.value;
  return chat ? <Conversation key={chat.id} chat={chat} /> : null;
}

function Conversation({ chat }: { chat: Chat }) {
  const { scroller, isAtEnd, scrollToEnd } = usePinnedScroll<HTMLDivElement>();
  const exchanges = chat.exchanges.value;

  function send(prompt: Prompt) {
    chat.send(prompt);
    scrollToEnd();
    if (chat !== blankChat.peek()) return;
    keepBlankChat();
    go("chat", chat.id);
  }

  return (
    <div class={exchanges.length ? "chat" : "chat blank"}>
      <h1 class="unseen">Chat</h1>
      <div ref={scroller} class="transcript">
        <div class="column">
          {!exchanges.length && <Welcome />}
          {exchanges.map((exchange, index) => (
            <ExchangeView
              key={index}
              exchange={exchange}
              chat={index === exchanges.length - 1 ? chat : undefined}
            />
          ))}
        </div>
      </div>
      <div class="column dock">
        {!isAtEnd && <Button kind="plain" icon={ArrowDown} label="Scroll to the end" onClick={scrollToEnd} />}
        <Composer chat={chat} onSend={send} />
      </div>
      <p class="unseen" role="status">
        {chat.isAnswering.value ? "Answering" : exchanges.length > 0 && "The answer has ended"}
      </p>
    </div>
  );
}

function Welcome() {
  if (chatModels.value?.length === 0) {
    return (
      <Empty icon={Boxes} title="No model to chat with yet">
        <a class="button primary" href="#/fleet">
          Pull a model
        </a>
      </Empty>
    );
  }
  return (
    <div class="empty">
      <img src={logo} alt="" width="48" height="48" />
      <h2>What shall we work on?</h2>
    </div>
  );
}
