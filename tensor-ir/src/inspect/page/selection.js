// Choosing a line, a value, a launch or a kernel lights up what belongs to it in every pane.

const HINT = "Choose a source line, a value, a launch or a buffer to see what belongs to it.";
const lineOfNode = new Map(data.graphs.optimized.map(({ node, file, line }) => [node, lineKey(file, line)]));

/** The sets of lines, nodes, launches and kernels that belong to one of them. */
function related({ line, node, launch, kernel }) {
  let nodes = [...lineOfNode.keys()].filter((id) => id === node || lineOfNode.get(id) === line);
  const isChosen = new Set(nodes);
  const numbers = [...launches.keys()].filter((number) =>
    number === launch || launches[number].kernel === kernel || launches[number].nodes.some((id) => isChosen.has(id)));
  let lines = [line ?? lineOfNode.get(node)];
  if (launch !== undefined || kernel !== undefined) {
    nodes = numbers.flatMap((number) => launches[number].nodes);
    lines = numbers.flatMap((number) => linesOf(launches[number]));
  }
  const kernels = numbers.map((number) => launches[number].kernel);
  return { line: new Set(lines), node: new Set(nodes), launch: new Set(numbers), kernel: new Set(kernels) };
}

function describe(sets) {
  const chosen = [...sets.launch].map((number) => launches[number]);
  const total = (key) => chosen.reduce((sum, launch) => sum + launch[key] * launch.repeats, 0);
  return `${counted(sets.line.size, "line")} · ${counted(sets.node.size, "value")} · ` +
    `${counted(chosen.length, "launch", "launches")} with ${quantity(total("flops"), "FLOP")} and ${quantity(total("bytes"), "B")}`;
}

/** Chooses `target`, or nothing. */
function choose(target) {
  const meaning = meanings.get(target);
  const sets = meaning && related(meaning);
  const before = target?.getBoundingClientRect().top;
  for (const [item, own] of meanings) {
    const lit = Boolean(sets) && !own.link && Object.entries(own).some(([kind, key]) => sets[kind].has(key));
    item.classList.toggle("lit", lit);
    item.classList.toggle("chosen", item === target);
  }
  pane("status").textContent = sets ? describe(sets) : HINT;
  if (!sets) return;
  // Cards grow when lit; what was clicked stays under the pointer.
  target.closest(".body").scrollTop += target.getBoundingClientRect().top - before;
  const files = [...pane("source").querySelectorAll(".listing")];
  if (!files.some((file) => !file.hidden && file.querySelector(".lit"))) {
    pane("source").querySelectorAll("nav button")[files.findIndex((file) => file.querySelector(".lit"))]?.click();
  }
  for (const other of ["source", "graph", "launches", "code"].map(pane)) {
    if (meaning.link || !other.contains(target)) reveal(other);
  }
}

document.addEventListener("click", (event) => {
  const target = event.target.closest(".linked, .boundary button");
  // Dragging over text is copying it, not choosing it.
  if (target && getSelection().isCollapsed) choose(target.classList.contains("chosen") ? undefined : target);
});

document.addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.key === "Escape") choose(undefined);
  if (!step || !event.target.matches(".body")) return;
  event.preventDefault();
  const items = [...event.target.querySelectorAll(".linked")].filter((item) => !item.closest("[hidden], details:not([open])"));
  const next = items[items.findIndex((item) => item.classList.contains("chosen")) + step];
  next?.scrollIntoView({ block: "nearest" });
  if (next) choose(next);
});

choose(undefined);
