import { signal } from "@preact/signals";
import type { ComponentChildren } from "preact";
import { useId, useLayoutEffect, useRef } from "preact/hooks";
import { Button } from "./Button";

interface Props {
  title: string;
  onClose: () => void;
  /** By default, submitting closes it. */
  onSubmit?: () => void;
  /** By default, "Done". */
  buttons?: ComponentChildren;
  children: ComponentChildren;
}

/** A modal form, open for as long as it is rendered. */
export function Dialog({ title, onClose, onSubmit = onClose, buttons, children }: Props) {
  const dialog = useRef<HTMLDialogElement>(null);
  const heading = useId();
  useLayoutEffect(() => {
    const element = dialog.current;
    element?.showModal();
    // Closing hands the focus back, which removing would not.
    return () => element?.close();
  }, []);

  function submit(event: Event) {
    event.preventDefault();
    onSubmit();
  }

  return (
    <dialog ref={dialog} aria-labelledby={heading} onCancel={onClose}>
      <form onSubmit={submit}>
        <h2 id={heading}>{title}</h2>
        {children}
        <footer>
          {buttons ?? (
            <Button type="submit" kind="primary">
              Done
            </Button>
          )}
        </footer>
      </form>
    </dialog>
  );
}

interface Question {
  title: string;
  detail: string;
  action: string;
}

const asked = signal<(Question & { resolve: (isConfirmed: boolean) => void }) | undefined>(undefined);

/** Asks before something that cannot be undone. */
export function confirm(question: Question): Promise<boolean> {
  return new Promise((resolve) => (asked.value = { ...question, resolve }));
}

export function Confirmation() {
  const question = asked.value;
  if (!question) return null;
  const answer = (isConfirmed: boolean) => () => {
    asked.value = undefined;
    question.resolve(isConfirmed);
  };
  const buttons = (
    <>
      <Button onClick={answer(false)}>Keep it</Button>
      <Button type="submit" kind="danger">
        {question.action}
      </Button>
    </>
  );
  return (
    <Dialog title={question.title} onClose={answer(false)} onSubmit={answer(true)} buttons={buttons}>
      <p class="muted">{question.detail}</p>
    </Dialog>
  );
}
