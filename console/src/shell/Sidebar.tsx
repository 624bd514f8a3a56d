import { Boxes, ListTree, LogOut, SquarePen } from "lucide-preact";
import { useRef } from "preact/hooks";
import { key, setKey } from "../api/key";
import { connection, isOnline } from "../api/service";
import { ChatList } from "../chat/ChatList";
import { Button } from "../ui/Button";
import { Status } from "../ui/Status";
import logo from "./logo.svg";
import { href, route } from "./route";
import { ThemeButton } from "./ThemeButton";

const LINKS = [
  { page: "chat", text: "New chat", Icon: SquarePen },
  { page: "fleet", text: "Fleet", Icon: Boxes },
  { page: "runs", text: "Runs", Icon: ListTree },
] as const;

export function Brand() {
  return (
    <span class="brand">
      <img src={logo} alt="" width="24" height="24" />
      Drover
    </span>
  );
}

/** Reloading drops whatever was fetched with the key. */
function forgetKey() {
  setKey("");
  location.reload();
}

/** On a phone it is a popover, which gives it Escape, a tap outside and the tab order. */
export function Sidebar() {
  const sidebar = useRef<HTMLElement>(null);
  const { page, id } = route.value;
  const closeOnLink = ({ target }: Event) =>
    (target as Element).closest("a") && sidebar.current?.togglePopover(false);
  return (
    <aside ref={sidebar} id="sidebar" class="sidebar" popover="auto" onClick={closeOnLink}>
      <Brand />
      <nav aria-label="Pages">
        {LINKS.map(({ page: target, text, Icon }) => (
          <a
            key={target}
            href={href(target)}
            aria-current={page === target && !(page === "chat" && id) ? "page" : undefined}
          >
            <Icon />
            {text}
          </a>
        ))}
      </nav>
      <ChatList />
      <footer>
        {connection.value === "connecting" ? (
          <Status tone="idle">Connecting</Status>
        ) : (
          <Status tone={isOnline.value ? "good" : "bad"}>
            {isOnline.value ? "Connected" : "Disconnected"}
          </Status>
        )}
        <span class="spacer" />
        {key.value && <Button icon={LogOut} label="Forget the API key" onClick={forgetKey} />}
        <ThemeButton />
      </footer>
    </aside>
  );
}
