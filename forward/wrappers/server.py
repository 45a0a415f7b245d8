"""A model from a UM-Bridge server."""

import functools
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from forward.arrays import Batch, side_by_side
from forward.model import BlackBox
from forward.outcomes import Run, Unreachable, WrongOutputs
from forward.wrappers.answers import as_outputs

_JSON_WORDS = {"nan": "NaN", "inf": "Infinity", "None": "null"}


class Server(BlackBox):
    """One model of a UM-Bridge server.

    The parameters, laid end to end, fill its input vectors. Its output vectors, laid end to end,
    are the outputs.

    Args:
        name: the model's name on the server; not needed if it has only one.
        config: sent with every request.
        version: the protocol tells nothing of the solver's code, so change this when it changes,
            and a store will refuse the old runs.
        timeout: seconds after which a run counts as hung.
    """

    def __init__(
        self,
        url: str,
        parameters: Iterable[str],
        outputs: Iterable[str],
        *,
        name: str | None = None,
        config: Mapping[str, Any] | None = None,
        version: str = "",
        timeout: float | None = None,
    ) -> None:
        super().__init__(parameters, outputs, timeout)
        self.url, self.config, self.version = url.rstrip("/"), dict(config or {}), version
        offered = self._asked(_library().supported_models, self.url)
        if name not in offered and (name is not None or len(offered) != 1):
            raise ValueError(f"the server at {url} offers {offered}; choose one with name=.")
        self.name = name or offered[0]
        self._input_sizes = self._asked(self._client.get_input_sizes, self.config)
        sizes = self._asked(self._client.get_output_sizes, self.config)
        if sum(sizes) != len(self.outputs):
            raise ValueError(
                f"the server's outputs have the sizes {sizes}, but {len(self.outputs)} are named."
            )

    def identity(self) -> dict[str, object]:
        return {"the server": (self.url, self.name), "config": self.config, "version": self.version}

    def solve(self, point: Batch) -> Run:
        values = side_by_side(point, self.parameters)
        if len(values) != sum(self._input_sizes):
            raise WrongOutputs(
                f"the server takes inputs of sizes {self._input_sizes}, not {len(values)} values"
            )
        vectors = [each.tolist() for each in np.split(values, np.cumsum(self._input_sizes)[:-1])]
        answer = self._asked(self._evaluated, vectors)
        return Run(as_outputs([value for vector in answer for value in vector], self.outputs))

    def _evaluated(self, vectors: list[list[float]]) -> Any:
        from requests import JSONDecodeError

        try:
            return self._client(vectors, self.config)
        except JSONDecodeError as error:
            if not error.doc.startswith('{"output":'):
                raise
            # UM-Bridge's Python server prints its outputs as Python does, which is not always JSON.
            text = re.sub("|".join(_JSON_WORDS), lambda word: _JSON_WORDS[word[0]], error.doc)
            return json.loads(text)["output"]

    @functools.cached_property
    def _client(self) -> Any:
        return self._asked(_library().HTTPModel, self.url, self.name)

    def _asked(self, request: Any, *arguments: Any) -> Any:
        from requests import ConnectionError

        try:
            return request(*arguments)
        except ConnectionError as error:
            raise Unreachable(
                f"the UM-Bridge server at {self.url} does not answer. Start it and run again; "
                "a store has kept every finished solve."
            ) from error


def _library() -> Any:
    try:
        import umbridge
    except ImportError as error:
        raise ImportError("from_umbridge needs umbridge: run pip install '.[umbridge]'.") from error
    return umbridge
