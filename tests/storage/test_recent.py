from es_rerank.storage.recent import RecentVectors


def test_what_is_used_stays_and_the_rest_makes_room():
    recent = RecentVectors(100_000)
    recent.put("popular", b"vectors")
    for number in range(1000):
        recent.put(str(number), bytes(1000))
        assert recent.get("popular") == b"vectors"
    assert recent.get("999")
    assert not any(recent.get(str(number)) for number in range(900))
