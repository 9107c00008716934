// The pieces that the panes are made of. The program's text only ever becomes text nodes.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const PHASES = ["forward", "backward", "update"];

const pane = (id) => document.getElementById(id);
const lineKey = (file, line) => `${file}:${line}`;

/** For each element that can be chosen: `{ line }`, `{ node }`, `{ launch }` or `{ kernel }`. */
const meanings = new Map();

function linked(item, meaning) {
  item.classList.add("linked");
  meanings.set(item, meaning);
  return item;
}

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/** Unlike `append(...children)`, this takes any number. */
function filled(parent, children) {
  for (const child of children) parent.append(child);
  return parent;
}

function styled(made, style) {
  Object.assign(made.style, style);
  return made;
}

const percent = (part, whole) => `${(100 * part) / (whole || 1)}%`;
const counted = (count, one, many = `${one}s`) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;

function quantity(amount, unit) {
  let scale = 0;
  for (; amount >= 999.5 && scale < 5; scale++) amount /= 1000;
  return `${scale ? amount.toPrecision(3) : Math.round(amount)} ${" kMGTP"[scale].trim()}${unit}`;
}

function duration(seconds) {
  const [scale, unit] = [[1, "s"], [1e3, "ms"], [1e6, "µs"]].find(([scale]) => seconds * scale >= 0.9995) ?? [1e9, "ns"];
  return `${seconds ? (seconds * scale).toPrecision(3) : 0} ${unit}`;
}

const KEYWORDS = "as const else fn for if impl in let mod mut pub return self static struct type unsafe use while " +
  "true false kernel vector scalar yield gets";
const TOKEN = new RegExp([
  "(?<comment>//.*)",
  "(?<name>(?<=^\\s*)(?!v\\d+:)[a-z_][\\w.#]*(?=: ))",
  "(?<unnamed>%\\d+)",
  `(?<keyword>\\b(?:${KEYWORDS.replaceAll(" ", "|")})\\b)`,
  "(?<type>\\b(?:b?f16|f32|[iu](?:32|64|size)|u8|bool|[A-Z]\\w*)\\b)",
  "(?<call>\\b[a-z_]\\w*(?=\\(|::<))",
  "(?<number>\\b\\d+(?:\\.\\d+)?(?:e-?\\d+)?\\b)",
].join("|"), "g");

/** Four panes have little room for indentation. */
const halfIndented = (text) => text.replace(/^ +/, (spaces) => spaces.slice(spaces.length / 2));

/** Appends a line of source, graph or generated code to `row`, coloured. */
function coloured(row, text) {
  let end = 0;
  for (const token of text.matchAll(TOKEN)) {
    const kind = Object.keys(token.groups).find((name) => token.groups[name] !== undefined);
    row.append(text.slice(end, token.index), element("span", kind, token[0]));
    end = token.index + token[0].length;
  }
  row.append(text.slice(end));
  return row;
}

/** The longest stretch from `start` that is one run of keys several times over. */
function repetitionAt(keys, following, start) {
  let best = { period: 1, times: 1 };
  for (let next = following[start], tries = 0; next !== undefined && tries < 64; next = following[next], tries++) {
    const period = next - start;
    let matched = 0;
    while (next + matched < keys.length && keys[start + matched] === keys[next + matched]) matched++;
    const times = 1 + Math.floor(matched / period);
    if ((times - 1) * period > (best.times - 1) * best.period) best = { period, times };
  }
  return best;
}

/** `items`, with the repeats of a run of equal keys folded away where that hides at least `least` of them. */
function folded(items, keys, least, noun) {
  const following = [];
  const seen = new Map();
  for (let index = keys.length - 1; index >= 0; index--) {
    following[index] = seen.get(keys[index]);
    seen.set(keys[index], index);
  }
  const shown = [];
  for (let start = 0; start < items.length;) {
    const { period, times } = repetitionAt(keys, following, start);
    if ((times - 1) * period < least) {
      shown.push(items[start++]);
      continue;
    }
    const [second, end] = [start + period, start + period * times];
    const repeat = element("div", "repeat", element("div", "count", `Repeated ${times} times`));
    filled(repeat, folded(items.slice(start, second), keys.slice(start, second), least, noun));
    const summary = element("summary", "", `The other ${end - second} ${noun}`);
    repeat.append(filled(element("details", "", summary), items.slice(second, end)));
    shown.push(repeat);
    start = end;
  }
  return shown;
}

/** Shows one of `views`, a list of names and elements, in a pane; the one named `first` if there is one. */
function tabs(pane, views, first) {
  const buttons = views.map(([name, view]) => {
    const button = element("button", "", name);
    button.onclick = () => {
      views.forEach(([, other], index) => {
        other.hidden = other !== view;
        buttons[index].setAttribute("aria-pressed", other === view);
      });
      reveal(pane);
    };
    pane.querySelector("nav").append(button);
    pane.querySelector(".body").append(view);
    return button;
  });
  buttons[Math.max(0, views.findIndex(([name]) => name === first))]?.click();
}

/** Scrolls a pane to the first thing that is lit, opening a fold only if nothing lit is outside one. */
function reveal(pane) {
  const lit = [...pane.querySelectorAll(".lit")].filter((item) => !item.closest("[hidden]"));
  const target = lit.find((item) => !item.closest("details:not([open])")) ?? lit[0];
  if (!target) return;
  for (let fold = target.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  const body = pane.querySelector(".body");
  const top = target.getBoundingClientRect().top - body.getBoundingClientRect().top;
  if (top < 0 || top > body.clientHeight * 0.6) body.scrollTop += top - body.clientHeight * 0.12;
}
