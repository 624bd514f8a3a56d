import type { Tokens } from "marked";
import { renderBlock } from "./block";
import { Listing } from "./listing";
import { parser } from "./parser";

/** More text can change the last block, and join it to the one before, as a list's next item does. */
const OPEN_BLOCKS = 2;

/** Renders a growing text into `root`. Blocks that can no longer change are neither parsed nor touched again. */
export class MarkdownStream {
  private shown: string[] = [];
  private listing?: Listing;
  private settled = { source: "", blocks: 0 };

  constructor(private root: HTMLElement) {
    root.replaceChildren();
  }

  /** A complete text is parsed whole, since a link's definition may follow its use. */
  update(text: string, isComplete: boolean) {
    const source = text.replace(/\r\n?/g, "\n");
    if (isComplete || !source.startsWith(this.settled.source)) this.settled = { source: "", blocks: 0 };
    let [offset, index] = [this.settled.source.length, this.settled.blocks];
    const blocks = parser.lexer(source.slice(offset)).filter(({ type }) => type !== "space");
    blocks.forEach((token, position) => {
      const start = source.indexOf(token.raw, offset);
      if (start >= 0 && position === blocks.length - OPEN_BLOCKS) {
        this.settled = { source: source.slice(0, start), blocks: index };
      }
      // The lexer rewrites some blocks' source. Then nothing after it settles.
      offset = start < 0 ? Infinity : start + token.raw.length;
      const isGrowing = !isComplete && position === blocks.length - 1;
      if (isGrowing && token.type === "code") this.showListing(index++, token as Tokens.Code);
      else this.show(index++, parser.parser([token]));
    });
    while (this.shown.length > index) {
      this.shown.pop();
      this.root.lastChild?.remove();
    }
  }

  private showListing(index: number, token: Tokens.Code) {
    const pre = this.show(index, parser.parser([{ ...token, text: "" }]))?.querySelector("pre");
    if (pre) this.listing = new Listing(pre, token.lang?.split(/\s/)[0] ?? "");
    this.listing?.update(token.text);
  }

  /** Gives the block, if it had to be made anew. */
  private show(index: number, html: string): HTMLElement | undefined {
    if (this.shown[index] === html) return;
    this.shown[index] = html;
    const [old, block] = [this.root.children[index], renderBlock(html)];
    if (old) old.replaceWith(block);
    else this.root.append(block);
    return block;
  }
}
