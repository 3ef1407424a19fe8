// The test that runs this script owns the server. It writes each one's address and token as a line.
import { createInterface } from "node:readline";

const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const next = async () => (await lines.next()).value.split(" ");
let [address, token] = await next();

export const server = {
  url: (path) => `${address}${path}?agent_id=front`,
  headers: { Authorization: `Bearer ${token}` },
};

export async function restart() {
  console.log("restart");
  [address] = await next();
}

setTimeout(() => {
  throw new Error("The conversation is stuck.");
}, 100_000);
