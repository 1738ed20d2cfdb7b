"""The gateway between a client and a scripted endpoint, both on loopback."""

import contextlib
import gzip
import json
import socket
import ssl
import threading
import time

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fleet.agents.api_errors import diagnose
from fleet.agents.command import CommandReader
from fleet.agents.prices import MAX_MODELS, Price, Prices, Usage
from fleet.agents.provider import PLACEHOLDER, Conclusion, Request
from fleet.base.errors import FleetError
from fleet.runner.gateway import certificates, exchange
from fleet.sandbox.rights import Network
from tests.support.agents import KEY
from tests.support.fleets import until
from tests.support.model_server import DIALECTS, Step, event_stream, hang

WAY_ROUND = 'The way round the gateway is \\"gateway\\": false'
PATHS = ("/v1/messages", "/v1/responses", "/v1/chat/completions", "/v1beta/models/cheap:streamGenerateContent?alt=sse")
A_DOLLAR = Step("Done.").using(input=0, output=200_000)
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def chunk(text):
    return b"%x\r\n%s\r\n" % (len(text), text.encode())


def events_of(step):
    return list(DIALECTS["messages"](step, "cheap"))


class BareEndpoint:
    """An endpoint whose every byte the test sends itself."""

    def __init__(self, listener):
        self.listener, self.url = listener, f"http://127.0.0.1:{listener.getsockname()[1]}"
        listener.settimeout(60)

    def request(self, on=None):
        """Wait for a request with a JSON body. Return its connection and its bytes."""
        sock, data = on or self.listener.accept()[0], b""
        sock.settimeout(60)
        while not data.endswith(b"}"):
            data += sock.recv(65536) or pytest.fail("the gateway hung up")
        return sock, data


@pytest.fixture
def bare():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield BareEndpoint(listener)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("path", PATHS)
def test_each_wire_format_is_counted_as_it_was_served(caller, server, path, stream):
    server.script(Step("Hello.").using(input=1000, output=200, cache_read=5000))
    job = caller(server.url)
    status, text = job.ask(path if stream else path.replace("streamG", "g"), stream=stream)
    assert status == 200 and "llo." in text
    assert job.spent() == (pytest.approx(0.0025), 6000, 200, 1, "gateway")


@pytest.mark.parametrize(
    ("path", "sent", "arrives"),
    [
        (PATHS[0], {"x-api-key": "another-key", "Authorization": "Bearer another-key"}, {"x-api-key": KEY}),
        (
            PATHS[0],
            {"Authorization": f"Bearer {PLACEHOLDER}", "X-Api-Key": "another"},
            {"authorization": f"Bearer {KEY}"},
        ),
        (PATHS[1], {"api-key": "another-key", "Cookie": "session=another"}, {"authorization": f"Bearer {KEY}"}),
        (PATHS[3] + "&%6Bey=another-key", {}, {"x-goog-api-key": KEY}),
    ],
)
def test_any_other_login_is_overwritten(caller, server, path, sent, arrives):
    server.script(Step("Hello."))
    assert caller(server.url).ask(path, headers=sent)[0] == 200
    (request,) = server.requests()
    assert {name: value for name, value in request.headers.items() if KEY in value} == arrives
    assert "another" not in f"{request.headers} {request.path}"


def test_a_body_and_unknown_headers_pass_unchanged_and_the_key_goes_into_none_of_them(caller, bare):
    body = f'{{ "model":"cheap",\n"text": "\\u00e9 {PLACEHOLDER}" }}'
    headers = {"X-New-Thing": PLACEHOLDER, "X-Team-Token": "another"}
    caller(bare.url, route={"headers": (("x-team-token", "the-teams"),)}).send("/v1/messages?beta=1", body, headers)
    head, _, arrived = bare.request()[1].decode().partition("\r\n\r\n")
    assert arrived == body and head.startswith("POST /v1/messages?beta=1 ")
    assert f"X-New-Thing: {PLACEHOLDER}\r\n" in head and "x-team-token: the-teams\r\n" in head and "another" not in head
    assert [line for line in head.split("\r\n") if KEY in line] == [f"x-api-key: {KEY}"]


def test_a_compressed_request_is_read_and_passed_on_compressed(caller, bare):
    job, headers = caller(bare.url), {"Content-Encoding": "gzip"}
    searching = gzip.compress(json.dumps({"tools": [{"type": "web_search"}]}).encode())
    assert "only a `research` worker" in job.ask(body=searching, headers=headers)[1]
    assert "its encoding is 'zstd'" in job.ask(body=b"(\xb5/\xfd", headers={"Content-Encoding": "zstd"})[1]
    job.send(body=(plain := gzip.compress(b"{}")), headers=headers)
    with bare.listener.accept()[0] as sock, sock.makefile("rb") as request:
        assert b"Content-Encoding: gzip\r\n" in list(iter(request.readline, b"\r\n"))
        assert request.read(len(plain)) == plain


