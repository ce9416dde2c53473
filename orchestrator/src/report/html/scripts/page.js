// The page, from top to bottom.

const SEVERITIES = ["critical", "high", "medium", "low"];

function masthead() {
  const title = el(
    "div",
    "line",
    el("h1", "", run.name),
    el("span", `badge ${run.verdict.tone}`, run.verdict.text),
    el("span", "faint mono push", `${run.id} on ${run.base}`, run.against && ` against ${run.against}`),
  );
  return el(
    "header",
    "stack",
    title,
    run.scripted && notice("", "Scripted.", run.scripted),
    run.shortfall && notice("wary", "", run.shortfall),
    run.added_markers && notice("wary", "", run.added_markers),
    run.gaps.map((gap) => notice("plain", "", gap)),
  );
}

/** @param {{name: string, size: number}[]} parts @param {number} whole */
function meter(parts, whole) {
  const bars = parts.map(({ name, size }) => {
    const bar = el("span", name);
    bar.style.width = percent(size, whole);
    return size > 0 && bar;
  });
  return el("div", "meter", bars);
}

/** @param {string} title @param {string} figure @param {Child} bar @param {Child[]} lines */
function tile(title, figure, bar, ...lines) {
  const notes = lines.map((line) => (typeof line === "string" ? el("span", "faint", line) : line));
  const top = [el("span", "faint", title), el("span", "figure", figure)];
  return el("div", "card padded tile", top, bar, notes);
}

function spentTile() {
  const { cap, cap_tokens: tokens, usage } = run;
  const [taken, limit] = cap ? [usage.ticks, cap.ticks] : [usage.capped_tokens, tokens];
  return tile(
    "Spent",
    run.spent,
    limit !== null && meter([{ name: "", size: taken }], limit),
    cap && `of a ${run.enforcement} cap of ${cap.text}`,
    tokens !== null && `${count(usage.capped_tokens)} of ${count(tokens)} tokens`,
    limit === null && "with no cap",
    run.forecast && `Forecast: ${run.forecast}`,
    ...usage.caveats.map((caveat) => el("span", "toned wary", `Not exact: ${caveat}`)),
  );
}

function tiles() {
  const { findings, tasks, unreviewed, resumes } = run;
  const severities = tallied(findings.map((it) => it.severity), SEVERITIES);
  const statuses = tallied(tasks.map((it) => it.status), STATUSES);
  const review = tile(
    "Findings",
    count(findings.length),
    meter(severities, findings.length),
    severities.map(({ name, size }) => `${count(size)} ${name}`).join(", ") || null,
    unreviewed.length > 0 && el("span", "toned wary", `${count(unreviewed.length)} not reviewed`),
  );
  const resumed = resumes.length > 0 && `Resumed ${plural(resumes.length, "time")}`;
  return el(
    "div",
    "tiles",
    run.is_review && review,
    tile("Tasks", count(tasks.length), meter(statuses, tasks.length), run.tally),
    spentTile(),
    tile("Time", duration(run.duration_ms), null, `Started ${run.created}`, resumed),
  );
}

/** The finding's lines in their diff, then its suggestion. @param {Finding} finding */
function findingCode({ hunk, quote, suggestion }) {
  const isChange = hunk.some((line) => line.sign !== " ");
  const lines = hunk.map(({ sign, numbers, text, is_marked }) => {
    const tone = { "+": "added", "-": "removed" }[sign] ?? "";
    const classes = `${tone} ${is_marked ? "marked" : ""}`;
    return isChange ? codeLine(classes, numbers, sign + text) : codeLine(classes, numbers.slice(1), text);
  });
  // Runs of earlier releases have no hunk.
  const quoted = quote && !hunk.length ? quote.split("\n").map((line) => codeLine("marked", [], line)) : [];
  const suggested = suggestion?.replace(/\n$/, "").split("\n").map((line) => codeLine("", [], line));
  return [
    lines.length + quoted.length > 0 && el("div", "code", lines, quoted),
    suggested && el("div", "code", codeLine("hunk", [], "Suggested for the marked lines:"), suggested),
  ];
}

/** @param {Finding} finding */
function findingCard(finding) {
  const reporters = finding.tasks.slice(0, 3).map((id) => {
    return button("link mono", id, () => openTask(run.tasks.findIndex((task) => task.id === id)));
  });
  const others = finding.tasks.length - reporters.length;
  const words = el(
    "div",
    "padded stack",
    el("div", "line", el("span", "badge", finding.severity), el("h3", "", withCode(finding.title))),
    el(
      "div",
      "line faint",
      el("span", "mono", finding.place),
      finding.remarks.map((remark) => el("span", "badge plain", withCode(remark))),
      el("span", "push", "from"),
      reporters,
      others > 0 && `and ${count(others)} more`,
    ),
    el("div", "prose", prose(finding.body)),
  );
  return el("article", `card finding ${finding.severity}`, words, findingCode(finding));
}

