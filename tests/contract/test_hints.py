"""An error lists every reading of its argument, and each fix does what its reading says."""

import re

import pytest
import torch

from gradops import gather, masked_softmax, soft_rank


def hints(error, function, *args, **keywords):
    """Each reading in the message, with its fix."""
    with pytest.raises(error) as raised:
        function(*args, **keywords)
    return [tuple(each.rsplit(", ", 1)) for each in str(raised.value).split(". If ")[1:]]


def fixed(hint, **names):
    return eval(re.search("`(.*?)`", hint[1])[1], names)


@pytest.mark.parametrize(
    ("given", "dim", "readings"),
    [
        ((2, 3), -1, {"dims 0 and 3": (2, 1, 1, 3), "dims 0 and 2": (2, 1, 3, 1)}),
        ((2, 3), 2, {"dims 0 and 2": (2, 1, 3, 1), "dims 0 and 3": (2, 1, 1, 3)}),
        ((2, 1, 3), -1, {"dims 0 and 3": (2, 1, 1, 3), "dims 0 and 2": (2, 1, 3, 1)}),
        ((3, 3), -1, {"dims 2 and 3": (1, 1, 3, 3)}),
        ((3,), 1, {"dim 2": (1, 1, 3, 1), "dim 3": (1, 1, 1, 3)}),
        ((3, 2), -1, {}),
    ],
)
def test_each_way_to_place_a_mask_is_listed_along_dim_first(given, dim, readings):
    mask = torch.ones(given, dtype=torch.bool)
    found = hints(ValueError, masked_softmax, torch.zeros(2, 4, 3, 3), mask, dim=dim)
    assert [(hint[0].removeprefix("it runs along "), fixed(hint, mask=mask).shape) for hint in found] == [
        *readings.items()
    ]


def test_an_integer_mask_of_a_lower_rank_may_be_lengths():
    found = hints(ValueError, masked_softmax, torch.zeros(2, 5), torch.tensor([3, 2]))
    assert found[0] == ("it runs along dim 0", "pass `mask.unsqueeze(1)`")
    assert "holds lengths" in found[1][0]


def test_a_parameter_of_each_row_is_never_placed_along_dim():
    found = hints(ValueError, soft_rank, torch.zeros(3, 3), strength=torch.ones(3))
    assert found == [("it runs along dim 0", "pass `strength.unsqueeze(1)`")]


def test_too_many_dimensions():
    with pytest.raises(ValueError, match=r"got shape \(1, 2, 3\), which has too many dimensions$"):
        masked_softmax(torch.zeros(2, 3), torch.ones(1, 2, 3, dtype=torch.bool))


def test_a_shape_with_countless_readings_gets_no_hint():
    assert not hints(ValueError, masked_softmax, torch.zeros([1] * 60), torch.ones([1] * 30).bool())


def test_a_float_mask_may_be_flags_or_additive():
    flags, additive, _ = hints(TypeError, masked_softmax, torch.zeros(3), torch.tensor([1.0, 0, 1]))
    assert "1 keeps" in flags[0]
    assert fixed(flags, mask=torch.tensor([1.0, 0, 1])).tolist() == [True, False, True]
    assert "additive" in additive[0]
    assert fixed(additive, mask=torch.tensor([0, -1e9, 0])).tolist() == [True, False, True]


def test_a_negative_index_may_be_padding_or_count_from_the_end():
    padding = "it marks padding", "pass `fill_value`"
    from_the_end = "it counts from the end", "add 3 to the negative indices"
    assert hints(IndexError, gather, torch.zeros(3), [-1]) == [padding, from_the_end]
    assert hints(IndexError, gather, torch.zeros(3), [-100]) == [padding]
