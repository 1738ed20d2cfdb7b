"""Runs in a job, and calls its model as an agent would. Prints the median time to first byte of each kind, in ms.

The largest request is a little more than a context of 200,000 tokens. At the end, four of those are sent at once.
"""

import contextlib
import http.client
import inspect
import json
import os
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

TLS = ssl.create_default_context(cafile=os.environ["NODE_EXTRA_CA_CERTS"])
SOURCE = inspect.getsource(json.JSONDecoder)[-1750:]
TURN = [  # of two kilobytes
    {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "Read", "input": {"path": "a.py"}}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": SOURCE}]},
]


def connect() -> http.client.HTTPSConnection:
    connection = http.client.HTTPSConnection(os.environ["HTTPS_PROXY"].removeprefix("http://"), context=TLS)
    connection.set_tunnel("api.anthropic.com")
    return connection


def first_byte(kilobytes: int, connection: http.client.HTTPSConnection) -> float:
    body = json.dumps({"model": "claude-sonnet-4-5", "stream": True, "messages": TURN * (kilobytes // 2)})
    start = time.perf_counter()
    connection.request("POST", "/v1/messages", body, {"x-api-key": os.environ["ANTHROPIC_API_KEY"]})
    response = connection.getresponse()
    response.read(1)
    taken = time.perf_counter() - start
    assert response.status == 200 and b"message_stop" in response.read()
    return 1000 * taken


def on_a_new_connection(kilobytes: int) -> float:
    with contextlib.closing(connect()) as connection:
        return first_byte(kilobytes, connection)


kept = connect()
medians = {
    "of 100 KB": median(first_byte(100, kept) for _ in range(50)),
    "of 100 KB, on a new connection": median(on_a_new_connection(100) for _ in range(50)),
    "of 1 MB": median(first_byte(1000, kept) for _ in range(50)),
}
with ThreadPoolExecutor(4) as pool:
    list(pool.map(on_a_new_connection, [1000] * 20))
print(json.dumps(medians))
