import { Menu, Unplug } from "lucide-preact";
import { useEffect, useErrorBoundary, useRef } from "preact/hooks";
import { messageOf } from "../api/client";
import { connection, refusal } from "../api/service";
import { ChatPage } from "../chat/ChatPage";
import { FleetPage } from "../fleet/FleetPage";
import { RunPage } from "../runs/RunPage";
import { RunsPage } from "../runs/RunsPage";
import { Confirmation } from "../ui/Dialog";
import { Problem } from "../ui/Problem";
import { Toasts } from "../ui/Toasts";
import { KeyForm } from "./KeyForm";
import { route } from "./route";
import { Brand, Sidebar } from "./Sidebar";
import "./shell.css";

const TITLES = { chat: "Drover", fleet: "Fleet · Drover", runs: "Runs · Drover" };

export function App() {
  const main = useRef<HTMLElement>(null);
  const { page } = route.value;
  useEffect(() => void (document.title = TITLES[page]), [page]);
  if (connection.value === "needs key") return <KeyForm />;
  return (
    <div class="shell">
      <button class="button primary skip" onClick={() => main.current?.focus()}>
        Skip to the page
      </button>
      <header class="top-bar">
        <button class="button ghost square" aria-label="Menu" popovertarget="sidebar">
          <Menu />
        </button>
        <Brand />
      </header>
      <Sidebar />
      <main ref={main} tabIndex={-1}>
        {connection.value === "offline" && (
          <p class="banner" role="alert">
            <Unplug />
            Drover cannot be reached. Reconnecting…
          </p>
        )}
        {connection.value === "refused" && <Problem message={refusal.value} />}
        <Page key={page} />
      </main>
      <Confirmation />
      <Toasts />
    </div>
  );
}

function Page() {
  const [error] = useErrorBoundary() as [unknown, unknown];
  const { page, id } = route.value;
  if (error) return <Problem message={`This page failed: ${messageOf(error)}\nhint: reload it`} />;
  if (page === "chat") return <ChatPage id={id} />;
  if (page === "fleet") return <FleetPage />;
  return id ? <RunPage key={id} id={id} /> : <RunsPage />;
}
