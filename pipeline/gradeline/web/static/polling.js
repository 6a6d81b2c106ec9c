// A view that follows the server.

import { h, setChildren } from "./dom.js";

/** Call the async `refresh` now, and every `intervalMs` until `signal` aborts. */
export async function startPolling(refresh, intervalMs, outage, signal) {
  await refresh();
  (async () => {
    for (;;) {
      await new Promise((resolve) => setTimeout(resolve, intervalMs));
      if (signal.aborted) return;
      const error = await refresh().then(() => null, (reason) => reason);
      setChildren(outage, h("strong", "⚠ Not live"), `${error?.message}. What is shown here is old.`).hidden = !error;
    }
  })();
}

/** Create the element in which `startPolling` reports an outage. */
export const createOutageNotice = () => h("p.alarm", { role: "alert", hidden: true });

/** Return a function that fills `container` by `render(data)`, unless `data` is as before. */
export function bindIfChanged(container, render) {
  let shownJson;
  return (data) => {
    if (shownJson !== (shownJson = JSON.stringify(data))) setChildren(container, render(data));
  };
}
