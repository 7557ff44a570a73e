// Sorts and filters the table of layers, and ties the plots to it. The page reads well without it.
"use strict";
const PAGE = 100;
const [table, filter, count, more] = ["table", "filter", "count", "more"].map((id) =>
  document.getElementById(id),
);
const heads = [...table.tHead.rows[0].cells];
const all = [...table.tBodies[0].rows];
let sorted = all;
let limit = PAGE;

const cells = (row) => [...row.cells].map((cell) => cell.textContent.trim());
const known = new Map();
function searchable(row) {
  if (!known.has(row)) known.set(row, cells(row).join("\n").toLowerCase());
  return known.get(row);
}

function show(start = 0) {
  const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
  const found = sorted.filter((row) => words.every((word) => searchable(row).includes(word)));
  const rows = found.slice(start, limit);
  const body = document.createElement("tbody");
  for (const row of rows) body.append(row);
  table.tBodies[0].replaceWith(body);
  count.textContent = `${rows.length.toLocaleString("en")} of ${found.length.toLocaleString("en")}`;
  more.hidden = rows.length === found.length;
}

function sortBy(head, descending) {
  const words = { equal: Infinity, unlike: -Infinity };
  const isNumber = head.classList.contains("n");
  const keyed = all.map((row) => {
    const text = row.cells[head.cellIndex].textContent.trim();
    const key = isNumber ? (words[text] ?? Number(text.replaceAll(",", ""))) : text;
    return { row, key, blank: text === "" };
  });
  const order = (a, b) => ((a > b) - (a < b)) * (descending ? -1 : 1);
  keyed.sort((a, b) => a.blank - b.blank || order(a.key, b.key));
  sorted = keyed.map(({ row }) => row);
  for (const other of heads) other.removeAttribute("aria-sort");
  head.setAttribute("aria-sort", descending ? "descending" : "ascending");
}

function reveal(index) {
  filter.value = "";
  sortBy(heads[0], false);
  limit = index + PAGE;
  show(Math.max(0, index - PAGE));
  all.forEach((row, at) => row.classList.toggle("chosen", at === index));
  all[index].scrollIntoView({ block: "center" });
}

for (const head of heads) {
  head.addEventListener("click", () => {
    const now = head.getAttribute("aria-sort");
    sortBy(head, now ? now === "ascending" : head.classList.contains("most"));
    limit = PAGE;
    show();
  });
}
filter.addEventListener("input", () => {
  limit = PAGE;
  show();
});
more.addEventListener("click", () => {
  limit *= 4;
  show();
});
for (const link of document.querySelectorAll("a[href^='#layer-']")) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    reveal(Number(link.hash.slice("#layer-".length)) - 1);
  });
}

for (const plot of document.querySelectorAll(".plot:has(.readout)")) {
  const [svg, cursor, readout] = ["svg", ".cursor", ".readout"].map((s) => plot.querySelector(s));
  const [start, end] = [Number(plot.dataset.start), Number(plot.dataset.end)];
  const label = readout.textContent;
  const pointed = (event) => {
    const box = svg.getBoundingClientRect();
    const index = start + Math.floor(((event.clientX - box.left) / box.width) * (end - start));
    return Math.min(Math.max(index, start), end - 1);
  };
  svg.addEventListener("pointermove", (event) => {
    const index = pointed(event);
    const x = `${(100 * (index - start + 0.5)) / (end - start)}%`;
    for (const name of ["x1", "x2"]) cursor.setAttribute(name, x);
    const texts = cells(all[index]).map((text, at) => {
      const [name, unit] = heads[at].textContent.trim().split(", ");
      if (name === "Layer" && text.length > 40) return `…${text.slice(-40)}`;
      if (!text || name === "Result" || name === "Weights") return "";
      if (!heads[at].classList.contains("n")) return text;
      return at === 0 ? `#${text}` : `${name} ${text} ${unit ?? ""}`;
    });
    readout.textContent = texts.filter(Boolean).join(" · ");
    plot.classList.add("pointed");
  });
  svg.addEventListener("pointerleave", () => {
    readout.textContent = label;
    plot.classList.remove("pointed");
  });
  svg.addEventListener("click", (event) => reveal(pointed(event)));
}

heads[0].setAttribute("aria-sort", "ascending");
show();
table.classList.add("ready");
