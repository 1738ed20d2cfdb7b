"""Calls a command that starts no fleet in this process, which is much quicker than starting one."""

import contextlib
import io
import sys
from typing import NamedTuple
from unittest import mock

import pytest

from fleet.cli.main import main


class Called(NamedTuple):
    out: str
    err: str


def call(*args, cwd, code=0):
    out, err = io.StringIO(), io.StringIO()
    with (
        contextlib.chdir(cwd),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        mock.patch.object(sys, "argv", ["fleet", *map(str, args)]),
        pytest.raises(SystemExit) as exited,
    ):
        main()
    assert exited.value.code == code, out.getvalue() + err.getvalue()
    return Called(out.getvalue(), err.getvalue())