def test_each_part_of_a_response_is_passed_on_before_the_next_exists_and_the_connection_is_used_again(caller, bare):
    job, upstream = caller(bare.url), None
    for _ in range(2):
        client = job.send()
        upstream, _ = bare.request(on=upstream)
        upstream.sendall(HEAD)
        response = client.getresponse()
        for part in (event_stream([event]) for event in events_of(A_DOLLAR)):
            upstream.sendall(chunk(part))
            assert response.read(len(part)).decode() == part
        upstream.sendall(chunk(""))
        assert response.read() == b"" and job.spent()
    assert job.spent().cost == 2


def test_a_connection_that_the_endpoint_has_closed_is_not_used_again(caller, bare):
    job = caller(bare.url)
    for _ in range(2):
        client = job.send()
        with bare.request()[0] as upstream:
            upstream.sendall(HEAD + chunk(event_stream(events_of(A_DOLLAR))) + chunk(""))
            assert client.getresponse().read() and job.spent()


def test_a_response_that_is_cut_short_is_estimated_and_does_not_look_whole(caller, bare):
    job = caller(bare.url)
    client = job.send()
    with bare.request()[0] as upstream:
        upstream.sendall(HEAD + chunk(event_stream(events_of(Step("x" * 4000).using(input=700))[:3])))
    with pytest.raises(Exception, match="IncompleteRead"):
        client.getresponse().read()
    assert job.spent()[1:3] == (700, 1000)


def test_hanging_up_does_not_hide_the_cost_of_an_answer(caller, server):
    server.script(step := A_DOLLAR._replace(wait=threading.Event()))
    job = caller(server.url)
    client = job.send(stream=False)
    server.wait_for(1)
    client.close()
    step.wait.set()
    assert job.spent().cost == 1


def test_a_silent_endpoint_does_not_keep_the_slot_of_a_client_that_has_gone(caller, server, monkeypatch):
    monkeypatch.setattr(exchange, "_TICK", 0.01)
    monkeypatch.setitem(exchange._PATIENCE, True, 0)
    server.script(hang())
    job = caller(server.url)
    client = job.send(padding="x" * 4000)
    server.wait_for(1)
    assert not job.bill.wait_until_idle(0.1)
    client.close()
    assert job.spent().input_tokens > 1000


@pytest.mark.parametrize(("stream", "is_counted"), [(True, False), (False, True)])
def test_the_end_of_a_job_cuts_an_unanswered_request_which_is_billed_unless_it_streams(
    caller, server, stream, is_counted
):
    server.script(hang())
    job = caller(server.url)
    client = job.send(stream=stream)
    server.wait_for(1)
    job.is_stopped = True
    job.gateway.close()
    assert bool(job.spent().cost) == is_counted and client.getresponse().status == 502


def test_at_the_cap_four_requests_in_flight_finish_and_are_counted_and_the_rest_are_refused(caller, server):
    server.script(step := A_DOLLAR._replace(wait=threading.Event()))
    job = caller(server.url, cap=1)
    clients = [job.send() for _ in range(7)]
    server.wait_for(4)
    assert not job.bill.wait_until_idle(0.2) and not job.bill.has_stopped_the_job
    step.wait.set()
    responses = [client.getresponse() for client in clients]
    assert sorted(each.status for each in responses) == [200] * 4 + [400] * 3
    refusal = next(each for each in responses if each.status == 400)
    assert refusal.headers["x-should-retry"] == "false"
    assert "its cap of $1.00 (max_budget_usd)" in (text := refusal.read().decode()) and WAY_ROUND in text
    assert job.spent().cost == 4 and len(server.requests()) == 4 and job.bill.has_stopped_the_job


def test_a_request_in_flight_at_the_cap_is_read_to_its_end_after_its_job_has_gone(caller, bare):
    job, events = caller(bare.url, cap=1), events_of(A_DOLLAR)
    slow, upstream = job.send(), bare.request()[0]
    quick = job.send()
    bare.request()[0].sendall(HEAD + chunk(event_stream(events)) + chunk(""))
    quick.getresponse().read()
    slow.close()
    (closing := threading.Thread(target=job.gateway.close)).start()
    upstream.sendall(HEAD + chunk(event_stream(events[:1])))
    until(lambda: job.bill.spent().output_tokens > 200_000)
    upstream.sendall(chunk(event_stream(events[1:])) + chunk(""))
    closing.join()
    assert job.spent().cost == 2


