// What is drawn against time: the tasks and the spending.

const STATUSES = ["succeeded", "failed", "unfunded", "cancelled", "skipped", "running", "pending"];

/** @param {string} classes @param {number} from @param {number} [to] */
function placed(classes, from, to) {
  const element = el("span", classes);
  element.style.left = percent(from, run.duration_ms);
  if (to !== undefined) element.style.width = percent(to - from, run.duration_ms);
  return element;
}

/** Round times, at most six of them. */
function axis() {
  const short = [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000, 15_000, 30_000];
  const steps = [...short, ...[1, 2, 5, 10, 15, 30, 60, 120, 240].map((it) => it * 60_000)];
  const step = steps.find((it) => it * 6 >= run.duration_ms) ?? run.duration_ms / 6;
  const element = el("span", "axis");
  for (let time = 0; time < run.duration_ms * 0.92; time += step) {
    element.appendChild(placed("", time)).append(time ? duration(time) : "0");
  }
  return element;
}

/** @param {{task: Task, index: number}} entry */
function taskRow({ task, index }) {
  const name = el(
    "span",
    task.is_child ? "name child" : "name",
    el("span", "mono", task.id),
    task.status !== "succeeded" && el("small", "toned", task.status),
    el("small", "faint", task.notes.join(", ")),
  );
  const bars = task.spans.map(([from, to]) => placed("bar", from, to));
  const phases = task.phases.map(([phase, from, to]) => placed(`phase ${phase}`, from, to));
  const cells = [
    name,
    el("span", "track", run.resumes.map((time) => placed("resume", time)), bars, phases),
    el("span", "faint", bars.length > 0 && duration(task.duration_ms)),
    el("span", "", task.usage?.cost),
  ];
  const row = button(`row ${task.status}`, cells, () => openTask(index));
  row.title = visible(`${task.id}\n${(task.error?.message ?? task.summary ?? "").slice(0, 200)}`);
  return row;
}

function tasksSection() {
  const all = run.tasks.map((task, index) => ({ task, index }));
  const titles = [el("span", "", "Task"), axis(), el("span", "", "Time"), el("span", "", "Cost")];
  const rows = el("div", "rows");
  const search = el("input", "push");
  Object.assign(search, { type: "search", placeholder: "Filter tasks", ariaLabel: "Filter tasks" });
  let status = "";
  const show = () => {
    const words = search.value.toLowerCase();
    const shown = all.filter(
      ({ task }) => (!status || task.status === status) && task.id.toLowerCase().includes(words),
    );
    rows.replaceChildren(el("div", "row head", titles));
    fill(rows, shown, 1000, taskRow);
    if (shown.length === 0) rows.append(el("p", "padded faint", "No task matches."));
  };
  search.addEventListener("input", show);
  show();
  /** @param {string} label @param {string} tone */
  const option = (label, tone) => {
    const choose = () => {
      status = tone;
      show();
    };
    return { label, tone, choose };
  };
  const counts = tallied(run.tasks.map((task) => task.status), STATUSES);
  const options = counts.map(({ name, size }) => option(`${count(size)} ${name}`, name));
  const filters = counts.length > 1 ? choices([option("All", ""), ...options]) : [];
  const note = "A dashed line marks a resume. The pause before it is not shown.";
  const seen = new Set(run.tasks.flatMap((task) => task.phases.map(([phase]) => phase)));
  const legend = [...seen].toSorted().map((phase) => el("span", `badge ${phase}`, phase.replaceAll("_", " ")));
  return section(
    "Tasks",
    [...filters, search],
    el("div", "card", rows),
    legend.length > 0 && el("p", "line faint", "Under each bar:", legend),
    run.resumes.length > 0 && el("p", "faint", note),
  );
}

/** The known cost over time, under the cap if that is near enough to leave the curve readable. */
function spendingChart() {
  const spent = run.spending.at(-1)?.[1];
  if (!spent) return [];
  const cap = run.cap && run.cap.ticks >= spent && run.cap.ticks <= spent * 4 ? run.cap : null;
  const [width, height] = [run.duration_ms || 1, cap?.ticks ?? spent];
  const steps = run.spending.map(([ms, ticks]) => {
    return `H${(100 * ms) / width}V${100 - (100 * ticks) / height}`;
  });
  const curve = `M0 100${steps.join("")}H100`;
  const svg = svgElement("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img" });
  svg.ariaLabel = "Known cost over time";
  svg.append(
    svgElement("path", { class: "area", d: `${curve}V100Z` }),
    svgElement("path", { class: "curve", d: curve }),
  );
  const top = run.usage.caveats.length > 0 ? "The known part of the cost" : run.spent;
  const level = cap ? el("div", "level wary", `Cap ${cap.text}`) : el("div", "level plain", top);
  return [el("div", "chart", svg, level), axis()];
}

/** @param {string} tag @param {Record<string, string>} attributes */
function svgElement(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  return element;
}
