// Paints the lanes. A canvas, because ten thousand elements would not follow a slider.

const INSET = 8; // half the slider's thumb, so that both agree on where an event is
const BAR = 12;
const LAYERS = [["other"], ["model", "tool"], ["wait", "person", "fault"]];

const xOf = (seq, head, width) => INSET + ((seq - 1) / Math.max(1, head - 1)) * (width - 2 * INSET);

export function seqAt(x, head, width) {
  const seq = Math.round(1 + ((x - INSET) / (width - 2 * INSET)) * (head - 1));
  return Math.max(1, Math.min(head, seq));
}

/** Custom properties hold `light-dark()`, which only a real property resolves. */
function palette(canvas) {
  const resolve = (name) => {
    canvas.style.color = `var(--${name})`;
    return [name, getComputedStyle(canvas).color];
  };
  return Object.fromEntries([...LAYERS.flat(), "line-strong"].map(resolve));
}

function paintLane(pen, colours, lane, y, x, end) {
  const step = x(2) - x(1); // pixels from one event to the next
  const gap = step > 6 ? 1 : 0;
  pen.fillStyle = colours["line-strong"];
  pen.fillRect(x(lane.seq), y - 0.5, x(end) - x(lane.seq), 1);
  // What waits, or went wrong, is painted last so that nothing buries it.
  for (const layer of LAYERS) {
    const least = layer === LAYERS.at(-1) ? 3 : Math.max(1, Math.min(3, step));
    for (const mark of lane.marks) {
      const { tone } = mark;
      if (!layer.includes(tone) || (mark.closes && !mark.opens && tone !== "fault")) continue;
      if (tone === "other" && step < 3) continue;
      const from = x(mark.seq);
      const width = mark.opens ? Math.max(least, x(mark.until ?? end) - from - gap) : least;
      const height = tone === "other" ? 3 : BAR;
      pen.fillStyle = colours[tone];
      pen.beginPath();
      pen.roundRect(
        mark.opens ? from : from - width / 2,
        y - height / 2,
        width,
        height,
        Math.min(3, width / 2),
      );
      pen.fill();
    }
  }
}

export function paint(canvas, lanes, marks) {
  const { width, height } = canvas.getBoundingClientRect();
  if (width <= 2 * INSET) return; // not laid out
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const pen = canvas.getContext("2d");
  const colours = palette(canvas);
  pen.scale(devicePixelRatio, devicePixelRatio);
  const x = (seq) => xOf(seq, marks.head, width);
  lanes.forEach((lane, row) =>
    paintLane(pen, colours, lane, ((row + 0.5) * height) / lanes.length, x, marks.endOf(lane)),
  );
}