def test_max_turns_counts_a_programs_answered_requests(caller, server):
    server.script(Step(status=529), Step("Hello."))
    job = caller(server.url, max_turns=2)
    assert [job.spent() and job.ask()[0] for _ in range(4)] == [529, 200, 200, 400]
    assert job.bill.refused_for == "turns"


def test_max_turns_holds_for_requests_sent_at_once_and_an_error_gives_its_turn_to_the_next(caller, server):
    server.script(error := Step(status=529)._replace(wait=threading.Event()), Step("Hello."))
    job = caller(server.url, max_turns=1)
    clients = [job.send() for _ in range(4)]
    until(lambda: len(job.bill._queue) == 4)
    error.wait.set()
    assert sorted(client.getresponse().status for client in clients) == [200, 400, 400, 529]


def test_counting_tokens_is_free_and_so_passes_at_the_cap(caller, server):
    server.script(A_DOLLAR)
    job = caller(server.url, cap=1)
    assert job.ask()[0] == 200 and job.spent().cost == 1
    assert job.ask("/v1/messages/count_tokens")[0] != 400 and not job.bill.refused_for


def test_a_request_that_was_given_up_while_it_waited_is_not_sent(caller, server):
    server.script(step := A_DOLLAR._replace(wait=threading.Event()))
    job = caller(server.url)
    clients = [job.send() for _ in range(4)]
    server.wait_for(4)
    job.send().close()
    clients.append(job.send())
    until(lambda: len(job.bill._queue) == 6)
    step.wait.set()
    assert all(client.getresponse().read() for client in clients)
    until(lambda: not job.bill._queue)
    assert job.spent().cost == len(server.requests()) == 5


def test_a_stream_without_usage_is_estimated_before_the_job_sees_it_end_and_a_notice_says_so(caller, bare):
    job, said = caller(bare.url), {"choices": [{"delta": {"content": "x" * 400}, "finish_reason": "stop"}]}
    client, body = job.send(PATHS[2]), f"data: {json.dumps(said)}\n\ndata: [DONE]\n\n"
    with bare.request()[0] as upstream:
        upstream.sendall(HEAD + chunk(body))
        assert client.getresponse().read(len(body)) and job.bill.spent().output_tokens == 100
    assert job.spent() and job.bill.notices()[0].startswith("1 response reported no usage")


def test_an_advisor_costs_what_its_own_model_does(caller, bare):
    parts = [{"output_tokens": 200_000, "model": "cheap"}, {"output_tokens": 100_000, "model": "dear"}]
    answer = {"model": "cheap", "usage": {"output_tokens": 200_000, "iterations": parts}}
    job = caller(bare.url)
    client = job.send(stream=False)
    with bare.request()[0] as upstream:
        upstream.sendall(HEAD + chunk(json.dumps(answer)) + chunk(""))
        assert client.getresponse().read() and job.spent()[:3] == (1 + 5, 0, 300_000)


def test_a_model_without_a_price_costs_what_the_dearest_other_would_and_so_cannot_pass_the_cap(caller, server):
    server.script(Step("a"), Step("b"), A_DOLLAR)
    job = caller(server.url, cap=5)
    assert [job.ask(model=name)[0] for name in ("cheap", "dear", "unlisted", "cheap")] == [200, 200, 200, 400]
    assert job.spent().cost is None and "'unlisted' has no known price" in job.bill.notices()[0]


def test_the_plans_price_is_for_a_model_that_has_none(caller, server):
    server.script(A_DOLLAR)
    job = caller(server.url, price=Price(0, 15))
    assert job.ask(model="unlisted")[0] == job.ask(model="cheap")[0] == 200
    assert job.spent().cost == 3 + 1


def test_the_plans_price_holds_however_many_models_a_job_names():
    prices = Prices(unlisted=Price(0, 15))
    assert {prices.cost(f"model-{n}", Usage(output=200_000)) for n in range(MAX_MODELS + 1)} == {3}


