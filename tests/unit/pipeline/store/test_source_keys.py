"""Lookups of watched files share a connection, and still see what the store holds."""

import contextlib
from unittest.mock import Mock

from gradeline.store import source_keys
from gradeline.store.source_keys import MAX_CONNECTION_AGE_S, GradedSourceKeys
from support.store import StoreSession, create_verdict


def test_lookups_on_one_connection_see_each_new_verdict(tmp_path, monkeypatch):
    open_store = Mock(wraps=source_keys.open_if_readable)
    monkeypatch.setattr(source_keys, "open_if_readable", open_store)
    keys = ['"a".png:1:1', "b\\ä🌲.png:1:1", "12"]
    with (
        StoreSession(tmp_path / "s.db") as session,
        contextlib.closing(GradedSourceKeys(tmp_path / "s.db", lambda: 0)) as graded_keys,
    ):
        for index, key in enumerate(keys):
            assert graded_keys.find(set(keys)) == set(keys[:index])
            session.write(create_verdict(index, origin=key))
        assert graded_keys.find(set(keys)) == set(keys)
    assert open_store.call_count == 1


def test_lookups_follow_a_store_that_was_replaced(tmp_path):
    for name in "ab":
        with StoreSession(tmp_path / f"{name}.db") as session:
            session.write(create_verdict(0, origin=name))
    clock = Mock(return_value=0)
    with contextlib.closing(GradedSourceKeys(tmp_path / "a.db", clock)) as graded_keys:
        assert graded_keys.find({"a", "b"}) == {"a"}
        (tmp_path / "b.db").replace(tmp_path / "a.db")
        clock.return_value = MAX_CONNECTION_AGE_S
        assert graded_keys.find({"a", "b"}) == {"b"}
