
// The report's list of failures. The address ends in the moment that is shown.
const failures = JSON.parse(document.getElementById("failure-data").textContent);
const failureRows = [...document.querySelectorAll(".failures tbody tr")];
let shownFailure = 0;
let isTouched = false;

const reportPlayer = new Player(document.getElementById("player"), () => {
  if (!isTouched || window.origin === "null" && location.protocol !== "file:") return; // in MLflow's frame
  history.replaceState(null, "", `#${new URLSearchParams({ failure: shownFailure + 1, ...reportPlayer.state })}`);
});

function showFailure(number, state) {
  shownFailure = number;
  failureRows.forEach((row, other) => (row.ariaCurrent = String(other === number)));
  reportPlayer.load(failures.drives[number], failures.driver, state);
}

failureRows.forEach((row, number) => {
  row.onclick = () => showFailure(number);
  row.onkeydown = (event) => event.key === "Enter" && showFailure(number);
});
const linked = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
if (failureRows[linked.failure - 1]) {
  showFailure(linked.failure - 1, linked);
  reportPlayer.root.scrollIntoView();
} else {
  showFailure(0, { step: failureRows[0].dataset.step });
}
isTouched = true;
