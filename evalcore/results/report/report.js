// A click on a heading sorts its table, and a long table gets a box to filter it by.
const ROWS_WORTH_A_FILTER = 6;

function sortBy(heading, body) {
  const descending = heading.ariaSort === "ascending";
  for (const other of heading.parentElement.children) other.ariaSort = null;
  heading.ariaSort = descending ? "descending" : "ascending";
  const sign = descending ? -1 : 1;
  const compare = (first, second) => {
    const [a, b] = [first, second].map((row) => row.cells[heading.cellIndex]);
    if (!heading.classList.contains("n")) return sign * a.textContent.localeCompare(b.textContent, undefined, { numeric: true });
    const [x, y] = [a, b].map((cell) => Number(cell.dataset.value?.replace("inf", "Infinity")));
    return isNaN(x) - isNaN(y) || sign * (x - y) || 0; // absent numbers come last either way
  };
  body.append(...[...body.rows].sort(compare));
}

function filterBy(text, body) {
  const words = text.toLowerCase().split(/\s+/);
  for (const row of body.rows) {
    const names = [...row.querySelectorAll("td:not(.n)")].map((cell) => cell.textContent.toLowerCase()).join(" ");
    row.hidden = !words.every((word) => names.includes(word));
  }
}

for (const grid of document.querySelectorAll(".grid")) {
  const body = grid.querySelector("tbody");
  for (const heading of grid.querySelectorAll("th")) {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);
    heading.addEventListener("click", () => sortBy(heading, body));
  }
  if (body.rows.length >= ROWS_WORTH_A_FILTER) {
    const box = Object.assign(document.createElement("input"), { type: "search", placeholder: "Filter", ariaLabel: "Filter" });
    box.addEventListener("input", () => filterBy(box.value, body));
    grid.prepend(box);
  }
}
