import { useCallback, useEffect, useRef, useState } from "preact/hooks";

const POLL_MS = 1500;

/** The latest result of `load`, which must keep its identity between renders. A failure keeps the last value. */
export function usePolled<T>(load: () => Promise<T>) {
  const [state, setState] = useState<{ value?: T; error?: unknown }>({});
  const newest = useRef(0);

  const reload = useCallback(async () => {
    const number = ++newest.current;
    const outcome = await load().then(
      (value) => ({ value, error: undefined }),
      (error: unknown) => ({ error }),
    );
    if (number === newest.current) setState((last) => ({ ...last, ...outcome }));
  }, [load]);

  useEffect(() => {
    let isMounted = true;
    const poll = async () => {
      if (!isMounted) return;
      if (!document.hidden) await reload();
      setTimeout(() => void poll(), POLL_MS);
    };
    void poll();
    return () => void (isMounted = false);
  }, [reload]);

  return { ...state, reload };
}