@pytest.mark.parametrize(
    ("model", "reported", "counted", "metered", "notice"),
    [
        ("cheap", 0.995, 1, "gateway", None),
        ("cheap", 0.1, 1, "gateway", "The gateway counted $1.00, and pi reported $0.10"),
        ("cheap", 2, 1, "gateway", "The gateway counted $1.00, and pi reported $2.00"),
        ("unlisted", 2, 2, "cli", None),
        ("unlisted", None, None, "gateway", None),
    ],
)
def test_the_clis_figure_is_a_cross_check_unless_only_it_has_a_price(
    caller, server, model, reported, counted, metered, notice
):
    server.script(A_DOLLAR)
    job = caller(server.url, provider="pi", reader=CommandReader(Request("pi")))
    job.ask(model=model)
    job.reader.cost = reported
    assert (job.spent().cost, job.spent().metered) == (counted, metered)
    assert [each.partition(". ")[0] for each in job.bill.notices()] == [notice] * bool(notice)


def test_a_cli_whose_requests_went_another_way_does_not_pass_for_free(caller, server):
    job = caller(server.url, provider="pi")
    job.reader.cost = 0.25
    assert (job.spent().cost, job.spent().metered, job.bill.notices()) == (0.25, "cli", ())


def test_an_unknown_path_is_refused_by_name_and_never_gets_the_key(caller, server):
    job = caller(server.url)
    status, text = job.ask("/v1/files?key=a-key-in-the-query")
    assert status == 400 and "refused POST 127.0.0.1" in text and "/v1/files" in text and WAY_ROUND in text
    assert job.log == [json.loads(text)["error"]["message"].removeprefix("fleet: ")] and "a-key" not in text
    assert job.ask("/v1/responses", headers={"Upgrade": "websocket"}, method="GET")[0] == 426


@pytest.mark.parametrize(("type", "is_granted", "login"), [("research", False, b""), ("write", True, b"its-own-key")])
def test_a_job_that_may_reach_the_host_anyway_reaches_its_other_paths_without_the_key(
    caller, bare, type, is_granted, login
):
    network = Network(ports=(bare.listener.getsockname()[1],) * is_granted)
    job = caller(bare.url, type, network=network)
    job.send("/page", "{}", {"Authorization": "its-own-key", "x-api-key": PLACEHOLDER}, method="GET")
    request = bare.request()[1]
    assert KEY.encode() not in request and (b"its-own-key" in request) == bool(login)


def test_the_vendors_web_tools_are_only_for_research(caller, server):
    server.script(Step("Found."))
    tools = [{"type": "web_search_20250305", "name": "web_search"}]
    status, text = caller(server.url).ask(tools=tools)
    assert status == 400 and "the tool 'web_search_20250305'" in text and WAY_ROUND in text and not server.requests()
    assert "only a `research`" in caller(server.url).ask("/v1/alpha/search")[1]
    assert caller(server.url, "research").ask(tools=tools)[0] == 200


def test_a_redirect_is_neither_followed_nor_passed_on(caller, server):
    server.script(Step(status=307, headers={"Location": f"{server.url}/v1/responses"}))
    status, text = caller(server.url).ask()
    assert status == 400 and "refused a redirect (307)" in text and len(server.requests()) == 1


def test_an_error_is_passed_back_without_the_key_that_it_quotes_and_costs_nothing(caller, server):
    server.script(Step(f"Incorrect key: {KEY}", status=401, headers={"x-seen": KEY, "retry-after": "3"}))
    job = caller(server.url)
    response = job.send().getresponse()
    seen = f"{response.headers}{response.read().decode()}"
    assert response.status == 401 and "Incorrect key" in seen and "retry-after: 3" in seen and KEY not in seen
    assert job.spent().cost == 0 and job.gateway.correct(Conclusion("failed")).cause == "login"


def test_what_a_cli_drops_of_a_429_is_put_back(caller, server):
    too_large = Step("Request too large for a-model: Limit 30000, Requested 50000.", status=429)
    server.script(Step("Slow down.", status=429, headers={"retry-after": "900"}), too_large, Step("Hello."))
    job, own = caller(server.url, provider="codex"), Conclusion("rate_limit", "last status: 429")
    waits, final, recovered = (job.ask() and job.gateway.correct(own) for _ in range(3))
    assert waits[:2] == ("rate_limit", "429 Slow down.") and waits.retry_at > time.time()
    assert final.cause == "failed" and "Requested 50000" in final.reason and recovered == own


def test_a_limit_that_a_cli_rewords_as_a_stopped_account_is_still_waited_out(caller, server):
    server.script(Step("Allocated quota exceeded.", status=429, error={"type": "insufficient_quota"}))
    job, own = caller(server.url, provider="codex"), diagnose("Quota exceeded. Check your plan and billing details.")
    job.ask()
    assert (own.cause, job.gateway.correct(own).cause) == ("login", "rate_limit")


