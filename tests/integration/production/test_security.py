import json
import socket
import ssl

import pytest
import trustme

from tests.integration.library import unseen_search
from tests.support.front import answer, in_front_of
from tests.support.http import JSON, Client, walk
from tests.support.processes import configure, serving

SECRETS = {"ann": "apricot", "bob": "blueberry"}
CREDENTIALS = {
    "basic": lambda user: {"Authorization": f"Basic {user}"},
    "api key": lambda user: {"Authorization": f"ApiKey {user}"},
    "bearer": lambda user: {"Authorization": f"Bearer {user}"},
    "cookie": lambda user: {"Cookie": f"sid={user}"},
    "a header that the proxy does not know": lambda user: {"X-Badge": f"no. {user}"},
}
RIVERS = {"query": {"match": {"text": "river stones"}}}


@pytest.fixture(scope="module")
def own_indices(new_index):
    """Different ids for each user, and one id that both have, with different text."""
    indices = {}
    for number, (user, secret) in enumerate(SECRETS.items()):
        documents = [{"text": f"river {secret} " + "stones " * n} for n in range(30 + number)]
        indices[user] = new_index(documents)
    return indices


@pytest.fixture
def guarded(engine, fronted, own_indices):
    """The proxy, before a front that shows each user their own documents under one name."""
    front, proxy = fronted

    def authenticate(request, handler):
        shown = " ".join(
            request.headers.get(name, "") for name in ("Authorization", "Cookie", "X-Badge")
        )
        users = [user for user in SECRETS if user in shown]
        if len(users) != 1:
            return answer(handler, 401, b'{"status":401}', [("WWW-Authenticate", "Basic")])
        path = request.path.replace("/notes", f"/{own_indices[users[0]]}")
        reply = engine.send(request.method, path, request.body or None, JSON)
        cookie = ("Set-Cookie", f"sid={users[0]}")
        return answer(handler, reply.status, reply.data, [*reply.headers.items(), cookie])

    front.fault = authenticate
    return proxy


@pytest.mark.parametrize("kind", CREDENTIALS)
@pytest.mark.parametrize("pipeline", ["default", "best", "reverse"])
def test_nothing_crosses_between_callers(engine, proxy, guarded, own_indices, kind, pipeline):
    clients = {user: guarded.pipeline(pipeline).using(CREDENTIALS[kind](user)) for user in SECRETS}
    firsts = {user: client.search("notes", RIVERS) for user, client in clients.items()}
    for user, client in clients.items():
        assert firsts[user].headers.get_all("Set-Cookie") == [f"sid={user}"]
        alone = walk([proxy.pipeline(pipeline)], own_indices[user], RIVERS, 100)
        assert firsts[user].hits + walk([client], "notes", RIVERS, 10, 10) == alone
    for page in (RIVERS, RIVERS | {"from": 10}):
        stranger = guarded.pipeline(pipeline).search("notes", page)
        assert (stranger.status, stranger.data) == (401, b'{"status":401}')


def test_one_callers_degraded_order_is_not_anothers(proxy, fronted, library):
    front, guarded = fronted
    ann, bob = (guarded.using({"Authorization": f"Bearer {user}"}) for user in SECRETS)
    front.fault = lambda request, handler: b'"size":100' in request.body and answer(handler, 429)
    assert ann.search(library, body := unseen_search()).outcome.startswith("degraded")
    front.fault = None
    assert bob.search(library, body | {"from": 10}).outcome.startswith("applied")
    assert ann.search(library, body | {"from": 10}).outcome.startswith("degraded")


@pytest.mark.parametrize("name", ["model", "model_url", "upstream", "cache_dir", "stages"])
def test_a_request_cannot_choose_a_model_or_a_file(proxy, library, name):
    assert proxy.search(library, {"ext": {"es_rerank": {name: "/etc/passwd"}}}).status == 400
    assert proxy.pipeline(f"../{name}").search(library, {}).status == 400


def test_a_request_cannot_choose_a_host(fronted):
    _, proxy = fronted
    with in_front_of(None) as elsewhere:
        place = elsewhere.url.removeprefix("http://")
        for target in (f"http://{place}/a", f"//{place}/a", f"/@{place}/a", f"/\\{place}"):
            proxy.get(target, {"Host": place, "X-Forwarded-Host": place})
        assert not elsewhere.requests


def test_changing_the_proxy_takes_its_token_and_is_closed_to_other_sites(engine, proxy, new_cache):
    def reload(client, headers):
        return client.send("POST", "/_rerank/reload", None, headers)

    token = {"Authorization": "Bearer open-sesame"}
    assert reload(proxy, token).status == 403
    with serving(engine.url, new_cache(), 'admin_token = "open-sesame"\n') as own:
        for wrong in ("", "Bearer", "Bearer open", "Basic open-sesame", "Bearer \xff"):
            assert reload(own, {"Authorization": wrong}).status == 401
        pages = [
            {"Origin": "https://other.example"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "same-site"},
        ]
        assert [reload(own, token | page).status for page in pages] == [403] * 3
        preflight = own.send("OPTIONS", "/_rerank/reload", None, pages[0])
        assert (preflight.status, preflight.headers["Access-Control-Allow-Origin"]) == (405, None)
        assert own.get("/_rerank/reload", token).status == 405
        assert reload(own, token | {"Origin": own.url}).status == 200
        assert "sesame" not in own.log.read_text()


