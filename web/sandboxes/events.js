// Knowing when sandboxes change.
import { isProblem } from "../base/api.js";
import { follow } from "../base/live.js";

/**
 * Calls changed at each event, and whenever the stream has had to begin anew.
 * @param {import("../base/types.js").View} view
 * @param {() => void} changed
 * @param {string} [sandbox]
 */
export async function watchSandboxes({ api, signal }, changed, sandbox) {
  for (let again = true; again;) {
    again = await follow(api, "/events", { query: { sandbox }, signal }, changed).then(
      () => false,
      (error) => isProblem(error, "expired"),
    );
    // If the stream was refused, so is the next load, which shows why.
    changed();
  }
}
