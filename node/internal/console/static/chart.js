// Line charts of a queue's samples. A line is named by the field of the samples that it shows.

import { h, svg } from "./dom.js";
import { duration } from "./format.js";

const leastSpanSeconds = 10;

const spanOf = (samples) => Math.max(samples.at(-1).at - samples[0].at, leastSpanSeconds);

const peakOf = (samples, lines) => Math.max(...samples.flatMap((s) => lines.map((line) => s[line])), 1);

function plot(samples, lines, attributes) {
  const [end, span, peak] = [samples.at(-1).at, spanOf(samples), peakOf(samples, lines)];
  const x = (s) => (100 - ((end - s.at) / span) * 100).toFixed(2);
  return svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", ...attributes }, lines.map((line) => {
    const points = samples.map((s) => `${x(s)},${(100 - (s[line] / peak) * 100).toFixed(2)}`).join(" ");
    return svg("g", { class: `series ${line}` },
      svg("polygon", { points: `${x(samples[0])},100 ${points} 100,100` }), svg("polyline", { points }));
  }));
}

export const sparkline = (samples, lines) =>
  samples.some((s) => lines.some((line) => s[line] > 0)) && plot(samples, lines, { class: "sparkline", "aria-hidden": "true" });

export function chart(title, samples, lines, format) {
  const now = lines.map((line) =>
    h("span", { class: `reading series ${line}` }, format(samples.at(-1)[line]), lines.length > 1 && h("small", {}, line)));
  const peak = format(peakOf(samples, lines));
  return h("figure", { class: "card chart" },
    h("figcaption", {}, h("h2", {}, title), now),
    h("div", { class: "axis" }, peak),
    plot(samples, lines, { role: "img", "aria-label": `${title}, on a scale up to ${peak}` }),
    h("div", { class: "axis" }, h("span", {}, `${duration(spanOf(samples))} ago`), h("span", {}, "now")));
}