@pytest.fixture
def authority(tmp_path):
    """With `pem(name)`, which issues a certificate and gives the file that has it and its key."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.path = tmp_path / "ca.pem"

    def pem(name):
        path = tmp_path / f"{name}.pem"
        authority.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(path)
        return path

    authority.pem = pem
    return authority


def demanding_certificates(authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(authority.pem("localhost"))
    context.load_verify_locations(authority.path)
    context.verify_mode = ssl.CERT_REQUIRED
    return context


def test_tls_with_client_certificates_on_both_sides(engine, warm_cache, library, authority):
    config = f"""
        tls_cert = "{authority.pem("127.0.0.1")}"
        tls_client_ca = "{authority.path}"
        upstream_ca = "{authority.path}"
        upstream_cert = "{authority.pem("proxy")}"
        admin_token = "open-sesame"
        deadline_ms = 60000
    """
    with (
        in_front_of(engine.url, demanding_certificates(authority)) as front,
        serving(front.url, warm_cache(), config) as proxy,
    ):
        proxy.tls = ssl.create_default_context(cafile=authority.path)
        with pytest.raises(OSError):
            proxy.get("/")
        with pytest.raises(OSError):
            Client(proxy.url.replace("https", "http")).get("/")
        proxy.tls.load_cert_chain(authority.pem("ann"))
        assert proxy.search(library, unseen_search()).outcome.startswith("applied")

        def served_certificate():
            with proxy.tls.wrap_socket(socket.socket(), server_hostname="127.0.0.1") as connection:
                connection.connect((proxy.parts.hostname, proxy.parts.port))
                return connection.getpeercert()["serialNumber"]

        before = served_certificate()
        authority.pem("127.0.0.1")
        admin = proxy.using({"Authorization": "Bearer open-sesame"})
        assert admin.send("POST", "/_rerank/reload").status == 200
        assert served_certificate() != before
        configure(proxy.cache, config.replace("127.0.0.1.pem", "ca.pem"))
        assert "tls_cert" in admin.send("POST", "/_rerank/reload").json["error"]["reason"]
        assert proxy.get(f"/{library}").status == 200


def test_an_engine_must_be_trusted_and_may_have_a_path(new_cache, authority):
    context = demanding_certificates(authority)
    context.verify_mode = ssl.CERT_NONE
    with in_front_of(None, context) as front:
        with serving(front.url, new_cache()) as wary:
            assert "certificate" in wary.get("/a").json["error"]["reason"]
        with serving(
            f"{front.url}/under/", new_cache(), f'upstream_ca = "{authority.path}"'
        ) as proxy:
            assert proxy.get("/a").status == 200
            assert "/under/a" in [request.path for request in front.requests]


def test_a_node_that_cannot_say_who_the_certificate_is_gets_nothing(new_cache, authority):
    config = f'upstream_ca = "{authority.path}"\nupstream_cert = "{authority.pem("proxy")}"\n'
    tls = demanding_certificates(authority)
    with in_front_of(None, tls) as broken, in_front_of(None, tls) as sound:
        broken.fault = lambda _, handler: answer(handler, 500)
        with serving(f"{broken.url},{sound.url}", new_cache(), config) as proxy:
            assert {proxy.get("/secrets").status for _ in range(4)} == {200}
        assert not any("secrets" in request.path for request in broken.requests)


@pytest.mark.parametrize(
    ("path", "user", "status"),
    [
        ("/_security/_authenticate", {"username": "proxy", "authentication_type": "realm"}, 502),
        ("/_security/_authenticate", {"username": "x", "authentication_type": "anonymous"}, 200),
        ("/_plugins/_security/authinfo", {"user_name": "CN=proxy"}, 502),
        ("/_plugins/_security/authinfo", {"user_name": "opendistro_security_anonymous"}, 200),
    ],
)
def test_a_certificate_that_is_a_user_is_lent_to_nobody(new_cache, authority, path, user, status):
    config = f'upstream_ca = "{authority.path}"\nupstream_cert = "{authority.pem("proxy")}"\n'
    with in_front_of(None, demanding_certificates(authority)) as front:
        front.fault = lambda r, handler: (
            r.path == path and answer(handler, 200, json.dumps(user).encode())
        )
        with serving(front.url, new_cache(), config) as proxy:
            assert proxy.get("/secrets").status == proxy.search("secrets", RIVERS).status == status
        assert any("secrets" in request.path for request in front.requests) == (status == 200)
