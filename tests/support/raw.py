"""The raw routes of scripted engines. TGI's follows its router's source, refusals included."""

import json
import re
from dataclasses import dataclass

from tests.support.real import TEMPLATES
from tests.support.scripted import Reply, event, whole

BOS, EOS = "<s>", "</s>"
HERMES = (TEMPLATES / "tools.jinja").read_text()
_TOKEN = re.compile(r"<[^<>\s]+>|\w{1,4}|.", re.DOTALL)


def tokens_of(text):
    return _TOKEN.findall(text)


@dataclass
class Asked:
    prompt: str
    limit: int | None
    schema: dict | None
    temperature: float | None
    body: dict


def writes(*texts):
    """A model that answers its requests with these texts in turn, and then with the last one."""
    left = list(texts)
    return lambda _: left.pop(0) if len(left) > 1 else left[0]


def means(text, value=None):
    """A model that goes on with a text from wherever its prompt has got to. Under a schema it writes `value`."""

    def model(asked):
        if asked.schema is not None and value is not None:
            return json.dumps(_fitted(value, asked.schema)) + "\t" * 5
        known = next((size for size in range(len(text), 3, -1) if asked.prompt.endswith(text[:size])), 0)
        return text[known:]

    return model


def _fitted(arguments, schema):
    """Inside the body of a call, if that is what the schema describes."""
    members = schema.get("properties", {})
    if members.keys() >= arguments.keys() or not members:
        return arguments
    return {key: member.get("const", arguments) for key, member in members.items()}


class RawRoute:
    """Adds the route to a scripted engine. `model` is a function from an `Asked` to the model's text."""

    def __init__(self, engine, kind, template=None):
        self.engine, self.model, self.asked = engine, writes("Hi."), []
        self.is_cut = False  # The model runs into the end of its context.
        self.adds_bos = True
        self.split, self.is_bursty = tokens_of, False  # How it cuts its text, and whether all of it is one write.
        if kind == "llamacpp":
            engine.routes["/props"] |= {"chat_template": template, "bos_token": BOS, "eos_token": EOS}
            engine.routes |= {"/completion": self._completion, "/tokenize": self._llama_tokenize}
        elif kind == "ollama":
            facts = {"tokens": ["<unk>", BOS, EOS], "bos_token_id": 1, "eos_token_id": 2, "add_bos_token": True}
            engine.routes["/api/show"]["model_info"] = {f"tokenizer.ggml.{key}": value for key, value in facts.items()}
            engine.routes["/api/generate"] = self._generate
        else:
            shown = {"templated_text": f"{BOS}[INST] One [/INST] Two{EOS}[INST] Three [/INST]"}
            engine.routes |= {
                "/generate_stream": self._stream,
                "/tokenize": self._tgi_tokenize,
                "/chat_tokenize": shown,
            }

    @property
    def prompt(self):
        return self.asked[-1].prompt

    def _write(self, *fields):
        self.asked.append(asked := Asked(*fields))
        tokens = self.split(self.model(asked))
        is_cut = self.is_cut or (asked.limit is not None and len(tokens) >= asked.limit)
        return tokens[: asked.limit], is_cut, len(self.split(asked.prompt))

    def _reply(self, pieces):
        return Reply([b"".join(pieces)] if self.is_bursty else pieces)

    def _completion(self, body):
        limit = body["n_predict"] if body["n_predict"] > 0 else None
        tokens, is_cut, size = self._write(
            body["prompt"], limit, body.get("json_schema"), body.get("temperature"), body
        )
        # As the real one does with special tokens that it is not asked to keep.
        texts = ["" if re.fullmatch(r"<[|｜].+>", t) and t not in body["preserved_tokens"] else t for t in tokens]
        last = {"stop": True, "stop_type": "limit" if is_cut else "eos", "tokens_evaluated": size}
        last["tokens_predicted"] = len(tokens) + (not is_cut)
        if not body["stream"]:
            return whole(last | {"content": "".join(texts)})
        parts = [
            {"content": text, "stop": False, "tokens_predicted": number, "tokens_evaluated": size}
            for number, text in enumerate(texts, 1)
        ]
        return self._reply([event(record) for record in (*parts, last | {"content": ""})])

    def _llama_tokenize(self, body):
        return whole({"tokens": [1] * (self.adds_bos and body.get("add_special", False))})

    def _generate(self, body):
        assert (body["raw"], body["truncate"], body["think"]) == (True, False, False)
        options = body["options"]
        fields = options.get("num_predict"), body.get("format"), options.get("temperature")
        tokens, is_cut, size = self._write(body["prompt"], *fields, body)
        last = {"done": True, "done_reason": "length" if is_cut else "stop", "prompt_eval_count": size}
        last["eval_count"] = len(tokens) + (not is_cut)
        parts = [{"response": token, "done": False} for token in tokens] if body["stream"] else []
        records = [*parts, last | {"response": "" if parts else "".join(tokens)}]
        return self._reply([json.dumps(record).encode() + b"\n" for record in records])

    def _stream(self, body):
        given = body["parameters"]
        faults = {
            "`temperature` must be strictly positive": given.get("temperature", 1) <= 0,
            "`top_p` must be > 0.0 and < 1.0": not 0 < given.get("top_p", 0.5) < 1,
            "`max_new_tokens` must be strictly positive": given.get("max_new_tokens", 1) < 1,
            "`stop` supports up to 4 stop sequences": len(given.get("stop", ())) > 4,
            "`inputs` cannot be empty": not body["inputs"],
        }
        if fault := next((text for text, is_broken in faults.items() if is_broken), None):
            return Reply([event({"error": f"Input validation error: {fault}", "error_type": "validation"})])
        temperature = given.get("temperature", None if given["do_sample"] else 0)
        fields = given.get("max_new_tokens"), given.get("grammar"), temperature
        tokens, is_cut, size = self._write(body["inputs"], *fields, body)
        tokens += [] if is_cut else [EOS]
        records = [
            {"index": number, "token": {"id": 5, "text": text, "logprob": -0.5, "special": text[0] == "<" != text}}
            | {"generated_text": None, "details": None}
            for number, text in enumerate(tokens, 1)
        ]
        reason = "length" if is_cut else "eos_token"
        records[-1]["details"] = {"finish_reason": reason, "generated_tokens": len(tokens), "input_length": size}
        records[-1]["generated_text"] = "".join(token for token in tokens if token[0] != "<")
        return self._reply([event(record) for record in records])

    def _tgi_tokenize(self, body):
        spans = [(0, 0)] * self.adds_bos + [token.span() for token in _TOKEN.finditer(body["inputs"])]
        return whole(
            [
                {
                    "id": 1 if body["inputs"][start:stop] in ("", BOS) else 5,
                    "text": body["inputs"][start:stop],
                    "start": start,
                    "stop": stop,
                }
                for start, stop in spans
            ]
        )
