import { highlight } from "./highlight";

const CHUNK_CHARACTERS = 1500;

/**
 * A code block that is still being written. Only its end is highlighted again, so a line costs the same however long
 * the listing is. A string or comment that spans two chunks is miscoloured until the block is complete.
 */
export class Listing {
  private settled = 0;
  private end = document.createElement("span");

  constructor(
    pre: HTMLElement,
    private language: string,
  ) {
    pre.replaceChildren(this.end);
  }

  update(code: string) {
    const cut = code.lastIndexOf("\n") + 1;
    if (cut - this.settled > CHUNK_CHARACTERS) {
      this.end.before(highlight(code.slice(this.settled, cut), this.language));
      this.settled = cut;
    }
    this.end.replaceChildren(highlight(code.slice(this.settled), this.language));
  }
}