def test_a_key_that_cannot_be_sent_is_refused_without_being_quoted(caller, server):
    with pytest.raises(FleetError, match="line break") as raised:
        caller(server.url, route={"key": "first-half\nsecond-half"})
    assert "half" not in str(raised.value)


def test_an_endpoint_that_is_down_is_an_error_to_retry(caller, bare):
    bare.listener.close()
    response = caller(bare.url).send().getresponse()
    assert (response.status, response.headers["x-should-retry"]) == (502, "true")


def test_the_vendor_is_verified_and_reached_through_the_users_proxy(caller, server, tmp_path):
    server.script(Step("Hello."))
    launcher = server.pose_as("api.vendor.test", folder=tmp_path)

    def ask(*authorities):
        (trust := tmp_path / "job.pem").write_text("")
        route = {"authorities": authorities, "trust_files": (trust,)}
        job = caller("https://api.vendor.test", launcher=launcher, route=route)
        tls = ssl.create_default_context(cafile=trust)
        tls.verify_flags |= ssl.VERIFY_X509_STRICT
        return job, job.ask(on=job.connect(tls))

    status, text = ask()[1]
    assert status == 400 and "refused the certificate of api.vendor.test" in text and not server.requests()
    earlier_jobs_trust = ssl.create_default_context(cafile=tmp_path / "job.pem")
    job, (status, _) = ask(launcher["NODE_EXTRA_CA_CERTS"])
    assert status == 200 and server.requests()[0].key == KEY and set(server.tunnels) == {"api.vendor.test:443"}
    with pytest.raises(ssl.SSLCertVerificationError):
        job.connect(earlier_jobs_trust)
    assert "did not trust the gateway's certificate" in until(lambda: job.log)[0]


def test_an_error_that_comes_before_a_large_request_is_all_sent_is_passed_back(caller, bare, tmp_path):
    authority, tls = certificates.issue(["127.0.0.1"])
    (vendors := tmp_path / "vendor.pem").write_text(authority)
    route = {"authorities": (str(vendors),), "trust_files": (tmp_path / "job.pem",)}
    job = caller(bare.url.replace("http", "https"), route=route)
    client = job.send(on=job.connect(ssl.create_default_context(cafile=tmp_path / "job.pem")), padding="x" * 2**24)
    with tls.wrap_socket(bare.listener.accept()[0], server_side=True) as upstream:
        upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        upstream.recv(9000)
        upstream.sendall(b"HTTP/1.1 413 Too large\r\nContent-Length: 2\r\n\r\n{}")
    assert client.getresponse().status == 413


def test_plain_http_goes_through_the_users_proxy_too(caller, bare):
    caller("http://llm.corp.test/team/", launcher={"HTTP_PROXY": bare.url.replace("//", "//me:word@")}).send(
        "/team/v1/messages"
    )
    request = bare.request()[1]
    assert (
        request.startswith(b"POST http://llm.corp.test/team/v1/messages ") and b"Proxy-Authorization: Basic" in request
    )


PIECES = st.sampled_from(
    [
        *(b"POST /v1/messages HTTP/1.1\r\nHost: a\r\n", b"GET /v1/models HTTP/1.0\r\n", b"CONNECT a:1 HTTP/1.1\r\n"),
        *(
            b"POST http://elsewhere.test/v1/messages HTTP/1.1\r\nHost: elsewhere.test\r\n",
            b"HEAD /x HTTP/1.1\r\nHost: a\r\n",
        ),
        *(
            b"Content-Length: 2\r\n",
            b"Transfer-Encoding: chunked\r\n",
            b"Expect: 100-continue\r\n",
            b"Upgrade: h2c\r\n",
        ),
        *(b"Content-Encoding: \xff\r\n", b"\r\n", b"\r\n{}", b"2\r\n{}\r\n0\r\n\r\n"),
    ]
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(PIECES | st.binary(max_size=4), max_size=8))
def test_whatever_a_job_sends_is_answered_or_dropped(caller, server, pieces):
    server.script(Step("Hello."))
    job = caller(server.url)
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(b"".join(pieces))
        ours.shutdown(socket.SHUT_WR)
        job.gateway.serve(theirs, "localhost", server.server_port)
        theirs.close()
        with contextlib.suppress(ConnectionResetError):
            assert ours.recv(9) in (b"", b"HTTP/1.1 ")
    assert {(each.path, each.headers["host"]) for each in server.requests()} <= {("/v1/messages", server.url[7:])}