function findingsSection() {
  const list = el("div", "stack");
  /** @param {string} label @param {string} tone */
  const option = (label, tone) => {
    const choose = () => {
      list.replaceChildren();
      fill(list, run.findings.filter((it) => !tone || it.severity === tone), 20, findingCard);
    };
    return { label, tone, choose };
  };
  const all = option("All", "");
  all.choose();
  const counts = tallied(run.findings.map((it) => it.severity), SEVERITIES);
  const options = counts.map(({ name, size }) => option(`${count(size)} ${name}`, name));
  const none = run.shortfall ? "No findings in the part that was reviewed." : "No findings.";
  return section(
    "Findings",
    counts.length > 1 ? choices([all, ...options]) : [],
    run.findings.length > 0 ? list : el("p", "card padded faint", none),
    run.review_notes.length > 0 && el("p", "faint", withCode(run.review_notes.join(" "))),
  );
}

/** @param {{title: string, findings: Aside[]}} list */
function asideSection({ title, findings }) {
  const list = fill(el("div", "card rows"), findings, 50, (it) => {
    const severity = el("span", `badge ${it.severity}`, it.severity);
    const head = el("div", "line", severity, el("span", "", withCode(it.title)), el("span", "mono faint push", it.place));
    return el("div", "file", head, it.why && el("p", "prose faint", withCode(it.why)));
  });
  return section(title, [], list);
}

function unreviewedSection() {
  const list = fill(el("div", "card rows"), run.unreviewed, 200, ({ path, reason }) => {
    return el("div", "line file", el("span", "mono", path), el("span", "faint push", reason));
  });
  return section(run.is_review ? "Not reviewed" : "Left out", [], list);
}

function spendingSection() {
  const titles = ["Model", "Requests", "Input", "Cache read", "Cache write", "Output", "Cost"];
  const rows = run.models.map(({ model, usage }) => {
    const figures = [usage.requests, usage.input, usage.cache_read, usage.cache_write, usage.output];
    const flags = usage.caveats.map((caveat) => el("span", "badge wary", caveat));
    const name = el("td", "", el("div", "line", el("span", "mono", model), flags));
    return el("tr", "", name, [...figures.map(count), usage.cost].map((it) => el("td", "", it)));
  });
  const head = el("tr", "", titles.map((title) => el("th", "", title)));
  const table = el("div", "scroll", el("table", "figures", head, rows));
  return section("Spending", [], el("div", "card", spendingChart(), table));
}

function failuresSection() {
  const list = fill(el("div", "stack"), run.causes, 5, (cause) => {
    const example = button("link mono", cause.id, () => openTask(run.tasks.findIndex((task) => task.id === cause.id)));
    const head = el(
      "div",
      "line",
      el("span", "badge failed", plural(cause.count, "item")),
      el("span", "mono faint", cause.kind),
      el("span", "faint push", cause.count > 1 ? "such as" : ""),
      example,
    );
    return el("article", "card padded stack", head, el("pre", "", cause.message));
  });
  return section("Failures", [], list);
}

function nightsSection() {
  const { columns, rows } = run.nights;
  const head = el("tr", "", columns.map((title) => el("th", "", title)));
  const body = rows.map((row) => el("tr", "", row.map((cell) => el("td", "", cell))));
  return section("Progress", [], el("div", "card scroll", el("table", "figures", head, body)));
}

/** @param {Prose[]} summary */
function summarySection(summary) {
  return section("Summary", [], el("div", "card padded", el("div", "prose", prose(summary))));
}

document.title = visible(`${run.name}: ${run.verdict.text}${run.scripted ? " (scripted)" : ""} · orch`);
document.querySelector("main")?.replaceWith(
  el(
    "main",
    "",
    masthead(),
    tiles(),
    run.causes.length > 0 && failuresSection(),
    run.nights.rows.length > 0 && nightsSection(),
    run.last_word && summarySection(run.last_word),
    run.is_review && findingsSection(),
    run.asides.map(asideSection),
    run.unreviewed.length > 0 && unreviewedSection(),
    tasksSection(),
    run.models.length > 0 && spendingSection(),
    el("footer", "faint", `Written by orch ${run.version}`),
  ),
);
followAddress();
