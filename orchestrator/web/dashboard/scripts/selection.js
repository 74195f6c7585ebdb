// Choosing nodes, and previewing a rollout of them. A choice is NAME@UID, so it never passes to a namesake.
const [planner, plannerNotice, options, plan] = ["planner", "planner-notice", "options", "plan"].map(byId);
const selected = new Set(JSON.parse(sessionStorage.getItem("selected")) ?? []);
const TICKS = ".cells input, td input[type=checkbox]";
let planned = [];
let latestPreview = 0;

function select(choices, isChosen) {
  choices.forEach((each) => (isChosen ? selected.add(each) : selected.delete(each)));
  sessionStorage.setItem("selected", JSON.stringify([...selected]));
  showSelection();
}

function showSelection() {
  view.querySelectorAll(TICKS).forEach((box) => (box.checked = selected.has(box.value)));
  if (byId("selected")) byId("selected").textContent = `${selected.size} selected`;
}

function clearPreview() {
  latestPreview++;
  plannerNotice.textContent = "";
  plan.replaceChildren();
}

function review(choices) {
  notice.textContent = choices.length ? "" : "Select at least one node first.";
  if (!choices.length) return;
  planned = choices;
  clearPreview();
  byId("planner-title").textContent = `Plan a rollout of ${choices.length === 1 ? choices[0].split("@")[0] : `${choices.length} nodes`}`;
  planner.showModal();
  options.elements.action.focus();
}

async function preview() {
  clearPreview();
  const request = latestPreview;
  const { gates, provider, ...fields } = filled(options);
  plan.textContent = "Making the plan...";
  let cause = "The server did not answer.";
  try {
    const response = await ask("ui/plan", "POST", { ...fields, nodes: planned, gates: gates?.match(/[^\s,]+/g), command: { provider } });
    const body = await (response.ok ? response.text() : causeOf(response));
    if (request !== latestPreview) return;
    if (response.ok) {
      plan.replaceChildren(parsed(body));
      return plan.focus();
    }
    cause = response.status === 413 ? "That is too many nodes to name one by one. Use `orchestrator rollout start --selector`." : body;
  } catch {
    if (request !== latestPreview) return;
  }
  plan.replaceChildren();
  plannerNotice.textContent = cause;
}

async function selectFrom(path) {
  const response = await ask(path).catch(() => null);
  if (response?.ok) select(await response.json(), true);
  else notice.textContent = response ? await causeOf(response) : "The server did not answer.";
}

options.addEventListener("submit", preview);
options.addEventListener("input", clearPreview);
view.addEventListener("change", ({ target }) => target.matches(TICKS) && select([target.value], target.checked));
document.addEventListener("click", ({ target }) => {
  const data = target.dataset ?? {};
  if (target.id === "review") review([...selected]);
  else if (data.review) review([data.review]);
  else if (target.id === "close-planner") planner.close();
  else if (target.id === "select-none") select([...selected], false);
  else if (data.selectFrom) selectFrom(data.selectFrom);
  else if ("selectGroup" in data) {
    const boxes = [...target.closest("fieldset").querySelectorAll(TICKS)];
    select(boxes.map((each) => each.value), !boxes.every((each) => each.checked));
  }
});

// A group of the map is one stop for Tab, and the arrow keys move within it.
view.addEventListener("keydown", (event) => {
  const cell = event.target.closest(".cells > *");
  const step = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 }[event.key];
  if (!cell || !step) return;
  event.preventDefault();
  const neighbour = step > 0 ? cell.nextElementSibling : cell.previousElementSibling;
  (neighbour?.firstElementChild ?? neighbour)?.focus();
});
