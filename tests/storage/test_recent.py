import time

from es_rerank.storage.recent import ExpiringCache, RecentVectors, fingerprints


def test_what_is_used_stays_and_the_rest_makes_room():
    recent = RecentVectors(100_000)
    recent.put("popular", b"vectors")
    for number in range(1000):
        recent.put(str(number), bytes(1000))
        assert recent.get(["popular"]) == [b"vectors"]
    assert recent.get(["999"]) == [bytes(1000)]
    assert not any(recent.get([str(number) for number in range(900)]))


def test_texts_with_the_same_bytes_in_memory_are_told_apart():
    assert len(set(fingerprints(["ab", "\u6261"]))) == 2


def test_entries_expire_and_fit_the_limit():
    cache = ExpiringCache("test", 10_000, 0.2)
    for number in range(100):
        cache.put(number, number, 600)
    cache.put("too large", 1, 10_000)
    assert [key for key in (*range(100), "too large") if cache.get(key)] == list(range(90, 100))
    time.sleep(0.25)
    assert cache.get(99) is None
