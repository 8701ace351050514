"""What a model's weights have trained on: its own data, and that of every model that it started from."""

from collections.abc import Mapping
from typing import Any

Card = Mapping[str, Any]


def trained_on(card: Card, key: str) -> list[Any]:
    """All the `fingerprints` or `sketches` that a card records."""
    data = card.get("training_data", {})
    return list(dict.fromkeys([*data.get(key, ()), *data.get("earlier", {}).get(key, ())]))


def as_earlier_data(card: Card) -> dict[str, list[Any]]:
    """The record for a model that starts from this one."""
    return {key: values for key in ("fingerprints", "sketches") if (values := trained_on(card, key))}


def same_data(saved: Card, now: Card) -> bool:
    """Whether two cards of one run show the same data, as far as the saved one can tell."""
    before, after = saved.get("training_data", {}), now.get("training_data", {})
    if "digest" in before:
        return bool(before["digest"] == after.get("digest"))
    then, present = ({each.partition("/")[0] for each in data.get("fingerprints", ())} for data in (before, after))
    if "digest" in after:  # A card that lists what it holds out may have split the same files in another way.
        return then <= present | set(after.get("held_out", ()))
    return then == present
