// Draws each .nngp-slider that is not drawn yet, as SVG in the colour of the page's text.
document.querySelectorAll(".nngp-slider:not([role])").forEach((root) => {
  const { controls, panels, frames, curves } = JSON.parse(root.dataset.figure);
  const box = { left: 38, top: 26, width: 274, height: 160 };
  const add = (parent, tag, attributes = {}, text = "") => {
    const node = tag === "svg" || parent instanceof SVGElement
      ? document.createElementNS("http://www.w3.org/2000/svg", tag)
      : document.createElement(tag);
    Object.entries(attributes).forEach(([name, value]) => node.setAttribute(name, value));
    node.textContent = text;
    return parent.appendChild(node);
  };
  const ticks = ([low, high]) => {
    const unit = 10 ** Math.floor(Math.log10((high - low) / 5));
    const step = [1, 2, 5, 10].map((m) => m * unit).find((s) => (high - low) / s <= 6);
    const found = [];
    for (let i = Math.ceil(low / step - 1e-9); i <= high / step + 1e-9; i++) {
      found.push([`${+(i * step).toPrecision(6)}`.replace("-", "−"), (i * step - low) / (high - low)]);
    }
    return found;
  };

  root.setAttribute("role", "group");
  root.setAttribute("aria-label", root.textContent);
  root.textContent = "";
  const row = add(root, "div", { style: "display:flex;flex-wrap:wrap;justify-content:center;gap:8px" });
  const paths = panels.map((panel) => {
    const cell = add(row, "div", { style: "flex:1 1 270px;max-width:390px" });
    const svg = add(cell, "svg", {
      viewBox: "0 0 324 224", role: "img", "aria-label": panel.title, fill: "currentColor",
      "font-size": 12, "text-anchor": "middle", style: "display:block;width:100%",
    });
    const rule = (d) => add(svg, "path", { d, stroke: "currentColor", opacity: 0.15 });
    add(svg, "text", { x: 175, y: 15, "font-size": 13 }, panel.title);
    add(svg, "text", { x: 175, y: 219, "font-size": 13 }, panel.x_label);
    for (const [label, share] of ticks(panel.x)) {
      const x = box.left + share * box.width;
      rule(`M${x} ${box.top}v${box.height}`);
      add(svg, "text", { x, y: box.top + box.height + 15 }, label);
    }
    for (const [label, share] of ticks(panel.y_limits)) {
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
        add(entry, "span", {}, { dashed: "╍ ", bars: "■ " }[style] ?? "━ ").style.color = colour;
        entry.append(label);
      }
      return add(axes, "path", {
        class: "curve", "vector-effect": "non-scaling-stroke", "stroke-linejoin": "round",
        stroke: style === "bars" ? "none" : colour, "stroke-width": style === "thin" ? 1.2 : 2,
        "stroke-dasharray": style === "dashed" ? "6 4" : "none",
        fill: style === "bars" ? colour : "none", "fill-opacity": 0.55,
      });
    });
  });

  const outline = (heights, style) => {
    const step = 1000 / (heights.length - 1);
    if (style !== "bars") return "M" + heights.map((h, i) => `${i * step} ${1000 - h}`).join("L");
    return `M${-step / 2} 1000${heights.map((h) => `V${1000 - h}h${step}`).join("")}V1000z`;
  };
  const sliders = controls.map(({ label, values, start }) => {
    const line = add(root, "label", {
      style: "display:flex;flex-wrap:wrap;align-items:center;gap:0 12px;max-width:560px;margin:6px auto",
    });
    const caption = add(line, "span", { style: "flex:0 0 14em" });
    const input = add(line, "input", {
      type: "range", min: 0, max: values.length - 1, value: start, "aria-label": label,
      style: "flex:1 1 180px;height:32px",
    });
    input.addEventListener("input", () => redraw());
    return { label, values, caption, input };
  });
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
  redraw();
});
