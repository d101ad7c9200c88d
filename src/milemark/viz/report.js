
// The report's lists of drives, each with its player. The address ends in the moment that is shown.
let isOpening = true; // then the address is read, and not written

const lists = [...document.querySelectorAll(".failures")].map((section) => {
  const { name } = section.dataset;
  const { driver, drives } = JSON.parse(document.getElementById(`${name}-data`).textContent);
  const message = section.querySelector(".note");
  let shown = 0;
  const player = new Player(section.querySelector(".player"), () => isOpening || address.write({ [name]: shown + 1, ...player.state }));
  const rows = new RowChooser(section.querySelector("tbody"), (number) => {
    address.write({ [name]: number + 1 }, true);
    show(number);
  });
  const show = (number, state) => {
    shown = number;
    rows.mark(drives[number] ? number : -1);
    message.hidden = Boolean(drives[number]);
    if (drives[number]) player.load(drives[number], driver, state);
    else player.clear();
  };
  return { name, section, show };
});

function openAddress(isFirst) {
  const linked = address.read();
  const named = lists.find(({ name }) => name in linked);
  isOpening = true;
  for (const list of lists) {
    if (list === named) list.show(linked[list.name] - 1, linked);
    else if (isFirst || !named) list.show(0, { step: "failure" });
  }
  named?.section.scrollIntoView({ block: "nearest" });
  isOpening = false;
}

address.follow(() => openAddress(false));
openAddress(true);
