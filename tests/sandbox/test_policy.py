"""Decisions about addresses and names. Nothing here connects anywhere."""

import pytest

from fleet.base.errors import FleetError
from fleet.sandbox.network.policy import NetworkPolicy, Refused, Target, is_public
from fleet.sandbox.network.proxy import upstream_for
from fleet.sandbox.rights import Network

NOT_PUBLIC = """
    127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 100.64.0.1 100.100.100.200 169.254.169.254 168.63.129.16
    192.0.0.192 192.88.99.1 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 fe80::1 fe80::1%eth0 fec0::1
    fd00:ec2::254 ff0e::1 ::ffff:8.8.8.8 ::8.8.8.8 64:ff9b::808:808 64:ff9b:1::1 2002:808:808:: 2001::1
    2001:db8::1 nonsense
"""


def no_lookup(host):
    raise AssertionError(f"a lookup of {host} would carry data out")


def test_only_truly_public_addresses_are_public():
    assert is_public("8.8.8.8") and is_public("2606:4700::1111")
    assert list(filter(is_public, NOT_PUBLIC.split())) == []


@pytest.mark.parametrize(
    ("rule", "allowed", "refused"),
    [
        ("A.test.", ("a.test", 8080), [("ba.test", 80), ("b.a.test", 80), ("a.test.evil", 80)]),
        ("a.test:443", ("a.test", 443), [("a.test", 80)]),
        ("*.a.test", ("c.b.a.test", 443), [("a.test", 443), ("ba.test", 443)]),
        ("*.0.1", ("a.0.1", 80), [("10.0.0.1", 80)]),
        ("10.0.0.1", ("10.0.0.1", 80), [("110.0.0.1", 80)]),
        ("[fd00:0::1]:80", ("fd00::1", 80), [("fd00::1", 81)]),
    ],
)
def test_hosts_match_on_label_boundaries(rule, allowed, refused):
    policy = NetworkPolicy(Network(hosts=(rule,)), no_lookup)
    assert policy.vet(Target(*allowed)) == ()
    for host, port in refused:
        with pytest.raises(Refused, match=f"{host}.*allow_hosts"):
            policy.vet(Target(host, port))


def test_an_endpoint_allows_its_own_port_only():
    endpoints = ("https://me:pw@api.test/v1", "http://[::1]:11434")
    policy = NetworkPolicy(Network(ports=(5432,), hosts=("localhost:81",), endpoints=endpoints), no_lookup)
    assert policy.forwarded == [81, 5432, 11434]
    assert policy.vet(Target("api.test", 443)) == policy.vet(Target("127.0.0.1", 11434)) == ()
    with pytest.raises(Refused, match="allow_hosts"):
        policy.vet(Target("api.test", 22))
    with pytest.raises(Refused, match="Add 22 to allow_ports"):
        policy.vet(Target("localhost", 22))


def test_every_address_of_a_public_host_must_be_public():
    names = {"good.test": ["8.8.8.8"], "mixed.test": ["8.8.8.8", "10.0.0.1"], "2130706433": ["127.0.0.1"]}
    policy = NetworkPolicy(Network(public=True), names.__getitem__)
    assert policy.vet(Target("good.test", 443)) == ["8.8.8.8"]
    for host in ("mixed.test", "2130706433", "169.254.169.254", "localhost"):
        with pytest.raises(Refused):
            policy.vet(Target(host, 80))


@pytest.mark.parametrize(
    "network",
    [
        Network(hosts=("https://a.test",)),
        Network(hosts=("*",)),
        Network(ports=(0,)),
        Network(endpoints=("pw@x",)),
    ],
)
def test_a_rule_that_cannot_match_is_refused(network):
    with pytest.raises(FleetError) as error:
        NetworkPolicy(network, no_lookup)
    assert "pw" not in str(error.value)


def test_which_hosts_go_through_the_launchers_proxy():
    launcher = {"HTTPS_PROXY": "proxy.test:3128", "no_proxy": ".inner.test, 10.0.0.0/8,a.test:8443"}
    for target in (("winner.test", 443), ("a.test", 443), ("11.0.0.1", 443)):
        assert upstream_for(Target(*target), True, launcher).address == ("proxy.test", 3128)
    for target in (
        ("inner.test", 443),
        ("b.inner.test", 443),
        ("10.1.1.1", 443),
        ("a.test", 8443),
        ("::1", 1),
    ):
        assert upstream_for(Target(*target), True, launcher) is None
    assert upstream_for(Target("a.test", 80), False, launcher) is None
    assert upstream_for(Target("a.test", 443), True, launcher | {"no_proxy": "*"}) is None
    with pytest.raises(Refused, match="not an http:// proxy"):
        upstream_for(Target("a.test", 443), True, {"HTTPS_PROXY": "socks5://me:pw@proxy.test"})
