// The addresses of views that others link to.

import { withQuery } from "./api.js";

/** `place` may name an event and a thread. */
export const executionAddress = ({ task_id, tenant }, place) =>
  withQuery("#/execution", { id: task_id, tenant, ...place });

export const comparisonAddress = ({ task_id, tenant }) =>
  withQuery("#/compare", { id: task_id, tenant });

export const talkAddress = (place) => withQuery("#/talk", place);
