// Keeps a view fresh. It polls: a browser allows a site only six open streams over all its tabs.

const RETRY_MS = 2000;
const troubles = new Map();

function report(source, words) {
  if (words) troubles.set(source, words);
  else troubles.delete(source);
  const banner = document.getElementById("offline");
  const [first] = troubles.values();
  const text = first ? `${first} What you see may be out of date. Trying again…` : "";
  banner.hidden = !first;
  if (banner.textContent !== text) banner.textContent = text;
}

/**
 * Runs `work` now, and again after the milliseconds that it gives, until `signal` aborts. Gives a
 * function that runs it sooner. Runs never overlap, and calls made during one cause just one more,
 * so a slider that is dragged fast asks only for where it is by then.
 */
export function poll(signal, work) {
  let timer;
  let isRunning = false;
  let isWanted = false;

  async function run() {
    clearTimeout(timer);
    isWanted = isRunning;
    if (isRunning || signal.aborted) return;
    isRunning = true;
    let pause = RETRY_MS;
    try {
      pause = await work();
      report(run, null);
    } catch (error) {
      if (error.status === undefined) reportError(error);
      if (!signal.aborted) report(run, error.message);
    }
    isRunning = false;
    if (isWanted) run();
    else timer = setTimeout(() => document.hidden || run(), pause);
  }

  document.addEventListener("visibilitychange", () => document.hidden || run(), { signal });
  signal.addEventListener("abort", () => report(run, null));
  run();
  return run;
}
