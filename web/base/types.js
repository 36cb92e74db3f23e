// What the views are given, and the members of the API's objects that they read.

/**
 * @typedef {object} View
 * @property {import("./api.js").Api} api
 * @property {AbortSignal} signal is aborted when the view is left
 * @property {string[]} route the rest of the address, in parts
 */

/**
 * @typedef {object} Sandbox
 * @property {string} id
 * @property {string | null} name
 * @property {string} state
 * @property {string | null} reason
 * @property {string | null} message
 * @property {string} provider
 * @property {string | null} owner
 * @property {Record<string, string>} labels
 * @property {Record<string, any>} spec
 * @property {string} created_at
 * @property {string | null} started_at
 * @property {string | null} stopped_at
 * @property {string | null} expires_at
 * @property {number | null} exit_code
 * @property {{host_address: string, host_port: number, guest_port: number, protocol: string}[]} [ports]
 */

/** @typedef {View & {sandbox: Sandbox, base: string}} SandboxView base is its route in the API */

/**
 * @typedef {object} Metrics
 * @property {string} time
 * @property {number} cpu_count
 * @property {number} cpu_percent
 * @property {number} memory_used_bytes
 * @property {number | null} memory_limit_bytes
 * @property {number} [processes]
 * @property {number} [disk_read_bytes]
 * @property {number} [disk_write_bytes]
 * @property {number} [gateway_sent_bytes]
 * @property {number} [gateway_received_bytes]
 */

/** @typedef {{time: string, source: string, data: string}} LogEntry */

/**
 * @typedef {object} FileEntry
 * @property {string} name
 * @property {string} path
 * @property {string} [path_base64]
 * @property {string} type
 * @property {number} size_bytes
 * @property {string} owner
 * @property {string} modified_at
 * @property {string} [target]
 */

/**
 * @typedef {object} Computer
 * @property {string} id
 * @property {string | null} name
 * @property {string} state
 * @property {number} version
 * @property {string | null} reason
 * @property {string | null} message
 * @property {boolean | null} retryable
 * @property {Record<string, string>} labels
 * @property {{image: string}} spec
 * @property {string | null} location
 * @property {number} idle_ms
 * @property {number} max_age_ms
 * @property {string | null} stops_at
 * @property {string | null} stops_for
 * @property {string} created_at
 * @property {{at: string} | null} saved
 * @property {{id: string, revision: number, started_at: string, expires_at: string} | null} runtime
 */

/**
 * @typedef {object} Control
 * @property {string | null} person
 * @property {{reason: string, at: string, record?: boolean} | null} request
 * @property {boolean} recording
 * @property {number} version
 */

/**
 * @typedef {object} Session
 * @property {string} name
 * @property {string | null} label
 * @property {boolean} blind
 * @property {string} created_at
 * @property {string} last_active_at
 * @property {Control} control
 */

/**
 * @typedef {object} Turn
 * @property {string} id
 * @property {string} kind
 * @property {string} goal
 * @property {string} state
 * @property {{id: string, text: string} | null} question
 * @property {string | null} reason
 * @property {string | null} message
 * @property {string | null} summary
 * @property {{skill: string, version: string} | null} draft
 * @property {{name: string}[]} artifacts
 * @property {number} steps
 * @property {{input_tokens: number, output_tokens: number}} usage
 * @property {string} created_at
 * @property {string | null} finished_at
 */

/**
 * @typedef {object} Tab
 * @property {string} id
 * @property {string} url
 * @property {string} title
 * @property {boolean} active
 * @property {boolean} crashed
 * @property {{type: string, message: string, default_text: string} | null} dialog
 */

/**
 * @typedef {object} Screen
 * @property {number} width
 * @property {number} height
 * @property {Control} control
 * @property {boolean} yours
 * @property {Tab[]} tabs
 */

/** @typedef {{cursor: string, session: string, event: string, by: string | null, reason: string | null, time: string}} Handoff */

export {};
