// The application shell: login, and routing by URL fragment.

import { ApiError, getJson, sendJson, session } from "./api.js";
import { createButton, createLabel, createPlaceholder, h, setChildren, showToast } from "./dom.js";
import { showHistory } from "./history.js";
import { showLabeling } from "./label.js";
import { showLive } from "./live.js";
import { showLots } from "./lots.js";
import { showModels } from "./models.js";
import { showPiece } from "./piece.js";
import { showReview } from "./review.js";
import { showRules } from "./rules.js";
import { showShifts } from "./shifts.js";
import { showTemplates } from "./templates.js";
import { showTrends } from "./trends.js";

// Each is called with its element, the URL's parameters, and a signal that aborts on navigation.
const VIEWS = {
  live: showLive, history: showHistory, shifts: showShifts, piece: showPiece,
  review: showReview, label: showLabeling, rules: showRules, templates: showTemplates, lots: showLots,
  trends: showTrends, models: showModels,
};
const TITLES = {
  live: "Live", history: "History", review: "Review",
  label: "Label", rules: "Rules", templates: "Templates", lots: "Lots",
  trends: "Trends", models: "Models",
};
const TAB_OF = { shifts: "history", piece: "history" };
const RETRY_MS = 2000;

const main = document.querySelector("main");
let viewController = new AbortController();

function enterView(name) {
  viewController.abort();
  viewController = new AbortController();
  const element = h(`div.view.${name}-view`);
  setChildren(main, element);
  return element;
}

async function showCurrentView() {
  if (!session.about) return;
  const [requestedView, parameters] = location.hash.slice(1).split("?"), { views, is_batch } = session.about;
  const name = views.includes(TAB_OF[requestedView] ?? requestedView) ? requestedView : views[is_batch ? 1 : 0];
  const tab = TAB_OF[name] ?? name, element = enterView(name);
  setChildren(document.querySelector("nav"), views.map((view) =>
    h("a", { href: `#${view}`, "aria-current": view === tab && "page" }, TITLES[view])));
  document.title = `${TITLES[tab]} · ${session.about.title} · Gradeline`;
  const { signal } = viewController;
  try {
    await VIEWS[name](element, Object.fromEntries(new URLSearchParams(parameters)), signal);
  } catch (error) {
    setChildren(element, createPlaceholder("This cannot be shown", error.message));
    const isTransient = !(error instanceof ApiError) || error.status >= 500;
    if (isTransient) setTimeout(() => signal.aborted || showCurrentView(), RETRY_MS);
  }
}

function showVisitor() {
  const { name, role } = session.visitor;
  if (!name && role !== "editor") {
    const notice = h("span", "Read-only: to edit, open the address that Gradeline printed");
    return setChildren(document.querySelector("#visitor"), notice);
  }
  const logOut = () => sendJson("session", {}, "DELETE").then(showLogin);
  setChildren(document.querySelector("#visitor"), name
    ? [h("span", `${name} (${role})`), createButton("Log out", logOut)]
    : h("input", {
      value: localStorage.operator, placeholder: "Your name", maxlength: 60,
      "aria-label": "Your name, kept with your changes",
      oninput: (event) => (localStorage.operator = event.target.value),
    }));
}

function showLogin() {
  session.about = null;
  setChildren(document.querySelector("nav"));
  setChildren(document.querySelector("#visitor"));
  const name = h("input", { name: "name", autocomplete: "username", required: true });
  const password = h("input", { name: "password", type: "password", required: true });
  const onsubmit = async (event) => {
    event.preventDefault();
    await sendJson("session", { name: name.value, password: password.value });
    await startSession();
  };
  setChildren(enterView("login"), h("form.panel", { onsubmit }, h("h1", "Log in"),
    createLabel("Name", name), createLabel("Password", password), h("button.primary", "Log in")));
  name.focus();
}

async function startSession() {
  try {
    session.visitor = await getJson("session");
    session.about = await getJson("about");
  } catch (error) {
    if (error.status === 401) return;
    setChildren(enterView("waiting"), createPlaceholder("Waiting for Gradeline", error.message));
    setTimeout(startSession, RETRY_MS);
    return;
  }
  showVisitor();
  await showCurrentView();
}

addEventListener("hashchange", showCurrentView);
addEventListener("logged-out", showLogin);
addEventListener("unhandledrejection", (event) => {
  const { reason } = event, isApiError = reason instanceof ApiError;
  if (isApiError || reason.name === "AbortError") event.preventDefault();
  if (reason.name !== "AbortError") showToast(`${isApiError ? "" : "Not done: "}${reason.message}`, true);
});
startSession();
