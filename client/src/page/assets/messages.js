// The types of what the page and its server say to each other. This file is only checked, and never served.

/**
 * @typedef {{network: string, mac: string, address?: string}} Nic
 * @typedef {{name: string, cpus: number, memoryBytes: number, nics: Nic[], disks: {sizeBytes: number, bus: string}[],
 *   bmc?: {network: string, address: string}}} Hardware
 * @typedef {{architecture: string, hardware: Hardware}} Machine
 * @typedef {{name: string, gateways: string[], external?: boolean}} Network
 *
 * @typedef {{Nics: {CablePulled: boolean, FrameLossPercent: number}[], Disks: {DiskFailed: boolean}[],
 *   FansFailed: boolean[], SuppliesFailed: boolean[], Overheated: boolean, UpdateFails: boolean,
 *   BmcDelayMilliseconds: number, BmcUnavailableCalls: number, Quirks: string[]}} Faults
 * @typedef {{isOn: boolean, bootTarget: string, bootsAlways: boolean, isLegacy: boolean, hasSecureBoot: boolean,
 *   cd: string | null, usb: string | null, faults: Faults, snapshots: string[],
 *   diagnosis: {Cause: string, Message: string} | null}} State
 * @typedef {{time: string, source: string, message: string, isRequest: boolean, isTrouble: boolean}} Entry
 * @typedef {{text: string, ink: number, paper: number, isBold: boolean, isUnderlined: boolean}} Run
 * @typedef {{history: string, rows: Run[][], hasApplicationCursor: boolean}} Picture
 *
 * @typedef {{name: string, target: number, ready: number, starting: number, unschedulable: number, claimed: number,
 *   waiting: number, reason?: string, lastFailure?: string}} Pool
 * @typedef {{metadata: {name: string}, spec: {caller: string, pool: string, count?: number},
 *   status: {phase: string, since: string, expiresAt?: string, reason?: string}}} Claim
 * @typedef {{type: "overview", server: string, now: string, seesAll: boolean, pools: Pool[], queue: Claim[],
 *   claims: Claim[]}} Overview
 *
 * @typedef {{type: "lab", machines: Machine[], networks: Network[]}
 *   | {type: "link", machine: number, problem: string | null}
 *   | {type: "state", machine: number, state: State}
 *   | {type: "entry", machine: number, entry: Entry}
 *   | {type: "terminal", machine: number, picture: Picture}
 *   | {type: "screen", machine: number, png: Blob}
 *   | {type: "done", id: number, error: string | null}
 *   | {type: "ended", reason: string}
 *   | {type: "outage", problem: string}
 *   | Overview} Message
 *
 * @typedef {{keyDown: string} | {keyUp: string} | {move: [number, number]} | {buttonDown: string}
 *   | {buttonUp: string}} Input
 * @typedef {{screenEvery: number} | {serial: string} | {input: Input}} FeedRequest
 * @typedef {{power: string} | {boot: {source: string | null, always: boolean}} | {bootMode: string}
 *   | {secureBoot: boolean} | {insert: {isUsb: boolean, url: string}} | {eject: {isUsb: boolean}}
 *   | {setFaults: Record<string, boolean | number>} | "clearFaults" | {type: string} | {save: string}
 *   | {restore: string} | {delete: string}} Action
 */

export {};
