// A list of blocks that redraws only what changed, and draws a long list's middle only when it is scrolled to.

import { h } from "./dom.js";

const GROUP = 50;

const content = (block) => JSON.stringify({ ...block, spans: null });

const watcher = new IntersectionObserver(
  (entries) => entries.forEach((entry) => entry.isIntersecting && entry.target.reveal()),
  { scrollMargin: "800px" },
);

export class BlockList {
  element = h("div.blocks");
  blocks = [];

  constructor(draw) {
    this.draw = draw;
  }

  update(blocks) {
    this.blocks = blocks;
    const groups = this.element.children;
    const needed = Math.ceil(blocks.length / GROUP);
    while (groups.length > needed) this.element.lastChild.remove();
    for (let number = 0; number < needed; number++) {
      const group =
        groups[number] ?? this.element.appendChild(h("div.group", { reveal: () => this.#drawGroup(number) }));
      if (group.firstChild || number === 0 || number >= needed - 2) this.#drawGroup(number);
      else watcher.observe(group);
    }
  }

  /** The elements of the blocks that pass the test. The first is drawn if it was not. */
  find(test) {
    const index = this.blocks.findIndex(test);
    if (index < 0) return [];
    this.#drawGroup(Math.floor(index / GROUP));
    return [...this.element.children].flatMap((group) => [...group.children]).filter(({ block }) => test(block));
  }

  #drawGroup(number) {
    const group = this.element.children[number];
    const blocks = this.blocks.slice(number * GROUP, (number + 1) * GROUP);
    watcher.unobserve(group);
    while (group.children.length > blocks.length) group.lastChild.remove();
    blocks.forEach((block, index) => {
      let element = group.children[index];
      if (!element) {
        element = group.appendChild(this.draw(block));
      } else if (element.block !== block && content(element.block) !== content(block)) {
        if (element.update && element.block.type === block.type) element.update(block);
        else element.replaceWith((element = this.draw(block)));
      }
      element.block = block;
    });
  }
}
