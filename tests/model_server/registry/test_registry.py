"""The registry by itself, with real bundles and no server."""

import asyncio
import errno
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from anaume.bundle import store as store_module
from anaume.errors import BadBundle, BundleError, Conflict, DefaultVersion, NoRoom, Unavailable, UnknownModel
from anaume.settings import ModelServerSettings
from model_server.server import open_registry
from tests.support.stores import make_store, size_of, spoil


@pytest.fixture
def store(bundle, tmp_path):
    return make_store(tmp_path / "store", dict.fromkeys(["a/1", "a/2", "a/10", "b/1"], bundle("bert")))


@pytest.fixture
def opened(store):
    def open_with(room_for=None, **settings):
        budget = room_for and int(room_for * size_of(store / "b/1"))
        with ThreadPoolExecutor(1) as thread:  # Starting runs an event loop of its own.
            return thread.submit(open_registry, store, ModelServerSettings(memory_budget=budget, **settings)).result()

    return open_with


def loaded(registry):
    return [str(model.id) for model in registry.models]


async def use(registry, *names):
    async with registry.using(lambda: [registry.find(name) for name in names]) as models:
        return [str(model.id) for model in models]


def test_what_each_name_means(opened):
    registry = opened(default_model="b")
    meant = {"a": "a:10", "a:2": "a:2", None: "b:1"}
    assert {asked: str(registry.find(asked).bundle.id) for asked in meant} == meant
    assert loaded(registry) == ["b:1", "a:1", "a:2", "a:10"]
    assert {model.manifest.label for model in registry.models} == {"bert:1"}
    for asked in ("c", "a:3", "a:", ":1", ""):
        with pytest.raises(UnknownModel, match="a:1, a:2, a:10, b:1"):
            registry.find(asked)
    with pytest.raises(UnknownModel, match="must name its 'model'"):
        opened().find(None)


def test_it_serves_one_event_loop_after_another(opened):
    registry = opened(room_for=1.5, default_model="b")

    async def contend():
        return await asyncio.gather(*(use(registry, name) for name in ("a:1", "a:2", "b")))

    for _ in range(2):
        assert asyncio.run(contend()) == [["a:1"], ["a:2"], ["b:1"]]


@pytest.mark.anyio
async def test_the_least_recently_used_is_evicted_and_never_for_nothing(opened):
    registry = opened(room_for=2.5)
    for name in ("a:1", "a:2", "a:1", "b"):
        await use(registry, name)
    assert loaded(registry) == ["a:1", "b:1"]
    with pytest.raises(NoRoom):
        await use(registry, "a:1", "b", "a:2")
    assert loaded(registry) == ["a:1", "b:1"]


@pytest.mark.anyio
async def test_a_model_stays_whole_until_its_last_user_is_done(opened):
    registry = opened()
    async with registry.using(lambda: [registry.find("a:1")]) as (model,):
        unloading = asyncio.ensure_future(registry.unload("a:1"))
        for _ in range(10):
            await asyncio.sleep(0)
        with pytest.raises(UnknownModel):
            await use(registry, "a:1")
        assert model.self_check().top1_agreement == 1
        assert not unloading.done()
    assert (await unloading).loaded is False


@pytest.mark.anyio
async def test_changes_run_in_order_even_if_their_callers_leave(opened):
    registry = opened()
    for refused, error in ((registry.unload("a"), DefaultVersion), (registry.load("a:1", None), Conflict)):
        with pytest.raises(error):
            await refused
    left = [asyncio.ensure_future(change) for change in (registry.set_default("a:1"), registry.unload("a:10"))]
    await asyncio.sleep(0)
    for caller in left:
        caller.cancel()
    assert (await registry.load("a", None)).model_dump(include={"version", "default"}) == {
        "version": "10",
        "default": False,
    }
    assert await use(registry, "a") == await use(opened(), "a") == ["a:1"]


