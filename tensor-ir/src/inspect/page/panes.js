// Builds the header and the panes, and records what each thing in them stands for.

function buildHeader() {
  const { function: name, sizes, flops, bytes, kernels } = data.kernels;
  document.title = `${name} · tensor dump`;
  pane("name").textContent = name;
  const operators = (graph) => data.graphs[graph].filter((row) => row.work).length.toLocaleString("en");
  const assumed = Object.entries(sizes).map(([symbol, size]) => `${symbol} = ${size}`).join(", ");
  const totals = [
    ["operators, before and after optimizing", `${operators("graph")} → ${operators("optimized")}`],
    [`of ${counted(kernels.length, "distinct kernel")}`, counted(launches.length, "launch", "launches")],
    ["arithmetic", quantity(flops, "FLOP")],
    ["memory traffic", quantity(bytes, "B")],
    ["workspace", quantity(data.memory.workspace, "B")],
    ...(isMeasured ? [["measured, a call", duration(totalCost)]] : []),
    ...(assumed ? [["sizes assumed", assumed]] : []),
  ];
  filled(pane("totals"), totals.map(([term, value]) => element("div", "", element("dt", "", term), element("dd", "", value))));
}

function buildSource() {
  const phases = new Map();
  for (const { file, line, phase } of data.graphs.graph) {
    phases.set(lineKey(file, line), (phases.get(lineKey(file, line)) ?? new Set()).add(phase));
  }
  const views = data.files.map(({ name, lines }, file) => {
    const rows = lines.map((text, index) => {
      const line = lineKey(file, index + 1);
      const marks = PHASES.filter((phase) => phases.get(line)?.has(phase)).map((phase) => element("span", `mark ${phase}`));
      const row = coloured(element("div", "row", element("span", "gutter", element("span", "", index + 1), ...marks)), halfIndented(text));
      return marks.length ? linked(row, { line }) : row;
    });
    if (!rows.length) rows.push(element("div", "empty", "The text of this file is not known."));
    return [name.split(/[\\/](?=[\w .-]+$)/).pop(), filled(element("div", "listing"), rows)];
  });
  tabs(pane("source"), views);
  const first = pane("source").querySelector(".linked");
  if (first) pane("source").querySelector(".body").scrollTop = first.offsetTop - 60;
}

function buildGraphs() {
  const views = ["graph", "optimized"].map((stage) => {
    const rows = data.graphs[stage].map(({ node, depth, text, work, phase, file, line }) => {
      const row = coloured(element("div", `row ${phase}${work ? "" : " quiet"}`), "  ".repeat(depth) + text);
      return linked(row, stage === "graph" ? { line: lineKey(file, line) } : { node });
    });
    // Two layers differ in the names of their values and in nothing else.
    const keys = data.graphs[stage].map(({ text, file, line }) => [file, line, text.match(/(: .*?)? = [a-z_]*\(/)?.[0]].join());
    return [stage, filled(element("div", "listing"), folded(rows, keys, 40, "lines"))];
  });
  tabs(pane("graph"), views, "optimized");
}

/** A listing in which each kernel's code begins at an unindented line that has its number. */
function codeListing(code) {
  const listing = element("div", "listing");
  let block = listing;
  for (const text of code.split("\n").map(halfIndented)) {
    const kernel = text.match(/^(?!\s).*?\bkernel[ _]?(\d+)/i)?.[1];
    if (kernel !== undefined && meanings.get(block)?.kernel !== Number(kernel)) {
      block = listing.appendChild(linked(element("div"), { kernel: Number(kernel) }));
    } else if (/^(pub )?static [A-Z]/.test(text)) {
      block = listing;
    }
    const row = element("div", "row");
    block.append(block === listing ? filled(row, [text]) : coloured(row, text));
  }
  return listing;
}

function buildCode() {
  const listings = [...Object.entries(data.listings), ["loops", data.kernels.kernels.join("\n")]];
  tabs(pane("code"), listings.map(([name, code]) => [name, codeListing(code)]), data.stage);
}

function buildMemory() {
  const { buffers, workspace } = data.memory;
  const chart = pane("memory").querySelector(".body");
  const across = (first, count) => ({ left: percent(first, launches.length), width: percent(count, launches.length) });
  const every = Math.ceil(launches.length / 40);
  launches.forEach(({ kind }, launch) => {
    const column = styled(linked(element("div", "column"), { launch }), across(launch, 1));
    column.title = `launch ${launch}: ${inWords(kind)}`;
    chart.append(column);
    if (launch % every === 0) chart.append(styled(element("div", "tick time", launch), { left: percent(launch + 0.5, launches.length) }));
  });
  for (const { node, name, dtype, shape, phase, offset, bytes, first, last } of buffers) {
    const type = `${dtype}[${shape.join(", ")}]`;
    const box = linked(element("div", `buffer ${phase}`, element("span", "", `${name}: ${type}`)), { node });
    box.title = `${name}: ${type}, ${quantity(bytes, "B")}, launches ${first} to ${last}`;
    chart.append(styled(box, { ...across(first, last - first + 1), bottom: percent(offset, workspace), height: percent(bytes, workspace) }));
  }
  if (!buffers.length) return chart.append(element("div", "empty", "No intermediate value is stored."));
  for (const part of [0, 0.5, 1]) {
    chart.append(styled(element("div", "tick bytes", quantity(part * workspace, "B")), { bottom: percent(part, 1) }));
  }
}

[buildHeader, buildSource, buildGraphs, buildLaunches, buildCode, buildMemory].forEach((build) => build());
