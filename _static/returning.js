// Back, Forward and Reload return to where the reader was, with what they had opened. A browser
// restores only the offset, which closed folds and unset maths make wrong.
addEventListener("DOMContentLoaded", () => {
  const all = (selector) => [...document.querySelectorAll(`.bd-article :is(${selector})`)];
  const folds = all("details, .tick");
  const isOpen = (fold) => fold.open ?? fold.getAttribute("aria-expanded") === "true";
  const landmarks = () => all("h1, h2, h3, p, dt, tr, .equation");

  const remember = () => {
    const tops = landmarks().map((mark) =>
      mark.offsetHeight && !mark.closest("details:not([open])") ? mark.getBoundingClientRect().top : Infinity);
    const nearest = tops.reduce((best, top, i) => (Math.abs(top) < Math.abs(tops[best]) ? i : best), 0);
    const place = { open: folds.map(isOpen), nearest, top: tops[nearest] };
    history.replaceState({ ...history.state, place }, "");
  };
  const reopen = ({ open }) => folds.forEach((fold, i) => {
    if (!open[i] || isOpen(fold)) return;
    if (fold.localName === "details") fold.open = true;
    else fold.click();
  });
  const scrollBack = ({ nearest, top }) => {
    const mark = landmarks()[nearest];
    if (mark) scrollTo({ top: scrollY + mark.getBoundingClientRect().top - top, behavior: "instant" });
  };

  // A link leaves at once. Other ways of leaving give no notice, so remember at each pause too.
  let pause;
  const rememberSoon = () => {
    clearTimeout(pause);
    pause = setTimeout(remember, 300);
  };
  addEventListener("scroll", rememberSoon, { passive: true });
  addEventListener("click", ({ target }) => {
    if (target.closest?.("a[href]")) remember();
    rememberSoon();
  }, { capture: true });

  addEventListener("popstate", ({ state }) => {
    clearTimeout(pause);
    // The browser's own scrolling comes after this event.
    if (state?.place) requestAnimationFrame(() => scrollBack(state.place));
  });
  const place = history.state?.place;
  if (!place) return;
  addEventListener("load", () => reopen(place));
  onceSettled(() => scrollBack(place));
});
