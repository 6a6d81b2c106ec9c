// Return a description of each element that is cut off, or that only sideways scrolling reveals.
() => {
  const TOLERANCE_PX = 2;
  const EXEMPT = "svg *, option, #toast";
  const describe = (element) => `${element.localName}.${element.className} "${element.textContent.slice(0, 30)}"`;
  // Text that ends in an ellipsis is shown whole on its piece's page.
  const isAbridged = (style) => style.textOverflow === "ellipsis" || style.webkitLineClamp !== "none";
  const isScrollable = (overflow) => ["auto", "scroll"].includes(overflow);
  const clipped = [];
  for (const element of document.body.querySelectorAll("*")) {
    if (element.matches(EXEMPT) || !element.checkVisibility()) continue;
    const textNodes = [...element.childNodes].filter((node) => node.nodeType === Node.TEXT_NODE && node.data.trim());
    const rects = element.matches("input, select, textarea, button, img, svg") ? [element.getBoundingClientRect()] : [];
    for (const node of element.matches("textarea") ? [] : textNodes) {
      const range = new Range();
      range.selectNode(node);
      const { left, right, top, height } = range.getBoundingClientRect();
      rects.push({ left, right, top: top + height / 8, bottom: top + (7 * height) / 8 });  // without the leading
    }
    let canScrollTo = false;
    for (let ancestor = element; ancestor; ancestor = ancestor.parentElement) {
      const style = getComputedStyle(ancestor), box = ancestor.getBoundingClientRect();
      if (isAbridged(style)) {
        rects.splice(0, Infinity, box);
        continue;
      }
      if (style.overflowX === "visible" && !ancestor.matches("button, .button, .panel, .face, td, body")) continue;
      // Nobody scrolls a wall display.
      canScrollTo ||= isScrollable(style.overflowY) && !element.closest(".live-view");
      const isOutside = ({ left, right, top, bottom }) =>
        Math.max(box.left - left, right - box.right, ...(canScrollTo ? [] : [box.top - top, bottom - box.bottom])) > TOLERANCE_PX;
      if (rects.some(isOutside)) {
        clipped.push(`${describe(element)} in ${describe(ancestor)}`);
        break;
      }
    }
  }
  return clipped;
}
