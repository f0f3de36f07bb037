// Setting the maths moves everything below it, after the browser has scrolled. So this runs
// `scroll` once the page has settled, unless the reader has begun to move about it.
function onceSettled(scroll) {
  let reading = false;
  for (const type of ["wheel", "touchmove", "keydown", "pointerdown"]) {
    addEventListener(type, () => { reading = true; }, { once: true, passive: true });
  }
  addEventListener("load", async () => {
    await window.MathJax?.startup?.promise;
    await document.fonts.ready;
    if (!reading) scroll();
  });
}
