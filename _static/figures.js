// A phone shrinks a figure's labels. A tap shows it at full size, in place, to scroll sideways.
addEventListener("DOMContentLoaded", () => {
  for (const image of document.querySelectorAll(".cell_output > img")) {
    const frame = Object.assign(document.createElement("div"), { className: "figure-frame" });
    const button = Object.assign(document.createElement("button"), { className: "enlarge" });
    image.replaceWith(frame, button);
    frame.append(image);
    button.textContent = "Enlarge";
    const toggle = (share) => {
      button.textContent = frame.classList.toggle("enlarged") ? "Fit to the page" : "Enlarge";
      frame.scrollLeft = share * (frame.scrollWidth - frame.clientWidth);
    };
    button.addEventListener("click", () => toggle(0));
    // What was under the finger stays under it.
    image.addEventListener("click", ({ offsetX }) => button.offsetHeight && toggle(offsetX / image.width));
  }
});