@pytest.mark.anyio
async def test_a_version_that_fails_to_load_gives_way_to_the_one_before(opened, store):
    spoil(store / "a/10")
    registry = opened(room_for=3, default_model="a")
    assert loaded(registry) == await use(registry, None) == ["a:2"]
    registry.check_healthy()
    with pytest.raises(Unavailable, match="a:10 failed to load"):
        await use(registry, "a:10")
    with pytest.raises(BadBundle, match="self-check"):
        await registry.set_default("a:10")


@pytest.fixture(params=["writable", "read-only"])
def either_store(request, store, monkeypatch):
    """Permissions would not stop root, so the refusal is made here."""
    publishing = store_module.publishing

    def refusing(path):
        if path.is_relative_to(store):
            raise OSError(errno.EROFS, "Read-only file system")
        return publishing(path)

    if request.param == "read-only":
        monkeypatch.setattr(store_module, "publishing", refusing)
    return store


@pytest.mark.anyio
@pytest.mark.parametrize(("asked", "path"), [("b:2", None), ("b", None), ("trial:1", "b/2"), ("b:0", "b/2")])
async def test_a_version_that_was_only_tried_is_not_the_default_after_a_restart(
    opened, either_store, bundle, asked, path
):
    registry = opened(room_for=1.5)
    make_store(either_store, {"b/2": bundle("bert")})
    await registry.load(asked, path)
    assert await use(opened(room_for=1.5), "b") == ["b:1"]


@pytest.mark.anyio
async def test_a_version_that_was_rolled_back_and_is_tried_again_is_not_the_default(opened, store, bundle):
    await opened(room_for=1.5).set_default("a:10")
    shutil.rmtree(store / "a/10")
    registry = opened(room_for=1.5)
    make_store(store, {"a/10": bundle("bert")})
    await registry.load("a:10", None)
    assert await use(opened(room_for=1.5), "a") == ["a:2"]


@pytest.mark.anyio
async def test_a_switch_outlasts_a_restart_until_the_store_says_otherwise(opened, either_store):
    for version in ("1", "2"):
        await opened(room_for=1.5).set_default(f"a:{version}")
        assert await use(opened(room_for=1.5), "a") == [f"a:{version}"]
    (either_store / "a/default.json").write_text('{"format_version": 1, "version": "10"}')
    assert await use(opened(room_for=1.5), "a") == ["a:10"]


@pytest.mark.anyio
async def test_loading_an_earlier_version_leaves_a_new_one_free_to_become_the_default(opened, store, bundle):
    await opened(room_for=1.5).load("a:1", None)
    make_store(store, {"a/11": bundle("bert")})
    assert await use(opened(room_for=1.5), "a") == ["a:11"]


@pytest.mark.anyio
@pytest.mark.parametrize("room_for", [None, 1.5])
async def test_a_later_version_never_stands_in_for_the_default(opened, store, room_for):
    await opened(room_for=1.5).set_default("a:1")
    spoil(store / "a/1")
    registry = opened(room_for)
    with pytest.raises(Unavailable, match="a:1 failed to load"):
        await use(registry, "a")
    with pytest.raises(DefaultVersion):
        await registry.unload("a:1")
    with pytest.raises(Unavailable, match="a:1 failed to load"):
        opened(room_for, default_model="a")
    await registry.set_default("a:2")
    shutil.rmtree(store / "a/2")
    assert str(opened(room_for=1.5).find("a").bundle.id) == "a:1"


@pytest.mark.anyio
@pytest.mark.parametrize("room_for", [None, 1.5])
async def test_a_later_version_does_not_replace_a_deleted_default_until_it_is_chosen(opened, store, room_for):
    await opened(room_for=1.5).set_default("a:1")
    shutil.rmtree(store / "a/1")
    with pytest.raises(BundleError, match=r"a:1 is the saved default.*a/default\.json"):
        opened(room_for, default_model="a")
    registry = opened(room_for)
    with pytest.raises(Unavailable, match="a:1 failed to load"):
        await use(registry, "a")
    assert await use(registry, "a:2") + await use(registry, "b") == ["a:2", "b:1"]
    registry.check_healthy()
    await registry.set_default("a:10")
    assert await use(registry, "a") == await use(opened(room_for), "a") == ["a:10"]


