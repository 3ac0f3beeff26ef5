// Moving between views. An open case is one entry in the browser's history, and closing it takes that entry away.

let leaving = false; // Close was asked for, and the browser is on its way back

/** Makes the page show what its address says. */
function drawView() {
  const { filters, open, at } = readView();
  const item = caseById.get(open?.case);
  if (open && !item) filters.q = open.case; // an id that this run lacks is searched for
  const listChanged = drawList(filters);
  if (item) drawCase(item, open);
  else dialog.close();
  const section = at || (Object.keys(filters).length ? "cases" : "");
  return { section, listChanged };
}

function scrollToSection(id) {
  const section = document.getElementById(id);
  section?.scrollIntoView();
  section?.querySelector("h2")?.focus({ preventScroll: true });
}

/** A link to a case or a section keeps the list's filters; a link to a list sets them. */
function followLink(hash) {
  const [now, link] = [readView(), readView(hash)];
  if (link.open) {
    const address = addressOf({ ...now, open: link.open });
    if (dialog.open) history.replaceState(history.state, "", address);
    else history.pushState({ openedHere: true }, "", address);
    drawView();
    return;
  }
  const address = addressOf(link.at ? { filters: now.filters, at: link.at } : link);
  if (address !== location.hash) history.pushState(null, "", address);
  scrollToSection(drawView().section);
}

function leaveCase() {
  if (leaving || !readView().open) return;
  if (history.state?.openedHere) {
    leaving = true;
    history.back();
  } else {
    history.replaceState(null, "", addressOf({ ...readView(), open: null }));
    drawView();
  }
}

document.addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#"]');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  followLink(link.hash);
});

addEventListener("popstate", () => {
  leaving = false;
  const { section, listChanged } = drawView();
  if (listChanged) scrollToSection(section);
});

// Escape. Where the browser insists on closing the dialog itself, the address still has to follow.
dialog.addEventListener("cancel", (event) => {
  event.preventDefault();
  leaveCase();
});
dialog.addEventListener("close", () => dialog.open || leaveCase());

// A selection that is dragged past the edge also ends in a click on the backdrop, but it began inside.
let pressedOnBackdrop = false;
dialog.addEventListener("pointerdown", (event) => (pressedOnBackdrop = event.target === dialog));
dialog.addEventListener("click", (event) => pressedOnBackdrop && event.target === dialog && leaveCase());

scrollToSection(drawView().section);
