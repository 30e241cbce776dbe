"""A name that was released keeps working. Adding a name breaks nothing here."""

import pytest

from dev.public_names import KINDS, RELEASED, released


@pytest.mark.parametrize("kind", sorted(KINDS.keys() | {file.stem for file in RELEASED.iterdir()}))
def test_every_released_name_is_still_there(kind):
    assert released(kind)
    assert sorted(released(kind) - set(KINDS[kind]())) == []
