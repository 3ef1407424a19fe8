// Paints a lane's bars. A canvas, because ten thousand elements would not follow a slider.

const INSET = 8; // half the slider's thumb, so that both agree on where an event is
const BAR = 12;
const LAYERS = [["other"], ["model", "tool"], ["wait", "person", "fault"]];

/** How far along the lane a point of the window is, from 0 to 1. */
export function placeAt(canvas, clientX) {
  const { left, width } = canvas.getBoundingClientRect();
  return (clientX - left - INSET) / (width - 2 * INSET);
}

/** Custom properties hold `light-dark()`, which only a real property resolves. */
export function palette(element) {
  const resolve = (name) => {
    element.style.color = `var(--${name})`;
    return [name, getComputedStyle(element).color];
  };
  const colours = Object.fromEntries([...LAYERS.flat(), "line-strong"].map(resolve));
  element.style.color = "";
  return colours;
}

function paintBar(pen, left, top, width, height) {
  // A long log has thousands of slivers, whose corners would cost time and not be seen.
  if (width < 3) return pen.fillRect(left, top, width, height);
  pen.beginPath();
  pen.roundRect(left, top, width, height, Math.min(3, width / 2));
  pen.fill();
}

/** `step` is the mean number of pixels from one event to the next. */
function paintMarks(pen, colours, marks, { x, y, end, step }) {
  const gap = step > 6 ? 1 : 0;
  // What waits, or went wrong, is painted last so that nothing buries it.
  for (const layer of LAYERS) {
    const least = layer === LAYERS.at(-1) ? 3 : Math.max(1, Math.min(3, step));
    for (const mark of marks) {
      const { tone } = mark;
      if (!layer.includes(tone) || (mark.closes && !mark.opens && tone !== "fault")) continue;
      if (tone === "other" && step < 3) continue;
      const from = x(mark.seq);
      const width = mark.opens ? Math.max(least, x(mark.until ?? end) - from - gap) : least;
      const height = tone === "other" ? 3 : BAR;
      const left = mark.opens ? from : from - width / 2;
      pen.fillStyle = colours[tone];
      paintBar(pen, left, y - height / 2, width, height);
    }
  }
}

/** `end` is the event at which the lane stops. */
export function paint(canvas, lane, end, scale, colours) {
  const { width, height } = canvas.getBoundingClientRect();
  const room = width - 2 * INSET;
  if (room <= 0) return; // not laid out
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const [x, y] = [(seq) => INSET + scale.place(seq) * room, height / 2];
  pen.fillStyle = colours["line-strong"];
  pen.fillRect(x(lane.seq), y - 0.5, x(end) - x(lane.seq), 1);
  paintMarks(pen, colours, lane.marks, { x, y, end, step: room / scale.head });
}
