// Buttons that change something. Each is a call to the HTTP API with the caller's own token.
async function send(button) {
  const { send: request, question, ask: field, body, bodyFrom } = button.dataset;
  const [method, path] = request.split(" ");
  const answer = field ? prompt(question) : !question || confirm(question) || null;
  if (answer === null) return;
  const report = planner.open ? plannerNotice : notice;
  report.textContent = "";
  try {
    let fields = field ? { [field]: answer || null } : body && { ...JSON.parse(body), ...(button.form && filled(button.form)) };
    if (bodyFrom) {
      const source = await ask(bodyFrom);
      if (!source.ok) return (report.textContent = await causeOf(source));
      fields = await source.json();
    }
    const response = await ask(path, method, fields);
    if (!response.ok) report.textContent = await causeOf(response);
    else if (response.status === 202) report.textContent = "The request is stored, but no worker has acted on it yet.";
    else if (path === "v1/rollouts") await follow((await response.json()).name);
  } catch {
    report.textContent = "The server did not answer, so the request may not have arrived.";
  }
}

// Its page knows it once the watcher has seen it.
async function follow(name) {
  for (let tries = 0; tries < 20 && !(await ask(`ui/rollouts/${name}`)).ok; tries++) {
    await new Promise((resolve) => setTimeout(resolve, 250));
  }
  select([...selected], false);
  location.hash = `#/rollouts/${name}`;
}

const sending = new Set();
document.addEventListener("click", async ({ target }) => {
  if (target.id === "sign-out") {
    sessionStorage.clear();
    view.replaceChildren();
  } else if (target.dataset?.send && !sending.has(target)) {
    sending.add(target);
    await send(target).finally(() => sending.delete(target));
  } else return;
  refresh();
});
