// @ts-check
import { spawn } from "node:child_process";
import process from "node:process";
import { fileURLToPath } from "node:url";

/**
 * Runs hack/action, hands it the signal of a cancelled job, and ends as it does.
 * @param {"up" | "down"} command
 * @returns {void}
 */
export function step(command) {
  const script = fileURLToPath(new URL("../hack/action", import.meta.url));
  // A shell cannot read a variable with a hyphen in its name.
  const env = { ...process.env, INPUT_CONTROL_PLANE: process.env["INPUT_CONTROL-PLANE"] };
  const child = spawn(script, [command], { env, stdio: "inherit" });
  for (const signal of /** @type {const} */ (["SIGINT", "SIGTERM"])) {
    process.on(signal, () => child.kill(signal));
  }
  child.on("exit", (code) => process.exit(code ?? 1));
}
