// Who may decide a call. This only chooses what to show: the server checks every decision.

import { can, principal } from "../app/api.js";

const NEEDS = { approval: "decide", doubt: "manage", question: "submit" };
const listed = (names) => new Intl.ListFormat("en").format(names);

export const isRestricted = ({ role, count, exclude }) =>
  Boolean(role || count > 1 || exclude.length);

/** Who may approve the call, and who has so far. Nothing, if anybody may. */
export function terms({ policy, approved_by }) {
  if (!policy) return "";
  const { role, count, exclude, reason } = policy;
  const people = count === 1 ? "one person" : `${count} people`;
  const holding = role ? ` with the role ${role}` : "";
  const others = exclude.length ? `, other than ${listed(exclude)}` : "";
  const soFar = approved_by.length
    ? `Approved so far by ${listed(approved_by)}.`
    : "Nobody has approved it yet.";
  const needs = isRestricted(policy) && `Needs ${people}${holding}${others}.`;
  return [reason, needs, count > 1 && soFar].filter(Boolean).join(" ");
}

/** To `settle` is to approve, resolve or answer. `whyNot` says why that is not allowed. */
export function rights({ kind, policy, approved_by }) {
  const { name, roles } = principal();
  if (!can(NEEDS[kind]))
    return { whyNot: `You can only read this. It needs the permission “${NEEDS[kind]}”.` };
  if (kind !== "approval") return { settle: true };
  if (policy.role && !roles.includes(policy.role))
    return { whyNot: `You can only read this. It needs the role “${policy.role}”.` };
  if (name === null && (policy.count > 1 || policy.exclude.length))
    return { reject: true, whyNot: "To approve it, sign in with a token that has a name." };
  if (policy.exclude.includes(name))
    return { reject: true, whyNot: "The policy excludes you from approving it." };
  if (approved_by.includes(name))
    return { reject: true, edit: true, whyNot: "You have approved it." };
  return { settle: true, reject: true, edit: true };
}