@pytest.mark.anyio
@pytest.mark.parametrize(
    "change", [lambda registry: registry.load("a", None), lambda registry: registry.set_default("a:1")]
)
async def test_the_only_model_stays_the_default_after_another_is_loaded_and_a_restart(
    opened, either_store, bundle, change
):
    shutil.rmtree(either_store / "a")
    registry = opened()
    make_store(either_store, {"a/1": bundle("bert")})
    await change(registry)
    assert await use(registry, None) == await use(opened(), None) == ["b:1"]
    assert await use(opened(default_model="a"), None) == ["a:1"]
    shutil.rmtree(either_store / "b")
    assert await use(opened(), None) == ["a:1"]


def test_a_stored_default_model_of_format_1_is_honoured(opened, store):
    shutil.copy(Path(__file__).parents[1] / "formats/default-model-1.json", store / "default-model.json")
    assert str(opened(room_for=1.5).find(None).bundle.id) == "b:1"


@pytest.mark.anyio
async def test_a_switch_to_a_name_that_was_unloaded_loads_its_saved_default(opened, store):
    registry = opened(room_for=1.5)
    await registry.set_default("a:2")
    for version in ("1", "10", "2"):
        await registry.unload(f"a:{version}")
    assert (await registry.set_default("a")).version == "2"


@pytest.mark.anyio
async def test_a_replaced_bundle_answers_under_the_old_name_only_when_it_is_loaded_on_purpose(opened, store, bundle):
    registry = opened(room_for=1.5)
    await use(registry, "b"), await use(registry, "a")
    shutil.rmtree(store / "b/1")
    make_store(store, {"b/1": bundle("distilbert")})
    with pytest.raises(Unavailable, match="b:1 failed to load"):
        await use(registry, "b")
    await registry.load("b:1", None)
    assert await use(registry, "b") == ["b:1"]


def test_it_is_unhealthy_while_the_default_or_every_loaded_model_fails(opened):
    def is_healthy(registry, *failing):
        for model in registry.models:
            registry.note_batch(model, failed=str(model.id) in failing)
        try:
            registry.check_healthy()
        except Unavailable:
            return False
        return True

    with_default, without = opened(default_model="b"), opened()
    assert [is_healthy(with_default, name) for name in ("a:1", "b:1", "a:2")] == [True, False, True]
    assert [is_healthy(without, "b:1"), is_healthy(without, *loaded(without))] == [True, False]


@pytest.mark.anyio
async def test_a_version_may_have_a_colon(opened, store, bundle):
    registry = opened()
    make_store(store, {"a/2026-01-01T10:00": bundle("bert")})
    assert (await registry.load("a:2026-01-01T10:00", None)).version == "2026-01-01T10:00"
    assert await use(registry, "a:2026-01-01T10:00") == ["a:2026-01-01T10:00"]


@pytest.mark.anyio
async def test_it_is_unhealthy_while_a_pinned_default_or_every_model_fails_to_load(opened, store):
    pinned, without = opened(room_for=1.5, default_model="a:1"), opened(room_for=1.5)
    await use(pinned, "b")
    store.rename(store.with_name("away"))
    for registry, names in ((pinned, [None]), (without, ["a", "b"])):
        for name in names:
            registry.check_healthy()
            with pytest.raises(Unavailable, match="failed to load"):
                await use(registry, name)
        with pytest.raises(Unavailable):
            registry.check_healthy()


async def begun(work):
    """A task that has gone as far as it can without another thread."""
    task = asyncio.ensure_future(work)
    for _ in range(20):
        await asyncio.sleep(0)
    return task


