// @ts-check
import { step } from "./step.mjs";

step("down");
