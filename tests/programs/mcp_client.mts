// Calls tools through the official TypeScript client, and prints what comes back as JSON.
// Usage: node mcp_client.mts SDK_FOLDER CALLS COMMAND ARGUMENT...

const [sdk, calls, command, ...args]: string[] = process.argv.slice(2);
const { Client } = await import(`${sdk}/dist/esm/client/index.js`);
const { StdioClientTransport } = await import(`${sdk}/dist/esm/client/stdio.js`);

const client = new Client({ name: "desk-tests", version: "1" });
await client.connect(new StdioClientTransport({ command, args }));
const listed: { tools: { name: string }[] } = await client.listTools();
console.log(JSON.stringify(listed.tools.map((tool) => tool.name).sort()));
for (const [name, input] of JSON.parse(calls) as [string, Record<string, unknown>][]) {
  console.log(JSON.stringify(await client.callTool({ name, arguments: input })));
}
await client.close();
