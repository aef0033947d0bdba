"""The built-in dialects. `markers.py` explains the holes and spaces in a marker."""

from typing import Any

from gateway.dialects.dialect import Dialect, Form

END_OF_TURN = (
    *("<|im_end|>", "<|endoftext|>", "<|end_of_text|>", "<|eot_id|>", "<|eom_id|>", "<|eot|>", "<|eom|>", "</s>"),
    *("<|end|>", "<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "<end_of_turn>", "<turn|>", "<eos>", "<|eos|>"),
    *("<｜end▁of▁sentence｜>", "<|END_OF_TURN_TOKEN|>", "<|assistant_end|>", "<seed:eos>", "<|observation|>", "[e~["),
    *("<|tool_response>", "<start_function_response>", "<|message_sep|>", "<|end_of_msg|>", "<|ifm|im_end|>"),
)
# For a model whose template is unknown.
TURN_MARKERS = (
    *END_OF_TURN,
    *("<|im_start|>", "<|im_sep|>", "<|im_user|>", "<|im_system|>", "<|im_assistant|>", "<|im_middle|>", "<|start|>"),
    *("<|start_header_id|>", "<|end_header_id|>", "<|header_start|>", "<|header_end|>", "<|begin_of_text|>", "]~b]"),
    *("<|system|>", "<|user|>", "<|assistant|>", "<start_of_turn>", "<|turn>", "<｜User｜>", "<｜Assistant｜>"),
    *("[INST]", "[/INST]", "[SYSTEM_PROMPT]", "[TOOL_RESULTS]", "[/TOOL_RESULTS]", "</tool_response>", "<|begin|>"),
    *("<|start_of_role|>", "<|end_of_role|>", "<|START_OF_TURN_TOKEN|>", "<|ifm|im_start|>", "<seed:bos>"),
    *("<|user_start|>", "<|user_end|>", "<|system_start|>", "<|assistant_start|>", "<|role_sep|>", "<|open|>"),
)


def _form(codec: str, open: Any = (), head: Any = (), close: Any = (), **fields: Any) -> Form:  # noqa: A002
    return Form.model_validate({"codec": codec, "open": open, "head": head, "close": close, **fields})


def _row(models: str, *forms: Form, reasoning: tuple[Any, Any] = ((), ()), **fields: Any) -> Dialect:
    markers = {"reasoning_open": reasoning[0], "reasoning_close": reasoning[1]}
    return Dialect.model_validate({"models": models, "forms": forms, **markers, **fields})


def _json(open: Any, close: Any = (), **fields: Any) -> Form:  # noqa: A002
    return _form("json", open, (), close, **fields)


def _function_tags(wrapper: str, **fields: Any) -> Form:
    closers = ("</function>", f"</{wrapper}>")
    pair = {"key": "<parameter={key}>", "value_close": "</parameter>"}
    return _form("tagged", f"<{wrapper}>", "<function={name}>", closers, **pair, **fields)


def _invoke_tags(prefix: str, groups: tuple[str, ...], attributes: str = "", **fields: Any) -> Form:
    return _form(
        "tagged",
        (*fields.pop("open", ()), *(f"<{group}>" for group in groups)),
        f'<{prefix}invoke name="{{name}}">',
        (f"</{prefix}invoke>", *(f"</{group}>" for group in groups)),
        key=f'<{prefix}parameter name="{{key}}"{attributes}>',
        value_close=f"</{prefix}parameter>",
        **fields,
    )


def _deepseek(head: str, *closers: str) -> Form:
    closers = (*closers, "<｜tool▁call▁end｜>", "<｜tool▁calls▁end｜>")
    return _form("json_arguments", "<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>" + head, closers)


_PYTHON_TAG = "<|python_tag|>"
_COHERE_KEYS = {"name_keys": "tool_name", "other_keys": "tool_call_id"}
_K2_OPEN, _K2_CLOSE = ("<ifm|tool_calls>", "<ifm|tool_call>"), ("</ifm|tool_call>", "</ifm|tool_calls>")
_K2_THINK = ("ifm|think", "ifm|think_fast", "ifm|think_faster")
_M3 = "]<]minimax[>["
_HARMONY_FORMATS = ("{id} <|message|>", "<|constrain|> {id} <|message|>")

DIALECTS: dict[str, Dialect] = {
    # The name is inside the JSON.
    "hermes": _row("Hermes 2 and 3, Qwen 2.5 and 3, QwQ, Granite 4", _json("<tool_call>", "</tool_call>")),
    "llama3": _row(
        "Llama 3.1 to 4",
        _json(_PYTHON_TAG),
        _form("python", _PYTHON_TAG, "{name}.call"),
        _form("code", _PYTHON_TAG),
        _json(()),
    ),
    "mistral": _row(
        "Mistral 0.3, Nemo, Small 3.1 and 3.2, Devstral, Ministral 3",
        _json("[TOOL_CALLS]"),
        _form("json_arguments", "[TOOL_CALLS]", ("{name}", "{name} [ARGS]", "{name} [CALL_ID]{id} [ARGS]")),
        _form("json_arguments", (), "{name}", anchored=True),  # An engine has removed the special tokens.
        reasoning=("[THINK]", "[/THINK]"),
    ),
    "command_r": _row("Command R and R+", _json(("Action: ```json", "Action: ```"), "```", **_COHERE_KEYS)),
    "command_r7b": _row(
        "Command R7B, Cohere2 MoE",
        _json("<|START_ACTION|>", "<|END_ACTION|>", **_COHERE_KEYS),
        reasoning=("<|START_THINKING|>", "<|END_THINKING|>"),
        preamble=("<|START_RESPONSE|>", "<|START_TEXT|>"),
        noise=("<|END_RESPONSE|>", "<|END_TEXT|>"),
    ),
    "generic": _row(
        "llama.cpp's generic JSON form",
        _json(('{ "tool_call" :', '{ "tool_calls" :')),
        answer='{ "response" :',
    ),
    "granite": _row("Granite 3", _json("<|tool_call|>"), preamble="<response>", ending="</response>"),
    "phi4": _row("Phi-4-mini, FireFunction", _json(("functools[", "<|tool_call|>"), "<|/tool_call|>")),
    "nemotron": _row("Nemotron Nano v2", _json("<TOOLCALL>", "</TOOLCALL>")),
    "tool_calls_tag": _row("Hunyuan A13B, Apriel, Jamba, MiniMax M1", _json("<tool_calls>", "</tool_calls>")),
    "apertus": _row(
        "Apertus",
        _json("<|tools_prefix|>", "<|tools_suffix|>", name_keys=()),
        reasoning=("<|inner_prefix|>", "<|inner_suffix|>"),
    ),
    "internlm2": _row("InternLM 2", _json("<|action_start|> <|plugin|>", "<|action_end|>")),
    "gigachat": _row("GigaChat 3 and 3.1", _json(("<|function_call|>", "<|message_sep|> function call<|role_sep|>"))),
    "granite_20b": _row("Granite 20B function calling", _json("<function_call>")),
    "xlam": _row("xLAM", _json("```json", "```"), _json("[")),
    # The name is in a header, the arguments are JSON.
    "functionary_v31": _row(
        "Functionary 3.1",
        _form("json_arguments", (), "<function={name}>", "</function>"),
        _form("code", _PYTHON_TAG),
    ),
    "functionary_v32": _row(
        "Functionary 3.2",
        *(_form(codec, ">>>", "{name}\n") for codec in ("json_arguments", "code")),
        *(_form(codec, (), "{name}\n", anchored=True) for codec in ("json_arguments", "code")),
        preamble="all\n",
        noise=">>>all\n",
    ),
    "deepseek_v3": _row("DeepSeek V3 and R1", _deepseek("function<｜tool▁sep｜>{name} ```json", "```")),
    "deepseek_v31": _row("DeepSeek V3.1", _deepseek(" {name} <｜tool▁sep｜>")),
    "kimi_k2": _row(
        "Kimi K2 and K2.5",
        _form(
            "json_arguments",
            "<|tool_calls_section_begin|>",
            [
                f"<|tool_call_begin|> {space}{{name}}:{{id}} <|tool_call_argument_begin|>"
                for space in ("functions.", "")
            ],
            ("<|tool_call_end|>", "<|tool_calls_section_end|>"),
        ),
    ),
    "harmony": _row(
        "gpt-oss",
        _form("json_arguments", (), ["<|channel|>{id} to=functions.{name} " + f for f in _HARMONY_FORMATS], "<|call|>"),
        _form(
            "json_arguments",
            (),
            ["to=functions.{name} <|channel|>{id} " + rest for rest in _HARMONY_FORMATS],
            "<|call|>",
            anchored=True,
        ),
        reasoning=("<|channel|>analysis<|message|>", "<|end|>"),
        preamble=["<|channel|>commentary<|message|>", *("<|channel|>final " + rest for rest in _HARMONY_FORMATS)],
        noise=("<|end|>", "<|start|>assistant "),
    ),
    "solar": _row(
        "Solar Open",
        _form(
            "json_arguments",
            "<|tool_calls|>",
            "<|tool_call:begin|>{id}<|tool_call:name|>{name}<|tool_call:args|>",
            "<|tool_call:end|>",
        ),
        reasoning=("<|think|>", "<|end|>"),
        preamble="<|content|>",
        noise=("<|end|>", "<|begin|>assistant"),
    ),
    # Tagged keys and raw values.
    "qwen3_coder": _row(
        "Qwen3-Coder, Qwen 3.5 to 3.8, Nemotron 3, Step 3.5", _function_tags("tool_call", padding=("\n", "\n"))
    ),
    "seed_oss": _row("Seed-OSS", _function_tags("seed:tool_call"), reasoning=("<seed:think>", "</seed:think>")),
    "glm": _row(
        "GLM 4.5 to 5.2, Laguna",
        _form(
            "tagged",
            "<tool_call>",
            "{name}",
            "</tool_call>",
            key="<arg_key>{key}</arg_key> <arg_value>",
            value_close="</arg_value>",
        ),
    ),
    "k2_horizon": _row(
        "K2 Horizon, in json, xml and xml_typed",
        _form(
            "tagged",
            _K2_OPEN,
            "{name}",
            _K2_CLOSE,
            key=[
                f"<ifm|arg_key>{{key}}</ifm|arg_key> {typed}<ifm|arg_value>"
                for typed in ("", "<ifm|arg_type>{type}</ifm|arg_type> ")
            ],
            value_close="</ifm|arg_value>",
        ),
        _json(_K2_OPEN, _K2_CLOSE),
        reasoning=([f"<{tag}>" for tag in _K2_THINK], [f"</{tag}>" for tag in _K2_THINK]),
        variables={"tool_call_format": ("xml", "xml_typed", "json")},
    ),
    "hunyuan_v3": _row(
        "Hunyuan 3",
        _form(
            "tagged",
            ("<tool_calls{suffix}>", "<tool_call{suffix}>"),
            "{name} <tool_sep{suffix}>",
            ("</tool_call{suffix}>", "</tool_calls{suffix}>"),
            key="<arg_key{suffix}>{key}</arg_key{suffix}> <arg_value{suffix}>",
            value_close="</arg_value{suffix}>",
        ),
        reasoning=("<think{suffix}>", "</think{suffix}>"),
    ),
    "minimax_m2": _row("MiniMax M2", _invoke_tags("", ("minimax:tool_call",))),
    "minimax_m3": _row(
        "MiniMax M3",
        _form(
            "tagged",
            _M3 + "<tool_call>",
            _M3 + '<invoke name="{name}">',
            (_M3 + "</invoke>", _M3 + "</tool_call>"),
            key=_M3 + "<{key}>",
            value_close=_M3 + "</{key}>",
            item="item",
        ),
        reasoning=("<mm:think>", "</mm:think>"),
    ),
    "deepseek_dsml": _row(
        "DeepSeek V3.2 and V4",
        _invoke_tags("｜DSML｜", ("｜DSML｜function_calls", "｜DSML｜tool_calls"), ' string="{type}"'),
    ),
    "minicpm5": _row(
        "MiniCPM 5",
        _form(
            "tagged",
            (),
            '<function name="{name}">',
            "</function>",
            key='<param name="{key}">',
            value_close="</param>",
            verbatim=("<![CDATA[", "]]>"),
        ),
    ),
    "kimi_k3": _row(
        "Kimi K3",
        _form(
            "tagged",
            "<|open|>tools<|sep|>",
            ('<|open|>call tool="{name}" index="{id}"<|sep|>', '<|open|>call tool="{name}"<|sep|>'),
            ("<|close|>call<|sep|>", "<|close|>tools<|sep|>"),
            key=('<|open|>argument key="{key}" type="{type}"<|sep|>', '<|open|>argument key="{key}"<|sep|>'),
            value_close="<|close|>argument<|sep|>",
        ),
        reasoning=("<|open|>think<|sep|>", "<|close|>think<|sep|>"),
        preamble="<|open|>response<|sep|>",
        noise=("<|close|>response<|sep|>", "<|close|>message<|sep|>"),
    ),
    "muse": _row(
        "Muse Glimmer",
        _invoke_tags("atem:", ("atem:function_calls",)),
        _invoke_tags("atem:", ("atem:function_calls",), open=("to={id}<|message|>",), anchored=True),
        reasoning=("to=self<|message|>", "<|eom|>"),
        preamble="to=user<|message|>",
        noise=("<|eom|>", "<|start|>assistant "),
    ),
    # Python calls and brace notation.
    "pythonic": _row(
        "LFM2, Llama 4, Gemma 3, OLMo 3",
        _form(
            "python",
            ("<|tool_call_start|>", "<|python_start|>", "<function_calls>", "["),
            "{name}",
            ("<|tool_call_end|>", "<|python_end|>", "</function_calls>"),
        ),
    ),
    "gemma4": _row(
        "Gemma 4",
        _form("braces", (), "<|tool_call> call:{name}", "<tool_call|>", quote='<|"|>'),
        reasoning=("<|channel>thought", "<channel|>"),
    ),
    "functiongemma": _row(
        "FunctionGemma",
        _form("braces", (), "<start_function_call> call:{name}", "<end_function_call>", quote="<escape>"),
    ),
}
