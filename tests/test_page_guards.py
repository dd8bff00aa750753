"""The three pages have the same guards."""

from types import SimpleNamespace

import pytest
import requests

from ghostlap.server import web
from ghostlap.server.drive_server import Address, DriveServer
from ghostlap.server.hand_drive import HandDrive
from ghostlap.server.hand_server import HandServer
from ghostlap.server.review import Review
from ghostlap.server.review_server import ReviewServer
from ghostlap.server.session import Session
from ghostlap.sim.track import TrackSettings
from tests.helpers import post, running, write_recording

# A request that each page may send.
POSTS = {
    "cockpit": ("controls", {"halted": True}),
    "driving": ("action", {"page": "a", "action": "faster"}),
    "review": ("mark", {"first": 0, "last": 1, "action": "cut"}),
}


@pytest.fixture(params=POSTS)
def page(request, tmp_path):
    def start(host="127.0.0.1"):
        address = Address(host, 0)
        if request.param == "cockpit":
            return running(DriveServer(Session(lambda _: 0.1), address))
        if request.param == "driving":
            return running(HandServer(HandDrive(tmp_path, TrackSettings(), 20, print), address, print))
        return running(ReviewServer(Review([write_recording(tmp_path, [0.1] * 3)]), address, print))

    return start, *POSTS[request.param]


def test_only_its_own_page_is_obeyed(page):
    start, route, fields = page
    with start() as server:
        url, own = f"{server.url}api/{route}", {"Origin": server.url.rstrip("/")}
        for headers in (
            {},
            {"Origin": "http://site.example"},
            {"Origin": "http://a.example", "Host": "a.example"},
            own | {"Sec-Fetch-Site": "cross-site"},
        ):
            assert requests.post(url, json=fields, headers=headers, timeout=10).status_code == 403
        assert requests.get(server.url, headers={"Host": "a.example"}, timeout=10).status_code == 403
        assert post(server, route, **fields, file="../elsewhere").status_code == 400
        assert post(server, route, **dict.fromkeys(fields, [[]])).status_code == 400  # noqa: RUF024
        assert post(server, route, page="x" * web.MAX_REQUEST_BYTES).status_code == 413
        assert post(server, f"{route}?run=earlier", **fields).status_code == 409
        answer = post(server, route, **fields)
    assert answer.status_code == 200 and "default-src 'self'" in answer.headers["Content-Security-Policy"]


def test_beyond_loopback_the_printed_token_is_needed(page):
    start, route, fields = page
    with start("0.0.0.0") as server:
        bare = f"http://127.0.0.1:{server.port}/"
        for url in (bare, f"{bare}api/state", f"{bare}api/frame?row=0&token=wrong"):
            assert requests.get(url, timeout=10).status_code == 403
        assert post(server, route, **fields).status_code == 403
        assert post(server, f"{route}?token={server.token}", **fields).status_code == 200
        assert requests.get(server.url, timeout=10).status_code == 200


def test_too_many_requests_are_refused_until_the_next_second(page, monkeypatch):
    start, route, fields = page
    clock = SimpleNamespace(monotonic=lambda: 1.0)
    monkeypatch.setattr(web, "time", clock)
    monkeypatch.setattr(web, "MAX_REQUESTS_PER_S", 2)
    with start() as server:
        assert [post(server, route, **fields).status_code for _ in range(3)] == [200, 200, 429]
        clock.monotonic = lambda: 2.0
        assert post(server, route, **fields).status_code == 200
