// Lets the reader draw a wave, and computes what follows from it. The look is slider.js's.
document.querySelectorAll("[data-sketchpad]:not([role])").forEach((root) => {
  const { panels, presets, widths, networks } = JSON.parse(root.dataset.sketchpad);
  const add = (parent, tag, attributes = {}, text = "") => {
    const node = tag === "svg" || parent instanceof SVGElement
      ? document.createElementNS("http://www.w3.org/2000/svg", tag)
      : document.createElement(tag);
    Object.entries(attributes).forEach(([name, value]) => node.setAttribute(name, value));
    node.textContent = text;
    return parent.appendChild(node);
  };
  const sum = (items, term) => items.reduce((total, item, i) => total + term(item, i), 0);
  const range = (count) => [...Array(count).keys()];
  const between = ([low, high], share) => low + share * (high - low);
  const grid = (panel, count) => range(count).map((i) => between(panel.x, i / (count - 1)));
  const size = presets[0][1].length;
  const [zs, rs, xs] = [grid(panels[0], size), grid(panels[2], 121), grid(panels[3], 321)];
  let heights;

  // Each panel's curves. The wave joins its heights by straight lines, and then repeats.
  const frame = (width) => {
    const meanSquare = sum(heights, (h) => h * h) / size || 1;
    const shares = range(size / 2 + 1).map((m) => {
      const mean = (wave) => sum(heights, (h, i) => h * wave(m * zs[i])) / size;
      return (m % (size / 2) ? 2 : 1) * (mean(Math.cos) ** 2 + mean(Math.sin) ** 2) / meanSquare;
    });
    const bars = [0, ...shares.slice(0, panels[1].x[1]), 0].map((p) => Math.log10(Math.max(p, 1e-5)));
    const rbf = (r) => Math.exp(-r * r / 2);
    const kernel = rs.map((r) => sum(shares, (share, m) => share * rbf(m * r))); // (8.1)
    const wave = (z) => {
      const turns = (z - zs[0]) / (2 * Math.PI), at = (turns - Math.floor(turns)) * size;
      const i = Math.floor(at), here = heights[i % size];
      return here + (at - i) * (heights[(i + 1) % size] - here);
    };
    const draws = networks.map((units) => {
      const path = xs.map(() => 0);
      for (const [w, b, v] of units.slice(0, width)) {
        for (let i = 0; i < xs.length; i++) path[i] += v * wave(w * xs[i] + b);
      }
      return path.map((f) => f / Math.sqrt(width * meanSquare));
    });
    return [[heights], [bars], [rs.map(rbf), kernel], draws];
  };

  root.setAttribute("role", "group");
  root.setAttribute("aria-label", root.querySelector("img").alt);
  root.textContent = "";
  root.style.cssText = "display:grid;grid-template-columns:1fr 1fr;max-width:640px;margin:auto";
  const row = "grid-column:span 2;display:flex;justify-content:center;align-items:center;gap:6px";
  const buttons = add(root, "div", { style: `${row};flex-wrap:wrap;margin-bottom:6px` });
  // The axes have no viewBox, so they stretch to any width and their type keeps its size.
  const drawn = panels.map((panel, p) => {
    const cell = add(root, "div", {
      style: `grid-column:span ${p % 3 ? 1 : 2};min-width:0;padding:0 8px 0 30px;`
        + "text-align:center;font-size:13px;line-height:18px;user-select:none;-webkit-user-select:none",
    });
    add(cell, "div", { style: "white-space:nowrap;margin:0 -8px 3px -30px" }, p ? panel.title : `${panel.title}: draw here`);
    const svg = add(cell, "svg", {
      role: "img", "aria-label": panel.title, fill: "currentColor", "font-size": 12, "text-anchor": "middle",
      style: `display:block;overflow:visible;width:100%;height:${p ? 88 : 150}px;margin-bottom:14px`,
    });
    add(cell, "div", {}, panel.x_label);
    const rule = (ends) => add(svg, "line", { ...ends, stroke: "currentColor", opacity: 0.15 });
    for (const [label, share] of panel.ticks[0]) {
      const x = `${100 * share}%`;
      rule({ x1: x, x2: x, y2: "100%" });
      add(svg, "text", { x, y: "100%", dy: 14 }, label);
    }
    for (const [label, share] of panel.ticks[1]) {
      const y = `${100 - 100 * share}%`;
      rule({ y1: y, y2: y, x2: "100%" });
      add(svg, "text", { x: -5, y, dy: 4, "text-anchor": "end" }, label);
    }
    const axes = add(svg, "svg", { viewBox: "0 0 1000 1000", preserveAspectRatio: "none" });
    const paths = panel.lines.map(([, colour, style]) => add(axes, "path", {
      class: "curve", "vector-effect": "non-scaling-stroke", "stroke-linejoin": "round",
      stroke: style === "bars" ? "none" : colour, "stroke-width": style === "solid" ? 2 : 1.2,
      "stroke-dasharray": style === "dashed" ? "6 4" : "none",
      fill: style === "bars" ? colour : "none", "fill-opacity": 0.7,
    }));
    return { svg, paths };
  });
  const line = add(root, "label", { style: `${row};margin:0` });
  const caption = add(line, "span", { style: "flex:0 0 6em" });
  const slider = add(line, "input", {
    type: "range", max: widths.length - 1, value: widths.length - 1, "aria-label": "Units",
    style: "flex:0 1 360px;min-width:0;height:32px",
  });

  const redraw = () => {
    const width = widths[slider.value];
    caption.textContent = `Units: ${width}`;
    slider.setAttribute("aria-valuetext", width);
    frame(width).forEach((curves, p) => curves.forEach((curve, i) => {
      const [low, high] = panels[p].y_limits, step = 1000 / (curve.length - 1);
      const ys = curve.map((y) => (1000 * (high - y) / (high - low)).toFixed(2));
      drawn[p].paths[i].setAttribute("d", panels[p].lines[i][2] === "bars"
        ? ys.map((y, j) => `M${(j - 0.4) * step} ${y}h${0.8 * step}V1000h${-0.8 * step}z`).join("")
        : `M${ys.map((y, j) => `${(j * step).toFixed(2)} ${y}`).join("L")}`);
    }));
  };
  const choose = (thousandths) => {
    heights = thousandths.map((t) => between(panels[0].y_limits, t / 1000));
    redraw();
  };
  for (const [value, thousandths] of presets) {
    add(buttons, "input", {
      type: "button", value,
      style: "min-height:32px;padding:0 8px;border:1px solid #8d939a;border-radius:4px;"
        + "background:none;color:inherit;font-size:14px;cursor:pointer",
    }).addEventListener("click", () => choose(thousandths));
  }
  slider.addEventListener("input", redraw);

  // A quick stroke skips some heights, so each move fills in a line from the place before.
  const pad = drawn[0].svg;
  let last;
  const stroke = (event) => {
    const { left, bottom, width, height } = pad.getBoundingClientRect();
    const clamp = (share) => Math.min(Math.max(share, 0), 1);
    const to = Math.round(clamp((event.clientX - left) / width) * (size - 1));
    const level = between(panels[0].y_limits, clamp((bottom - event.clientY) / height));
    const [from, before] = last ?? [to, level];
    for (let i = Math.min(from, to); i <= Math.max(from, to); i++) {
      heights[i] = from === to ? level : between([before, level], (i - from) / (to - from));
    }
    last = [to, level];
    redraw();
  };
  pad.style.cssText += "touch-action:none;cursor:crosshair;background:#8d939a1f";
  // An unseen rim, so that a stroke can start at the very end of the period.
  add(pad, "rect", { width: "100%", height: "100%", fill: "none", stroke: "transparent", "stroke-width": 14 });
  pad.addEventListener("pointerdown", (event) => {
    if (event.button || !event.isPrimary) return;
    pad.setPointerCapture(event.pointerId);
    last = null;
    stroke(event);
  });
  pad.addEventListener("pointermove", (event) => pad.hasPointerCapture(event.pointerId) && event.isPrimary && stroke(event));
  choose(presets[0][1]);
});
