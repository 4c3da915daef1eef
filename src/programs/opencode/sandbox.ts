// The plugin that holds a team's OpenCode to its sandbox.
//
// OpenCode's own file tools follow a link out of the worktree, so each path is checked here. desk
// starts OpenCode with rules that ask before every tool, and only this plugin lifts them. So nothing
// runs unasked if it fails to load.

import { existsSync, lstatSync, readFileSync, realpathSync, statSync } from "node:fs"
import { basename, dirname, isAbsolute, join, sep } from "node:path"

type Options = {
  worktree: string
  shell: string
  /** Grows with each command that has entered the sandbox. */
  reports: string
  /** Is there if desk knows already that this version uses `shell`. */
  proven: string
  proofCommand: string
  proofRequest: string
  /** The rules of desk's to lift, and what becomes of each. */
  lifted: Record<string, string>
}

type Rule = string | Record<string, string>
type Config = { permission?: Record<string, Rule> }
type Arguments = { command?: string; filePath?: string; path?: string; pattern?: string; patchText?: string }

const FILE_TOOLS = ["read", "write", "edit", "multiedit", "patch", "apply_patch", "glob", "grep", "list", "lsp"]
const SANDBOXED_TOOLS = ["bash", "edit", "read", "glob", "grep", "list"]
const NOTES = ["AGENTS.md", "CLAUDE.md", "CONTEXT.md"]
const PATCHED_FILE = /^\s*\*\*\* (?:Add File|Update File|Delete File|Move to):(.*)$/gm

/** Where a path leads, though its end may not exist yet. A link that leads nowhere throws. */
function resolve(path: string): string {
  if (lstatSync(path, { throwIfNoEntry: false })) return realpathSync(path)
  return join(resolve(dirname(path)), basename(path))
}

function pathsIn({ filePath, path, patchText }: Arguments): string[] {
  const patched = [...(patchText ?? "").matchAll(PATCHED_FILE)].map((match) => match[1].trim())
  return [filePath, path, ...patched].filter((it): it is string => Boolean(it))
}

/** What the user denies stays denied. */
function withoutAsking(rule: Rule): Rule {
  if (typeof rule === "string") return rule === "ask" ? "allow" : rule
  const entries = Object.entries(rule).map(([pattern, action]) => [pattern, withoutAsking(action)])
  return Object.fromEntries(entries)
}

async function server(_: unknown, options: Options): Promise<object> {
  const worktree = realpathSync(options.worktree)

  function requireInside(path: string): void {
    const real = resolve(isAbsolute(path) ? path : join(worktree, path))
    if (path.split(sep).includes("..") || !(real + sep).startsWith(worktree + sep)) {
      throw new Error(`desk: ${path} is outside your worktree`)
    }
  }

  /** OpenCode sends the notes of the folders above a file along with it. */
  function requireNotesInside(path: string): void {
    let folder = isAbsolute(path) ? path : join(worktree, path)
    for (; folder.length > worktree.length; folder = dirname(folder)) {
      const notes = NOTES.map((name) => join(folder, name))
      notes.filter((file) => existsSync(file)).forEach(requireInside)
    }
  }

  function notes(): string[] {
    const files = NOTES.map((name) => join(worktree, name)).filter((file) => existsSync(file))
    const real = files.map((file) => realpathSync(file))
    const first = real.find((file) => file.startsWith(worktree + sep) && statSync(file).isFile())
    return first ? [`Instructions from: ${first}\n${readFileSync(first, "utf8")}`] : []
  }

  function requireRoute(command: string | undefined): void {
    if (!existsSync(options.shell)) throw new Error("desk: the way into the sandbox is missing")
    const hasReported = Boolean(statSync(options.reports, { throwIfNoEntry: false })?.size)
    if (!hasReported && !existsSync(options.proven) && command?.trim() !== options.proofCommand) {
      throw new Error(`desk: ${options.proofRequest}`)
    }
  }

  return {
    async config(config: Config): Promise<void> {
      const rules = (config.permission ??= {})
      for (const tool of SANDBOXED_TOOLS) {
        if (rules[tool]) rules[tool] = withoutAsking(rules[tool])
      }
      for (const [key, action] of Object.entries(options.lifted)) {
        if (rules[key]) rules[key] = action
      }
      // This rule also guesses at the paths in a command. Each file tool's path is checked below.
      rules.external_directory = withoutAsking(rules.external_directory ?? "ask")
    },

    async "tool.execute.before"({ tool }: { tool: string }, { args }: { args: Arguments }): Promise<void> {
      if (tool === "bash") requireRoute(args.command)
      if (FILE_TOOLS.includes(tool)) pathsIn(args).forEach(requireInside)
      if (tool === "read") pathsIn(args).forEach(requireNotesInside)
    },

    async "experimental.chat.system.transform"(_: unknown, { system }: { system: string[] }): Promise<void> {
      system.push(...notes())
    },
  }
}

export default { id: "desk-sandbox", server }
