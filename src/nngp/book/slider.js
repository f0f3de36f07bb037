// Draws each .nngp-slider that is not drawn yet, as SVG in the colour of the page's text.
document.querySelectorAll(".nngp-slider[data-figure]:not([role])").forEach((root) => {
  const { controls, panels, frames, curves } = JSON.parse(root.dataset.figure);
  const add = (parent, tag, attributes = {}, text = "") => {
    const node = tag === "svg" || parent instanceof SVGElement
      ? document.createElementNS("http://www.w3.org/2000/svg", tag)
      : document.createElement(tag);
    Object.entries(attributes).forEach(([name, value]) => node.setAttribute(name, value));
    node.textContent = text;
    return parent.appendChild(node);
  };
  const ticks = ([low, high], most) => {
    const unit = 10 ** Math.floor(Math.log10((high - low) / most));
    const step = [1, 2, 5, 10].map((m) => m * unit).find((s) => (high - low) / s <= most);
    const found = [];
    for (let i = Math.ceil(low / step - 1e-9); i <= high / step + 1e-9; i++) {
      found.push([`${+(i * step).toPrecision(6)}`.replace("-", "−"), (i * step - low) / (high - low)]);
    }
    return found;
  };

  root.setAttribute("role", "group");
  root.setAttribute("aria-label", root.querySelector("img").alt);
  root.textContent = "";
  const row = add(root, "div", { style: "display:grid;justify-content:center;gap:0 8px" });
  const drawPanel = (panel, width, height) => {
    const box = panel.square
      ? { left: (width - height - 16) / 2, top: 22, width: height + 16, height: height + 16 }
      : { left: 38, top: 22, width: width - 50, height };
    const middle = box.left + box.width / 2;
    const cell = add(row, "div");
    const svg = add(cell, "svg", {
      viewBox: `0 0 ${width} ${height + 54}`, role: "img", "aria-label": panel.title, fill: "currentColor",
      "font-size": 12, "text-anchor": "middle", style: "display:block;width:100%",
    });
    const rule = (d) => add(svg, "path", { d, stroke: "currentColor", opacity: 0.15 });
    add(svg, "text", { x: middle, y: 15, "font-size": 13 }, panel.title);
    add(svg, "text", { x: middle, y: height + 50, "font-size": 13 }, panel.x_label);
    for (const [label, share] of panel.square ? [] : ticks(panel.x, 6)) {
      const x = box.left + share * box.width;
      rule(`M${x} ${box.top}v${box.height}`);
      add(svg, "text", { x, y: box.top + box.height + 14 }, label);
    }
    for (const [label, share] of panel.square ? [] : ticks(panel.y_limits, height < 120 ? 4 : 6)) {
      const y = box.top + (1 - share) * box.height;
      rule(`M${box.left} ${y}h${box.width}`);
      add(svg, "text", { x: box.left - 5, y: y + 4, "text-anchor": "end" }, label);
    }
    const axes = add(svg, "svg", {
      x: box.left, y: box.top, width: box.width, height: box.height,
      viewBox: "0 0 1000 1000", preserveAspectRatio: "none",
    });
    const legend = add(cell, "div", { style: "text-align:center;font-size:0.85em" });
    return panel.lines.map(([label, colour, style]) => {
      if (label) {
        const entry = add(legend, "span", { style: "display:inline-block;margin:0 0.5em" });
        add(entry, "span", {}, { dashed: "╍ ", bars: "■ ", dots: "● " }[style] ?? "━ ").style.color = colour;
        entry.append(label);
      }
      return add(axes, "path", {
        class: "curve", "vector-effect": "non-scaling-stroke", "stroke-linejoin": "round",
        stroke: style === "bars" ? "none" : colour, "stroke-width": { thin: 1.2, dots: 7 }[style] ?? 2,
        "stroke-linecap": style === "dots" ? "round" : "butt",
        "stroke-dasharray": style === "dashed" ? "6 4" : "none",
        fill: style === "bars" ? colour : "none", "fill-opacity": 0.55,
      });
    });
  };

  const outline = (curve, style) => {
    const [places, heights] = Array.isArray(curve[0]) ? curve : [null, curve];
    const step = 1000 / (heights.length - 1);
    const points = heights.map((h, i) => `${places?.[i] ?? i * step} ${1000 - h}`);
    if (style === "dots") return points.map((point) => `M${point}h0.01`).join("");
    if (style !== "bars") return "M" + points.join("L");
    return `M${-step / 2} 1000${heights.map((h) => `V${1000 - h}h${step}`).join("")}V1000z`;
  };
  const sliders = controls.map(({ label, values, start }) => {
    const line = add(root, "label", {
      style: "display:flex;flex-wrap:wrap;align-items:center;gap:0 12px;max-width:560px;margin:2px auto",
    });
    const caption = add(line, "span", { style: "flex:0 0 14em" });
    const input = add(line, "input", {
      type: "range", min: 0, max: values.length - 1, value: start, "aria-label": label,
      style: "flex:1 1 180px;height:32px",
    });
    input.addEventListener("input", () => redraw());
    return { label, values, caption, input };
  });
  let paths, columns;
  const redraw = () => {
    let index = 0;
    for (const { label, values, caption, input } of sliders) {
      index = index * values.length + input.valueAsNumber;
      caption.textContent = `${label}: ${values[input.value]}`;
      input.setAttribute("aria-valuetext", values[input.value]);
    }
    frames[index].forEach((drawn, p) => drawn.forEach((curve, i) => {
      paths[p][i].setAttribute("d", outline(curves[curve], panels[p].lines[i][2]));
    }));
  };
  // The panels and the controls must be seen together, so stacked panels share one phone's height.
  const layOut = () => {
    const wanted = root.clientWidth && root.clientWidth < 520 ? 1 : Math.min(panels.length, 3);
    if (wanted === columns) return;
    columns = wanted;
    const height = Math.min(160, 410 / Math.ceil(panels.length / columns) - 54);
    row.replaceChildren();
    row.style.gridTemplateColumns = `repeat(${columns}, minmax(0, 390px))`;
    paths = panels.map((panel) => drawPanel(panel, columns > 2 ? 240 : 324, height));
    redraw();
  };
  layOut();
  addEventListener("resize", layOut);
});
