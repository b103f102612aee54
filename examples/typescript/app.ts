// Routes a ticket with the active release of `router`, and records the call.

import createClient from "openapi-fetch";
import OpenAI from "openai";
import type { paths } from "./api.d.ts";

const promptward = createClient<paths>({
  baseUrl: process.env.PROMPTWARD_URL,
  headers: { Authorization: `Bearer ${process.env.PROMPTWARD_TOKEN}` },
});
const params = { path: { prompt_id: "router" } };

function getData<T>({ data, error }: { data?: T; error?: { error: string } }): T {
  if (!data) throw new Error(error?.error);
  return data;
}

const [ticket, user] = process.argv.slice(2);
const inputs = { ticket };
// Build the request for every call, so that a rollback takes effect.
const { request, prompt_id, version, environment, decision } = getData(
  await promptward.POST("/api/releases/{prompt_id}/request", { params, body: { inputs, key: user } }),
);
const completion = await new OpenAI().chat.completions.create(
  request as unknown as OpenAI.ChatCompletionCreateParamsNonStreaming,
);
const reply = { ...completion.choices[0].message };
const { output } = getData(await promptward.POST("/api/releases/{prompt_id}/parse", { params, body: { version, reply } }));

const call = { call_id: crypto.randomUUID(), prompt_id, version, environment, decision, inputs, output };
getData(await promptward.POST("/api/calls", { body: [{ ...call, tokens: completion.usage?.total_tokens }] }));
console.log(output.queue, call.call_id);
