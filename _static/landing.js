// Brings a link's target into view, and keeps the phone's drawer of contents off it.
{
  const unfold = () => {
    const target = document.querySelector(":target");
    for (let fold = target; fold; fold = fold.parentElement?.closest("details")) {
      if (fold.localName === "details") fold.open = true;
    }
    if (target?.matches(".tick[aria-expanded=false]")) target.click();
    return target?.closest(".equation") ?? target;
  };
  const land = () => unfold()?.scrollIntoView({ behavior: "instant" });
  // Where the reader has been before, returning.js takes them back instead.
  const isNew = () => !history.state?.place;
  addEventListener("hashchange", () => isNew() && land());
  addEventListener("DOMContentLoaded", () => {
    if (!isNew()) return;
    addEventListener("load", unfold);
    onceSettled(land);
  });

  addEventListener("click", ({ target }) => {
    const drawer = target.closest?.("dialog[open] a[href]")?.closest("dialog");
    // On closing, the theme gives the focus back to its button, which can scroll the page.
    drawer?.addEventListener("close", () => requestAnimationFrame(land), { once: true });
    drawer?.close();
  });
}
