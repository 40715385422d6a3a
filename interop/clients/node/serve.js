const readline = require("node:readline");

/** @import {Reply, Request} from "./protocol" */

/**
 * Answers JSON lines until standard input ends.
 * @param {(request: Request) => Promise<Reply>} perform
 */
exports.serve = async function (perform) {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const reply = await perform(JSON.parse(line)).catch((error) => ({ error: String(error) }));
    process.stdout.write(JSON.stringify(reply) + "\n");
  }
};
