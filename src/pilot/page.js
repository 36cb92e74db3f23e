// What the pilot runs in pages, in a world of its own: it shares their DOM, but none of their
// scripts' objects. Each function gets its element first. The key is a symbol because any name on
// the window can be taken by an element's id.
globalThis[Symbol.for("pilot")] ??= (() => {
  // A select's own pop-up is a window of the browser's, which no picture of the page has. While
  // one is in use, this has it drawn in the page.
  const inUse = "select:not([multiple], [size]):is(:active, :focus-within, :open)";
  let sheet, styled;

  function unstyle() {
    if (styled) styled.adoptedStyleSheets = styled.adoptedStyleSheets.filter((s) => s !== sheet);
    styled = undefined;
  }

  function style(event) {
    const select = event.composedPath().find((node) => node instanceof HTMLSelectElement);
    const opens = event.type === "mousedown" || event.key === " " || event.altKey;
    if (!event.isTrusted || !opens || select?.getRootNode() === styled) return;
    unstyle();
    if (!select) return;
    sheet ??= new CSSStyleSheet();
    sheet.replaceSync(`${inUse}, ${inUse}::picker(select) { appearance: base-select !important }`);
    styled = select.getRootNode();
    styled.adoptedStyleSheets = [...styled.adoptedStyleSheets, sheet];
    select.focus({ preventScroll: true });
    select.getBoundingClientRect();
  }

  addEventListener("mousedown", style, true);
  addEventListener("keydown", style, true);

  const isPlain = (text) => !/[\0\p{Surrogate}]/u.test(text);
  let choice;

  // A secret is recognised only while it is whole. So, as some browsers do for a password, the first
  // edit of one empties its field, and nothing brings it back.
  const { execCommand } = Document.prototype;
  const unedited = new WeakSet();
  function emptyFirst(event) {
    const field = event.currentTarget;
    if (event.inputType.startsWith("history")) return event.preventDefault();
    if (event.inputType === "insertLineBreak" && field.matches("input")) return;
    if (!event.isTrusted || !unedited.delete(field)) return;
    field.select();
    execCommand.call(document, "delete");
  }

  return {
    nextFrame: () =>
      new Promise((resolve) => {
        requestAnimationFrame(() => requestAnimationFrame(() => resolve(true)));
        setTimeout(resolve, 200, false);
      }),

    loaded: () =>
      document.readyState === "complete" ||
      new Promise((resolve) => addEventListener("load", () => resolve(true))),

    hasText: (_, text) => document.documentElement?.innerText?.includes(text) ?? false,

    // Whether a click on its middle would go to something that has nothing to do with it.
    isCovered(node) {
      const element = node instanceof Element ? node : node.parentElement;
      const range = new Range();
      range.selectNode(node);
      const box = (node === element ? node : range).getClientRects()[0];
      const root = node.getRootNode();
      const hit = box && root.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
      if (!hit || !element || hit.getRootNode() !== root) return false;
      const isItsLabel = hit.closest("label")?.control === element;
      return !isItsLabel && !element.contains(hit) && !hit.contains(element);
    },

    focus(element) {
      if (!element.isConnected) return "stale";
      if (element.disabled || element.readOnly) return "disabled";
      const has = () => element.getRootNode().activeElement === element;
      const had = has();
      element.focus?.();
      if (!has()) return "unfocusable";
      if (!had) getSelection().modify("move", "forward", "documentboundary");
      return "focused";
    },

    // The command edits this document or none, wherever the page's handlers have put the focus.
    fill(field, order) {
      const { origin, text, clear } = JSON.parse(order);
      if (!field.isConnected || field.ownerDocument !== document) return "stale";
      if (globalThis.origin !== origin) return "foreign";
      if (!field.matches?.(":is(input, textarea):read-write")) return "other";
      if (text === undefined) return "done";
      if (field.maxLength >= 0 && text.length > field.maxLength) return "short";
      if (this.focus(field) !== "focused") return "other";
      if (clear) field.select();
      field.style.setProperty("-webkit-text-security", "disc", "important");
      // Else the browser would put the text into the page's next load, unguarded.
      field.autocomplete = "off";
      unedited.add(field);
      field.addEventListener("beforeinput", emptyFirst);
      return execCommand.call(document, "insertText", false, text) ? "done" : "other";
    },

    // The control that has the pointer or the focus, by its label and never by what is in it. A
    // label that is very short may be a key of a pad for a PIN.
    describeUsed(_, which) {
      // Alone, in a page without a doctype, it would match only links.
      const hovered = ":hover:not(head)";
      const within = (root) =>
        which === "hover" ? [...root.querySelectorAll(hovered)].pop() : root.activeElement;
      let used = within(document);
      while (used?.shadowRoot && within(used.shadowRoot)) used = within(used.shadowRoot);
      if (!used || used.matches("iframe, frame")) return "";
      const pressed = "a, button, summary, option, label, [role=button], [role=link], [role=tab]";
      const control = used.closest(`${pressed}, input, textarea, select, [contenteditable]`);
      if (!control) return "the page";
      const says = control.matches(pressed) && !control.isContentEditable;
      const label =
        control.ariaLabel ||
        control.labels?.[0]?.innerText ||
        (says && control.innerText) ||
        (control.matches("input[type=submit]") && control.value) ||
        control.placeholder ||
        control.title ||
        "";
      const kind = control.role ?? (control.matches("input") ? control.type : control.localName);
      const isKey = /^\d/.test(label.trim()) || label.trim().length < 2;
      return isKey ? kind : `${kind} "${label.trim().slice(0, 100)}"`;
    },

    kind(element) {
      if (!element.isConnected) return "stale";
      if (!(element instanceof HTMLInputElement) || element.type !== "file") return "other";
      return element.multiple ? "files" : "file";
    },

    // Only a key gives trusted events, so this selects the option before the one that is wanted.
    approachOption(select, value) {
      if (!select.isConnected) return "stale";
      if (!(select instanceof HTMLSelectElement)) return "other";
      const usable = [...select.options].filter(
        (each) => !each.matches(":disabled") && getComputedStyle(each).display !== "none",
      );
      const option =
        usable.find((each) => each.value === value) ??
        usable.find((each) => each.label.trim() === value.trim());
      if (select.matches(":disabled")) return "disabled";
      if (!option) return "missing";
      unstyle();
      if (option.selected && select.selectedOptions.length === 1) return "chosen";
      select.focus();
      choice = { option, heard: false };
      select.addEventListener("input", () => (choice.heard = true), { once: true });
      if (select.getRootNode().activeElement !== select) return "unfocusable";
      select.selectedIndex = usable[usable.indexOf(option) - 1]?.index ?? -1;
      return "near";
    },

    // For a select that is hidden, or whose page swallows keys.
    ensureOption(select) {
      if (choice.heard) return;
      select.selectedIndex = choice.option.index;
      for (const type of ["input", "change"])
        select.dispatchEvent(new Event(type, { bubbles: true }));
    },

    readStorage(_, origin) {
      if (location.origin !== origin) return null;
      const pairs = [];
      for (let i = 0; i < localStorage.length; i++)
        pairs.push([localStorage.key(i), localStorage.getItem(localStorage.key(i))]);
      const odd = pairs.filter((pair) => !pair.every(isPlain));
      return JSON.stringify({
        origin,
        local_storage: Object.fromEntries(pairs.filter((pair) => pair.every(isPlain))),
        escaped_storage: odd.length ? JSON.stringify(odd) : undefined,
      });
    },

    // What the profile has, after a crash, is newer than what was last saved.
    writeStorage(_, text) {
      const entry = JSON.parse(text);
      if (location.origin !== entry.origin || localStorage.length) return;
      const odd = JSON.parse(entry.escaped_storage ?? "[]");
      for (const [key, value] of [...Object.entries(entry.local_storage), ...odd])
        localStorage.setItem(key, value);
    },
  };
})();
