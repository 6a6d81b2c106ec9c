"""Parsing the address of a daemon."""

import pytest

from gradeline.settings.remote import needs_keys, parse_tcp_address


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" TCP://Localhost:7/ ", "tcp://127.0.0.1:7"),
        ("[::1]", "tcp://[::1]:5560"),
        ("*:7", "tcp://0.0.0.0:7"),
        ("127.0.0.1.example:7", "tcp://127.0.0.1.example:7"),
    ],
)
def test_address_is_normalized(text, expected):
    assert parse_tcp_address(text) == expected


@pytest.mark.parametrize(
    ("host", "expected"),
    [("127.0.0.1", False), ("[::1]", False), ("0.0.0.0", True), ("127.0.0.1.example", True)],
)
def test_keys_are_needed_only_off_loopback(host, expected):
    assert needs_keys(f"tcp://{host}:7") == expected
