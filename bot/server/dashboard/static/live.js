// Keeps a job's page current, and leaves what the reader has opened or focused as it is.
const PAUSE_MS = 2000;

function swap(shown, fresh) {
  for (const details of fresh.querySelectorAll("details[id]")) {
    details.open = document.getElementById(details.id)?.open ?? details.open;
  }
  const focused = document.activeElement.closest("[id]")?.id;
  shown.replaceWith(fresh);
  const again = focused && document.getElementById(focused);
  if (again) {
    const target = again.matches("details") ? again.querySelector("summary") : again;
    target.focus({ preventScroll: true });
  }
}

async function refresh(shown) {
  const headers = { "X-Shown-Version": shown.dataset.version };
  const reply = await fetch(location.href, { headers });
  if (reply.redirected || reply.status === 404) {
    location.reload();
  } else if (reply.status === 200) {
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    swap(shown, page.getElementById("job"));
  }
  return reply.ok;
}

async function follow() {
  const shown = document.getElementById("job");
  if (!shown.dataset.version) return;
  if (!document.hidden) {
    document.getElementById("stale").hidden = await refresh(shown).catch(() => false);
  }
  setTimeout(follow, PAUSE_MS);
}

setTimeout(follow, PAUSE_MS);
