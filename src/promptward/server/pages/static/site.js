// Keyboard shortcuts and live progress. Every page also works without this file.

const FIELDS = "input, textarea, select";
const POLL_INTERVAL_MS = 700;

// The second click of a double click can land on the next page's button.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")) event.preventDefault();
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat || event.target.matches(FIELDS)) return;
  const target = document.querySelector(`[data-key="${CSS.escape(event.key)}"]`);
  if (!target) return;
  event.preventDefault();
  if (target.matches(FIELDS)) target.focus();
  else target.click();
});

let hasUserInput = false;
document.addEventListener("input", () => (hasUserInput = true));

// While a job runs, replace only the elements with data-region, so that nothing typed is lost.
async function pollJob() {
  try {
    const response = await fetch(location.href);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const isRunning = Boolean(page.querySelector("[data-running]"));
    if (response.ok && !isRunning && !hasUserInput && !document.activeElement.matches(FIELDS)) {
      return location.replace(response.url);
    }
    for (const region of document.querySelectorAll("[data-region]")) {
      const update = page.getElementById(region.id);
      if (update && update.innerHTML !== region.innerHTML) region.replaceChildren(...update.childNodes);
    }
    if (response.ok && !isRunning) return document.querySelector("[data-finished]")?.removeAttribute("hidden");
  } catch {
    // The server is restarting. Its job continues.
  }
  setTimeout(pollJob, POLL_INTERVAL_MS);
}

if (document.querySelector("[data-running]")) setTimeout(pollJob, POLL_INTERVAL_MS);
