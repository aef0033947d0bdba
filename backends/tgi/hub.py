"""TGI shows no chat template, but names its model's repository on the Hugging Face Hub, which has one."""

import asyncio
import logging
import re
from contextlib import suppress
from pathlib import Path

from backends.jsontext import Json, loads

logger = logging.getLogger("callgate")

_REPOSITORY = re.compile(r"\w[\w.-]*/[\w.-]+")  # Otherwise TGI has loaded a folder.
_WAIT = 10.0


async def chat_template(repository: str, revision: str | None) -> tuple[str | None, dict[str, str]]:
    """The template, and the tokens that it may refer to. Neither if the Hub does not give them."""
    if not _REPOSITORY.fullmatch(repository):
        return None, {}
    try:
        return await asyncio.wait_for(asyncio.to_thread(_download, repository, revision), _WAIT)
    except Exception as error:  # The Hub's client, its HTTP library and the files each have errors of their own.
        logger.info(
            "The Hub did not give the chat template of %s (%s). Set HF_TOKEN if it is gated, or set chat_template.",
            repository,
            type(error).__name__,
        )
        return None, {}


def _download(repository: str, revision: str | None) -> tuple[str | None, dict[str, str]]:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    def read(name: str) -> str:
        return Path(hf_hub_download(repository, name, revision=revision)).read_text(encoding="utf-8")

    config: Json = loads(read("tokenizer_config.json"))
    template = config.get("chat_template")
    if isinstance(template, list):
        named = {entry["name"]: entry["template"] for entry in template}
        template = named.get("tool_use") or named.get("default")
    if not template:
        with suppress(EntryNotFoundError):
            template = read("chat_template.jinja")
    given = {name: config.get(name) for name in ("bos_token", "eos_token")}
    return template, {
        name: token["content"] if isinstance(token, dict) else token for name, token in given.items() if token
    }
