"""A client's request, with the differences between APIs and clients taken out."""

from dataclasses import dataclass, field

from backends.generation import Inquiry, Tool


@dataclass(slots=True)
class Request(Inquiry):
    image_urls: list[str] = field(default_factory=list)  # Of the images in `messages`.
    names_stop: bool = False  # The client is told which stop string ended the answer. Few engines would say.

    @property
    def callable_by_name(self) -> dict[str, Tool]:
        return {tool.name: tool for tool in self.callable_tools}
