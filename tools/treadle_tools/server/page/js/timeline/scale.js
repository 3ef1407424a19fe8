// Where on the timeline an event stands, from 0 to 1: by its number, or by its time.

export function scaleOf({ all, head }, spacing) {
  const span = all[head - 1].time - all[0].time;
  const isByClock = spacing === "clock" && span > 0;
  const place = (seq) =>
    isByClock ? (all[seq - 1].time - all[0].time) / span : (seq - 1) / Math.max(1, head - 1);

  /** The event that stands nearest. */
  function seqAt(wanted) {
    if (wanted >= 1) return head;
    const after = all.find(({ seq }) => place(seq) >= wanted)?.seq ?? head;
    const before = Math.max(1, after - 1);
    return wanted - place(before) < place(after) - wanted ? before : after;
  }
  return { head, span, isByClock, place, seqAt };
}
