// The plugin that `desk run` gives to OpenCode's terminal interface.
//
// It reports OpenCode's state to desk, and allows desk's own commands. It submits a prompt through
// the interface's own input, so that the agent and the model are those that the user has chosen.

import { spawn } from "node:child_process"

type Phase = "idle" | "working" | "interrupted" | "dialog" | "draft" | "unknown"
type Commands = { report: string[]; wait: string[] }
type Finished = { code: number | null; stdout: string; stderr: string }
type Failure = { name: string; data?: { message?: string; statusCode?: number } }
type Message = { id: string; role: string; time: { created: number }; error?: Failure }
type Tokens = { input: number; output: number; reasoning: number; cache: { read: number; write: number } }
type Answer = { id: string; time: { completed?: number }; tokens?: Tokens; cost?: number }
type Part = { type: string; messageID: string; text?: string; synthetic?: boolean }
type Request = { id: string; permission: string; metadata: { command?: string } }

type Events = {
  "session.compacted": object
  "permission.asked": Request
  "message.updated": { info: Answer }
  "message.part.updated": { part: Part }
}

type Input = {
  plainText?: string
  traits?: { role?: string; status?: string }
  setText(text: string): void
}

/** The part of OpenCode's plugin interface that is used here. */
type Api = {
  route: { current: { params?: { sessionID?: string } } }
  renderer: { currentFocusedRenderable: Input | null }
  keymap: { dispatchCommand(name: string): unknown }
  ui: { dialog: { open: boolean } }
  lifecycle: { signal: AbortSignal }
  event: { on<N extends keyof Events>(name: N, handler: (event: { properties: Events[N] }) => void): unknown }
  client: { permission: { reply(reply: { requestID: string; reply: "once" }): Promise<unknown> } }
  state: {
    ready: boolean
    part(message: string): readonly { text?: string }[]
    session: {
      messages(id: string): readonly Message[]
      status(id: string): { type: string } | undefined
      permission(id: string): readonly unknown[]
      question(id: string): readonly unknown[]
    }
  }
}

/** The exit code with which `desk hook` says that its stderr is a prompt. */
const WAKE = 2
const TICK_MS = 100
const RESPAWN_MS = 2000

function pause(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms))
}

function run([program, ...args]: string[], event: object): Promise<Finished> {
  return new Promise((resolve) => {
    const child = spawn(program, args)
    const finished: Finished = { code: null, stdout: "", stderr: "" }
    child.stdout.setEncoding("utf8").on("data", (text: string) => (finished.stdout += text))
    child.stderr.setEncoding("utf8").on("data", (text: string) => (finished.stderr += text))
    child.on("error", () => resolve(finished))
    child.on("close", (code) => resolve({ ...finished, code }))
    child.stdin.on("error", () => {}).end(JSON.stringify(event))
  })
}

async function tui(api: Api, commands: Commands): Promise<void> {
  const { session } = api.state
  const startedAt = Date.now()
  const shown = (): string | undefined => api.route.current.params?.sessionID
  const messages = (id = shown()): readonly Message[] => (id ? session.messages(id) : [])
  const isRunning = (): boolean => !api.lifecycle.signal.aborted

  function phase(): Phase {
    const [id, input] = [shown(), api.renderer.currentFocusedRenderable]
    if (api.ui.dialog.open || (id && session.permission(id).length + session.question(id).length)) {
      return "dialog"
    }
    if (id && (session.status(id)?.type ?? "idle") !== "idle") return "working"
    if (!api.state.ready || input?.traits?.role !== "prompt") return "unknown"
    // A status is that of shell mode, in which the line would be run.
    if (input.plainText || input.traits.status) return "draft"
    return isInterrupted() ? "interrupted" : "idle"
  }

  /** A turn that an earlier run left unfinished, as at `desk down`, is nothing to wait for. */
  function isInterrupted(): boolean {
    const last = messages().at(-1)
    return last?.error?.name === "MessageAbortedError" && last.time.created >= startedAt
  }

  /** The error that has ended the last turn, with its HTTP status. */
  function failure(): string | undefined {
    const error = messages().at(-1)?.error
    if (!error || error.name === "MessageAbortedError") return undefined
    const status = error.name === "ProviderAuthError" ? 401 : error.data?.statusCode
    return `${status ? `HTTP ${status}` : error.name}: ${error.data?.message ?? ""}`
  }

  let reported = ""
  async function reportStatus(): Promise<void> {
    const event = { hook_event_name: "Status", session_id: shown() ?? "none", phase: phase(), error: failure() }
    if (reported === JSON.stringify(event)) return
    reported = JSON.stringify(event)
    await run(commands.report, event)
  }

  async function submit(prompt: string): Promise<void> {
    if (phase() !== "idle") {
      await run(commands.report, { hook_event_name: "Declined" })
      return
    }
    // No key of the user's can come between the check above and these lines.
    const earlier = new Set(messages().map(({ id }) => id))
    api.renderer.currentFocusedRenderable?.setText(prompt)
    api.keymap.dispatchCommand("prompt.submit")
    const isIt = ({ id, role }: Message): boolean =>
      role === "user" && !earlier.has(id) && api.state.part(id).some(({ text }) => text === prompt)
    while (isRunning() && !messages().some(isIt)) await pause(TICK_MS)
    await run(commands.report, { hook_event_name: "UserPromptSubmit", session_id: shown(), prompt })
    reported = ""
  }

  let lastPrompt = ""
  api.event.on("message.part.updated", async ({ properties: { part } }) => {
    if (part.type !== "text" || part.synthetic || part.messageID === lastPrompt) return
    // The interface may hear of a part before it shows the part's conversation.
    for (let tries = 0; tries < 5 && !messages().some(({ id }) => id === part.messageID); tries++) {
      await pause(TICK_MS / 5)
    }
    if (!messages().some(({ id, role }) => id === part.messageID && role === "user")) return
    lastPrompt = part.messageID
    await run(commands.report, { hook_event_name: "Prompted", prompt: part.text ?? "" })
  })

  api.event.on("message.updated", async ({ properties: { info } }) => {
    if (!info.tokens || !info.time.completed) return
    const { input, output, reasoning, cache } = info.tokens
    const tokens = input + output + reasoning + cache.read + cache.write
    const at = new Date(info.time.completed).toISOString()
    // OpenCode says 0 for a model whose price it does not know.
    const expense = { id: info.id, at, tokens, cost: info.cost || null }
    await run(commands.report, { hook_event_name: "Spent", expense })
  })

  api.event.on("session.compacted", () => run(commands.report, { hook_event_name: "PostCompact" }))
  api.event.on("permission.asked", async ({ properties: { id, permission, metadata } }) => {
    const event = { hook_event_name: "PermissionRequest", tool_name: permission, tool_input: metadata }
    const { stdout } = await run(commands.report, event)
    if (stdout && JSON.parse(stdout).hookSpecificOutput.decision.behavior === "allow") {
      await api.client.permission.reply({ requestID: id, reply: "once" })
    }
  })

  async function keepReporting(): Promise<void> {
    while (isRunning()) await reportStatus().then(() => pause(TICK_MS))
  }

  async function keepListening(): Promise<void> {
    while (isRunning()) {
      const { code, stderr } = await run(commands.wait, {})
      await (code === WAKE ? submit(stderr.trim()) : pause(RESPAWN_MS))
    }
  }

  void keepReporting()
  void keepListening()
}

export default { id: "desk", tui }
