import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from model_server.backends.rows import select, to_rows
from model_server.passes import Pass
from model_server.scheduling.packing import Packer

lengths = st.lists(st.integers(3, 64), min_size=1, max_size=40)
shapes = st.sampled_from([[], [(1, 64)], [(1, 16), (4, 32), (2, 64)]])


def items_of(sizes):
    return [Pass(np.arange(size) + 100 * (index + 1), [1, size - 1], 5) for index, size in enumerate(sizes)]


@given(lengths, shapes)
def test_a_batch_holds_each_packed_item_whole_and_apart(sizes, shapes):
    items = items_of(sizes)
    packed = Packer(shapes, 48).pack(items)
    batch = to_rows(packed.batch())
    assert items[0] in packed.passes
    assert batch.token_ids.shape in shapes if shapes else packed.tokens <= max(48, sizes[0])
    assert (batch.segment_ids > 0).sum() == packed.tokens
    assert batch.token_ids.flat[batch.masked].tolist() == [i.ids[m] for i in packed.passes for m in i.masks]
    for item in packed.passes:
        ((row, column),) = np.argwhere(batch.token_ids == item.ids[0])
        own = batch.segment_ids[row] == batch.segment_ids[row, column]
        assert batch.token_ids[row, own].tolist() == item.ids.tolist()
        assert batch.position_ids[row, own].tolist() == list(range(len(item.ids)))


def test_the_largest_well_filled_shape_is_chosen_or_else_the_fullest():
    packer = Packer([(2, 64), (1, 16), (4, 32)], 0)
    chosen = [packer.pack(items_of(sizes)).shape for sizes in ([8, 9], [16] * 7, [40])]
    assert chosen == [(1, 16), (4, 32), (2, 64)]


def test_masks_in_a_batch_are_bounded():
    items = [Pass(np.arange(102), range(1, 101), 5) for _ in range(3)]
    assert Packer([], 512).pack(items).passes == items[:1]


def test_a_pass_with_too_many_masks_leaves_its_room_to_others():
    heavy, light = (Pass(np.arange(102), range(1, 101), 5) for _ in range(2)), items_of([100])
    items = [*heavy, *light]
    assert Packer([(2, 128)], 0).pack(items).passes == [items[0], items[2]]


def test_ranking_skips_special_tokens_and_stops_at_the_vocabulary():
    scores = np.log(np.array([0.5, 0.1, 0.3, 0.1], np.float32))
    batch = Packer([], 8).pack([Pass(np.arange(3), [1], 10, named=[3, 0])]).batch(excluded=[0])
    (found,) = select(scores[None], batch)
    assert found.best_ids.tolist() == [2, 1, 3]
    assert np.allclose(np.exp(found.best), [0.3, 0.1, 0.1])
    assert np.allclose(np.exp(found.named), [0.1, 0.5])
