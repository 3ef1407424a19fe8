// Changes to an execution as a whole, such as resuming it.

import { can, post } from "../app/api.js";
import { isFinal } from "../ui/task-states.js";
import { prose } from "../ui/text.js";

export const mayManage = (moment, isLive) => isLive && !isFinal(moment.task) && can("manage");

/** Posts a change, and says in `status` why it was refused. Gives whether it was saved. */
export async function change(url, status, json) {
  try {
    await status.during(post(url, json));
    return true;
  } catch (error) {
    status.say(prose(error.message), true);
    return false;
  } finally {
    dispatchEvent(new Event("treadle:changed"));
  }
}
