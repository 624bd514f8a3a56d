// A tool round through Ollama's JavaScript library. Arguments: the folder that holds it, a URL, a key, and whether to stream.
import { createRequire } from "node:module";

const [folder, host, key, streams] = process.argv.slice(2);
const { Ollama } = createRequire(`${folder}/`)("ollama");
const ollama = new Ollama({ host, headers: { authorization: `Bearer ${key}` } });
const tools = [{ type: "function", function: { name: "get_weather", parameters: { type: "object" } } }];
const messages = [{ role: "user", content: "[two calls]" }];

async function turn() {
  const stream = streams === "True";
  const reply = await ollama.chat({ model: "scripted:latest", messages, tools, stream });
  const message = { role: "assistant", content: "", tool_calls: [] };
  for await (const part of stream ? reply : [reply]) {
    message.content += part.message.content;
    message.tool_calls.push(...(part.message.tool_calls ?? []));
  }
  messages.push(message);
  return message;
}

for (const call of (await turn()).tool_calls) {
  messages.push({ role: "tool", tool_name: call.function.name, content: `Snow in ${call.function.arguments.city}` });
}
console.log((await turn()).content);
