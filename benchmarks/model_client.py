"""Runs in a job, and calls its model as an agent would. Prints the median time to first byte for each size, in ms.

The largest request is about what a context of 200,000 tokens comes to. At the end, four of those are sent at once.
"""

import http.client
import json
import os
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

TLS = ssl.create_default_context(cafile=os.environ["NODE_EXTRA_CA_CERTS"])
TURN = [  # of two kilobytes
    {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "Read", "input": {"path": "a.py"}}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "x = 1\n" * 256}]},
]


def first_byte(kilobytes: int) -> float:
    body = json.dumps({"model": "claude-sonnet-4-5", "stream": True, "messages": TURN * (kilobytes // 2)})
    connection = http.client.HTTPSConnection(os.environ["HTTPS_PROXY"].removeprefix("http://"), context=TLS)
    connection.set_tunnel("api.anthropic.com")
    start = time.perf_counter()
    connection.request("POST", "/v1/messages", body, {"x-api-key": os.environ["ANTHROPIC_API_KEY"]})
    response = connection.getresponse()
    response.read(1)
    taken = time.perf_counter() - start
    assert response.status == 200 and b"message_stop" in response.read()
    return 1000 * taken


medians = {size: median(first_byte(size) for _ in range(100)) for size in (100, 1000)}
with ThreadPoolExecutor(4) as pool:
    list(pool.map(first_byte, [1000] * 20))
print(json.dumps(medians))
