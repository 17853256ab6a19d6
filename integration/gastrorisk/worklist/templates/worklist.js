"use strict";
const staleWarning = document.getElementById("stale");
staleWarning.hidden = Date.now() < Date.parse(staleWarning.dataset.time);

const table = document.getElementById("worklist");
const searchInput = document.getElementById("search");
const filterButtons = [...document.querySelectorAll("[data-filter]")];
const collator = new Intl.Collator(undefined, { numeric: true, sensitivity: "base" });

function normalizeText(text) {
  return text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
}

function applyFilters() {
  const button = filterButtons.find((item) => item.ariaPressed === "true");
  const filter = button.dataset.filter;
  const terms = normalizeText(searchInput.value).split(/\s+/);
  let visibleCount = 0;
  let totalCount = 0;
  for (const group of table.tBodies) {
    let groupCount = 0;
    for (const row of group.rows) {
      row.searchText ??= normalizeText(row.textContent);
      const matchesFilter = filter === "all" || row.classList.contains(filter);
      row.hidden = !matchesFilter || !terms.every((term) => row.searchText.includes(term));
      row.classList.toggle("repeated", groupCount > 0);
      groupCount += row.hidden ? 0 : 1;
    }
    group.hidden = groupCount === 0;
    visibleCount += groupCount;
    totalCount += group.rows.length;
  }
  // Printed too, so that a filtered list is not mistaken for the whole.
  const conditions = [button.lastChild.textContent.trim().toLowerCase()];
  if (searchInput.value.trim()) conditions.push(`matching “${searchInput.value.trim()}”`);
  document.getElementById("summary").textContent =
    `Showing ${visibleCount} of ${totalCount}: ${conditions.join(", ")}.`;
}

function sortByColumn(header) {
  const direction = header.ariaSort === "ascending" ? -1 : 1;
  for (const other of table.tHead.rows[0].cells) other.ariaSort = null;
  header.ariaSort = direction > 0 ? "ascending" : "descending";
  // An empty value sorts last in both directions.
  const compareRows = (first, second) => {
    const [a, b] = [first.dataset[header.dataset.sort], second.dataset[header.dataset.sort]];
    const order = a && b ? direction * collator.compare(a, b) : !a - !b;
    return order || collator.compare(first.dataset.rank, second.dataset.rank);
  };
  const getFirstRow = (group) => [...group.rows].find((row) => !row.hidden) ?? group.rows[0];
  const groups = [...table.tBodies];
  for (const group of groups) group.append(...[...group.rows].sort(compareRows));
  const firstRows = groups.map(getFirstRow).sort(compareRows);
  table.append(...firstRows.map((row) => row.parentElement));
  applyFilters();
}

if (table) {
  for (const header of table.tHead.rows[0].cells) {
    header.addEventListener("click", () => sortByColumn(header));
  }
  for (const button of filterButtons) {
    button.addEventListener("click", () => {
      for (const other of filterButtons) other.ariaPressed = String(other === button);
      applyFilters();
    });
  }
  searchInput.addEventListener("input", applyFilters);
  document.getElementById("print").addEventListener("click", () => window.print());
  applyFilters();
}
