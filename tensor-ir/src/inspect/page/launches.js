// The pane of launches: each under the loop that repeats it, the costliest first or in the order in which they run.

const { launches, loops } = data.kernels;
const isMeasured = data.measured.length > 0;
const inWords = (kind) => (kind === "product" ? "matmul" : kind);
const linesOf = (launch) => launch.lines.map(({ file, line }) =>
  lineKey(data.files.findIndex(({ name }) => name === file), line));

/** About the arithmetic that a CPU does in the time that it moves one byte: 418 GFLOP/s beside 47 GB/s on Zen 5. */
const FLOPS_A_BYTE = 9;
/** Each launch's seconds in a call, or else an estimate that serves only to compare them. */
const costs = launches.map(({ flops, bytes, repeats }, number) =>
  (isMeasured ? data.measured[number].seconds : Math.max(flops, FLOPS_A_BYTE * bytes) * repeats));
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const totalCost = sum(costs);

function costLabel(cost) {
  const share = `${(100 * cost / (totalCost || 1)).toFixed(1)}%`;
  return element("span", "share", isMeasured ? `${duration(cost)} · ${share}` : `≈ ${share}`);
}

function launchCard(number, most) {
  const launch = launches[number];
  const runs = isMeasured ? Number(data.measured[number].runs.toFixed(1)) : launch.formulas.repeats;
  const cost = (key, unit) => element("div", "", quantity(launch[key], unit) + (runs === 1 ? "" : ` × ${runs}`),
    element("div", "bar", styled(element("div"), { width: percent(launch[key] * launch.repeats, most[key]) })));
  const numbers = (places) => places.map(({ line }) => line).join(", ");
  const source = `kernel ${launch.kernel}` +
    (launch.lines.length ? `, ${launch.lines.length > 1 ? "lines" : "line"} ${numbers(launch.lines)}` : "") +
    (launch.callers.length ? `, called from ${numbers(launch.callers)}` : "");
  const title = element("h3", "", element("span", "comment", number), inWords(launch.kind),
    ...launch.phases.map((phase) => element("span", `mark ${phase}`)), costLabel(costs[number]));
  const operators = Object.entries(launch.operators).map(([name, count]) => (count > 1 ? `${name}×${count}` : name));
  const boundaries = launch.boundaries.map(({ name, producer, reason }) => {
    const link = element("button", "", `${name} from ${producer}`);
    meanings.set(link, { launch: producer, link: true });
    return element("p", "boundary", link, `: ${reason}`);
  });
  const card = element("article", `launch ${launch.phases.at(-1) ?? ""}`, title,
    element("div", "where", source),
    element("div", "shape", launch.shape),
    element("div", "operators", operators.join(" ") || "copy"),
    element("div", "costs", cost("flops", "FLOP"), cost("bytes", "B")), ...boundaries);
  return linked(card, { launch: number });
}

/** The launches in order, as `{ launch }`, with those of each loop gathered under `{ loop, children }`. */
function launchTree() {
  const outermost = [];
  const bodies = new Map();
  const childrenOf = (loop) => {
    if (loop === null) return outermost;
    if (!bodies.has(loop)) {
      bodies.set(loop, []);
      childrenOf(loops[loop].within).push({ loop, children: bodies.get(loop) });
    }
    return bodies.get(loop);
  };
  launches.forEach(({ within }, launch) => childrenOf(within).push({ launch }));
  return outermost;
}

const costOf = (item) => (item.children ? sum(item.children.map(costOf)) : costs[item.launch]);

/** Equal for the same work in two layers. */
function keyOf({ launch, children }) {
  if (children) return `(${children.map(keyOf).join(";")})`;
  return [launches[launch].kernel, launches[launch].flops, ...linesOf(launches[launch])].join();
}

/** The element of a launch, or of a loop whose body `arrange` lays out. */
function itemView(item, most, arrange) {
  if (!item.children) return launchCard(item.launch, most);
  const { title, phase, line } = loops[item.loop];
  const heading = element("h4", "", element("span", "", `${title}, line ${line}`), costLabel(costOf(item)));
  return filled(element("div", `loop ${phase}`, heading), arrange(item.children, most));
}

function inOrder(items, most) {
  return folded(items.map((item) => itemView(item, most, inOrder)), items.map(keyOf), 4, "launches");
}

/** Repeats of the same work count together, and all but the costliest of them are folded away. */
function byCost(items, most) {
  const groups = new Map();
  for (const item of items.toSorted((a, b) => costOf(b) - costOf(a))) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  const weighed = [...groups.values()].map((group) => ({ group, cost: sum(group.map(costOf)) }));
  return weighed.sort((a, b) => b.cost - a.cost).map(({ group, cost }) => {
    const [first, ...others] = group.map((item) => itemView(item, most, byCost));
    if (!others.length) return first;
    const count = element("div", "count", `Repeated ${group.length} times: `, costLabel(cost));
    const rest = filled(element("details", "", element("summary", "", `The other ${others.length}`)), others);
    return element("div", "repeat", count, first, rest);
  });
}

function buildLaunches() {
  const greatest = (key) => launches.reduce((most, launch) => Math.max(most, launch[key] * launch.repeats), 0);
  const [tree, most] = [launchTree(), { flops: greatest("flops"), bytes: greatest("bytes") }];
  const orders = [[isMeasured ? "by time" : "by cost", byCost], ["in order", inOrder]];
  tabs(pane("launches"), orders.map(([name, arrange]) => [name, filled(element("div"), arrange(tree, most))]));
}
