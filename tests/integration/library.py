"""A generated index with every common shape of field, and more matches than a window holds."""

import itertools
import random
import string

PROPERTIES = {
    "title": {"type": "text", "fields": {"raw": {"type": "keyword"}}},
    "heading": {"type": "alias", "path": "title"},
    "body": {"type": "text"},
    "shelf": {"type": "keyword"},
    "tags": {"type": "keyword"},
    "year": {"type": "integer"},
    "added": {"type": "date"},
    "place": {"type": "geo_point"},
    "author": {"properties": {"bio": {"type": "text"}, "born": {"type": "integer"}}},
    "reviews": {
        "type": "nested",
        "properties": {"text": {"type": "text"}, "stars": {"type": "integer"}},
    },
}
SIZE = 240
QUERY = {"multi_match": {"query": "book about mountain rivers", "fields": ["title", "body"]}}

SUBJECTS = "rivers forests bridges harbours gardens engines markets glaciers castles birds".split()
QUALITIES = "mountain ancient northern quiet famous hidden coastal modern".split()
_VERBS = "describes visits maps explains remembers photographs".split()


def documents():
    chance = random.Random(7)

    def phrase():
        return f"{chance.choice(QUALITIES)} {chance.choice(SUBJECTS)}"

    for number in range(SIZE):
        sentences = [f"It {chance.choice(_VERBS)} {phrase()}." for _ in range(chance.randint(1, 6))]
        document = {
            "title": phrase().capitalize(),
            "body": " ".join([f"A book about {phrase()}.", *sentences]),
            "shelf": f"shelf{number % 130}",
            "tags": chance.sample(SUBJECTS, number % 3),
            "year": 1900 + number % 100,
            "added": f"2020-01-{number % 28 + 1:02}",
            "place": {"lat": number % 80, "lon": 10},
            "author": {"bio": f"Writes on {phrase()}", "born": 1880} if number % 4 else {},
            "reviews": [
                {"text": f"Good on {phrase()}", "stars": stars} for stars in range(number % 3)
            ],
        }
        if number % 7 == 0:
            document["title"] = [document["title"], 1984, None, True]
        if number % 11 == 0:
            del document["title"]
        if number % 13 == 0:
            document["reviews"] += [{"text": "No rating given"}, {"stars": 5}]
        yield document


_serial = itertools.count()


def unseen_search():
    """One that matches every document, and that no cache has seen."""
    word = "".join(string.ascii_lowercase[int(digit)] for digit in str(next(_serial)))
    return {"query": {"match": {"body": f"book about quiet mountain rivers zz{word}"}}}
