// Two agents of the Vercel AI SDK hold both slots of a limit, and each delegates to two more that need a slot.
//
// With `p-limit`, that hangs for ever. Here it is refused, and then avoided. It needs `ai` and `zod`, and no key.

import { generateText, stepCountIs, tool } from "ai";
import { MockLanguageModelV3 } from "ai/test";
import { DeadlockError, Hub } from "unwedge";
import { z } from "zod";

await using hub = await Hub.open();
const agents = hub.pool("agents", { slots: 2 });

/** A model that first calls `delegate` for each of these roles, and then says "done". */
function testModel(roles: string[]): MockLanguageModelV3 {
  const usage = {
    inputTokens: { total: 0, noCache: 0, cacheRead: 0, cacheWrite: 0 },
    outputTokens: { total: 0, text: 0, reasoning: 0 },
  };
  return new MockLanguageModelV3({
    doGenerate: async () => {
      const calls = roles.splice(0).map((role) => {
        return { type: "tool-call", toolCallId: role, toolName: "delegate", input: JSON.stringify({ role }) } as const;
      });
      const content = calls.length > 0 ? calls : [{ type: "text", text: "done" } as const];
      const finishReason = { unified: calls.length > 0 ? "tool-calls" : "stop", raw: undefined } as const;
      return { content, finishReason, usage, warnings: [] };
    },
  });
}

// This session is opened inside the lead's, so the lead counts as waiting for it.
function runHelper(name: string): Promise<string> {
  const work = async (): Promise<string> =>
    (await generateText({ model: testModel([]), prompt: "Do your part." })).text;
  return hub.session(name, () => agents.run(work));
}

function runLead(name: string, releases: boolean): Promise<string> {
  return hub.session(name, async () => {
    await using slot = await agents.acquire();
    const delegate = tool({
      inputSchema: z.object({ role: z.string() }),
      // Both calls run at once. The slot is free from the first release until the end of the last.
      execute: ({ role }) => {
        const help = (): Promise<string> => runHelper(`${name}'s ${role}`);
        return releases ? slot.releaseDuring(help) : help();
      },
    });
    const model = testModel(["researcher", "reviewer"]);
    const result = await generateText({ model, tools: { delegate }, prompt: "Get it done.", stopWhen: stepCountIs(2) });

    // The SDK gives a tool's error to the model, and goes on.
    for (const part of result.steps.flatMap((step) => step.content)) {
      if (part.type !== "tool-error") continue;
      if (part.error instanceof DeadlockError) return `${name} was refused: ${part.error.message}`;
      throw part.error;
    }
    return `${name} finished: ${result.text}`;
  });
}

for (const releases of [false, true]) {
  console.log(releases ? "Releasing their slots:" : "Holding their slots:");
  for (const line of await Promise.all([runLead("backend", releases), runLead("frontend", releases)])) {
    console.log(" ", line);
  }
}
