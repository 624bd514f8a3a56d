import { Trash2 } from "lucide-preact";
import { go, href, route } from "../shell/route";
import { Button } from "../ui/Button";
import { confirm } from "../ui/Dialog";
import { readChat } from "./chats";
import { summaries, type Summary } from "./storage";

async function remove({ id, title }: Summary) {
  const detail = `“${title}” will be deleted from this browser, and its runs from the service.`;
  if (!(await confirm({ title: "Delete this chat?", detail, action: "Delete" }))) return;
  await (await readChat(id)).erase();
  if (route.peek().id === id) go("chat");
}

export function ChatList() {
  return (
    <nav class="chat-list" aria-label="Chats">
      {summaries.value.length > 0 && <h2>Chats</h2>}
      <ul>
        {summaries.value.map((chat) => (
          <li key={chat.id}>
            <a href={href("chat", chat.id)} aria-current={route.value.id === chat.id ? "page" : undefined}>
              <span class="clipped">{chat.title}</span>
            </a>
            <Button icon={Trash2} label={`Delete the chat “${chat.title}”`} onClick={() => remove(chat)} />
          </li>
        ))}
      </ul>
    </nav>
  );
}
