// The transcript's scroll: it follows the end as that grows, or keeps a selection in sight, until the user scrolls.

import { $ } from "./dom.js";
import { on, state } from "./state.js";

const MARGIN = 16;
const NEAR_END = 200; // a stream moves the end while the user scrolls toward it

const scroller = $("transcript");
let isAtEnd;
let pinned = null; // heights above it are only guesses until they are drawn, so it may have to be found again
let lastTop = 0;

const rest = () => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;

/** At the end, the browser must not scroll to make up for a change above: that would look like the user's move. */
function setAtEnd(value) {
  isAtEnd = value;
  scroller.style.overflowAnchor = isAtEnd ? "none" : "";
}

function settle() {
  if (pinned) {
    setAtEnd(isAtEnd && rest() < 2);
    const [box, view] = [pinned.getBoundingClientRect(), scroller.getBoundingClientRect()];
    const [above, below] = [box.top - view.top - MARGIN, box.bottom - view.bottom + MARGIN];
    if (!box.height || above * below <= 0) return;
    setAtEnd(false);
    scroller.scrollTop += above < 0 ? Math.max(above, below) : Math.min(above, below);
  } else if (isAtEnd) {
    scroller.scrollTop = scroller.scrollHeight;
  }
  lastTop = scroller.scrollTop; // or this move would hide the user's, when one scroll event reports both
}

/** Scroll as little as will bring an element or a range into sight. Null lets go of it. */
export function reveal(target) {
  pinned = target;
  settle();
}

scroller.onscroll = () => {
  const isClosingIn = state.turns.at(-1)?.isWorking && rest() < NEAR_END;
  setAtEnd(rest() < 2 || (scroller.scrollTop >= lastTop && (isAtEnd || isClosingIn)));
  lastTop = scroller.scrollTop;
};
for (const name of ["wheel", "pointerdown", "keydown"]) {
  scroller.addEventListener(name, () => (pinned = null), { capture: true, passive: true });
}

const resizes = new ResizeObserver(settle);
resizes.observe(scroller);
resizes.observe($("turns"));

// Shorter content pulls the scroll up, and may be longer again by the time that the scroll event says so.
const changes = new MutationObserver(() => (lastTop = Math.min(lastTop, scroller.scrollTop + rest())));
changes.observe($("turns"), { childList: true, characterData: true, subtree: true });

setAtEnd(true);
on("cleared sent", () => {
  setAtEnd(true);
  reveal(null);
});
