
// The report's lists of drives, each with its player. The address ends in the moment that is shown.
const linked = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
let isTouched = false;

for (const section of document.querySelectorAll(".failures")) {
  const { name } = section.dataset;
  const { driver, drives } = JSON.parse(document.getElementById(`${name}-data`).textContent);
  const rows = [...section.querySelectorAll("tbody tr")];
  let shown = 0;
  const player = new Player(section.lastElementChild, () => {
    if (!isTouched || window.origin === "null" && location.protocol !== "file:") return; // in MLflow's frame
    history.replaceState(null, "", `#${new URLSearchParams({ [name]: shown + 1, ...player.state })}`);
  });
  const show = (number, state) => {
    shown = number;
    rows.forEach((row, other) => (row.ariaCurrent = String(other === number)));
    player.load(drives[number], driver, state);
  };
  rows.forEach((row, number) => {
    row.onclick = () => show(number);
    row.onkeydown = (event) => event.key === "Enter" && show(number);
  });
  if (rows[linked[name] - 1]) {
    show(linked[name] - 1, linked);
    player.root.scrollIntoView();
  } else {
    show(0, { step: rows[0].dataset.step });
  }
}
isTouched = true;
