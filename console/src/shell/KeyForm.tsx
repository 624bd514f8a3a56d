import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { isStatus, messageOf, request } from "../api/client";
import { key, setKey } from "../api/key";
import { refresh } from "../api/service";
import { Button } from "../ui/Button";
import { Problem } from "../ui/Problem";
import logo from "./logo.svg";

const WRONG = "The service does not know this key.";

export function KeyForm() {
  const input = useRef<HTMLInputElement>(null);
  const remember = useRef<HTMLInputElement>(null);
  const [problem, setProblem] = useState(key.peek() && "The service no longer takes the key that you gave.");
  useLayoutEffect(() => input.current?.focus(), []);

  async function submit(event: Event) {
    event.preventDefault();
    const entered = input.current?.value.trim() ?? "";
    // `fetch` would throw on a header with anything else.
    if (!/^[ -~]+$/.test(entered)) return setProblem(WRONG);
    try {
      await request("/v1/fleet", { key: entered });
      setKey(entered, remember.current?.checked);
      await refresh();
    } catch (error) {
      setProblem(isStatus(error, 401) ? WRONG : messageOf(error));
    }
  }

  return (
    <main class="key-page">
      <form class="card" onSubmit={(event) => void submit(event)}>
        <img src={logo} alt="" width="40" height="40" />
        <h1>Drover needs an API key</h1>
        <p class="muted">
          Enter one from <code>api_keys</code> or <code>admin_keys</code> in the service's config.
        </p>
        <label class="field">
          API key
          <input ref={input} type="password" autocomplete="current-password" required />
        </label>
        <label class="check">
          <input ref={remember} type="checkbox" />
          Remember it in this browser
        </label>
        {problem && <Problem message={problem} />}
        <Button type="submit" kind="primary">
          Connect
        </Button>
      </form>
    </main>
  );
}
