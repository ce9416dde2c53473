// The page's data, and what builds elements from it. Text only ever becomes text nodes.
// The scripts are joined into one, in the order of `SCRIPTS` in ../mod.rs.
"use strict";

/**
 * @typedef {object} Usage
 * @property {string} cost Exact, or a range.
 * @property {string[]} caveats Why it is not exact.
 * @property {number} ticks What counts against a cap, like the next.
 * @property {number} capped_tokens
 * @property {number} requests
 * @property {number} input
 * @property {number} cache_read
 * @property {number} cache_write
 * @property {number} output
 */

/**
 * @typedef {object} Task
 * @property {string} id
 * @property {boolean} is_child
 * @property {string} status
 * @property {string[]} notes
 * @property {{kind: string, message: string} | null} error
 * @property {string | null} summary
 * @property {string | null} model
 * @property {number} turns
 * @property {number} tool_calls
 * @property {number} denials
 * @property {number} duration_ms
 * @property {string | null} branch
 * @property {Merged | null} merged
 * @property {Usage | null} usage
 * @property {[number, number][]} spans
 * @property {[string, number, number][]} phases What went to `setup`, `verify` and waiting.
 */

/**
 * @typedef {object} Merged
 * @property {{branch: string, merged: string[]}[]} branches
 * @property {{id: string, reason: string}[]} rejected
 */

/** @typedef {string | [keyof HTMLElementTagNameMap, Prose[]]} Prose Text, or a tag and its children. */
/** @typedef {{severity: string, title: string, place: string, why: string}} Aside */

/**
 * @typedef {object} Finding
 * @property {string} place
 * @property {string} severity
 * @property {string} title
 * @property {Prose[]} body
 * @property {string} quote
 * @property {{sign: string, numbers: (number | null)[], text: string, is_marked: boolean}[]} hunk
 * @property {string | null} suggestion
 * @property {string[]} remarks
 * @property {string[]} tasks
 */

/**
 * @typedef {object} Run
 * @property {string} id
 * @property {string} name
 * @property {string} version
 * @property {string} created
 * @property {string} base
 * @property {string | null} against
 * @property {{text: string, tone: string}} verdict
 * @property {string} tally
 * @property {string | null} scripted
 * @property {string | null} shortfall
 * @property {{count: number, id: string, kind: string, message: string}[]} causes
 * @property {{columns: string[], rows: string[][]}} nights
 * @property {string[]} gaps
 * @property {Prose[] | null} last_word
 * @property {Usage} usage
 * @property {string} spent
 * @property {{model: string, usage: Usage}[]} models
 * @property {{ticks: number, text: string} | null} cap
 * @property {number | null} cap_tokens
 * @property {string} enforcement
 * @property {string | null} forecast
 * @property {number} duration_ms
 * @property {number[]} resumes
 * @property {[number, number][]} spending Milliseconds, and ticks by then.
 * @property {boolean} is_review
 * @property {Finding[]} findings
 * @property {{title: string, findings: Aside[]}[]} asides
 * @property {string[]} review_notes
 * @property {string | null} added_markers
 * @property {{path: string, reason: string}[]} unreviewed
 * @property {Task[]} tasks
 */

/** @typedef {{transcript: string | null, diff: string | null, output: string | null}} Details */
/** @typedef {Node | string | null | undefined | false} Child */

/** @param {string} id @returns {unknown} */
function embedded(id) {
  return JSON.parse(document.getElementById(id)?.textContent ?? "null");
}

const run = /** @type {Run} */ (embedded("run"));

/** Control characters, and those that reorder what a reader sees. */
const HIDDEN = /(?![\t\n\r])\p{Cc}|[\u202a-\u202e\u2066-\u2069]/gu;

/** @param {string} text */
function visible(text) {
  return text.replace(HIDDEN, "\ufffd");
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {string} classes @param {(Child | Child[])[]} children
 */
function el(tag, classes, ...children) {
  const element = document.createElement(tag);
  if (classes) element.className = classes;
  for (const child of children.flat()) {
    if (child) element.append(typeof child === "string" ? visible(child) : child);
  }
  return element;
}

/** @param {string} classes @param {Child | Child[]} label @param {() => void} act */
function button(classes, label, act) {
  const element = el("button", classes, label);
  element.addEventListener("click", act);
  return element;
}

/**
 * Buttons of which one is pressed, at first the first.
 * @param {{label: string, tone?: string, choose: () => void}[]} options
 */
function choices(options) {
  const buttons = options.map(({ label, tone, choose }, index) =>
    button(`choice ${tone ?? ""}`, label, () => {
      press(index);
      choose();
    }),
  );
  /** @param {number} chosen */
  const press = (chosen) =>
    buttons.forEach((it, index) => it.setAttribute("aria-pressed", String(index === chosen)));
  press(0);
  return buttons;
}

/**
 * Shows `items` a batch at a time, so that a list of any length appears at once.
 * @template T
 * @param {HTMLElement} parent @param {T[]} items @param {number} batch
 * @param {(item: T) => Node} render
 */
function fill(parent, items, batch, render) {
  parent.append(...items.slice(0, batch).map(render));
  if (items.length > batch) {
    const more = button("link padded", `Show more (${count(items.length - batch)} left)`, () => {
      more.remove();
      fill(parent, items.slice(batch), batch, render);
    });
    parent.append(more);
  }
  return parent;
}

/** Sets what stands in single backticks as code. @param {string} text @returns {Child[]} */
function withCode(text) {
  const parts = text.split(/(?<!`)`([^`\n]+)`(?!`)/);
  return parts.map((part, index) => (index % 2 ? el("code", "", part) : part));
}

/** @param {Prose[]} nodes @returns {Child[]} */
function prose(nodes) {
  return nodes.map((node) => (typeof node === "string" ? node : el(node[0], "", prose(node[1]))));
}

/** @param {string} tone @param {string} title @param {string} text */
function notice(tone, title, text) {
  return el("p", `notice ${tone}`, title && el("strong", "", `${title} `), withCode(text));
}

/** @param {string} classes @param {(number | null)[]} numbers @param {string} text */
function codeLine(classes, numbers, text) {
  const margin = numbers.map((number) => el("span", "number", String(number ?? "")));
  return el("div", classes, margin, el("span", "", text || " "));
}

/** @param {string} title @param {Child[]} extras @param {Child[]} body */
function section(title, extras, ...body) {
  const heading = el("div", "line heading", el("h2", "", title), extras);
  return el("section", "", heading, el("div", "stack", body));
}

/** How often each value occurs, in `order`. @param {string[]} values @param {string[]} order */
function tallied(values, order) {
  const counts = order.map((name) => ({ name, size: values.filter((it) => it === name).length }));
  return counts.filter(({ size }) => size > 0);
}

/** @param {number} number */
function count(number) {
  return number.toLocaleString("en-US");
}

/** @param {number} number @param {string} noun */
function plural(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {number} part @param {number} whole */
function percent(part, whole) {
  return `${Math.min(100, (100 * part) / (whole || 1))}%`;
}

/** @param {number} ms */
function duration(ms) {
  const seconds = Math.floor(ms / 1000);
  const minutes = Math.floor(seconds / 60);
  if (ms < 1000) return `${ms} ms`;
  if (ms < 59_950) return `${Number((ms / 1000).toFixed(1))} s`;
  if (minutes < 60) return `${minutes}m ${String(seconds % 60).padStart(2, "0")}s`;
  return `${Math.floor(minutes / 60)}h ${String(minutes % 60).padStart(2, "0")}m`;
}
