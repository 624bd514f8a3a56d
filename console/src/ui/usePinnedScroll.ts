import { useCallback, useLayoutEffect, useRef, useState } from "preact/hooks";

const SLACK_PX = 24;

/** Keeps a scroller at the end of its one growing child, until the reader scrolls up. */
export function usePinnedScroll<T extends HTMLElement>(isActive = true) {
  const scroller = useRef<T>(null);
  const pinned = useRef(true);
  const [isAtEnd, setAtEnd] = useState(true);

  const scrollToEnd = useCallback(() => {
    pinned.current = true;
    scroller.current?.scrollTo({ top: scroller.current.scrollHeight });
  }, []);

  useLayoutEffect(() => {
    const element = scroller.current;
    if (!isActive || !element?.firstElementChild) return;
    let top = element.scrollTop;
    const onScroll = () => {
      const distance = element.scrollHeight - element.clientHeight - element.scrollTop;
      // The content may have grown since the last scroll to the end, so distance alone must not unpin it.
      if (element.scrollTop < top && distance > 1) pinned.current = false;
      else if (distance < SLACK_PX) pinned.current = true;
      top = element.scrollTop;
      setAtEnd(pinned.current || distance < SLACK_PX);
    };
    const observer = new ResizeObserver(() => {
      onScroll();
      if (pinned.current) scrollToEnd();
      top = element.scrollTop;
    });
    observer.observe(element);
    observer.observe(element.firstElementChild);
    element.addEventListener("scroll", onScroll);
    return () => {
      observer.disconnect();
      element.removeEventListener("scroll", onScroll);
    };
  }, [isActive, scrollToEnd]);

  return { scroller, isAtEnd, scrollToEnd };
}
