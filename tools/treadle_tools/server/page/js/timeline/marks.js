// The timeline's data: a mark for each event, fetched once and then only added to.

import { get, within } from "../app/api.js";

export class Marks {
  constructor(task) {
    this.task = task;
    this.#reset(null);
  }

  #reset(key) {
    this.key = key;
    this.all = []; // the mark of event n is at n - 1
    this.lanes = new Map();
    this.open = new Set();
  }

  get head() {
    return this.all.length;
  }

  async catchUp() {
    for (;;) {
      const after = this.head;
      const page = await get(within(this.task)`page/tasks/${this.task.id}/timeline`, { after });
      if (page.key !== this.key) this.#reset(page.key);
      if (after === this.head) this.#add(page);
      if (this.head >= page.head) return;
    }
  }

  #add({ lanes, marks, open_threads }) {
    if (marks.length) this.open = new Set(open_threads);
    for (const { id, parent_id, seq, task } of lanes) {
      const parent = this.lanes.get(parent_id);
      const lane = {
        id,
        seq,
        task,
        parent,
        depth: parent ? parent.depth + 1 : 0,
        children: [],
        marks: [],
      };
      parent?.children.push(lane);
      this.lanes.set(id, lane);
    }
    for (const [threadId, tone, opens, closes, words, logged] of marks) {
      // The events may come from machines whose clocks differ, and must keep the log's order.
      const time = Math.max(logged, this.all.at(-1)?.time ?? logged);
      const mark = { seq: this.head + 1, threadId, tone, opens, closes, words, time, until: null };
      if (closes) this.all[closes - 1].until = mark.seq;
      this.all.push(mark);
      this.lanes.get(threadId)?.marks.push(mark);
    }
  }

  /** The event at which a lane's line, and any bar of it that nothing closed, stops. */
  endOf(lane) {
    return this.open.has(lane.id) ? this.head : lane.marks.at(-1).seq;
  }

  /** The lanes, each directly above those that it opened. */
  tree() {
    const ordered = [];
    const stack = [...this.lanes.values()].slice(0, 1);
    while (stack.length) {
      ordered.push(stack.pop());
      for (const child of ordered.at(-1).children.toReversed()) stack.push(child);
    }
    return ordered;
  }
}
