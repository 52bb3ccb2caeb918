"""A cache that grows in place. The usual one is copied for each token, which a CPU feels."""

from typing import Any

from torch import Tensor
from torch.nn.functional import pad
from transformers import Cache, DynamicLayer


def reserve(cache: Cache, tokens: int) -> None:
    """Make room for this many more. Not for training."""
    layers: list[Any] = cache.layers
    for at, layer in enumerate(layers):
        if type(layer) is DynamicLayer:
            layers[at] = _GrowingLayer(layer, tokens)


class _GrowingLayer(DynamicLayer):  # type: ignore[misc, no-untyped-call, unused-ignore]
    def __init__(self, filled: Any, tokens: int) -> None:
        self.__dict__ |= vars(filled)
        self._rooms = [pad(part, (0, 0, 0, tokens)) for part in (filled.keys, filled.values)]
        self._show(filled.keys.shape[2])

    def update(
        self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        length = self._length + key_states.shape[2]
        for room, states in zip(self._rooms, (key_states, value_states), strict=True):
            room[:, :, self._length : length] = states
        return self._show(length)

    def reorder_cache(self, beam_idx: Tensor) -> None:
        self._rooms = [room[beam_idx] for room in self._rooms]
        self._show(self._length)

    def _show(self, length: int) -> tuple[Tensor, Tensor]:
        self._length = length
        self.keys, self.values = keys, values = [room[:, :, :length] for room in self._rooms]
        return keys, values
