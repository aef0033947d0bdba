// It follows the set-up from the manual, which defines the three models.
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

for (const [api, model] of Object.entries({ chat, responses, messages })) {
  for (const [question, stream] of [["Weather?", false], ["Weather?", true], ["Break off", true]]) {
    const asked = [];
    const execute = ({ city }) => (asked.push(city), `sunny in ${city}`);
    const tools = { get_weather: tool({ inputSchema: z.object({ city: z.string() }), execute }) };
    const call = { model, tools, system: "Be brief.", prompt: question, stopWhen: stepCountIs(3) };
    let text;
    const onError = ({ error }) => (text = `failed: ${error.message ?? JSON.stringify(error)}`);
    try {
      const written = stream ? await streamText({ ...call, onError }).text : (await generateText(call)).text;
      text ??= written;
    } catch (error) {
      onError({ error });
    }
    console.log(JSON.stringify({ api, question, text, asked: asked.sort() }));
  }
}