def holding(registry, name, **options):
    return registry.using(lambda: [registry.find(name)], **options)


async def soon(work):
    """Turns a deadlock into a failure."""
    return await asyncio.wait_for(work, 30)


@pytest.mark.anyio
async def test_a_model_that_waits_to_be_evicted_answers_short_requests_but_no_more_long_ones(opened):
    registry, order = opened(room_for=1.5), []

    async def request(name, **options):
        async with holding(registry, name, **options):
            order.append(name)

    async with holding(registry, "a:1"):
        evicting = await begun(request("b"))
        assert await soon(use(registry, "a:1")) == ["a:1"]
        long = await begun(request("a:1", is_long=True))
        assert (order, loaded(registry)) == ([], ["a:1"])
    await soon(asyncio.gather(evicting, long))
    assert order == ["b", "a:1"]


@pytest.mark.anyio
async def test_short_requests_that_always_overlap_do_not_put_an_eviction_off(opened):
    registry = opened(room_for=1.5)

    async def keep_busy(steps):
        while not evicting.done():
            async with holding(registry, "a:1"):
                for _ in range(steps):
                    await asyncio.sleep(0)

    async with holding(registry, "a:1"):
        evicting = await begun(use(registry, "b"))
        busy = [await begun(keep_busy(steps)) for steps in (3, 5, 7)]
    await soon(asyncio.gather(evicting, *busy))


@pytest.mark.anyio
async def test_an_eviction_takes_the_model_that_is_free_first(opened):
    registry = opened(room_for=2.5)
    async with holding(registry, "a:1"):
        async with holding(registry, "a:2"):
            evicting = await begun(use(registry, "b"))
        await soon(evicting)
        assert loaded(registry) == ["a:1", "b:1"]


@pytest.mark.anyio
async def test_an_eviction_is_called_off_when_its_caller_leaves(opened):
    registry = opened(room_for=1.5)
    async with holding(registry, "a:1") as (model,):
        (await begun(use(registry, "b"))).cancel()
        again = holding(registry, "a:1", is_long=True)
        assert await soon(again.__aenter__()) == [model]
        await again.__aexit__(None, None, None)


@pytest.mark.anyio
async def test_an_unload_that_waits_holds_up_no_other_model_and_keeps_its_room(opened):
    registry = opened(room_for=2.5)
    async with holding(registry, "a:1"):
        unloading = await begun(registry.unload("a:1"))
        assert await soon(use(registry, "b")) == ["b:1"]
        assert (await soon(registry.set_default("a:2"))).default
        assert (loaded(registry), unloading.done()) == (["a:2"], False)
    await soon(unloading)


@pytest.mark.anyio
async def test_under_any_mix_of_requests_each_gets_a_whole_model_within_the_budget(opened, store):
    registry, chooser, open_models = opened(room_for=2.5), random.Random(0), set()

    async def closing(model):
        open_models.discard(model)

    async def request():
        names = chooser.sample(["a:1", "a:2", "a:10", "b:1"], chooser.choice([1, 1, 2]))
        with suppress(UnknownModel):
            async with registry.using(lambda: [*map(registry.find, names)], chooser.random() < 0.3) as models:
                open_models.update(models)
                for _ in range(chooser.randrange(30)):
                    await asyncio.sleep(0)
                assert len(open_models) <= 2
                assert [str(model.id) for model in models if model in open_models] == names

    async def caller():
        for _ in range(40):
            task = await begun(request())
            if chooser.random() < 0.2:
                task.cancel()
            with suppress(asyncio.CancelledError):
                await task

    async def operator():
        for _ in range(10):
            await registry.unload("a:1")
            await registry.load("a:1", None)

    registry.before_closing = closing
    _, pending = await asyncio.wait(
        tasks := [*map(asyncio.create_task, [operator(), *(caller() for _ in range(8))])], timeout=120
    )
    assert not pending
    await asyncio.gather(*tasks)
